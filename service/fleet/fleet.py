"""All streams' sensors. Their changes of state follow from the log of results, and are stored and queued for Kafka."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.errors import quoted
from cleanlane.io.cells.keys import listed_key
from cleanlane.labels.review import Doubt
from cleanlane.stream_names import input_of, is_no_tuning
from service.errors import UnavailableError
from service.fleet.judging import JudgedStates, judged
from service.fleet.listing import Selection, SensorFilter, SensorHealth, count_cells
from service.fleet.roster import Roster
from service.fleet.sightings import Sightings
from service.fleet.states import REPORTING, STATES, State, StateChange, iso_time
from service.fleet.store import FleetStore, PastEpisode
from service.fleet.stream import StreamSensors
from service.fleet.work_list import TroubledDevices, WorkList, work_list
from service.intake.schemas import Schemas
from service.jobs.records import Reason
from service.settings.labels import LiveLabels
from service.settings.live import LiveConfig
from service.storage.unwatched import Watched

log = logging.getLogger(__name__)

_PAGE = 2000  # sensors in one stored frame, and in one message to other servers
_PAGES_A_SECOND = 5
_SILENCES_A_SECOND = 2000  # so that a whole fleet's outage does not stall the service
_LINES_A_MINUTE = 120  # in the log
_EXPIRY_SECONDS = 600
_BEFORE_THE_RECOVERY = 1e-3  # seconds. An episode ends at its first good reading, which a verdict must leave out


class Listing(NamedTuple):
    """A page of cells, and how many there are on all pages."""

    sensors: list[SensorHealth]
    total: int


class _Stream:
    def __init__(self, name: str) -> None:
        self.sensors = StreamSensors(name)
        self.lock = threading.RLock()
        self.listening_since = time.time()
        self.next_unsaved = 0  # this and the next: the slot to go on from, so that every sensor has its turn
        self.next_unshared = 0
        self.noted: set[int] = set()  # this and the next: the results and the changes that a full disk has refused
        self.unstored: list[StateChange] = []


class Fleet:
    """A watcher of the results. Any thread may use it."""

    def __init__(
        self, config: LiveConfig, labels: LiveLabels, schemas: Schemas, store: FleetStore, *, is_on_kafka: bool
    ) -> None:
        self._labels = labels
        self._schemas = schemas
        self.store = store
        self.database = store.database
        self.trouble: str | None = None  # why its changes are not reaching Kafka
        self._config = config
        self._is_on_kafka = is_on_kafka
        self._streams: dict[str, _Stream] = {}
        self._streams_lock = threading.Lock()
        self._next_expiry = 0.0
        self._lines_logged = 0
        self._minute = 0.0
        for name in config.workspace.streams:
            self._stream(name)

    def find(self, wanted: SensorFilter, offset: int, limit: int) -> Listing:
        """Worst first, and then by stream."""
        names = [name for name in sorted(self._config.workspace.streams) if wanted.stream in (None, name)]
        found: list[SensorHealth] = []
        total = 0
        with ExitStack() as stack:
            selections = [Selection(*stack.enter_context(self._judged(name)), wanted) for name in names]
            for state in STATES.values():
                for selection in selections:
                    count = selection.count(state)
                    if count and total < offset + limit and total + count > offset:
                        found += selection.page(state, max(offset - total, 0), offset + limit - total)
                    total += count
        return Listing(found, total)

    def work_list(self, offset: int, limit: int) -> WorkList:
        """Return a page of the devices that need attention."""
        with ExitStack() as stack:
            names = sorted(self._config.workspace.streams)
            streams = {name: TroubledDevices(*stack.enter_context(self._judged(name))) for name in names}
            return work_list(streams, offset, limit)

    def every_episode(self, name: str, key: str | None) -> Iterator[tuple[str, str, PastEpisode]]:
        """Return the key, the column and the episode, for one sensor or for all. A silence has the column ""."""
        with self._settled(name):  # which ends the silences of those that have just reported
            return self.store.every_episode(name, key)

    def as_doubt(self, name: str, key: str, column: str, episode: PastEpisode) -> Doubt:
        """Return an episode as verdicts see it, which is from its first doubted reading to its last."""
        start, end, state, fault = episode
        last = self.last_seen(name, key) if end is None else end - _BEFORE_THE_RECOVERY
        return Doubt(name, key, column, start, max(last or start, start), state, fault or "other")

    def columns(self, name: str) -> list[str]:
        """Return every column that one of the stream's sensors has had."""
        with self._settled(name) as stream:
            return list(stream.sensors.roster.columns)

    def keys(self, name: str) -> set[str]:
        """Those of the stream's sensors."""
        with self._settled(name) as stream:
            return set(stream.sensors.roster.keys)

    def last_seen(self, name: str, key: str) -> float | None:
        """The time of a sensor's last reading."""
        with self._settled(name) as stream:
            roster = stream.sensors.roster
            return float(roster.sensors["sighting"]["last_seen"][roster.slots[key]]) if key in roster.slots else None

    def counts(self) -> dict[str, Counter[tuple[str, str]]]:
        """Of each stream's cells, by state and fault."""
        counts = {}
        for name in self._config.workspace.streams:
            with self._judged(name) as (_, states):
                counts[name] = count_cells(states)
        return counts

    def sensors_by_worst_state(self) -> Counter[str]:
        """How many sensors there are in all streams, each under the state of its worst column."""
        counts: Counter[str] = Counter()
        for name in self._config.workspace.streams:
            with self._judged(name) as (_, states):
                worst = states.states().max(axis=1, initial=State.ABSENT)
            counts.update({word: int(np.count_nonzero(worst == state.value)) for word, state in STATES.items()})
        return counts

    def tick(self, unheard: Collection[str]) -> None:
        """Once a second. `unheard` are the streams whose readings may be held up, so that silence proves nothing."""
        settings = self._config.settings.service
        for name in self._config.workspace.streams:
            with self._settled(name) as stream:
                if name in unheard:
                    stream.listening_since = time.time()
                elif intervals := settings.silent_intervals:
                    since, labels = stream.listening_since, self._labels.of(name)
                    self._record(stream.sensors.find_silent(intervals, since, _SILENCES_A_SECOND, labels))
                self._save(stream, _PAGES_A_SECOND)
        if time.monotonic() > self._next_expiry:
            self._next_expiry = time.monotonic() + min(_EXPIRY_SECONDS, settings.sensor_retention_seconds)
            self._expire(time.time() - settings.sensor_retention_seconds)
        self.store.database.checkpoint()

    def close(self) -> None:
        """Store all that is left, if the disk allows."""
        for name in self._config.workspace.streams:
            with suppress(UnavailableError), self._settled(name) as stream:
                self._save(stream, None)

    def take_unshared(self) -> Sequence[Sightings]:
        """Some of the sightings that the other servers have not been sent."""
        taken = []
        for name in self._config.workspace.streams:
            with self._settled(name) as stream:
                roster = stream.sensors.roster
                slots = _in_turn(roster.sensors["is_unshared"], stream.next_unshared)[:_PAGE]
                if len(slots):
                    roster.sensors["is_unshared"][slots] = False
                    stream.next_unshared = int(slots[-1]) + 1
                    taken.append(roster.sightings(slots))
        return taken

    def hear_sightings(self, sightings: Sightings) -> None:
        """Those of another server."""
        if sightings.stream in self._config.workspace.streams:
            with self._settled(sightings.stream) as stream:
                stream.sensors.roster.merge(sightings, is_stored=False)

    def hear_changes(self, name: str, changes: Sequence[StateChange]) -> None:
        """Take in the changes on an input's health topic. Our own come back too, and are known by then."""
        for kind in {change.stream for change in changes if input_of(change.stream) == name}:
            own = [change for change in changes if change.stream == kind]
            with self._settled(kind) as stream:
                self.store.record(list(filter(stream.sensors.adopt, own)), are_to_be_sent=False)

    def note(self, stream: str, results: Sequence[Watched], store_position: Callable[[], None]) -> None:
        """Find the changes of state in a stream's next results. A revision changes no state."""
        own = self._stream(stream)
        with own.lock:
            for result in results:
                if result.logged.number not in own.noted and result.job.schema and self._is_news(result):
                    own.noted.add(result.logged.number)
                    deleted, _ = self._schemas.changed_columns(result.job)
                    own.unstored += own.sensors.note_batch(result.job, result.job.schema, deleted)
            with self.database.write():
                self._record(own.unstored)
                store_position()
            own.noted.clear()
            own.unstored = []

    def _is_news(self, result: Watched) -> bool:
        """Return whether a result is the first that health has judged, and is not behind what the fleet has heard."""
        ticket, readings = result.job.ticket, result.job.readings
        if result.is_new or ticket.reason is not Reason.TUNING:
            return result.is_new and not is_no_tuning(ticket.stream_version)
        if readings is None or readings.times is None:
            return False
        last_seen = self.last_seen(ticket.stream, listed_key(readings.keys[0]))
        return last_seen is None or last_seen < readings.times[readings.key_of_row == 0].max()

    def _stream(self, name: str) -> _Stream:
        with self._streams_lock:
            if name not in self._streams:
                stream = _Stream(name)
                for sightings in self.store.sightings(name):
                    stream.sensors.roster.merge(sightings, is_stored=True)
                for change in self.store.last_changes(name):
                    stream.sensors.adopt(change)
                self._streams[name] = stream
            return self._streams[name]

    @contextmanager
    def _settled(self, name: str) -> Iterator[_Stream]:
        """A stream with its lock held, and with all its batches so far in its roster."""
        stream = self._stream(name)
        with stream.lock:
            self._record(stream.sensors.settle())
            yield stream

    @contextmanager
    def _judged(self, name: str) -> Iterator[tuple[Roster, JudgedStates]]:
        """Give a settled stream's roster, with its states as the user's verdicts and settings leave them."""
        labels, schema = self._labels.of(name), self._config.workspace.streams[name].schema
        with self._settled(name) as stream:
            yield stream.sensors.roster, judged(stream.sensors.roster, labels, schema)

    def _record(self, changes: Sequence[StateChange]) -> None:
        if not changes:
            return
        if time.monotonic() > self._minute + 60:
            self._minute = time.monotonic()
            self._lines_logged = 0
        for change in changes:
            self._lines_logged += 1
            if self._lines_logged <= _LINES_A_MINUTE:
                is_mild = change.is_recovery or change.state == State.SUSPECT.word
                log.log(logging.INFO if is_mild else logging.WARNING, "%s", _in_words(change))
            elif self._lines_logged == _LINES_A_MINUTE + 1:
                log.warning("more sensors change their state than are logged in this minute. /v1/sensors has them all")
        self.store.record(changes, are_to_be_sent=self._is_on_kafka)

    def _save(self, stream: _Stream, most_pages: int | None) -> None:
        roster = stream.sensors.roster
        unsaved = _in_turn(roster.sensors["is_unsaved"], stream.next_unsaved) // _PAGE
        numbers = unsaved[np.diff(unsaved, prepend=-1) != 0][:most_pages].tolist()
        if not numbers:
            return
        slots = {number: np.arange(number * _PAGE, min((number + 1) * _PAGE, len(roster.keys))) for number in numbers}
        self.store.save_sightings({number: roster.sightings(own) for number, own in slots.items()})
        roster.sensors["is_unsaved"][np.concatenate(list(slots.values()))] = False
        stream.next_unsaved = (numbers[-1] + 1) * _PAGE

    def _expire(self, before: float) -> None:
        self.store.expire(before)
        for name in self._config.workspace.streams:
            with self._settled(name) as stream:
                if gone := stream.sensors.forget(before):
                    with self.store.database.write():
                        self.store.forget(name, gone)
                        self._save(stream, None)


def _in_turn(is_due: Mask, first: int) -> Ints:
    """The slots that are due, from the first on and then around."""
    slots = np.flatnonzero(is_due)
    return np.roll(slots, -int(slots.searchsorted(first)))


def _in_words(change: StateChange) -> str:
    sensor = f"the sensor {quoted(change.key)}" if change.key else "the sensor"
    subject = sensor if change.column is None else f"{quoted(change.column)} of {sensor}"
    if change.state == REPORTING:
        return f"{change.stream}: {subject} reports again"
    fault = f" ({change.fault})" if change.fault not in (None, change.state) else ""
    return f"{change.stream}: {subject} is {change.state}{fault} since {iso_time(change.since)}"
