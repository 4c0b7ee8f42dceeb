"""The map between readings and standard values, which are the rescaled readings that the autoregression works in."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.compiled import contiguous, inlined
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import daily_cycle, key_levels, level_of_row, quantile, spread

_BENDS = np.array([1000, 3, 1, 0.5])  # in σ: from practically linear to nearly logarithmic
_SKEW_FOR_A_BEND = 0.1  # each stronger bend must take away this much more skewness
_FARTHEST = 50.0  # standard deviations; a wild value that no rule caught must not drag its neighbours with it
_LARGEST_BENT = 30.0  # keeps sinh finite


@dataclass(frozen=True)
class Scaling:
    """A learned map that makes each column about Gaussian, with mean 0 and standard deviation 1.

    A reading is first *bent*, which pulls in a long upper tail. The bent value is then made a *standard value*::

        bent = arcsinh((reading − origin) / bend)
        standard = (bent − the sensor's level − the daily cycle) / sigma
    """

    origin: Floats
    bend: Floats
    keys: list[str]
    levels: Floats  # [column, key]: each sensor's mean bent value. The last entry serves sensors not in the sample
    daily: Floats  # [column, wave]: the weights of `daily_waves`
    sigma: Floats

    @cached_property
    def positions(self) -> dict[str, int]:
        """A map from each sensor's key to the index of that sensor's learned level in `levels`."""
        return {key: position for position, key in enumerate(self.keys)}

    @cached_property
    def by_column(self) -> Floats:
        """The constants that rescale the readings, as a matrix with one row (origin, bend, sigma) for each column.

        A reading is rescaled to (arcsinh((reading − origin) / bend) − its expected value) / sigma. `standard_of` and
        `reading_of` take the constants in this form.
        """
        return np.column_stack([self.origin, self.bend, self.sigma])

    @classmethod
    def fit(cls, series: Series) -> "Scaling":
        """Return the scaling learned from a series: each column's skew, sensor levels, daily cycle and spread."""
        origin = quantile(series.values, 0.001)
        above_origin = series.values - origin[:, None]
        bend = _least_skewed_bend(above_origin, spread(series.values))
        bent = series.with_values(np.arcsinh(above_origin / bend[:, None]))
        levels = np.nan_to_num(key_levels(bent))
        centred = bent.values - levels[:, series.timeline.key_of_row]
        daily = daily_cycle(series.with_values(centred))
        sigma = spread(centred - daily @ series.timeline.daily_waves)
        return cls(origin=origin, bend=bend, keys=series.timeline.keys, levels=levels, daily=daily, sigma=sigma)

    def expected(self, series: Series) -> Floats:
        """Return the value that each cell is expected to have from its sensor's level and the time of day alone.

        The result is a [column, row] matrix on the bent scale, that is, after the arcsinh that reduces a column's skew.
        """
        levels = self.levels.take(level_of_row(series, self.positions), axis=1)
        return levels + self.daily @ series.timeline.daily_waves if series.timeline.interval else levels

    def forward(self, values: Floats, expected: Floats) -> Floats:
        """Return a [column, row] matrix of readings as standard values, which have mean 0 and deviation 1.

        `expected` is what each cell should be from its sensor's level and the time of day alone. It is the result of
        `Scaling.expected` for the same rows.
        """
        return standard_of(contiguous(values), expected, self.by_column.T[:, :, None])

    def backward(self, standard: Floats, expected: Floats, column: Ints) -> Floats:
        """Return the readings, in their columns' units, that a flat array of standard values stands for.

        A standard value is a reading rescaled to mean 0 and deviation 1. `column` gives each value's column. `expected`
        gives what each should be from its sensor's level and the time of day alone, as `Scaling.expected` returns it.
        """
        return reading_of(standard, expected, self.by_column[column].T)


@inlined
def standard_of(reading: Any, expected: Any, scaling: Floats) -> Any:
    """Return a reading rescaled to its standard value, which is limited to 50 standard deviations either way.

    The standard value is (arcsinh((reading − origin) / bend) − expected) / sigma. `scaling` holds the column's origin,
    bend and sigma. `expected` is what the arcsinh should be from the sensor's level and the time of day alone. The
    arguments may be numbers or arrays.
    """
    bent = np.arcsinh((reading - scaling[0]) / scaling[1])
    return np.minimum(np.maximum((bent - expected) / scaling[2], -_FARTHEST), _FARTHEST)


@inlined
def reading_of(standard: Any, expected: Any, scaling: Floats) -> Any:
    """Return the reading, in its column's unit, that has this standard value. This is the inverse of `standard_of`.

    A standard value is a reading rescaled to mean 0 and deviation 1. The reading is sinh(standard × sigma + expected) ×
    bend + origin, where `scaling` holds the column's origin, bend and sigma. `expected` is the part that follows from
    the sensor's level and the time of day.
    """
    bent = np.minimum(np.maximum(standard * scaling[2] + expected, -_LARGEST_BENT), _LARGEST_BENT)
    return np.sinh(bent) * scaling[1] + scaling[0]


def _least_skewed_bend(above_origin: Floats, sigma: Floats) -> Floats:
    """Return, for each column, the divisor `bend` that leaves arcsinh(value / bend) least skewed, in the column's unit.

    The choices are `_BENDS` times the column's standard deviation. A smaller divisor pulls in a long tail more
    strongly, and is chosen only if it is clearly better.
    """
    skews = np.abs([_skewness(np.arcsinh(above_origin / (bend * sigma)[:, None])) for bend in _BENDS])
    penalties = _SKEW_FOR_A_BEND * np.arange(len(_BENDS))[:, None]
    return _BENDS[np.argmin(skews + penalties, axis=0)] * sigma


def _skewness(values: Floats) -> Floats:
    """Return the skewness of each column's known values, or 0 for a column that is empty or constant."""
    skewness = np.zeros(len(values))
    for column, line in enumerate(values):
        known = line[~np.isnan(line)]
        if len(known) and known.std() > 0:
            skewness[column] = np.mean((known - known.mean()) ** 3) / known.std() ** 3
    return skewness
