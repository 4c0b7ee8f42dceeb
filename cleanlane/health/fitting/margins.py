"""How far beyond what a sample shows the tests set their limits, and how a dirty sample's extremes are read."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats

PARTS = 8  # into which a sample is cut, to tell what recurs from what happened once
_RECURRENCES = 3  # a figure recurs if it is reached this often, and once more for each `_READINGS_FOR_A_FAULT`
_READINGS_FOR_A_FAULT = 5000


@dataclass(frozen=True)
class Margins:
    """The margins of the tests. `benchmarks/margins.py` shows how a choice holds on a set that had no part in it."""

    flat: float = 2.5  # times the longest flat line that recurs
    jump: float = 1.5  # scales; the least jump that begins a shift
    reversal: float = 2.5  # times the step there and back that one reading in ten exceeds
    relation: float = 4.0  # times the error that one reading in ten exceeds


def recurrences_among(readings: int) -> int:
    """How often something must happen among so many readings to be behaviour, and no fault."""
    return _RECURRENCES + readings // _READINGS_FOR_A_FAULT


def recurring_most(figures: Floats, readings: int) -> float:
    """The largest figure that recurs among so many readings. Lasting faults give larger ones, but only once each."""
    rank = recurrences_among(readings)
    return float(np.sort(figures)[-min(rank, len(figures))]) if len(figures) else 0.0


def habitual(figures: Floats, share: float = 1.0) -> float:
    """What a quantile, by default the largest figure, is in most parts of the sample.

    Faults are in a few of its parts, and habits in all.
    """
    parts = np.array_split(figures, min(PARTS, len(figures)))
    of_parts = sorted(part.max() if share == 1 else np.quantile(part, share) for part in parts)
    return float(of_parts[len(of_parts) // 2])
