"""Planting faults in good readings, and measuring how much of their error a lane leaves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.series import Series

Random = np.random.Generator
FAULTY_SHARE = 0.05


@dataclass(frozen=True)
class Fault:
    """A way in which sensors fail. `spoil` gets the true values, the value before them, and the column's sigma."""

    name: str
    share: float  # of the faulty cells
    shortest: int
    longest: int
    spoil: Callable[[Floats, float, float, Random], Floats | float]


def _either_way(low: float, high: float, rng: Random) -> float:
    return rng.uniform(low, high) * (1 if rng.random() < 0.5 else -1)


_SLIPS = (10, 10, 100, 1000, 0.1)
FAULTS = (
    Fault("lost reading", 0.18, 1, 2, lambda true, before, sigma, rng: np.nan),
    Fault("outage", 0.22, 3, 36, lambda true, before, sigma, rng: np.nan),
    Fault("stuck", 0.18, 6, 36, lambda true, before, sigma, rng: before),
    Fault("spike", 0.17, 1, 1, lambda true, before, sigma, rng: true + sigma * _either_way(3, 12, rng)),
    Fault("wide spike", 0.03, 2, 3, lambda true, before, sigma, rng: true + sigma * _either_way(3, 12, rng)),
    Fault("slip of unit", 0.12, 1, 1, lambda true, before, sigma, rng: true * _SLIPS[rng.integers(len(_SLIPS))]),
    Fault("run of slips", 0.03, 4, 24, lambda true, before, sigma, rng: true * _SLIPS[rng.integers(len(_SLIPS))]),
    Fault("drop to zero", 0.02, 1, 2, lambda true, before, sigma, rng: 0.0),
    Fault("offset", 0.025, 4, 24, lambda true, before, sigma, rng: true + sigma * _either_way(1, 5, rng)),
    Fault("noise", 0.025, 4, 16, lambda true, before, sigma, rng: true + rng.normal(0, 2 * sigma, len(true))),
)


def plant(series: Series, sigma: Floats, decimals: Ints, rng: Random) -> Floats:
    """The series with faults of every kind in about a twentieth of its known cells."""
    true, dirty = series.values, series.values.copy()
    taken = np.isnan(true)
    columns, rows = true.shape
    cells = FAULTY_SHARE * np.count_nonzero(~taken)
    for fault in FAULTS:
        # Rounded at random, so that a small batch still gets each kind in its share on average.
        wanted = int(cells * fault.share / ((fault.shortest + fault.longest) / 2) + rng.random())
        for _ in range(20 * wanted):
            column, start = int(rng.integers(columns)), int(rng.integers(rows))
            stop = start + int(rng.integers(fault.shortest, fault.longest + 1))
            before = max(start - 1, 0)
            if stop > rows or taken[column, before : stop + 1].any() or series.timeline.starts[start + 1 : stop].any():
                continue
            spoiled = fault.spoil(true[column, start:stop], true[column, before], sigma[column], rng)
            is_repeat = np.all(spoiled == true[column, before])
            dirty[column, start:stop] = spoiled if is_repeat else np.round(spoiled, decimals[column])
            taken[column, start:stop] = True
            if not (wanted := wanted - 1):
                break
    return dirty


def loss(values: Floats, truth: Floats, sigma: Floats) -> Floats:
    """Each cell's error in standard deviations, at most 1; 1 if it is missing, and 0 if its truth is unknown."""
    return np.where(np.isnan(truth), 0.0, np.fmin(np.abs(values - truth) / sigma[:, None], 1.0))
