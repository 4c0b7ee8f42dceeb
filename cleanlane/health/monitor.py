"""Following the health of a stream's sensors from batch to batch."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.health.frames import frames_of
from cleanlane.health.judge import Results, Sensors, judge
from cleanlane.health.profile import Profile
from cleanlane.health.records import EVIDENCE, FLEET, HABITS, STATE, TRAITS, Records
from cleanlane.health.verdicts import Verdicts
from cleanlane.slots import Slots
from cleanlane.tables.schema import Readings


@dataclass(frozen=True)
class Judged:
    """All that health says of a batch."""

    verdicts: Verdicts
    times: Floats  # of its rows; their numbers in the stream, if they have none
    since: Floats  # [column, row]: when the fault began, where there is one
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

    def advance(self, readings: Readings, *, with_evidence: bool = False) -> Judged:
        """Judge a batch's readings in time order, and carry what they showed to the next batch."""
        slots = self._claim(readings.keys)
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
        judge(self._sensors, readings.values.T.copy(), times, slots[readings.key_of_row], order, found)
        verdicts = Verdicts(
            fault=found.fault,
            flag=found.flag,
            age=found.age,
            frames=self._frames(slots),
            yardsticks=self._profile.yardsticks,
        )
        return Judged(verdicts, times, found.since, found.evidence)

    def _claim(self, keys: list[str]) -> Ints:
        slots, fresh = self._slots.claim(keys)
        if fresh:
            sensors, with_room = self._sensors, self._slots.with_room
            sensors = sensors._replace(habits=with_room(sensors.habits), states=with_room(sensors.states))
            entries = np.array([self._profile.positions.get(keys[position], -1) for position in fresh])
            habits = self._profile.habits[entries]
            sensors.habits[slots[fresh]] = habits
            sensors.states[slots[fresh]] = _first_states(habits)
            self._sensors = sensors
        return slots

    def _frames(self, slots: Ints) -> Floats | None:
        habits = self._sensors.habits[slots]
        is_framed = (habits["is_new"] | self._profile.has_frames) & self._profile.is_measurement
        return frames_of(habits, self._profile.usual, is_framed) if is_framed.any() else None


def _first_states(habits: Records) -> Records:
    states = np.zeros(habits.shape, STATE)
    states["last"] = states["slot"] = np.nan
    states["mean"] = habits["level"]
    states["recent_step"] = states["activity"] = habits["step"]
    states["usual_run"] = 1
    return states


def load_machine_code() -> None:
    """Compile the loop, or read it from disk, so that no batch and no budget pays for that."""
    nothing = np.full((1, 1), np.nan)
    readings = Readings(nothing, nothing, np.zeros((1, 1), dtype=bool), None, np.zeros(1, dtype=np.int64), [""])
    Monitor(Profile(np.zeros(1, TRAITS), [], np.zeros((1, 1), HABITS), None), 1).advance(readings)
