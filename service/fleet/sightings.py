"""Tracks when sensors last reported and how often they usually do, and decides which have fallen silent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.health.records import Records
from service.jobs import frames

SIGHTING = np.dtype(
    [
        ("last_seen", "f8"),  # the timestamp of the sensor's latest reading
        ("last_heard", "f8"),  # when that reading arrived, by the server's clock
        ("interval", "f8"),  # the usual seconds between its readings; NaN if not known yet
        ("pace", "f8"),  # the usual seconds between arrivals, which is longer if a gateway gathers the readings
    ]
)
SHORTEST_SILENCE = 10.0  # seconds
_MOST_GROWTH = 5  # the most that a usual gap is multiplied in one update, so that an outage is not taken as usual
_MEMORY = 16  # a usual gap shrinks with a time constant of this many usual gaps
_FUTURE_SECONDS = 86_400  # a reading from further ahead has a wrong time, which the next one replaces


class Arrival(NamedTuple):
    """A summary of one batch for the fleet: which sensors reported, at what times, and their columns' states."""

    keys: list[str]
    key_of_row: Ints
    times: Floats
    columns: tuple[str, ...]
    states: Bytes  # [column, row]: a `State` of ABSENT, GOOD or UNCHECKED
    interval: float  # the stream's usual seconds between readings; NaN if it has none


@dataclass(frozen=True)
class Sightings:
    """A snapshot of when some of a stream's sensors last reported, how often they do, and their columns' states.

    Sightings are stored in the data folder, and sent to other `serve` processes, in this form.
    """

    stream: str
    keys: list[str]
    columns: Sequence[str]
    records: Records  # a `SIGHTING` for each key
    states: Bytes  # [key, column]: each column's `State` apart from any episode
    is_own: Mask  # whether the server that wrote this was the last to hear the sensor

    def to_frame(self) -> bytes:
        """Return these sightings encoded as bytes, for the data folder or for a Kafka message."""
        arrays = {name: self.records[name] for name in SIGHTING.names or ()}
        header = {"stream": self.stream, "keys": self.keys, "columns": self.columns}
        return frames.pack(header, arrays=arrays | {"states": self.states, "is_own": self.is_own})

    @classmethod
    def from_frame(cls, frame: bytes) -> Self:
        """Return the sightings decoded from bytes that `to_frame` produced.

        Damaged bytes raise one of the exceptions in `frames.DAMAGE`.
        """
        header, arrays, _ = frames.unpack(frame)
        records = np.zeros(len(header["keys"]), SIGHTING)
        for name in SIGHTING.names or ():
            records[name] = arrays[name]
        return cls(header["stream"], header["keys"], header["columns"], records, arrays["states"], arrays["is_own"])


def advanced(before: Records, first: Floats, last: Floats, counts: Ints, interval: float, now: float) -> Records:
    """Return sensors' records of when and how often they report, updated for readings that arrived at the time `now`.

    Each sensor has brought `counts` readings, with timestamps from `first` to `last`. `interval` is the stream's usual
    seconds between readings, and is the starting value for a sensor whose own interval is not known yet.
    """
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
    """Return each sensor's usual gap between reports, in seconds, updated with a newly observed gap.

    A longer gap raises the estimate at once, but to no more than five times the larger of `usual` and `least_base`. A
    shorter gap lowers the estimate in proportion to the time that has passed, and not to the number of gaps. So a burst
    of reports hardly changes it.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        risen = np.minimum(gap, _MOST_GROWTH * np.maximum(usual, least_base))
        fallen = usual + (gap - usual) * gap / (_MEMORY * usual)
    learned = np.where(np.isnan(usual), gap, np.where(gap > usual, risen, fallen))
    return np.where(gap > 0, learned, usual)


def are_silent(
    sightings: Records, intervals: float, now: float, started: float, listening_since: float, grace: Floats
) -> Mask:
    """Return a mask of the sensors that have missed more than `intervals` of their usual reports.

    A report counts as missed when its time has passed, either by this machine's clock or by the timestamps of the
    sensors that still report. Only this machine's clock counts for a sensor last heard before the service `started`,
    because a crash may have lost the record of a later report.

    `grace` gives each sensor extra seconds. `listening_since` is the time from which the service has been able to
    receive readings, and no sensor is silent until it has had time to report after that.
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
    """Return the fleet's current time: the median timestamp of the last readings of the sensors heard most recently.

    The median is used so that one sensor with a wrong clock does not move the result.
    """
    is_recent = sightings["last_heard"] >= sightings["last_heard"].max() - SHORTEST_SILENCE
    return float(np.quantile(sightings["last_seen"][is_recent], 0.5, method="higher"))
