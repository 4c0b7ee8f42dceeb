"""Following the health of a stream's sensors from batch to batch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.health.judge import Batch, Results, Sensors, judge
from cleanlane.health.profile import Profile
from cleanlane.health.records import EVIDENCE, FLEET, HABITS, STATE, Records
from cleanlane.health.rescaling import last_digits, rescalings_of
from cleanlane.health.verdicts import Verdicts
from cleanlane.slots import BYTES_FOR_A_KEY, NO_SLOT, Saved, Slots
from cleanlane.tables.readings import Readings

_CELLS_AT_ONCE = 50_000  # sensors × columns; so that a batch of many sensors needs little memory beside their state


@dataclass(frozen=True)
class Judged:
    """All that health says of a batch."""

    verdicts: Verdicts
    times: Floats  # of its rows; their numbers in the stream, if they have none
    evidence: Records


class Monitor:
    """The state of each sensor. It looks only backward, so it does not matter how a stream is cut into batches."""

    def __init__(self, profile: Profile, max_keys: int) -> None:
        self._profile = profile
        self._slots = Slots(max_keys)
        self._rows_seen = 0
        columns = len(profile.traits)
        self._sensors = Sensors(
            traits=profile.traits,
            usual=profile.usual,
            habits=np.zeros((0, columns), HABITS),
            states=np.zeros((0, columns), STATE),
            fleet=np.zeros(columns, FLEET),
            interval=profile.interval or np.inf,
        )

    @staticmethod
    def bytes_for_a_key(columns: int) -> int:
        """The memory that one sensor takes."""
        return columns * (HABITS.itemsize + STATE.itemsize) + BYTES_FOR_A_KEY

    def advance(self, readings: Readings, recalibrated: Floats | None = None, *, with_evidence: bool = False) -> Judged:
        """Judge a batch's readings in time order, and carry what they showed to the next batch.

        `recalibrated` has, for each cell, the time of the last recalibration that a user has declared.
        """
        numbers = np.arange(self._rows_seen, self._rows_seen + len(readings), dtype=np.float64)
        times = numbers if readings.times is None else np.array(readings.times, dtype=np.float64)
        self._rows_seen += len(readings)
        shape = readings.values.shape
        found = Results(
            fault=np.empty(shape, np.uint8),
            flag=np.empty(shape, np.uint8),
            age=np.empty(shape, np.int32),
            since=np.empty(shape),
            evidence=np.zeros(shape if with_evidence else (0, 0), EVIDENCE),
        )
        order = np.argsort(times, kind="stable")
        batch = Batch(
            readings.values.T.copy(), times, np.empty((0, 0)) if recalibrated is None else recalibrated.T.copy()
        )
        rescalings = None
        for sensors, slots in self._groups(readings.keys):
            slot_of_row = slots[readings.key_of_row]
            judge(sensors, batch, slot_of_row, order[slot_of_row[order] != NO_SLOT], found)
            rescalings = self._with_rescalings(rescalings, sensors, slots)
        verdicts = Verdicts(
            fault=found.fault,
            flag=found.flag,
            age=found.age,
            rescalings=rescalings,
            norms=self._profile.norms,
            since=found.since,
        )
        if self._profile.lessons:
            verdicts = self._profile.lessons.applied(verdicts, readings.values)
        return Judged(verdicts=verdicts, times=times, evidence=found.evidence)

    def saved(self) -> Saved:
        """All that `restore` needs. The arrays are not copied."""
        sensors = self._sensors
        own = {"habits": sensors.habits, "states": sensors.states, "fleet": sensors.fleet}
        return {**self._slots.saved(), **own, "rows_seen": np.array(self._rows_seen)}

    def restore(self, saved: Saved) -> None:
        """Go on from what was saved."""
        self._slots.restore(saved)
        self._rows_seen = int(saved["rows_seen"])
        self._sensors = self._sensors._replace(
            habits=np.array(saved["habits"], HABITS),
            states=np.array(saved["states"], STATE),
            fleet=np.array(saved["fleet"], FLEET),
        )

    def holds(self, keys: list[str]) -> Mask:
        """Whether each key is remembered."""
        return self._slots.find(keys) != NO_SLOT

    def part(self, keys: list[str]) -> Saved:
        """A copy of the state of these keys, which it must hold, and of what all sensors share."""
        sensors = self._sensors
        slots = self._slots.find(keys)
        own = {"habits": sensors.habits[slots], "states": sensors.states[slots]}
        return {**own, "fleet": sensors.fleet.copy(), "rows_seen": np.array(self._rows_seen)}

    def merge(self, keys: list[str], part: Saved) -> None:
        """Take over another monitor's `part`, as far as there is room."""
        sensors = self._sensors
        slots, _ = self._slots.claim(keys)
        self._slots.make_room(sensors.habits)
        self._slots.make_room(sensors.states)
        has_slot = slots != NO_SLOT
        sensors.habits[slots[has_slot]] = part["habits"][has_slot]
        sensors.states[slots[has_slot]] = part["states"][has_slot]
        sensors.fleet[:] = part["fleet"]
        self._rows_seen = max(self._rows_seen, int(part["rows_seen"]))

    def _groups(self, keys: list[str]) -> Iterator[tuple[Sensors, Ints]]:
        """Sets of sensors, each with the slots that some of these keys have in it.

        The first set is the one that is remembered. The keys that it has no room for start anew in each batch.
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
        yield sensors, slots

        for chunk in self._chunks(np.flatnonzero(slots == NO_SLOT)):
            habits = self._first_habits(keys, chunk)
            own = np.full(len(keys), NO_SLOT)
            own[chunk] = np.arange(len(chunk))
            yield sensors._replace(habits=habits, states=_first_states(habits), fleet=np.zeros_like(sensors.fleet)), own

    def _chunks(self, positions: Ints) -> list[Ints]:
        size = _CELLS_AT_ONCE // len(self._profile.traits) + 1
        return [positions[start : start + size] for start in range(0, len(positions), size)]

    def _first_habits(self, keys: list[str], positions: Ints) -> Records:
        """Those that the sample shows of each sensor, or else the usual ones, which are the profile's last."""
        return self._profile.habits[[self._profile.positions.get(keys[position], -1) for position in positions]]

    def _with_rescalings(self, rescalings: Floats | None, sensors: Sensors, slots: Ints) -> Floats | None:
        """The rescalings of a batch's keys so far, with those of the keys that have these slots."""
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


def _first_states(habits: Records) -> Records:
    states = np.zeros(habits.shape, STATE)
    states["last"] = states["slot"] = np.nan
    states["mean"] = habits["level"]
    states["recent_step"] = states["activity"] = habits["step"]
    states["usual_run"] = 1
    return states
