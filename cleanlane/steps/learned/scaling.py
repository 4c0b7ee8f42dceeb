"""The map between readings and the standard values that the autoregression works in."""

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
    """Makes each column about Gaussian, with mean 0 and deviation 1.

    bent = arcsinh((reading − origin) / bend), which pulls in a long upper tail.
    standard = (bent − the key's level − the daily cycle) / sigma.
    """

    origin: Floats
    bend: Floats
    keys: list[str]
    levels: Floats  # [column, key]; the last entry serves keys that were not in the sample
    daily: Floats  # [column, wave]: the weights of `daily_waves`
    sigma: Floats

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each key's entry in `levels`."""
        return {key: position for position, key in enumerate(self.keys)}

    @cached_property
    def by_column(self) -> Floats:
        """[column, figure]: each column's origin, bend and sigma, as `standard_of` and `reading_of` take them."""
        return np.column_stack([self.origin, self.bend, self.sigma])

    @classmethod
    def fit(cls, series: Series) -> "Scaling":
        """Learn the map."""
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
        """The bent value that each cell would have from its key and the time of day alone."""
        levels = self.levels.take(level_of_row(series, self.positions), axis=1)
        return levels + self.daily @ series.timeline.daily_waves if series.timeline.interval else levels

    def forward(self, values: Floats, expected: Floats) -> Floats:
        """Turn a whole matrix of readings into standard values."""
        return standard_of(contiguous(values), expected, self.by_column.T[:, :, None])

    def backward(self, standard: Floats, expected: Floats, column: Ints) -> Floats:
        """Turn some standard values into readings. `column` gives each value's column."""
        return reading_of(standard, expected, self.by_column[column].T)


@inlined
def standard_of(reading: Any, expected: Any, scaling: Floats) -> Any:
    """Return the standard value of a reading, given its column's origin, bend and sigma. Arrays work too."""
    bent = np.arcsinh((reading - scaling[0]) / scaling[1])
    return np.minimum(np.maximum((bent - expected) / scaling[2], -_FARTHEST), _FARTHEST)


@inlined
def reading_of(standard: Any, expected: Any, scaling: Floats) -> Any:
    """Return the reading that has this standard value. It is the reverse of `standard_of`."""
    bent = np.minimum(np.maximum(standard * scaling[2] + expected, -_LARGEST_BENT), _LARGEST_BENT)
    return np.sinh(bent) * scaling[1] + scaling[0]


def _least_skewed_bend(above_origin: Floats, sigma: Floats) -> Floats:
    """For each column, the one of `_BENDS` that leaves it least skewed, in the column's units."""
    skews = np.abs([_skewness(np.arcsinh(above_origin / (bend * sigma)[:, None])) for bend in _BENDS])
    penalties = _SKEW_FOR_A_BEND * np.arange(len(_BENDS))[:, None]
    return _BENDS[np.argmin(skews + penalties, axis=0)] * sigma


def _skewness(values: Floats) -> Floats:
    """Each line's skewness; 0 for an empty or constant line."""
    skewness = np.zeros(len(values))
    for column, line in enumerate(values):
        known = line[~np.isnan(line)]
        if len(known) and known.std() > 0:
            skewness[column] = np.mean((known - known.mean()) ** 3) / known.std() ** 3
    return skewness
