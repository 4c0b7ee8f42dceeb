"""Tracks the sensors of all streams, by reading the stored result of each finished batch.

Each change of a sensor's state is stored in the data folder, and queued for Kafka if the service uses Kafka.
"""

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
_LINES_A_MINUTE = 120  # the most changes of state that are logged in a minute
_EXPIRY_SECONDS = 600
_BEFORE_THE_RECOVERY = 1e-3  # seconds. An episode ends at its first good reading, which a verdict must leave out


class Listing(NamedTuple):
    """One page of sensor columns with their states, and the total number of matches on all pages."""

    sensors: list[SensorHealth]
    total: int


class _Stream:
    """What `Fleet` keeps for one stream: its sensors, their lock, and how far their records have been saved and sent.

    The records are saved in the data folder, and sent to other `serve` processes.
    """

    def __init__(self, name: str) -> None:
        self.sensors = StreamSensors(name)
        self.lock = threading.RLock()
        self.listening_since = time.time()
        # `next_unsaved` and `next_unshared` are the slots to go on from, so that every sensor has its turn.
        self.next_unsaved = 0
        self.next_unshared = 0
        # `noted` and `unstored` hold the results' numbers and the changes that a full disk has kept from being stored.
        self.noted: set[int] = set()
        self.unstored: list[StateChange] = []


class Fleet:
    """Tracks the state of every sensor in every stream, by reading the stored result of each finished batch.

    The fleet answers queries about the states, detects silent sensors, and stores each change of state. Any thread may
    use the fleet.
    """

    def __init__(
        self, config: LiveConfig, labels: LiveLabels, schemas: Schemas, store: FleetStore, *, is_on_kafka: bool
    ) -> None:
        self._labels = labels
        self._schemas = schemas
        self.store = store
        self.database = store.database
        self.trouble: str | None = None  # why the changes of state are not reaching Kafka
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
        """Return one page of the sensor columns that match a filter, with the total number of matches.

        The worst states come first, and columns in the same state are ordered by stream.
        """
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
        """Return one page of the devices that need attention, from all streams, the most urgent first."""
        with ExitStack() as stack:
            names = sorted(self._config.workspace.streams)
            streams = {name: TroubledDevices(*stack.enter_context(self._judged(name))) for name in names}
            return work_list(streams, offset, limit)

    def every_episode(self, name: str, key: str | None) -> Iterator[tuple[str, str, PastEpisode]]:
        """Return an iterator of (key, column, episode) over the stored episodes of the stream `name`.

        An episode is one lasting fault of a sensor's column, or one silence of a sensor. `key` selects one sensor, and
        None selects all. An episode of silence has the column "".
        """
        with self._settled(name):  # settling ends the silences of the sensors that have just reported
            return self.store.every_episode(name, key)

    def as_doubt(self, name: str, key: str, column: str, episode: PastEpisode) -> Doubt:
        """Return a stored episode (lasting fault) as a `Doubt`, the form that is matched against users' verdicts.

        A stored episode ends at the first good reading after the fault. The `Doubt` ends just before that reading, so
        that a verdict on it leaves the good reading out. An ongoing episode runs to the sensor's latest reading.
        """
        start, end, state, fault = episode
        last = self.last_seen(name, key) if end is None else end - _BEFORE_THE_RECOVERY
        return Doubt(name, key, column, start, max(last or start, start), state, fault or "other")

    def columns(self, name: str) -> list[str]:
        """Return the name of every column that any sensor of the stream `name` has had."""
        with self._settled(name) as stream:
            return list(stream.sensors.roster.columns)

    def keys(self, name: str) -> set[str]:
        """Return the keys of all known sensors of the stream `name`."""
        with self._settled(name) as stream:
            return set(stream.sensors.roster.keys)

    def last_seen(self, name: str, key: str) -> float | None:
        """Return the time of a sensor's latest reading, in seconds since 1970, or None if the sensor is unknown."""
        with self._settled(name) as stream:
            roster = stream.sensors.roster
            return float(roster.sensors["sighting"]["last_seen"][roster.slots[key]]) if key in roster.slots else None

    def counts(self) -> dict[str, Counter[tuple[str, str]]]:
        """Return, for each stream, how many sensor columns there are with each (state, fault) pair."""
        counts = {}
        for name in self._config.workspace.streams:
            with self._judged(name) as (_, states):
                counts[name] = count_cells(states)
        return counts

    def sensors_by_worst_state(self) -> Counter[str]:
        """Return how many sensors of all streams are in each state, counting each sensor by its worst column."""
        counts: Counter[str] = Counter()
        for name in self._config.workspace.streams:
            with self._judged(name) as (_, states):
                worst = states.states().max(axis=1, initial=State.ABSENT)
            counts.update({word: int(np.count_nonzero(worst == state.value)) for word, state in STATES.items()})
        return counts

    def tick(self, unheard: Collection[str]) -> None:
        """Do the fleet's periodic work: detect silent sensors, save when sensors last reported, and expire old records.

        Call this method once a second. `unheard` names the streams whose readings may be held up on their way to the
        service. No sensor of those streams is newly marked as silent.
        """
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
        """Save every sensor's sighting (when it last reported) that is still unsaved, if the disk allows."""
        for name in self._config.workspace.streams:
            with suppress(UnavailableError), self._settled(name) as stream:
                self._save(stream, None)

    def take_unshared(self) -> Sequence[Sightings]:
        """Return the records of when sensors last reported that other `serve` processes have not been sent yet.

        The records are marked as sent. One call takes up to 2,000 sensors from each stream.
        """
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
        """Merge another `serve` process's records of when sensors last reported, keeping the newer record of each."""
        if sightings.stream in self._config.workspace.streams:
            with self._settled(sightings.stream) as stream:
                stream.sensors.roster.merge(sightings, is_stored=False)

    def hear_changes(self, name: str, changes: Sequence[StateChange]) -> None:
        """Apply and store the changes of sensor state that were read from the health topic of the input `name`.

        The health topic is the Kafka topic on which every `serve` process announces such changes. This process's own
        changes come back on the topic too. They are known by then, and are skipped.
        """
        for kind in {change.stream for change in changes if input_of(change.stream) == name}:
            own = [change for change in changes if change.stream == kind]
            with self._settled(kind) as stream:
                self.store.record(list(filter(stream.sensors.adopt, own)), are_to_be_sent=False)

    def note(self, stream: str, results: Sequence[Watched], store_position: Callable[[], None]) -> None:
        """Find and store the changes of sensor state that a stream's next finished batches show.

        A batch that has been cleaned again normally changes no state. `store_position` is called in the same
        transaction, to record how far the service's log of finished batches has been read.
        """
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
        """Return whether a finished batch's result should update the sensors' states.

        A batch's first result should, unless the batch was passed on because its stream had no tuning yet. A result
        from cleaning the batch again for a new tuning should only if it has later readings than the fleet has seen from
        the batch's first sensor. No other repeated result should.
        """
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
        """Lock a stream's entry for a `with` block, after applying all its buffered batches to its sensor table."""
        stream = self._stream(name)
        with stream.lock:
            self._record(stream.sensors.settle())
            yield stream

    @contextmanager
    def _judged(self, name: str) -> Iterator[tuple[Roster, JudgedStates]]:
        """Lock a stream for a `with` block, and give its up-to-date roster (table of sensors) and its states.

        The states are those that the health tests found, with the user's verdicts and `ignore` settings applied.
        """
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
    """Return the indices at which a mask is true, starting from the index `first` and wrapping around."""
    slots = np.flatnonzero(is_due)
    return np.roll(slots, -int(slots.searchsorted(first)))


def _in_words(change: StateChange) -> str:
    sensor = f"the sensor {quoted(change.key)}" if change.key else "the sensor"
    subject = sensor if change.column is None else f"{quoted(change.column)} of {sensor}"
    if change.state == REPORTING:
        return f"{change.stream}: {subject} reports again"
    fault = f" ({change.fault})" if change.fault not in (None, change.state) else ""
    return f"{change.stream}: {subject} is {change.state}{fault} since {iso_time(change.since)}"
