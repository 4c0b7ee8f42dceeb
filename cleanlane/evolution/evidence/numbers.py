"""Scores the evidence that a new numeric column is a renamed old column, in the same unit or in another.

The evidence comes from traits, which are statistics of one column such as its level and smoothness, and from ties,
which say how the column moves with other columns.
"""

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
    """The two scales against which a difference in one trait (a statistic of a column) is judged.

    `least` is the smallest spread that the trait is assumed to have within one column. `of_others` is how widely the
    trait scatters among unrelated columns.
    """

    least: float  # The least that the trait is assumed to vary by within one column.
    of_others: float  # How widely the trait scatters among other columns.


# The spreads of `Trait.LEVEL` depend on the column's range, so `_level_spreads` computes them.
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

_MOST_AGAINST_BY_SHAPE = 2  # The most evidence that each trait of shape can give against a pair.
_MOST_AGAINST_BY_DIGITS = 1.2  # This cap is low, because new firmware may well round differently.
_AGAINST_AN_EMPTY_COLUMN = 2.0
_FOR_A_UNIT_BY_DIGITS = 3.0  # a conversion leaves more digits, or fewer
_OTHER_DIGITS = 0.7  # The digits count as changed if the mean number of decimals differs by more than this.
_ROWS_TO_KNOW_DIGITS = 10 * WINDOW
_FOR_THE_SAME_REST = 2.0  # few columns lie on one value nearly all the time
_AT_REST = 0.9  # A column is at rest if more than this share of its readings repeat the one before.
# With less evidence from its ties than this, a new column does not move with the other columns as the old column did,
# however alike the two are otherwise.
_UNTIED = -0.7
_SELDOM = 0.3  # A column is seldom filled if less than this share of its rows have a reading.


def of_empty_column(old: Fingerprint, rows: int) -> PairEvidence:
    """Return the evidence that a new column, which is empty in all its `rows` rows, is the renamed column `old`.

    The evidence is a score, which speaks for the rename if it is above 0. It is strongly for the rename if the old
    column seldom had a reading either, and at least 96 rows were seen. Otherwise the evidence is mildly against the
    rename, and is marked as inconclusive.
    """
    if old.filled < _SELDOM and rows >= WINDOW:
        return PairEvidence(STRONGEST)
    return PairEvidence(-_AGAINST_AN_EMPTY_COLUMN, is_inconclusive=True)


def of_numbers(old: Fingerprint, new: Fingerprint, partners: Mapping[str, str]) -> PairEvidence:
    """Return the evidence that the numeric column `new` is the column `old` under another name.

    The evidence is a score, which speaks for the rename if it is above 0. `old` and `new` are statistical summaries
    (fingerprints) of the two columns. They are compared by the shape of their series, by their scale, and by how they
    move with other columns. The comparison is made in the old unit and under the best change of unit, and the stronger
    result counts. `partners` maps each column whose identity is known from its old name to the name that is now sent.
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
    """Return whether over 90% of a column's readings repeat the previous reading, as rainfall does.

    The few bursts of such a column say little about its scale, or about how it moves with other columns.
    """
    return bool(_usual(column, Trait.REPEATS) > _AT_REST)


def _has_left_its_range(old: Fingerprint, new: Fingerprint) -> bool:
    """Return whether the new column's median lies outside the old column's range by more than that range's width."""
    low, high = old.ends
    width = max(high - low, 0.01 * abs(high))
    return not low - width <= _usual(new, Trait.LEVEL) <= high + width


def _is_untied(old: Fingerprint, new: Fingerprint, against_untied: float) -> bool:
    """Return whether the new column lacks the correlations that the old column had with other columns.

    `against_untied` is a score that is positive if those correlations are still there, and negative if they are nearer
    to zero. The result is True if the score is below a limit. That limit moves from -0.7 to -0.35 as the new column
    grows from 480 to 960 values, because chance then explains less. The result is always False if the old column mostly
    repeats one value.
    """
    limit = _UNTIED * max(min(5 * WINDOW / new.cells, 1), 0.5)
    return not _is_at_rest(old) and bool(against_untied < limit)


def _of_traits(old: Fingerprint, new: Fingerprint, traits: list[Trait]) -> Floats:
    """Return the evidence that two columns are the same from each of the given `traits` (statistics of a column).

    The traits are compared as they are, with no conversion of unit.
    """
    least, of_others = np.array([_SPREADS[trait] for trait in traits]).T
    difference = new.traits[USUAL, traits] - old.traits[USUAL, traits]
    return log_ratio(difference, old.traits[SPREAD, traits], least, of_others, sampling_noise(old, new))


def _of_scale_in_any_unit(old: Fingerprint, new: Fingerprint, units: Conversions) -> tuple[float, float]:
    """Return two scores for a new column's values being as large as an old column's: in the same unit, and in another.

    A score above 0 speaks for the two being one column. The second score is for the best of the conversions in `units`,
    less that conversion's penalty for being unlikely. The second score gets a bonus if the number of decimals has
    clearly changed too.
    """
    weights = _of_scale(old, new, [UnitChange(1), *units.penalties])
    # Penalties count for more where little is known of the old scale.
    caution = 1 + 2 * WINDOW / old.cells + (0.5 if _is_at_rest(old) else 0)
    converted = (weights[1:] - np.array(list(units.penalties.values())) * caution).max()

    are_digits_known = old.cells >= _ROWS_TO_KNOW_DIGITS and not _is_at_rest(old)
    if are_digits_known and abs(_usual(new, Trait.DECIMALS) - _usual(old, Trait.DECIMALS)) > _OTHER_DIGITS:
        converted += _FOR_A_UNIT_BY_DIGITS
    return weights[0], converted


def _of_scale(old: Fingerprint, new: Fingerprint, candidates: Sequence[UnitChange]) -> Floats:
    """Return, for each candidate change of unit, the evidence that the new column has the old column's scale.

    The evidence is a score, which speaks for the two being one column if it is above 0. The new column's statistics are
    converted back to the old unit before they are compared. These statistics are the ones that depend on the unit: the
    median, the width of the range, the typical change between two readings, and the resolution.
    """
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
    """Return how much one column's median may vary, and how widely the medians of unrelated columns scatter.

    The difference between the medians of `old` and `new` is judged against these two amounts. The first is at least a
    fifth of the old column's range, because a sample seldom covers every season. That share is 30% if the new column
    has few readings, because a single reading may lie anywhere in the range. The second is about the size of the
    values, kept between 6 and 20 times the first.
    """
    low, high = old.ends
    share = 0.2 if new.cells >= FEWEST else 0.3
    least = max(share * (high - low), 0.002 * abs(high), 1e-9)
    return _Spreads(least, of_others=min(max(6 * least, abs(high), abs(low)), 20 * least))
