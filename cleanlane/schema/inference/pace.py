"""How a sample's sensors report: on a clock, at uneven times, or when their value changes."""

import numpy as np

from cleanlane.arrays import Floats, Ints

_JITTER = 0.25  # intervals
_REGULAR_SHARE = 0.8  # of the steps in time, which are a whole number of intervals
_SILENCE = 10  # intervals
_FEWEST_SILENCES = 5
_SILENT_SHARE = 0.3  # of the time
_LEAST_PAUSES = 0.01  # of the steps; a sensor that is switched off at night has silences, but no pauses
_FEWEST_STEPS = 30
_MOST_REPEATS = 0.02  # of the steps of a sensor with a deadband, most of which are of that one size


def usual_interval(times: Floats, keys: Ints) -> float | None:
    """The median of the seconds between two readings of one key. The rows are in order of key and time."""
    steps = _steps(times, keys)
    return float(np.median(steps)) if len(steps) else None


def regular_interval(times: Floats, keys: Ints) -> float | None:
    """The seconds between the ticks of the clock that the readings follow, if they do. Ticks may lack their row."""
    steps = _steps(times, keys)
    if not len(steps):
        return None
    shortest = np.quantile(steps, 0.1, method="lower")
    tick = float(np.median(steps[steps < 1.5 * shortest]))
    ticks = steps / tick
    is_on_a_tick = np.abs(ticks - ticks.round()) < _JITTER
    return tick if is_on_a_tick.mean() >= _REGULAR_SHARE and np.mean(ticks < 1.5) > 0.3 else None


def is_reported_on_change(values: Floats, times: Floats, keys: Ints) -> bool:
    """Whether its times are uneven, and it has long silences or moves by one deadband at a time."""
    is_known = ~np.isnan(values)
    values, times, keys = values[is_known], times[is_known], keys[is_known]
    steps = _steps(times, keys)
    if len(steps) < _FEWEST_STEPS:
        return False
    intervals = steps / np.median(steps)
    is_silence = intervals > _SILENCE
    pauses = np.mean((intervals > 3) & ~is_silence)
    if np.mean(np.abs(intervals - 1) < _JITTER) >= _REGULAR_SHARE and pauses < _LEAST_PAUSES:
        return False
    if is_silence.sum() >= _FEWEST_SILENCES and steps[is_silence].sum() > _SILENT_SHARE * steps.sum():
        return True
    moves = np.abs(np.diff(values))[np.diff(keys) == 0]
    return bool(np.mean(moves == 0) <= _MOST_REPEATS and np.median(moves) <= 1.5 * np.quantile(moves, 0.05))


def _steps(times: Floats, keys: Ints) -> Floats:
    steps = np.diff(times)[np.diff(keys) == 0]
    return steps[steps > 0]
