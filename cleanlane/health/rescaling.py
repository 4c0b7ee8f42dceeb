"""Moving a sensor to its column's usual level and scale, so that steps fitted on all sensors judge it by its own.

A rescaling is a gain and a shift: a step sees `gain * value + shift`, and its repairs are moved back.
"""

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.health.records import Records

_OTHER_SCALE = 5  # times the usual one, either way
_OTHER_LEVEL = 2.5  # usual scales away
_ROUNDING = 1e-6


def rescalings_of(habits: Records, usual: Records, chosen: Mask, digit: Floats | float = 0.0) -> Floats | None:
    """[gain or shift, sensor, column] for the `chosen` ones that are unlike the usual sensor; None if none is.

    A gain alone is preferred, since it keeps a slip of unit a power of ten.
    No gain makes a sensor's last `digit` larger than a usual step. A calm spell would then look stuck.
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
    """For each sensor, its column's resolution if its first and last readings are written with that. Otherwise 0."""
    resolution = traits["resolution"]
    readings = np.dstack([states["opening"], states["last"]])
    with np.errstate(divide="ignore", invalid="ignore"):
        digits = readings / resolution[:, None]
        is_whole = np.abs(digits - digits.round()) <= _ROUNDING * np.abs(digits)
    return np.where(is_whole.all(axis=2), resolution, 0.0)


def rescaled(values: Floats, rescalings: Floats | None, key_of_row: Ints) -> Floats:
    """Readings, [column, row], as steps are to see them."""
    if rescalings is None:
        return values
    gain, shift = rescalings[:, key_of_row, : len(values)].transpose(0, 2, 1)
    return gain * values + shift


def unscaled(values: Floats, rescalings: Floats | None, key_of_row: Ints) -> Floats:
    """The reverse of `rescaled`."""
    if rescalings is None:
        return values
    gain, shift = rescalings[:, key_of_row, : len(values)].transpose(0, 2, 1)
    return (values - shift) / gain
