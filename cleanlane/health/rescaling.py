"""Moves a sensor's readings to its column's typical level and scale, before a lane's steps see them.

The level is the median, and the scale is the standard deviation. The steps are fitted once for all sensors, and this
lets them judge each sensor by its own level and scale. A rescaling is a gain and a shift: a step sees
`gain * value + shift`, and its repairs are converted back.
"""

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.health.records import Records

_OTHER_SCALE = 5  # a sensor is rescaled if its scale differs from the typical one by more than this factor
_OTHER_LEVEL = 2.5  # or if its level is more than this many typical scales from the typical level
_ROUNDING = 1e-6


def rescalings_of(habits: Records, usual: Records, chosen: Mask, digit: Floats | float = 0.0) -> Floats | None:
    """Return the gains and shifts that move sensors to their column's typical level and scale.

    The level is the median, the scale is the standard deviation, and a moved value is `gain * value + shift`. The
    result is [gain or shift, sensor, column], or None if no sensor needs to move. `habits` and `chosen` are
    [sensor, column], and `usual` has the typical sensor's habits. A sensor is rescaled only if `chosen` marks it and it
    is unlike the typical sensor. Any other gets a gain of 1 and a shift of 0.

    A gain alone is preferred, because a reading in the wrong unit then stays off by a power of ten. `digit` is the size
    of each sensor's last digit, in the column's unit. No gain enlarges that digit beyond the typical change between
    readings, because a calm spell would then look like a stuck sensor.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        gain_by_scale = usual["scale"].astype(np.float64) / habits["scale"]
        gain_by_scale = np.fmin(gain_by_scale, np.maximum(usual["step"] / digit, 1))
        gain = np.where((gain_by_scale > _OTHER_SCALE) | (gain_by_scale < 1 / _OTHER_SCALE), gain_by_scale, 1.0)
        # Another unit would also move a level that is far from zero. If it has not, the sample was only calm.
        shares_the_level = np.abs(habits["level"] - usual["level"]) < np.abs(usual["level"]) / 2 - usual["scale"]
        gain = np.where(shares_the_level, np.minimum(gain, 1.0), gain)
        is_elsewhere = np.abs(gain * habits["level"] - usual["level"]) > _OTHER_LEVEL * usual["scale"]
        chosen = chosen & (is_elsewhere | (gain != 1)) & np.isfinite(gain) & (gain > 0)
        if not chosen.any():
            return None
        gain_by_level = usual["level"] / habits["level"]
        gain_suffices = is_elsewhere & (gain_by_level > gain / 2) & (gain_by_level < gain * 2)
        shift = np.where(is_elsewhere & ~gain_suffices, usual["level"] - gain * habits["level"], 0.0)
    gain = np.where(gain_suffices, gain_by_level, gain)
    return np.array([np.where(chosen, gain, 1.0), np.where(chosen, shift, 0.0)])


def last_digits(states: Records, traits: Records) -> Floats:
    """Return the size of each sensor's last digit, as a [sensor, column] matrix in the columns' units.

    The size is the column's resolution, if the sensor's first readings and its last one are all multiples of that
    resolution. Otherwise it is 0.
    """
    resolution = traits["resolution"]
    readings = np.dstack([states["opening"], states["last"]])
    with np.errstate(divide="ignore", invalid="ignore"):
        digits = readings / resolution[:, None]
        is_whole = np.abs(digits - digits.round()) <= _ROUNDING * np.abs(digits)
    return np.where(is_whole.all(axis=2), resolution, 0.0)


def rescaled(values: Floats, rescalings: Floats | None, key_of_row: Ints) -> Floats:
    """Return [column, row] readings with each sensor's gain and shift applied, as a lane's steps are to see them.

    Each value becomes `gain * value + shift`, which moves its sensor to the column's typical median and spread.
    `rescalings` is [gain or shift, sensor, column]. If it is None, `values` is returned as it is.
    """
    if rescalings is None:
        return values
    gain, shift = rescalings[:, key_of_row, : len(values)].transpose(0, 2, 1)
    return gain * values + shift


def unscaled(values: Floats, rescalings: Floats | None, key_of_row: Ints) -> Floats:
    """Return [column, row] values converted back to each sensor's own level and scale, which undoes `rescaled`."""
    if rescalings is None:
        return values
    gain, shift = rescalings[:, key_of_row, : len(values)].transpose(0, 2, 1)
    return (values - shift) / gain
