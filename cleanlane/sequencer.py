"""The one step that needs a stream's batches in order: it advances each sensor's health and history."""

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
    """The health and the history of a stream's sensors under one set of fitted lanes, within `max_bytes`."""

    def __init__(self, lanes: TunedStream, max_bytes: int) -> None:
        columns = len(lanes.schema.numbers)
        self._lines = lanes.schema.lines
        depth = max(lane.lookback for lane in lanes.lanes.values())
        self.bytes_for_a_key = History.bytes_for_a_key(columns, depth) + Monitor.bytes_for_a_key(columns)
        self.bytes_for_a_key += BYTES_FOR_RECENT if lanes.schema.drop_duplicates else 0
        max_keys = max_bytes // self.bytes_for_a_key
        self._history = History(columns, depth, max_keys)
        self._recent = Recent(max_keys)
        self._has_recent = False  # it is saved only once a setting has brought it into use
        self._monitor = Monitor(lanes.health, max_keys, lanes.health_settings) if lanes.health else None

    @property
    def nbytes(self) -> int:
        """The memory that it takes now."""
        return len(self._history) * self.bytes_for_a_key

    def advance(
        self,
        readings: Readings,
        schema: Schema,
        max_history_bytes: int | None = None,
        episodes: Episodes | None = None,
        labels: Labels = NO_LABELS,
    ) -> Context:
        """All that a lane needs beside the batch. Readings of a lasting fault are kept out of the history."""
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
        hindsight = Hindsight(judged.times, reach_back(judged.verdicts, readings, judged.times))
        verdicts = marks.as_episodes(judged.verdicts, readings.times, schema.interval) if marks else judged.verdicts
        if episodes is not None:
            episodes.add(verdicts, judged.times, readings, schema)
        is_unusable = verdicts.flag == Flag.BAD
        if (is_lasting := lasting_cells(verdicts, readings, schema)) is not None:
            is_unusable |= is_lasting
        if is_unusable.any():
            readings = replace(readings, values=np.where(is_unusable, np.nan, readings.values))
        context = self._history.advance(readings, max_history_bytes)
        context = replace(context, verdicts=judged.verdicts, repeated=repeated, hindsight=hindsight)
        return context.labelled(labels, readings)

    def saved(self) -> Saved:
        """All that `restore` needs. The arrays are not copied, so write them before the next batch."""
        saved = {f"history.{name}": array for name, array in self._history.saved().items()}
        if self._monitor:
            saved |= {f"health.{name}": array for name, array in self._monitor.saved().items()}
        if self._has_recent:
            saved |= {f"recent.{name}": array for name, array in self._recent.saved().items()}
        return saved

    def restore(self, saved: Saved) -> None:
        """Go on from what was saved."""
        self._history.restore(_PrefixedArrays(saved, "history."))
        if self._monitor:
            self._monitor.restore(current_health(_PrefixedArrays(saved, "health.")))
        if recent := _PrefixedArrays(saved, "recent."):
            self._recent.restore(recent)
            self._has_recent = True

    @property
    def keys(self) -> list[str]:
        """The keys that have a history. A very long one is given by its digest, which finds the same sensor."""
        return self._history.keys

    def remembered(self, keys: Iterable[str]) -> list[str]:
        """Those of the keys that have a state."""
        listed = sorted(keys)
        is_held = self._history.holds(listed)
        if self._monitor:
            is_held &= self._monitor.holds(listed)
        return list(compress(listed, is_held))

    def part(self, keys: list[str]) -> Saved:
        """A copy of the state of some remembered keys, for another state to `merge`."""
        part = {f"history.{name}": array for name, array in self._history.part(keys).items()}
        if self._monitor:
            part |= {f"health.{name}": array for name, array in self._monitor.part(keys).items()}
        if self._has_recent and keys:
            part |= {f"recent.{name}": array for name, array in self._recent.part(keys).items()}
        return part | {"keys": _as_array(keys), "columns": _as_array(list(self._lines))}

    def take_over(self, part: Saved) -> None:
        """Take the sensors' health from the `part` of a state under other lanes, column by column."""
        keys = json.loads(part["keys"].tobytes())
        if keys and self._monitor and "health.states" in part and "columns" in part:
            lines = np.array([self._lines.get(name, -1) for name in json.loads(part["columns"].tobytes())])
            self._monitor.take_over(keys, current_health(_PrefixedArrays(part, "health.")), lines)

    def take_over_from(self, other: "SensorState", keys: list[str] | None = None) -> None:
        """Take the health of those sensors that the `other` state has heard from more lately: of all, or of `keys`."""
        if self._monitor and other._monitor:
            keys = other._monitor.keys if keys is None else keys
            is_newer = other._monitor.last_times(keys) > self._monitor.last_times(keys)
            if is_newer.any():
                self.take_over(other.part(other.remembered(compress(keys, is_newer))))

    def merge(self, part: Saved) -> None:
        """Go on from a `part` for its keys. The others stay as they are."""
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
    """The saved arrays whose names have a prefix. Each is read only when it is asked for."""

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
    """One stream's sensor state. `clean`, Python and the service all use it, and so give the same verdicts.

    A refit has other columns, so each set of fitted lanes has a state of its own. A sensor takes its health along
    from one to the next. Where they are together over `max_bytes`, the least recently used are dropped.
    """

    def __init__(
        self,
        max_bytes: int = DEFAULT_LIMITS.max_state_bytes,
        episodes: Episodes | None = None,
        open_state: Callable[[TunedStream, int], SensorState] = SensorState,
    ) -> None:
        """`episodes` is told of every batch. `open_state` gives the state of lanes that have none in memory."""
        self.max_bytes = max_bytes
        self._episodes = episodes
        self._open_state = open_state
        self._states: dict[str, SensorState] = {}  # by the version of the lanes, least recently used first

    @property
    def states(self) -> Mapping[str, SensorState]:
        """Those in memory, by the version of their lanes."""
        return self._states

    def state(self, lanes: TunedStream) -> SensorState:
        """The state under these lanes."""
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
        """Take in the next batch, and return its history and health's verdicts. `schema` has read the readings."""
        state = self.state(lanes)
        for other in self._states.values():
            if other is not state:
                state.take_over_from(other, readings.keys)
        context = state.advance(readings, schema, max_history_bytes, self._episodes, labels)
        while len(self._states) > 1 and sum(state.nbytes for state in self._states.values()) > self.max_bytes:
            del self._states[next(iter(self._states))]
        return context

    def forget_lanes(self, version: str) -> None:
        """Drop the state under these lanes."""
        self._states.pop(version, None)


def no_room_for(sensors: int) -> str:
    """What to tell a user whose sensors do not all fit."""
    return (
        f"There is no room to remember {sensors:,} of the sensors of one batch. They are cleaned without their earlier "
        "readings, and their lasting faults may be missed. Raise limits.max_state_bytes."
    )
