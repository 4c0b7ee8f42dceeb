"""Evidence for columns of numbers, from their traits and their ties, in the same unit or in another."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.evolution.evidence.likelihood import (
    NO_EVIDENCE,
    SPREAD,
    STRONGEST,
    USUAL,
    PairEvidence,
    combined,
    log_ratio,
    sampling_noise,
)
from cleanlane.evolution.evidence.ties import of_ties
from cleanlane.evolution.names import parse_name
from cleanlane.evolution.units import Conversions, UnitChange, conversions
from cleanlane.schema.fingerprints import CLOCK, FEWEST, WINDOW, Fingerprint, Trait


class _Spreads(NamedTuple):
    least: float  # that a trait is taken to vary by in one column
    of_others: float  # how far it lies in other columns


# Those of the level depend on the column's range: see `_level_spreads`.
_SPREADS = {
    Trait.WIDTH: _Spreads(0.2, 2.0),
    Trait.STEP: _Spreads(0.15, 2.0),
    Trait.SMOOTHNESS: _Spreads(0.15, 0.6),
    Trait.SWING: _Spreads(0.2, 0.6),
    Trait.SKEW: _Spreads(0.15, 0.3),
    Trait.REPEATS: _Spreads(0.04, 0.3),
    Trait.DECIMALS: _Spreads(0.08, 1.5),
    Trait.GRID: _Spreads(0.15, 1.5),
}
_SHAPE_TRAITS = [Trait.SMOOTHNESS, Trait.SWING, Trait.SKEW, Trait.REPEATS]  # these are the same in any unit
_SCALE_TRAITS = [Trait.LEVEL, Trait.WIDTH, Trait.STEP]
_SCALE_WEIGHTS = [1, 0.5, 1]

_MOST_AGAINST_BY_SHAPE = 2  # for each trait
_MOST_AGAINST_BY_DIGITS = 1.2  # new firmware may well round otherwise
_AGAINST_AN_EMPTY_COLUMN = 2.0
_FOR_A_UNIT_BY_DIGITS = 3.0  # a conversion leaves more digits, or fewer
_OTHER_DIGITS = 0.7  # the least difference in the mean number of decimals
_ROWS_TO_KNOW_DIGITS = 10 * WINDOW
_FOR_THE_SAME_REST = 2.0  # few columns lie on one value nearly all the time
_AT_REST = 0.9  # of its readings repeat the one before
_UNTIED = -0.7  # below this, however alike it is, it does not move with the other columns as the old one did
_SELDOM = 0.3  # of the rows


def of_empty_column(old: Fingerprint, rows: int) -> PairEvidence:
    """For a new column that is empty in so many rows. It looks like one that seldom had a reading."""
    if old.filled < _SELDOM and rows >= WINDOW:
        return PairEvidence(STRONGEST)
    return PairEvidence(-_AGAINST_AN_EMPTY_COLUMN, is_inconclusive=True)


def of_numbers(old: Fingerprint, new: Fingerprint, partners: Mapping[str, str]) -> PairEvidence:
    """The evidence of shape, scale and ties, in the old unit or in the best other one, whichever is more.

    `partners` are the columns whose identity is known, from their old name to the one that is sent.
    """
    if np.isnan(new.ends).any():  # it holds nothing but a code for missing
        return of_empty_column(old, new.cells)
    if np.isnan(old.ends).any():
        return NO_EVIDENCE

    shape = combined(np.maximum(_of_traits(old, new, _SHAPE_TRAITS), -_MOST_AGAINST_BY_SHAPE))
    decimals = max(_of_traits(old, new, [Trait.DECIMALS]).item(), -_MOST_AGAINST_BY_DIGITS)
    units = conversions(old.name, parse_name(old.name).unit, parse_name(new.name).unit)
    scale, converted_scale = _of_scale_in_any_unit(old, new, units)
    partners = {**partners, **{name: name for name in CLOCK}}
    ties = of_ties(old, new, list(partners), list(partners.values()))

    # The partners are in the same order on both sides, so each meets itself on the diagonal.
    in_old_unit = [shape, scale + decimals, np.trace(ties.of_all)]
    in_new_unit = [shape, converted_scale, np.trace(ties.of_correlations)]
    weight = combined(max(in_old_unit, in_new_unit, key=sum))
    if old.filled < _SELDOM and new.filled > 1 - _SELDOM:
        weight -= STRONGEST
    if _is_at_rest(old) and _is_at_rest(new) and _usual(new, Trait.LEVEL) == _usual(old, Trait.LEVEL):
        weight += _FOR_THE_SAME_REST

    for_new_unit = np.inf if units.is_stated else converted_scale - scale
    if _has_left_its_range(old, new):
        for_new_unit = max(for_new_unit, 0.0)
    has_few_cells = min(new.cells, old.cells) < 2 * FEWEST
    is_untied = _is_untied(old, new, np.trace(ties.against_untied))
    return PairEvidence(float(weight), for_new_unit=float(for_new_unit), is_inconclusive=is_untied or has_few_cells)


def _usual(column: Fingerprint, trait: Trait) -> np.float64:
    return column.traits[USUAL, trait]


def _is_at_rest(column: Fingerprint) -> bool:
    """Whether it mostly repeats one value, as rain does. Its few bursts then say little of its scale or its ties."""
    return bool(_usual(column, Trait.REPEATS) > _AT_REST)


def _has_left_its_range(old: Fingerprint, new: Fingerprint) -> bool:
    """Whether the new level is outside the old range by more than the width of that range."""
    low, high = old.ends
    width = max(high - low, 0.01 * abs(high))
    return not low - width <= _usual(new, Trait.LEVEL) <= high + width


def _is_untied(old: Fingerprint, new: Fingerprint, against_untied: float) -> bool:
    """Whether it lacks the old column's ties. From 5 windows to 10 the limit halves, as chance explains less."""
    limit = _UNTIED * max(min(5 * WINDOW / new.cells, 1), 0.5)
    return not _is_at_rest(old) and bool(against_untied < limit)


def _of_traits(old: Fingerprint, new: Fingerprint, traits: list[Trait]) -> Floats:
    """The evidence of each of these traits, as the two columns have them."""
    least, of_others = np.array([_SPREADS[trait] for trait in traits]).T
    difference = new.traits[USUAL, traits] - old.traits[USUAL, traits]
    return log_ratio(difference, old.traits[SPREAD, traits], least, of_others, sampling_noise(old, new))


def _of_scale_in_any_unit(old: Fingerprint, new: Fingerprint, units: Conversions) -> tuple[float, float]:
    """The evidence of the scale in the old unit, and that under the best conversion, less its penalty."""
    weights = _of_scale(old, new, [UnitChange(1), *units.penalties])
    # Penalties count for more where little is known of the old scale.
    caution = 1 + 2 * WINDOW / old.cells + (0.5 if _is_at_rest(old) else 0)
    converted = (weights[1:] - np.array(list(units.penalties.values())) * caution).max()

    are_digits_known = old.cells >= _ROWS_TO_KNOW_DIGITS and not _is_at_rest(old)
    if are_digits_known and abs(_usual(new, Trait.DECIMALS) - _usual(old, Trait.DECIMALS)) > _OTHER_DIGITS:
        converted += _FOR_A_UNIT_BY_DIGITS
    return weights[0], converted


def _of_scale(old: Fingerprint, new: Fingerprint, candidates: Sequence[UnitChange]) -> Floats:
    """For each conversion: the evidence of the traits that depend on the unit, with the new values converted back."""
    noise = sampling_noise(old, new)
    factor, shift = np.array(candidates).T
    level, log_width, log_step = new.traits[USUAL, _SCALE_TRAITS]
    converted = np.array([(level - shift) / factor, log_width - np.log(factor), log_step - np.log(factor)]).T
    least, of_others = np.array([_level_spreads(old, new), _SPREADS[Trait.WIDTH], _SPREADS[Trait.STEP]]).T
    usual, spread = old.traits[:, _SCALE_TRAITS]
    weights = log_ratio(converted - usual, spread, least, of_others, noise)

    grid_difference = _usual(new, Trait.GRID) - np.log(factor) - _usual(old, Trait.GRID)
    of_grid = log_ratio(grid_difference, old.traits[SPREAD, Trait.GRID], *_SPREADS[Trait.GRID], noise)
    return weights @ _SCALE_WEIGHTS + np.maximum(of_grid, -_MOST_AGAINST_BY_DIGITS)


def _level_spreads(old: Fingerprint, new: Fingerprint) -> _Spreads:
    """A share of the old range: a sample seldom covers every season, and a single reading may lie anywhere in it.

    The levels of other columns scatter by about the size of the values, but by 6 to 20 times that share.
    """
    low, high = old.ends
    share = 0.2 if new.cells >= FEWEST else 0.3
    least = max(share * (high - low), 0.002 * abs(high), 1e-9)
    return _Spreads(least, of_others=min(max(6 * least, abs(high), abs(low)), 20 * least))
