"""Follows the health of a stream's sensors from batch to batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.health.judge import Batch, Results, Sensors, judge
from cleanlane.health.judgements import Judgements
from cleanlane.health.physics import SettingsCache, ignored_faults, outside_declared_range
from cleanlane.health.profile import Profile
from cleanlane.health.records import EVIDENCE, FLEET, HABITS, PHYSICS, STATE, TRAITS, Records
from cleanlane.health.rescaling import last_digits, rescalings_of
from cleanlane.io.cells.clocks import rows_far_ahead
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.slots import BYTES_FOR_A_KEY, NO_SLOT, Saved, Slots

_CELLS_AT_ONCE = 50_000  # sensors × columns in one chunk, so that a batch of many sensors needs little extra memory


@dataclass(frozen=True)
class Judged:
    """Health's results for one batch: health's judgements, the row times, and optionally the running statistics."""

    judgements: Judgements
    times: Floats  # each row's time in seconds, or its row number in the stream if the stream has no times
    evidence: Records


class Monitor:
    """Keeps the health state of each sensor of a stream, and judges each new batch against that state.

    A reading is judged only by the readings before it, so it does not matter how a stream is cut into batches.
    """

    def __init__(self, profile: Profile, max_keys: int, settings: SettingsCache | None = None) -> None:
        """Create a monitor that remembers up to `max_keys` sensors, and has seen no readings yet.

        Monitors of one finished profile may share a `settings` cache, so that a short-lived monitor starts quickly.
        """
        self._profile = profile
        self._settings_cache = settings or SettingsCache(profile)
        self._slots = Slots(max_keys)
        self._rows_seen = 0
        columns = len(profile.traits)
        self._sensors = Sensors(
            traits=_with_type(profile.traits, TRAITS),
            physics=np.zeros(columns, PHYSICS),
            usual=_with_type(profile.usual, HABITS),
            habits=np.zeros((0, columns), HABITS),
            states=np.zeros((0, columns), STATE),
            fleet=np.zeros(columns, FLEET),
            interval=profile.interval or np.inf,
            reporting=0,
        )
        self._schema: Schema | None = None  # the schema that the current settings come from

    @staticmethod
    def bytes_for_a_key(columns: int) -> int:
        """Return the bytes of memory that the health state of one sensor with this many columns takes."""
        return columns * (HABITS.itemsize + STATE.itemsize) + BYTES_FOR_A_KEY

    def advance(
        self, readings: Readings, schema: Schema, recalibrated: Floats | None = None, *, with_evidence: bool = False
    ) -> Judged:
        """Judge a batch's readings in time order, update the sensors' states, and return health's judgements.

        `schema` has the settings in force. `recalibrated` is [column, row], and has the time in seconds of the last
        recalibration that a user has declared for each cell. `with_evidence` also records the tests' running
        statistics, from which limits are learned.

        A reading is judged only by earlier readings. `reach_back` then flags the readings between a fault's start and
        its discovery.
        """
        self._follow_settings(schema)
        numbers = np.arange(self._rows_seen, self._rows_seen + len(readings), dtype=np.float64)
        times = numbers if readings.times is None else np.array(readings.times, dtype=np.float64)
        self._rows_seen += len(readings)
        shape = readings.values.shape
        found = Results(
            fault=np.empty(shape, np.uint8),
            flag=np.empty(shape, np.uint8),
            age=np.empty(shape, np.int32),
            since=np.empty(shape),
            is_aside=np.empty(shape, bool),
            evidence=np.zeros(shape if with_evidence else (0, 0), EVIDENCE),
        )
        order = np.argsort(times, kind="stable")
        values = readings.values.T.copy()
        if self._settings.has_declared_range:
            values[outside_declared_range(readings, schema).T] = np.inf
        key_of_row = np.array(readings.key_of_row, dtype=np.int64)
        batch = Batch(
            values=values,
            times=times,
            is_ahead=rows_far_ahead(times, key_of_row, self._sensors.interval),
            key_of_row=key_of_row,
            ignored=ignored_faults(schema, readings.keys),
            recalibrated=np.empty((0, 0)) if recalibrated is None else recalibrated.T.copy(),
        )
        rescalings = None
        for sensors, slots in self._groups(readings.keys):
            slot_of_row = slots[key_of_row]
            judge(sensors, batch, slot_of_row, order[slot_of_row[order] != NO_SLOT], found)
            rescalings = self._with_rescalings(rescalings, sensors, slots)
        judgements = Judgements(
            fault=found.fault,
            flag=found.flag,
            age=found.age,
            rescalings=rescalings,
            norms=self._settings.norms,
            since=found.since,
            is_aside=found.is_aside,
        )
        if self._profile.lessons:
            judgements = self._profile.lessons.applied(judgements, readings.values)
        return Judged(judgements=judgements, times=times, evidence=found.evidence)

    def _follow_settings(self, schema: Schema) -> None:
        if schema is not self._schema:
            self._settings = self._settings_cache.of(schema)
            self._sensors = self._sensors._replace(physics=self._settings.physics)
            self._schema = schema

    def saved(self) -> Saved:
        """Return the monitor's whole state as named arrays, for `restore`.

        The arrays are not copied.
        """
        sensors = self._sensors
        own = {"habits": sensors.habits, "states": sensors.states, "fleet": sensors.fleet}
        return {**self._slots.saved(), **own, "rows_seen": np.array(self._rows_seen)}

    def restore(self, saved: Saved) -> None:
        """Replace the monitor's state with one that `saved` returned."""
        self._slots.restore(saved)
        self._rows_seen = int(saved["rows_seen"])
        self._sensors = self._sensors._replace(
            habits=_with_type(saved["habits"], HABITS),
            states=_with_type(saved["states"], STATE),
            fleet=_with_type(saved["fleet"], FLEET),
        )

    def holds(self, keys: list[str]) -> Mask:
        """Return a mask that says, for each sensor key, whether the monitor has a state for it."""
        return self._slots.find(keys) != NO_SLOT

    def part(self, keys: list[str]) -> Saved:
        """Return a copy of the state of the given sensors, and of the fleet-wide state, for `merge` or `take_over`.

        The monitor must hold a state for each of the keys.
        """
        sensors = self._sensors
        slots = self._slots.find(keys)
        own = {"habits": sensors.habits[slots], "states": sensors.states[slots]}
        return {**own, "fleet": sensors.fleet.copy(), "rows_seen": np.array(self._rows_seen)}

    def merge(self, keys: list[str], part: Saved) -> None:
        """Copy in the sensors' states that another monitor's `part` returned, as far as there is room for them.

        The fleet-wide state is replaced too. Both monitors must have the same profile.
        """
        sensors = self._sensors
        slots, _ = self._slots.claim(keys)
        self._slots.make_room(sensors.habits)
        self._slots.make_room(sensors.states)
        has_slot = slots != NO_SLOT
        sensors.habits[slots[has_slot]] = part["habits"][has_slot]
        sensors.states[slots[has_slot]] = part["states"][has_slot]
        sensors.fleet[:] = part["fleet"]
        self._rows_seen = max(self._rows_seen, int(part["rows_seen"]))

    @property
    def keys(self) -> list[str]:
        """The keys of the sensors that the monitor has a state for."""
        return self._slots.keys

    def last_times(self, keys: list[str]) -> Floats:
        """Return the time in seconds of each given sensor's last reading, or minus infinity for an unknown sensor."""
        slots = self._slots.find(keys)
        times = np.full(len(keys), -np.inf)
        has_slot = slots != NO_SLOT
        times[has_slot] = self._sensors.states["last_time"][slots[has_slot]].max(axis=1)
        return times

    def take_over(self, keys: list[str], part: Saved, lines: Ints) -> None:
        """Copy in sensors' states from a monitor with another profile, so that open faults survive a new tuning.

        A profile holds what one tuning has learned is normal. `part` is what that monitor's `part` returned for `keys`.
        `lines` has the index here of each of that monitor's columns, or -1 for a column that is gone. A sensor is left
        as it is unless the other monitor has a later reading of it.
        """
        states = part["states"]
        is_newer = states["last_time"].max(axis=1) > self.last_times(keys)
        keys = list(compress(keys, is_newer))
        if not keys:
            return
        sensors, slots = next(self._groups(keys))
        theirs = np.ix_(np.flatnonzero(is_newer)[slots != NO_SLOT], np.flatnonzero(lines >= 0))
        ours = np.ix_(slots[slots != NO_SLOT], lines[lines >= 0])
        habits = sensors.habits[ours]
        sensors.states[ours] = _under_new_habits(states[theirs], habits)
        earlier = part["habits"][theirs]
        earlier["is_new"] = ~earlier["is_odd"]
        sensors.habits[ours] = np.where(habits["is_new"] & (states[theirs]["seen"] > 0), earlier, habits)
        self._rows_seen = max(self._rows_seen, int(part["rows_seen"]))

    def _groups(self, keys: list[str]) -> Iterator[tuple[Sensors, Ints]]:
        """Yield groups of sensor states that together cover `keys`, each with every key's index in the group's arrays.

        The index is `NO_SLOT` for a key that is not in the group. The first group is the state that the monitor keeps
        from batch to batch. Keys that it has no room for come in temporary groups, and so start anew in each batch.
        """
        sensors = self._sensors
        slots, fresh = self._slots.claim(keys)
        if fresh:
            self._slots.make_room(sensors.habits)
            self._slots.make_room(sensors.states)
        for chunk in self._chunks(np.array(fresh, dtype=np.int64)):
            habits = self._first_habits(keys, chunk)
            sensors.habits[slots[chunk]] = habits
            sensors.states[slots[chunk]] = _first_states(habits)
        yield sensors._replace(reporting=max(len(self._slots), len(self._profile.keys))), slots

        for chunk in self._chunks(np.flatnonzero(slots == NO_SLOT)):
            habits = self._first_habits(keys, chunk)
            own = np.full(len(keys), NO_SLOT)
            own[chunk] = np.arange(len(chunk))
            yield sensors._replace(habits=habits, states=_first_states(habits), fleet=np.zeros_like(sensors.fleet)), own

    def _chunks(self, positions: Ints) -> list[Ints]:
        size = _CELLS_AT_ONCE // len(self._profile.traits) + 1
        return [positions[start : start + size] for start in range(0, len(positions), size)]

    def _first_habits(self, keys: list[str], positions: Ints) -> Records:
        """Return the `HABITS` records that the sensors at these `positions` in `keys` start with.

        Habits are a sensor's usual level, range and limits. A sensor that was in the tuning sample gets its own habits.
        Any other gets those of the typical sensor, which are the profile's last row.
        """
        return self._profile.habits[[self._profile.positions.get(keys[position], -1) for position in positions]]

    def _with_rescalings(self, rescalings: Floats | None, sensors: Sensors, slots: Ints) -> Floats | None:
        """Return a batch's rescalings, with those of one more group of sensors filled in.

        A rescaling is the gain and shift that move a sensor to its column's typical level and scale. The array is [gain
        or shift, key, column], or None while no sensor needs one. `slots` has each key's index in `sensors`, or
        `NO_SLOT` for a key outside the group.
        """
        for chunk in self._chunks(np.flatnonzero(slots != NO_SLOT)):
            habits = sensors.habits[slots[chunk]]
            is_rescaled = (habits["is_new"] | self._profile.has_frames) & self._profile.is_measurement
            if not is_rescaled.any():
                continue
            digits = last_digits(sensors.states[["opening", "last"]][slots[chunk]], self._profile.traits)
            own = rescalings_of(habits, self._profile.usual, is_rescaled, np.where(habits["is_new"], digits, 0.0))
            if own is not None:
                if rescalings is None:
                    shape = (len(slots), habits.shape[1])
                    rescalings = np.array([np.ones(shape), np.zeros(shape)])
                rescalings[:, chunk] = own
        return rescalings


def _with_type(records: Records, dtype: np.dtype[np.void]) -> Records:
    """Return a copy of a record array that has exactly the given dtype.

    A stored array loses its dtype's `aligned` flag, and Numba would compile health's loop again for such a dtype.
    """
    copy = np.empty(records.shape, dtype)
    copy[...] = records
    return copy


def _first_states(habits: Records) -> Records:
    states = np.zeros(habits.shape, STATE)
    states["last"] = states["slot"] = np.nan
    states["mean"] = habits["level"]
    states["recent_step"] = habits["step"]
    states["usual_run"] = 1
    return states


def _under_new_habits(states: Records, habits: Records) -> Records:
    """Adapt sensors' running states to a new tuning in place, and return the states.

    `habits` has each sensor's usual level, range and limits under the new tuning. The running errors of the regressions
    hold only under the old one, so they are reset unless the column is currently far from its prediction.

    Two faults are ended if the new tuning takes them as normal. One is a change of unit, if the new range holds the new
    values and not the old. The other is `unlike_peers`, if the new sample shows the sensor to be like the others.
    """

    def is_in_range(values: Floats) -> Mask:
        return (habits["low"] <= values) & (values <= habits["high"])

    is_known = ~habits["is_new"]
    is_tuned_on_new_unit = (
        (states["conversion"] > 0) & is_in_range(states["last"]) & ~is_in_range(states["before_shift"])
    )
    is_settled = is_known & is_tuned_on_new_unit & (states["shift_run"] > 0)
    states["shift_run"][is_settled] = 0
    states["mean"][is_settled] = states["last"][is_settled]
    states["odd_votes"][is_known & ~habits["is_odd"]] = 0
    states["is_odd"] &= states["odd_votes"] > 0
    for name in ("baseline", "compared", "apart", "astray", "usual_error"):
        states[name][~states["is_apart"]] = 0
    return states
