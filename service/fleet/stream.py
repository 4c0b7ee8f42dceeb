"""Follows one stream's sensors, and turns its batches and the passing of time into changes of state."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.faults import FAULT_WORDS, FLAG_WORDS, Fault, Flag
from cleanlane.health.episodes import SHORTEST_EPISODE, Episode, EpisodeTracker
from cleanlane.health.judgements import Judgements
from cleanlane.io.cells.keys import LONGEST_KEY, listed_key
from cleanlane.labels.label import Labels
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from service.fleet.judging import in_maintenance
from service.fleet.roster import Roster
from service.fleet.sightings import Arrival, are_silent
from service.fleet.states import REPORTING, STATES, State, StateChange
from service.jobs.records import Job, Message

_GRACE_FOR_A_PEER = 120.0  # seconds. The server that last heard a sensor is the first to call it silent
_PLAIN_STATES = np.full(len(Flag), State.GOOD, np.uint8)  # by flag
_PLAIN_STATES[Flag.UNCHECKED] = State.UNCHECKED
_PLAIN_STATES[Flag.MISSING] = State.ABSENT
_TICK = 1e-6  # the least time between two changes, which is what orders them


class StreamSensors:
    """Follows one stream's sensors, and finds their changes of state from finished batches and from silence.

    Every change that a method returns has already been applied to `roster`, the table of the stream's sensors. Only one
    thread may use this object at a time.
    """

    def __init__(self, name: str) -> None:
        self.roster = Roster(name)
        self._episodes = EpisodeTracker()
        # Batches are buffered here and go into the roster together, which costs far less than one by one.
        self._arrivals: list[Arrival] = []
        self._last_sources: dict[str, int] = {}  # by topic:partition, the offset of the last change
        self._last_change = 0.0
        self._started = time.time()

    def note_batch(self, job: Job, schema: Schema, deleted: Collection[str]) -> list[StateChange]:
        """Take in a finished batch, and return a change of state for each lasting fault that begins, alters or ends.

        `deleted` names the columns that the stream used to be sent with, and no longer is. Those columns do not count
        as missing. The times at which the batch's sensors reported are buffered until `settle` is called.
        """
        readings = job.readings
        if readings is None or not len(readings):
            return []
        judgements = job.context.episode_judgements(readings, schema) if job.context else None
        if judgements and deleted:
            judgements = replace(judgements, flag=judgements.flag.copy(), fault=judgements.fault.copy())
            lines = [schema.lines[name] for name in deleted if name in schema.lines]
            judgements.flag[lines], judgements.fault[lines] = Flag.GOOD, Fault.NONE
        if max(map(len, readings.keys)) > LONGEST_KEY:
            readings = replace(readings, keys=list(map(listed_key, readings.keys)))
        times = times_of(readings, job.ticket.received)
        self._arrivals.append(_arrival_of(readings, times, judgements, schema, deleted))
        if judgements is None:
            return []
        if readings.times is None:
            judgements = replace(judgements, since=None)  # without times, `since` counts rows
        changes = []
        messages = job.messages
        if readings.sources is not None and len(messages) > 1:
            messages = tuple(messages[row] for row in readings.first_table_rows.tolist())
        for episode in self._episodes.add(judgements, times, readings, schema, self._new_rows(messages, len(times))):
            changes += self._changes_of(episode, readings, times, messages)
        return changes

    def settle(self) -> list[StateChange]:
        """Record the buffered batches in `roster`, and return a change for each silent sensor that reports again.

        `roster` is the table of the stream's sensors. `note_batch` buffers the batches, because recording many at once
        is cheaper.
        """
        arrivals = self._arrivals
        self._arrivals = []
        changes = []
        for _, alike in groupby(arrivals, lambda arrival: arrival.columns):
            slots, first_times = self.roster.note(list(alike), time.time())
            is_back = self.roster.sensors["is_silent"][slots]
            for slot, since in zip(slots[is_back].tolist(), first_times[is_back].tolist(), strict=True):
                changes.append(self._whole_sensor(slot, REPORTING, since))
        return changes

    def find_silent(self, intervals: float, listening_since: float, most: int, labels: Labels) -> list[StateChange]:
        """Mark up to `most` sensors that have newly fallen silent, and return a change of state for each.

        A sensor is silent once it has missed `intervals` of its usual reports. Sensors in maintenance are skipped.
        """
        sensors = self.roster.sensors
        if not len(sensors):
            return []
        grace = np.where(sensors["is_own"], 0, _GRACE_FOR_A_PEER)
        is_silent = are_silent(sensors["sighting"], intervals, time.time(), self._started, listening_since, grace)
        slots = np.flatnonzero(is_silent & ~sensors["is_silent"] & ~in_maintenance(self.roster, labels))[:most]
        return [self._whole_sensor(slot, State.SILENT.word) for slot in slots.tolist()]

    def adopt(self, change: StateChange) -> bool:
        """Apply a change of state from the data folder or from another `serve`, and return whether it was applied.

        The change is not applied if an equally recent or later one is known, or if there is no room for its sensor.
        """
        if not self.roster.apply(change, unless_outdated=True):
            return False
        self._note_applied(change)
        if change.column is not None:
            self._episodes.remove(change.key, change.column)
            if not change.is_recovery:
                self._episodes.resume(self._episode_after(change, change.column))
        return True

    def forget(self, heard_before: float) -> list[str]:
        """Remove the sensors that have not reported since the time `heard_before`, and return their keys."""
        is_gone = self.roster.sensors["sighting"]["last_heard"] < heard_before
        keys = [self.roster.keys[slot] for slot in np.flatnonzero(is_gone).tolist()]
        if keys:
            self.roster.keep_only(~is_gone)
        for key in keys:
            for column in self.roster.columns:
                self._episodes.remove(key, column)
        return keys

    def _new_rows(self, messages: Sequence[Message], rows: int) -> Mask | None:
        """Return a mask of the batch's rows whose Kafka offset is past their partition's last known change of state.

        After a crash or a rebalance, messages are cleaned again, and those from before a known change must not undo
        that change. The result is None if there are no offsets to compare, and then all rows count as new.
        """
        if not (messages and self._last_sources):
            return None
        places = (message.source.rpartition(":") for message in messages)
        is_new = [not offset.isdecimal() or int(offset) > self._last_sources.get(log, -1) for log, _, offset in places]
        return np.broadcast_to(is_new, rows)

    def _changes_of(
        self, episode: Episode, readings: Readings, times: Floats, messages: Sequence[Message]
    ) -> list[StateChange]:
        """Apply and return the changes of state that an episode (lasting fault) in a batch brings to its column.

        An episode that begins and ends within one batch gives two changes. One that goes on unaltered gives none.
        """
        now = STATES[episode.state], FAULT_WORDS.index(episode.fault)
        turns: list[tuple[str, str | None, float]] = []
        if self.roster.episode_of(episode.key, episode.column) != now:
            turns.append((episode.state, episode.fault, episode.start))
        if episode.recovered is not None:
            turns.append((State.GOOD.word, None, episode.recovered))
        if not turns:
            return []
        rows = np.flatnonzero(readings.key_of_row == readings.keys.index(episode.key))
        last_seen = float(times[rows].max())
        source = messages[min(rows[-1], len(messages) - 1)].source if messages else None
        changes = (
            StateChange(self.roster.stream, episode.key, episode.column, *turn, last_seen, self._next_time(), source)
            for turn in turns
        )
        return list(filter(self._apply, changes))

    def _whole_sensor(self, slot: int, state: str, since: float | None = None) -> StateChange:
        roster = self.roster
        last_seen = float(roster.sensors["sighting"]["last_seen"][slot])
        since = last_seen if since is None else since
        change = StateChange(roster.stream, roster.keys[slot], None, state, None, since, last_seen, self._next_time())
        self._apply(change)
        return change

    def _apply(self, change: StateChange) -> bool:
        self._note_applied(change)
        return self.roster.apply(change)

    def _note_applied(self, change: StateChange) -> None:
        self._last_change = max(self._last_change, change.time)
        log, _, offset = (change.source or "").rpartition(":")
        if offset.isdecimal():
            self._last_sources[log] = max(self._last_sources.get(log, -1), int(offset))

    def _next_time(self) -> float:
        """Return the timestamp for a new change of state: now, or just after the latest known change if that is later.

        So changes stay in order even if the clock of another `serve` process is ahead.
        """
        return round(max(time.time(), self._last_change + 2 * _TICK), 6)

    def _episode_after(self, change: StateChange, column: str) -> Episode:
        """Return the ongoing episode (lasting fault) that a stored or received change of state implies.

        Tracking resumes from that episode. An episode is named after the fault that most of its readings have. So its
        number of readings so far is estimated from its duration, and a few readings with another fault do not rename
        it.
        """
        sighting = self.roster.sensors["sighting"][self.roster.slots[change.key]]
        lasted = max(sighting["last_seen"], change.last_seen) - change.since
        readings = max(int(lasted / sighting["interval"]) if sighting["interval"] > 0 else 0, SHORTEST_EPISODE)
        fault = FAULT_WORDS.index(change.fault if change.fault in FAULT_WORDS else "other")
        flag = FLAG_WORDS.index(change.state) if change.state in FLAG_WORDS else Flag.SUSPECT
        start = change.since
        return Episode(change.key, column, start, start, start, Counter({fault: readings}), Counter({flag: readings}))


def times_of(readings: Readings, received: float) -> Floats:
    """Return each reading's time in seconds since 1970, using the arrival time `received` for any that has none."""
    if readings.times is None:
        return np.full(len(readings), received)
    return np.where(np.isfinite(readings.times), readings.times, received)


def _arrival_of(
    readings: Readings, times: Floats, judgements: Judgements | None, schema: Schema, deleted: Collection[str]
) -> Arrival:
    lines = [line for line, column in enumerate(schema.numbers) if column.clean and column.name not in deleted]
    if judgements is None:
        states = np.full((len(lines), len(readings)), State.UNCHECKED, np.uint8)
    else:
        states = _PLAIN_STATES.take(judgements.flag[lines])
    columns = tuple(schema.numbers[line].name for line in lines)
    interval = schema.interval if schema.interval and readings.times is not None else np.nan
    return Arrival(readings.keys, readings.key_of_row, times, columns, states, interval)
