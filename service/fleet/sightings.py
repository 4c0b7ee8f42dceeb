"""When sensors last reported, how often they usually do, and whether one has fallen silent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.health.records import Records
from service.jobs import frames

SIGHTING = np.dtype(
    [
        ("last_seen", "f8"),  # the time of its latest reading
        ("last_heard", "f8"),  # when that came, by our clock
        ("interval", "f8"),  # the usual seconds between its readings; NaN if not known yet
        ("pace", "f8"),  # the same between their arrivals, which is longer if a gateway gathers them
    ]
)
SHORTEST_SILENCE = 10.0  # seconds
_MOST_GROWTH = 5  # of a usual gap in one step, so that an outage is not taken for the habit
_MEMORY = 16  # usual gaps
_FUTURE_SECONDS = 86_400  # a reading from further ahead has a wrong time, which the next one replaces


class Arrival(NamedTuple):
    """What a batch says of its sensors."""

    keys: list[str]
    key_of_row: Ints
    times: Floats
    columns: tuple[str, ...]
    states: Bytes  # [column, row]: a `State` of ABSENT, GOOD or UNCHECKED
    interval: float  # the stream's usual one; NaN if it has none


@dataclass(frozen=True)
class Sightings:
    """Some sensors of a stream, as they are stored and as they are sent to other servers."""

    stream: str
    keys: list[str]
    columns: Sequence[str]
    records: Records  # a `SIGHTING` for each key
    states: Bytes  # [key, column]: each one's state apart from any episode
    is_own: Mask  # whether the server that wrote this was the last to hear the sensor

    def to_frame(self) -> bytes:
        """As a frame."""
        arrays = {name: self.records[name] for name in SIGHTING.names or ()}
        header = {"stream": self.stream, "keys": self.keys, "columns": self.columns}
        return frames.pack(header, arrays=arrays | {"states": self.states, "is_own": self.is_own})

    @classmethod
    def from_frame(cls, frame: bytes) -> Self:
        """The reverse of `to_frame`. A damaged frame raises one of `frames.DAMAGE`."""
        header, arrays, _ = frames.unpack(frame)
        records = np.zeros(len(header["keys"]), SIGHTING)
        for name in SIGHTING.names or ():
            records[name] = arrays[name]
        return cls(header["stream"], header["keys"], header["columns"], records, arrays["states"], arrays["is_own"])


def advanced(before: Records, first: Floats, last: Floats, counts: Ints, interval: float, now: float) -> Records:
    """The sightings after each sensor has brought `counts` readings, from the time `first` to `last`."""
    is_wrong = before["last_seen"] > np.maximum(last, now + _FUTURE_SECONDS)
    is_known = ~(np.isnan(before["last_seen"]) | is_wrong)
    with np.errstate(invalid="ignore", divide="ignore"):
        step = np.where(is_known, (last - before["last_seen"]) / counts, (last - first) / (counts - 1))
    usual_interval = np.where(np.isnan(before["interval"]), interval, before["interval"])
    after = np.empty(len(before), SIGHTING)
    after["last_seen"] = np.where(is_known, np.maximum(before["last_seen"], last), last)
    after["last_heard"] = now
    after["interval"] = _usual_gap(usual_interval, step, SHORTEST_SILENCE)
    after["pace"] = _usual_gap(before["pace"], now - before["last_heard"], np.fmax(usual_interval, SHORTEST_SILENCE))
    return after


def _usual_gap(usual: Floats, gap: Floats, least_base: Floats | float) -> Floats:
    """It rises at once, and falls with time and not with the count of gaps. So a burst leaves it as it is."""
    with np.errstate(invalid="ignore", divide="ignore"):
        risen = np.minimum(gap, _MOST_GROWTH * np.maximum(usual, least_base))
        fallen = usual + (gap - usual) * gap / (_MEMORY * usual)
    learned = np.where(np.isnan(usual), gap, np.where(gap > usual, risen, fallen))
    return np.where(gap > 0, learned, usual)


def are_silent(
    sightings: Records, intervals: float, now: float, started: float, listening_since: float, grace: Floats
) -> Mask:
    """Whether each sensor has missed so many of its usual reports. `grace` is more seconds for each.

    Its readings count as missed when their time has passed: by our clock, or by that of the sensors that do report.
    Only ours counts for a sighting from before the service `started`. A crash may have lost a later one.
    """
    quiet = now - sightings["last_heard"] - grace
    usual = np.fmax(sightings["interval"], sightings["pace"])
    is_overdue = quiet > np.fmax(intervals * sightings["pace"], SHORTEST_SILENCE)
    by_our_clock = (quiet > intervals * usual) & (now - listening_since > np.fmax(usual, SHORTEST_SILENCE))
    by_the_fleet = _fleet_clock(sightings) - sightings["last_seen"] > intervals * sightings["interval"]
    has_had_a_turn = now - listening_since > np.fmax(sightings["pace"], SHORTEST_SILENCE)
    is_certain = sightings["last_heard"] >= started
    return is_overdue & (by_our_clock | (by_the_fleet & has_had_a_turn & is_certain))


def _fleet_clock(sightings: Records) -> float:
    """The median time of the latest arrivals' readings. One sensor with a wrong clock does not move it."""
    is_recent = sightings["last_heard"] >= sightings["last_heard"].max() - SHORTEST_SILENCE
    return float(np.quantile(sightings["last_seen"][is_recent], 0.5, method="higher"))
