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
    is_taught: bool = True  # or else no detector trains on it, and it shows how a lane meets a kind that it never saw


def _either_way(low: float, high: float, rng: Random) -> float:
    return rng.uniform(low, high) * (1 if rng.random() < 0.5 else -1)


_SLIPS = (10, 10, 100, 1000, 1000, 0.1, 0.001)


def _slip(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return true * _SLIPS[rng.integers(len(_SLIPS))]


def _stuck(true: Floats, before: float, sigma: float, rng: Random) -> float:
    return before


def _stuck_with_noise(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return before + rng.normal(0, sigma * rng.uniform(0.002, 0.015), len(true))


def _wrong_gain(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return true * rng.uniform(1.6, 6) ** rng.choice([-1, 1])


def _fading_spike(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return true + sigma * _either_way(1, 6, rng) * np.linspace(1, 0, len(true), endpoint=False) ** 2


def _ramp(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return true + sigma * _either_way(1, 4, rng) * np.arange(1, len(true) + 1) / len(true)


def _flicker(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return true + sigma * _either_way(1, 6, rng) * (rng.random(len(true)) < 0.5)


FAULTS = (
    Fault("lost reading", 0.14, 1, 2, lambda true, before, sigma, rng: np.nan),
    Fault("outage", 0.18, 3, 40, lambda true, before, sigma, rng: np.nan),
    Fault("stuck", 0.15, 6, 40, _stuck),
    Fault("stuck with noise", 0.02, 8, 40, _stuck_with_noise),
    Fault("spike", 0.14, 1, 1, lambda true, before, sigma, rng: true + sigma * _either_way(3, 12, rng)),
    Fault("small spike", 0.01, 1, 1, lambda true, before, sigma, rng: true + sigma * _either_way(1, 3, rng)),
    Fault("wide spike", 0.02, 2, 3, lambda true, before, sigma, rng: true + sigma * _either_way(3, 12, rng)),
    Fault("slip of unit", 0.10, 1, 1, _slip),
    Fault("run of slips", 0.07, 4, 40, _slip),
    Fault("wrong gain", 0.02, 2, 40, _wrong_gain),
    Fault("drop to zero", 0.01, 1, 2, lambda true, before, sigma, rng: 0.0),
    Fault("offset", 0.08, 4, 40, lambda true, before, sigma, rng: true + sigma * _either_way(0.8, 3, rng)),
    Fault("noise", 0.03, 4, 16, lambda true, before, sigma, rng: true + rng.normal(0, 2 * sigma, len(true))),
    Fault("fading spike", 0.01, 3, 12, _fading_spike, is_taught=False),
    Fault("ramp", 0.01, 4, 24, _ramp, is_taught=False),
    Fault("flicker", 0.01, 4, 24, _flicker, is_taught=False),
)
_STUCK = [fault.name for fault in FAULTS].index("stuck")


@dataclass(frozen=True)
class Planted:
    """Readings with faults in them."""

    values: Floats
    kinds: Ints  # each cell's entry in `FAULTS`; -1 where it is as it was


def plant(series: Series, sigma: Floats, decimals: Ints, rng: Random, times: Floats | float = 1.0) -> Planted:
    """The series with faults of every kind in about a twentieth of its known cells, or so many `times` that by kind."""
    true, dirty, kinds = series.values, series.values.copy(), np.full(series.values.shape, -1)
    taken, scales = np.isnan(true), 10.0**decimals
    cells, (columns, rows) = np.full(len(FAULTS), times) * FAULTY_SHARE * np.count_nonzero(~taken), true.shape
    # Long faults go first, while there is room for them. Any may be cut short by the start or the end of a stretch.
    for kind, fault in sorted(enumerate(FAULTS), key=lambda entry: -entry[1].longest):
        # Rounded at random, so that a small batch still gets each kind in its share on average.
        wanted = int(cells[kind] * fault.share / ((fault.shortest + fault.longest) / 2) + rng.random())
        column, middle = rng.integers(columns, size=4 * wanted), rng.integers(rows, size=4 * wanted)
        lengths = rng.integers(fault.shortest, fault.longest + 1, 4 * wanted)
        begin = middle - rng.integers(lengths)
        first, last = series.timeline.first[middle], series.timeline.last[middle]
        places = column, np.maximum(begin, first), np.minimum(begin + lengths, last + 1), np.maximum(begin - 1, first)
        for line, start, stop, before in zip(*(place.tolist() for place in places), strict=True):
            if taken[line, before : stop + 1].any():
                continue
            spoiled = fault.spoil(true[line, start:stop], true[line, before], sigma[line], rng)
            is_exact = kind == _STUCK or fault.spoil is _slip
            dirty[line, start:stop] = spoiled if is_exact else np.rint(spoiled * scales[line]) / scales[line]
            taken[line, start:stop], kinds[line, start:stop] = True, kind
            if not (wanted := wanted - 1):
                break
    return Planted(dirty, np.where((dirty == true) & (kinds != _STUCK), -1, kinds))


def loss(values: Floats, truth: Floats, sigma: Floats) -> Floats:
    """Each cell's error in standard deviations, at most 1; 1 if it is missing, and 0 if its truth is unknown."""
    return np.where(np.isnan(truth), 0.0, np.fmin(np.abs(values - truth) / sigma[:, None], 1.0))
