"""Holds the safety margins of health's tests, and estimates normal extremes from a sample that contains faults."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats

PARTS = 8  # a sample is cut into this many parts, to tell what recurs from what happened once
_RECURRENCES = 3  # a figure recurs if it is reached this often, and once more for each `_READINGS_FOR_A_FAULT`
_READINGS_FOR_A_FAULT = 5000


@dataclass(frozen=True)
class Margins:
    """The factors by which health's tests set their limits beyond what the sample shows.

    `benchmarks/margins.py` shows how well a choice of margins holds on a data set that had no part in choosing it.
    """

    flat: float = 2.5  # a flat line may be this many times as long as the longest one that recurs
    jump: float = 1.5  # the smallest jump that begins a level shift, in the sensor's scales
    reversal: float = 2.5  # the factor on the step there and back that one reading in ten exceeds
    relation: float = 4.0  # the factor on the prediction error that one reading in ten exceeds


def recurrences_among(readings: int) -> int:
    """Return how often something must happen in this many readings to count as normal behaviour, and not as a fault."""
    return _RECURRENCES + readings // _READINGS_FOR_A_FAULT


def recurring_most(figures: Floats, readings: int) -> float:
    """Return the largest of `figures` that is reached often enough to be normal, or 0 if there are no figures.

    `readings` is the size of the sample, which decides how often is enough: three times, and once more for each 5,000
    readings. Lasting faults give larger figures, but only once each.
    """
    rank = recurrences_among(readings)
    return float(np.sort(figures)[-min(rank, len(figures))]) if len(figures) else 0.0


def habitual(figures: Floats, share: float = 1.0) -> float:
    """Return the typical value of a quantile of `figures`, as its median over 8 consecutive parts of the sample.

    `share` chooses the quantile, and the default is the maximum. Faults are in only a few parts of a sample, while
    normal behaviour is in all of them.
    """
    parts = np.array_split(figures, min(PARTS, len(figures)))
    of_parts = sorted(part.max() if share == 1 else np.quantile(part, share) for part in parts)
    return float(of_parts[len(of_parts) // 2])
