"""Plants artificial faults in good readings, and measures how much of their error is left after cleaning."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.series import Series

Random = np.random.Generator
FAULTY_SHARE = 0.05  # the share of the known cells that get a fault
_TRIES_FOR_A_FAULT = 4  # so many places are drawn for each fault, since some fall on a gap or on another fault


@dataclass(frozen=True)
class PlantedFault:
    """One kind of sensor fault that can be planted in good readings, with how common it is and how long it lasts.

    `spoil` is the function that makes the faulty values. It gets the true values, the value before them, the column's
    standard deviation and a random generator.
    """

    name: str
    share: float  # this kind's share of all faulty cells
    shortest: int  # the least length of one fault, in readings
    longest: int
    spoil: Callable[[Floats, float, float, Random], Floats | float]
    is_taught: bool = True  # whether detectors train on this kind. The others test a lane on kinds that it never saw
    is_rounded: bool = True  # whether to round to the column's decimals. A copied or rescaled reading keeps its digits


def _with_random_sign(low: float, high: float, rng: Random) -> float:
    return rng.uniform(low, high) * (1 if rng.random() < 0.5 else -1)


_SLIPS = (10, 10, 100, 1000, 1000, 0.1, 0.001)  # a factor that is listed twice is drawn twice as often


def _missing(true: Floats, before: float, sigma: float, rng: Random) -> float:
    return np.nan


def _zero(true: Floats, before: float, sigma: float, rng: Random) -> float:
    return 0.0


def _noise(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return true + rng.normal(0, 2 * sigma, len(true))


def _shift(least: float, most: float) -> Callable[[Floats, float, float, Random], Floats]:
    """Return a function that plants a fault by moving all the readings that it gets up or down by one amount.

    The amount is drawn at random, between `least` and `most` standard deviations of the column.
    """
    return lambda true, before, sigma, rng: true + sigma * _with_random_sign(least, most, rng)


def _slip(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return true * _SLIPS[rng.integers(len(_SLIPS))]


def _stuck(true: Floats, before: float, sigma: float, rng: Random) -> float:
    return before


def _stuck_with_noise(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return before + rng.normal(0, sigma * rng.uniform(0.002, 0.015), len(true))


def _wrong_gain(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return true * rng.uniform(1.6, 6) ** rng.choice([-1, 1])


def _fading_spike(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return true + sigma * _with_random_sign(1, 6, rng) * np.linspace(1, 0, len(true), endpoint=False) ** 2


def _ramp(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return true + sigma * _with_random_sign(1, 4, rng) * np.arange(1, len(true) + 1) / len(true)


def _flicker(true: Floats, before: float, sigma: float, rng: Random) -> Floats:
    return true + sigma * _with_random_sign(1, 6, rng) * (rng.random(len(true)) < 0.5)


FAULTS = (
    PlantedFault("lost reading", share=0.14, shortest=1, longest=2, spoil=_missing),
    PlantedFault("outage", share=0.18, shortest=3, longest=40, spoil=_missing),
    PlantedFault("stuck", share=0.15, shortest=6, longest=40, spoil=_stuck, is_rounded=False),
    PlantedFault("stuck with noise", share=0.02, shortest=8, longest=40, spoil=_stuck_with_noise),
    PlantedFault("spike", share=0.14, shortest=1, longest=1, spoil=_shift(least=3, most=12)),
    PlantedFault("small spike", share=0.01, shortest=1, longest=1, spoil=_shift(least=1, most=3)),
    PlantedFault("wide spike", share=0.02, shortest=2, longest=3, spoil=_shift(least=3, most=12)),
    PlantedFault("slip of unit", share=0.10, shortest=1, longest=1, spoil=_slip, is_rounded=False),
    PlantedFault("run of slips", share=0.07, shortest=4, longest=40, spoil=_slip, is_rounded=False),
    PlantedFault("wrong gain", share=0.02, shortest=2, longest=40, spoil=_wrong_gain),
    PlantedFault("drop to zero", share=0.01, shortest=1, longest=2, spoil=_zero),
    PlantedFault("offset", share=0.08, shortest=4, longest=40, spoil=_shift(least=0.8, most=3)),
    PlantedFault("noise", share=0.03, shortest=4, longest=16, spoil=_noise),
    PlantedFault("fading spike", share=0.01, shortest=3, longest=12, spoil=_fading_spike, is_taught=False),
    PlantedFault("ramp", share=0.01, shortest=4, longest=24, spoil=_ramp, is_taught=False),
    PlantedFault("flicker", share=0.01, shortest=4, longest=24, spoil=_flicker, is_taught=False),
)
_STUCK = [fault.name for fault in FAULTS].index("stuck")


@dataclass(frozen=True)
class Planted:
    """A matrix of readings in which faults have been planted, with the kind of fault that each cell has."""

    values: Floats
    kinds: Ints  # each cell's fault, as an index into `FAULTS`; -1 for a cell with no fault


def plant(series: Series, sigma: Floats, decimals: Ints, rng: Random, times: Floats | float = 1.0) -> Planted:
    """Return a copy of the series' values with faults of every kind planted in it, and each cell's kind of fault.

    About `FAULTY_SHARE` of the known cells get a fault. No fault touches a gap or another fault.

    Parameters
    ----------
    series
        The good readings. They are not modified.
    sigma
        Each column's standard deviation, in its own unit. It sets the size of most faults.
    decimals
        The number of decimals that each column is written with. Most faulty values are rounded to it.
    rng
        The random generator that chooses the faults' places and sizes.
    times
        A factor on the share of faulty cells: one number, or one for each entry of `FAULTS`.
    """
    true = series.values
    dirty = true.copy()
    kinds = np.full(true.shape, -1)
    is_taken = np.isnan(true)
    scales = 10.0**decimals
    cells = np.full(len(FAULTS), times) * FAULTY_SHARE * np.count_nonzero(~is_taken)
    # Long faults go first, while there is room for them.
    for kind, fault in sorted(enumerate(FAULTS), key=lambda entry: -entry[1].longest):
        mean_length = (fault.shortest + fault.longest) / 2
        # Rounded at random, so that a small batch still gets each kind in its share on average.
        wanted = int(cells[kind] * fault.share / mean_length + rng.random())
        for line, before, start, stop in _places(series, fault, _TRIES_FOR_A_FAULT * wanted, rng):
            if is_taken[line, before : stop + 1].any():
                continue
            spoiled = fault.spoil(true[line, start:stop], true[line, before], sigma[line], rng)
            dirty[line, start:stop] = np.rint(spoiled * scales[line]) / scales[line] if fault.is_rounded else spoiled
            is_taken[line, start:stop] = True
            kinds[line, start:stop] = kind
            wanted -= 1
            if not wanted:
                break
    # A cell that kept its value is no fault, unless it is part of a stuck run.
    return Planted(values=dirty, kinds=np.where((dirty == true) & (kinds != _STUCK), -1, kinds))


def _places(series: Series, fault: PlantedFault, count: int, rng: Random) -> Iterator[tuple[int, int, int, int]]:
    """Return `count` random places at which a fault of this kind could be planted.

    Each place is a tuple of the column's index, the row before the fault, the fault's first row, and the row after its
    last. A fault is cut short at the start or the end of a stretch, which is one sensor's unbroken run of rows. If a
    fault begins a stretch, its own first row stands in for the row before it.
    """
    columns, rows = series.values.shape
    line = rng.integers(columns, size=count)
    covered_row = rng.integers(rows, size=count)
    lengths = rng.integers(fault.shortest, fault.longest + 1, count)
    begin = covered_row - rng.integers(lengths)
    first, last = series.timeline.first[covered_row], series.timeline.last[covered_row]
    before = np.maximum(begin - 1, first)
    start = np.maximum(begin, first)
    stop = np.minimum(begin + lengths, last + 1)
    return zip(line.tolist(), before.tolist(), start.tolist(), stop.tolist(), strict=True)


def loss(values: Floats, truth: Floats, sigma: Floats) -> Floats:
    """Return each cell's distance from its true value, in standard deviations of its column and capped at 1.

    A cell that is missing from `values` scores 1. A cell whose true value is unknown scores 0.
    """
    return np.where(np.isnan(truth), 0.0, np.fmin(np.abs(values - truth) / sigma[:, None], 1.0))
