"""How far beyond what a sample shows the tests set their limits, and how a dirty sample's extremes are read."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats

_PARTS = 8
_RECURRENCES = 3  # a figure recurs if it is reached this often, and once more for each `_READINGS_FOR_A_FAULT`
_READINGS_FOR_A_FAULT = 5000


@dataclass(frozen=True)
class Margins:
    """`benchmarks/margins.py` chooses these, and shows how the choice holds on a set that had no part in it."""

    flat: float = 2.5  # times the longest flat line that recurs
    jump: float = 0.8  # scales; the least jump that begins a shift
    reversal: float = 2.5  # times the step there and back that one reading in ten exceeds
    activity: float = 11  # times the median activity, either way
    relation: float = 2.0  # times the error that one reading in ten exceeds


def recurring_most(figures: Floats, readings: int) -> float:
    """The largest figure that recurs among so many readings. Lasting faults give larger ones, but only once each."""
    rank = _RECURRENCES + readings // _READINGS_FOR_A_FAULT
    return float(np.sort(figures)[-min(rank, len(figures))]) if len(figures) else 0.0


def habitual(figures: Floats, share: float = 1.0) -> float:
    """What a quantile, by default the largest figure, is in most parts of the sample.

    Faults are in a few of its parts, and habits in all.
    """
    parts = np.array_split(figures, min(_PARTS, len(figures)))
    of_parts = sorted(part.max() if share == 1 else np.quantile(part, share) for part in parts)
    return float(of_parts[len(of_parts) // 2])
