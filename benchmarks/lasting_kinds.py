"""The lasting faults that the benchmarks plant. Each takes true readings and their column, and gives faulty ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats

SHORTEST, LONGEST = 100, 300  # readings
_REST_BETWEEN = 400  # readings of the same sensor without a fault, at least


@dataclass(frozen=True)
class Stretch:
    """The readings of one sensor and column that a fault is planted in."""

    true: Floats
    elsewhere: Floats  # as many readings of the same column, from another time
    sigma: float
    rng: np.random.Generator

    def size(self, low: float, high: float) -> float:
        """Between so many standard deviations, up or down."""
        return self.sigma * self.rng.uniform(low, high) * self.rng.choice([-1, 1])

    def noise(self, sigmas: float) -> Floats:
        """White noise."""
        return self.rng.normal(0, sigmas * self.sigma, len(self.true))


KINDS: dict[str, Callable[[Stretch], Floats]] = {
    "frozen": lambda s: np.full(len(s.true), s.true[0]),
    "frozen with noise": lambda s: s.true[0] + s.noise(s.rng.uniform(0.005, 0.05)),
    "dead": lambda s: np.zeros(len(s.true)),
    "out of range": lambda s: s.true + s.size(8, 30),
    "offset": lambda s: s.true + s.size(1, 3),
    "drift": lambda s: s.true + np.linspace(0, s.size(2, 4), len(s.true)),
    "gain": lambda s: s.true * s.rng.choice([0.5, 1.5, 2]),
    "unit": lambda s: s.true * s.rng.choice([0.1, 3.6, 10, 1000]),
    "noisy": lambda s: s.true + s.noise(s.rng.uniform(0.5, 2)),
    "intermittent": lambda s: s.true + s.size(2, 6) * (s.rng.random(len(s.true)) < s.rng.uniform(0.15, 0.4)),
    "out of step": lambda s: s.elsewhere,
}


@dataclass(frozen=True)
class PlantedFault:
    """One fault."""

    column: int
    rows: np.ndarray


def plant_lasting(
    true: Floats, sensor_of_row: np.ndarray, sigma: Floats, decimals: list[int], kind: str, seed: int
) -> tuple[Floats, list[PlantedFault]]:
    """The readings, [column, row] in time order, with faults of one kind. No two are at the same time."""
    rng = np.random.default_rng(seed)
    dirty = true.copy()
    planted: list[PlantedFault] = []
    sensors = [np.flatnonzero(sensor_of_row == sensor) for sensor in np.unique(sensor_of_row)]
    length = min(map(len, sensors))  # of the shortest series
    start = _REST_BETWEEN
    while True:
        stop = start + int(rng.integers(SHORTEST, LONGEST))
        if stop > length:
            return dirty, planted
        sensor_rows = sensors[rng.integers(len(sensors))]
        column = int(rng.integers(len(true)))
        rows = sensor_rows[start:stop]
        other_start = rng.integers(length - len(rows))
        readings = true[column, rows]
        if not np.isnan(readings[0]):
            elsewhere = true[column, sensor_rows[other_start : other_start + len(rows)]]
            stretch = Stretch(true=readings, elsewhere=elsewhere, sigma=sigma[column], rng=rng)
            faulty = KINDS[kind](stretch).round(decimals[column])
            dirty[column, rows] = np.where(np.isnan(readings), np.nan, faulty)
            planted.append(PlantedFault(column=column, rows=rows))
        start = stop + _REST_BETWEEN
