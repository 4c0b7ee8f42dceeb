"""Carries each sensor's health and history (its last readings) from one batch to the next.

This is the only part of cleaning that needs a stream's batches in order.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cleanlane.faults import Flag
from cleanlane.health.episodes import Episodes
from cleanlane.health.monitor import Monitor
from cleanlane.health.reach_back import Hindsight, reach_back
from cleanlane.io.limits import DEFAULT_LIMITS
from cleanlane.labels.label import NO_LABELS, Labels
from cleanlane.labels.marks import Marks
from cleanlane.pipeline.evidence.lasting_faults import lasting_cells
from cleanlane.pipeline.history.last_readings import Context, History
from cleanlane.pipeline.history.sent_before import BYTES_FOR_RECENT, Recent
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.slots import Saved
from cleanlane.workspace.migrations.health_records import current_health
from cleanlane.workspace.state import TunedStream


class SensorState:
    """The health and the history (last readings) of a stream's sensors, under one set of fitted lanes.

    The state remembers only as many sensors as fit into `max_bytes`.
    """

    def __init__(self, lanes: TunedStream, max_bytes: int) -> None:
        columns = len(lanes.schema.numbers)
        self._lines = lanes.schema.lines
        depth = max(lane.lookback for lane in lanes.lanes.values())
        self.bytes_for_a_key = History.bytes_for_a_key(columns, depth) + Monitor.bytes_for_a_key(columns)
        self.bytes_for_a_key += BYTES_FOR_RECENT if lanes.schema.drop_duplicates else 0
        max_keys = max_bytes // self.bytes_for_a_key
        self._history = History(columns, depth, max_keys)
        self._recent = Recent(max_keys)
        self._has_recent = False  # `_recent` is saved only once `drop_duplicates` has brought it into use
        self._monitor = Monitor(lanes.health, max_keys, lanes.health_settings) if lanes.health else None

    @property
    def nbytes(self) -> int:
        """An estimate of the memory that the remembered sensors take now, in bytes."""
        return len(self._history) * self.bytes_for_a_key

    def advance(
        self,
        readings: Readings,
        schema: Schema,
        max_history_bytes: int | None = None,
        episodes: Episodes | None = None,
        labels: Labels = NO_LABELS,
    ) -> Context:
        """Update the sensors' health and history with a batch, and return the context that a lane needs for it.

        The context holds each sensor's earlier readings, the health tests' judgements on the batch, the rows that
        repeat an earlier batch, and the users' verdicts that apply. Values that are flagged bad or belong to a lasting
        fault are kept out of the history, which is each sensor's last readings. If `episodes` is given, the batch's
        lasting faults are added to it.
        """
        repeated = None
        unheard = readings
        if schema.drop_duplicates:
            self._has_recent = True
            if (is_repeat := self._recent.advance(readings)).any():
                repeated = np.unique(readings.table_rows[is_repeat])
                unheard = replace(readings, values=np.where(is_repeat, np.nan, readings.values))
        if self._monitor is None:
            context = replace(self._history.advance(readings, max_history_bytes), repeated=repeated)
            return context.labelled(labels, readings)
        marks = Marks.among(labels, readings, schema)
        judged = self._monitor.advance(unheard, schema, marks.recalibrated if marks else None)
        hindsight = Hindsight(judged.times, reach_back(judged.judgements, readings, judged.times))
        judgements = (
            marks.as_episodes(judged.judgements, readings.times, schema.interval) if marks else judged.judgements
        )
        if episodes is not None:
            episodes.add(judgements, judged.times, readings, schema)
        is_unusable = judgements.flag == Flag.BAD
        if (is_lasting := lasting_cells(judgements, readings, schema)) is not None:
            is_unusable |= is_lasting
        if is_unusable.any():
            readings = replace(readings, values=np.where(is_unusable, np.nan, readings.values))
        context = self._history.advance(readings, max_history_bytes)
        context = replace(context, judgements=judged.judgements, repeated=repeated, hindsight=hindsight)
        return context.labelled(labels, readings)

    def saved(self) -> Saved:
        """Return the state of all sensors as named arrays, from which `restore` can rebuild it.

        The arrays are not copied, so write them out before the next batch changes them.
        """
        saved = {f"history.{name}": array for name, array in self._history.saved().items()}
        if self._monitor:
            saved |= {f"health.{name}": array for name, array in self._monitor.saved().items()}
        if self._has_recent:
            saved |= {f"recent.{name}": array for name, array in self._recent.saved().items()}
        return saved

    def restore(self, saved: Saved) -> None:
        """Replace the sensors' health and history with those in the arrays that `saved` returned."""
        self._history.restore(_PrefixedArrays(saved, "history."))
        if self._monitor:
            self._monitor.restore(current_health(_PrefixedArrays(saved, "health.")))
        if recent := _PrefixedArrays(saved, "recent."):
            self._recent.restore(recent)
            self._has_recent = True

    @property
    def keys(self) -> list[str]:
        """The keys of the sensors that have a history.

        A very long key is listed as its digest. Looking up the digest finds the same sensor as the key does.
        """
        return self._history.keys

    def remembered(self, keys: Iterable[str]) -> list[str]:
        """Return, sorted, those of the given keys whose sensors' history and health this state holds."""
        listed = sorted(keys)
        is_held = self._history.holds(listed)
        if self._monitor:
            is_held &= self._monitor.holds(listed)
        return list(compress(listed, is_held))

    def part(self, keys: list[str]) -> Saved:
        """Return a copy of some sensors' state as named arrays, for another `SensorState` to `merge`.

        The `keys` must be those of sensors that this state remembers.
        """
        part = {f"history.{name}": array for name, array in self._history.part(keys).items()}
        if self._monitor:
            part |= {f"health.{name}": array for name, array in self._monitor.part(keys).items()}
        if self._has_recent and keys:
            part |= {f"recent.{name}": array for name, array in self._recent.part(keys).items()}
        return part | {"keys": _as_array(keys), "columns": _as_array(list(self._lines))}

    def take_over(self, part: Saved) -> None:
        """Copy in some sensors' health from a state that was kept for another tuning, matching the columns by name.

        A sensor's health is what the tests for lasting faults remember about it. `part` holds named arrays, as the
        other `SensorState` returned them from its method `part`. The sensors' last readings are not copied.
        """
        keys = json.loads(part["keys"].tobytes())
        if keys and self._monitor and "health.states" in part and "columns" in part:
            lines = np.array([self._lines.get(name, -1) for name in json.loads(part["columns"].tobytes())])
            self._monitor.take_over(keys, current_health(_PrefixedArrays(part, "health.")), lines)

    def take_over_from(self, other: "SensorState", keys: list[str] | None = None) -> None:
        """Adopt the health of each sensor for which the `other` state has seen a later reading than this state.

        A sensor's health is what the tests for lasting faults remember about it. If `keys` is given, only those sensors
        are considered.
        """
        if self._monitor and other._monitor:
            keys = other._monitor.keys if keys is None else keys
            is_newer = other._monitor.last_times(keys) > self._monitor.last_times(keys)
            if is_newer.any():
                self.take_over(other.part(other.remembered(compress(keys, is_newer))))

    def merge(self, part: Saved) -> None:
        """Overwrite some sensors' health and history with a copy that another state's `part` method returned.

        Sensors that are not in the copy stay as they are.
        """
        if keys := json.loads(part["keys"].tobytes()):
            self._history.merge(keys, _PrefixedArrays(part, "history."))
            if self._monitor:
                self._monitor.merge(keys, current_health(_PrefixedArrays(part, "health.")))
            if recent := _PrefixedArrays(part, "recent."):
                self._recent.merge(keys, recent)
                self._has_recent = True


def _as_array(names: Sequence[str | None]) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(names).encode(), np.uint8)


class _PrefixedArrays(Mapping[str, NDArray[Any]]):
    """A view of the saved arrays whose names start with a prefix, keyed by the names without the prefix.

    Each array is read only when it is asked for.
    """

    def __init__(self, saved: Saved, prefix: str) -> None:
        self._saved = saved
        self._prefix = prefix

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._saved[self._prefix + name]

    def __iter__(self) -> Iterator[str]:
        return (name.removeprefix(self._prefix) for name in self._saved if name.startswith(self._prefix))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Sequencer:
    """Keeps the health and the history of one stream's sensors up to date, batch after batch.

    A sensor's health is what the tests for lasting faults remember about it, and its history is its last readings. The
    `clean` command, the Python API and the service all use this class, so health's judgements are the same in all
    three.

    Lanes that were fitted again for a changed schema have other columns. So each set of fitted lanes has a
    `SensorState` of its own. A sensor's health is carried over from one such state to the next. If the states together
    exceed `max_bytes`, the least recently used ones are dropped.
    """

    def __init__(
        self,
        max_bytes: int = DEFAULT_LIMITS.max_state_bytes,
        episodes: Episodes | None = None,
        open_state: Callable[[TunedStream, int], SensorState] = SensorState,
    ) -> None:
        """Start a sequencer that has no sensor state in memory yet.

        If `episodes` is given, the lasting faults of every batch are added to it. `open_state` is called to create or
        load the state for a set of lanes that has none in memory.
        """
        self.max_bytes = max_bytes
        self._episodes = episodes
        self._open_state = open_state
        self._states: dict[str, SensorState] = {}  # by the version of the lanes, least recently used first

    @property
    def states(self) -> Mapping[str, SensorState]:
        """The sensor states that are in memory, keyed by the version of the lanes that each belongs to."""
        return self._states

    def state(self, lanes: TunedStream) -> SensorState:
        """Return the sensor state for these fitted lanes, and open it first if it is not in memory.

        The state becomes the most recently used one.
        """
        state = self._states.pop(lanes.version, None) or self._open_state(lanes, self.max_bytes)
        self._states[lanes.version] = state
        return state

    def advance(
        self,
        lanes: TunedStream,
        readings: Readings,
        schema: Schema,
        max_history_bytes: int | None = None,
        labels: Labels = NO_LABELS,
    ) -> Context:
        """Take in the next batch, and return its sensors' earlier readings and health's judgements on it.

        `schema` must be the schema that read the `readings`. If the batch has many sensors, each gets fewer earlier
        readings, so that their values stay within `max_history_bytes`.
        """
        state = self.state(lanes)
        for other in self._states.values():
            if other is not state:
                state.take_over_from(other, readings.keys)
        context = state.advance(readings, schema, max_history_bytes, self._episodes, labels)
        while len(self._states) > 1 and sum(state.nbytes for state in self._states.values()) > self.max_bytes:
            del self._states[next(iter(self._states))]
        return context

    def forget_lanes(self, version: str) -> None:
        """Drop from memory the sensor state that belongs to the lanes of this version, if there is one."""
        self._states.pop(version, None)


def no_room_for(sensors: int) -> str:
    """Return the warning that the memory limit leaves no room to remember this number of a batch's sensors."""
    return (
        f"There is no room to remember {sensors:,} of the sensors of one batch. They are cleaned without their earlier "
        "readings, and their lasting faults may be missed. Raise limits.max_state_bytes."
    )
