"""The kinds of lasting fault that the benchmarks plant, and the function that plants them.

Each kind in `KINDS` is a function that takes a `Stretch` of true readings, and returns the faulty values.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats

SHORTEST, LONGEST = 100, 300  # the length of a fault, in readings
_REST_BETWEEN = 400  # the least number of a sensor's readings between two faults


@dataclass(frozen=True)
class Stretch:
    """The consecutive readings of one sensor and column in which a lasting fault is to be planted."""

    true: Floats
    elsewhere: Floats  # as many readings of the same column, from another time
    sigma: float  # the column's standard deviation
    rng: np.random.Generator

    def size(self, low: float, high: float) -> float:
        """Return a random offset of `low` to `high` standard deviations, up or down, in the column's unit."""
        return self.sigma * self.rng.uniform(low, high) * self.rng.choice([-1, 1])

    def noise(self, sigmas: float) -> Floats:
        """Return Gaussian white noise for each reading, scaled to `sigmas` times the column's standard deviation."""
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
    """The place of one planted lasting fault: the index of its column, and the indices of its rows."""

    column: int
    rows: np.ndarray


def plant_lasting(
    true: Floats, sensor_of_row: np.ndarray, sigma: Floats, decimals: list[int], kind: str, seed: int
) -> tuple[Floats, list[PlantedFault]]:
    """Return a copy of the readings with lasting faults of one kind planted in it, and a list of those faults.

    `true` is indexed [column, row], with the rows in time order. `sigma` and `decimals` give each column's standard
    deviation and decimal places. No two faults overlap in time.
    """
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
