"""How strongly a new column's values speak for its being one that has gone.

Evidence is the logarithm of a likelihood ratio, roughly: above 0 it speaks for, and below 0 against.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.evolution.names import conversions
from cleanlane.tables.fingerprints import CLOCK, FEWEST, WINDOW, Fingerprint, Tie, Trait

# For each trait after the level: the least that it is taken to vary in one column, and how far other columns lie.
_LEAST_SPREAD = np.array([0.2, 0.15, 0.15, 0.2, 0.15, 0.04, 0.08, 0.15])
_ELSEWHERE = np.array([2.0, 2.0, 0.6, 0.6, 0.3, 0.3, 1.5, 1.5])
_LEAST_TIE_SPREAD, _TIES_ELSEWHERE = np.array([[0.15, 0.15, 0.12, 0.15], [0.7, 0.7, 0.6, 0.6]])[:, :, None, None]
_TIE_WEIGHTS = np.array([0.6, 0.6, 0.35, 0.35])  # a column's ties to its partners are far from independent
_TELLS_A_STRANGER = 0.25, 1.0  # values can go together by the daily cycle alone, and moves are taken without it
_MOST_AGAINST_BY_DIGITS = 1.2  # new firmware may well round otherwise
_WORTH_OF_OTHER_DIGITS = 3.0
_WORTH_OF_ONE_REST = 2.0  # few columns lie on one value nearly all the time
_AT_REST = 0.9  # of its readings repeat the one before
_UNTIED = -0.7  # below this, however alike it is, it does not move with the other columns as the old one did
_SELDOM = 0.3  # of the rows
_MOST_AGAINST = 6.0  # that one trait can say


@dataclass(frozen=True)
class Evidence:
    """What the values say of one pair."""

    weight: float
    for_new_unit: float = -np.inf  # if it is the same quantity: the evidence that its unit has changed
    is_thin: bool = False  # the values alone cannot settle it


def of_words(old: Fingerprint, new: Fingerprint) -> Evidence:
    """For keys, categories and text: words in common say much, and words of the same shape a little."""
    if not (old.words and new.words):
        return Evidence(0.0, is_thin=True)
    shared = len({*old.words} & {*new.words}) / min(len(old.words), len(new.words))
    alike = len({*old.forms} & {*new.forms}) / len(new.forms)
    if new.numeric > 0.5 and any("." in form for form in new.forms) and not alike:
        return Evidence(-2 * _MOST_AGAINST)
    # Small numbers are in many columns, so there it takes the same set of them.
    fit = shared * (min(len(old.words), len(new.words)) / max(len(old.words), len(new.words))) ** (new.numeric > 0.5)
    return Evidence(12 * fit + 3 * alike - 2, is_thin=new.numeric > 0.5 and new.cells < FEWEST)


def of_nothing(old: Fingerprint, rows: int) -> Evidence:
    """For an empty column, which looks like one that seldom had a reading."""
    return Evidence(_MOST_AGAINST) if old.filled < _SELDOM and rows >= WINDOW else Evidence(-2.0, is_thin=True)


def of_numbers(old: Fingerprint, new: Fingerprint, anchors: Mapping[str, str]) -> Evidence:
    """For numbers. `anchors` are the columns whose identity is known, from their old name to the one sent."""
    if np.isnan(new.ends).any():  # it holds nothing but a code for missing
        return of_nothing(old, new.cells)
    if np.isnan(old.ends).any():
        return Evidence(0.0, is_thin=True)
    noise = _noise(old, new)
    fits = _fit(new.traits[0, 1:] - old.traits[0, 1:], old.traits[1, 1:], _LEAST_SPREAD, _ELSEWHERE, noise)
    shape = _together(np.maximum(fits[Trait.SMOOTHNESS - 1 : Trait.DECIMALS - 1], -2))
    decimals = max(fits[Trait.DECIMALS - 1], -_MOST_AGAINST_BY_DIGITS)
    odds, is_said = conversions(old.name, new.name)
    rests = old.traits[0, Trait.REPEATS] > _AT_REST  # so its few bursts say little of its scale, or of its ties
    scales = _scale(old, new, np.array([(1, 0), *odds]), noise)
    scales[1:] -= np.array([*odds.values()]) * (1 + 2 * WINDOW / old.cells + rests / 2)  # few rows show few habits
    has_other_digits = (
        abs(new.traits[0, Trait.DECIMALS] - old.traits[0, Trait.DECIMALS]) > 0.7
    )  # as a conversion leaves
    has_other_digits &= not rests and old.cells >= 10 * WINDOW  # fewer rows may not show its usual digits
    as_it_is, converted = scales[0], scales[1:].max() + _WORTH_OF_OTHER_DIGITS * has_other_digits
    span = max(old.ends[1] - old.ends[0], 0.01 * abs(old.ends[1]))
    is_outside = not old.ends[0] - span <= new.traits[0, Trait.LEVEL] <= old.ends[1] + span
    for_new_unit = np.inf if is_said else max(converted - as_it_is, 0.0 if is_outside else -np.inf)
    anchors = {**anchors, **{hand: hand for hand in CLOCK}}
    ties, correlations, against_a_stranger = (
        np.trace(one) for one in of_ties(old, new, list(anchors), list(anchors.values()))
    )
    weight = _together(max([shape, as_it_is + decimals, ties], [shape, converted, correlations], key=sum))
    weight -= _MOST_AGAINST * (old.filled < _SELDOM < 1 - _SELDOM < new.filled)
    if rests and new.traits[0, Trait.REPEATS] > _AT_REST and new.traits[0, Trait.LEVEL] == old.traits[0, Trait.LEVEL]:
        weight += _WORTH_OF_ONE_REST
    is_untied = not rests and bool(against_a_stranger < _UNTIED * max(min(5 * WINDOW / new.cells, 1), 0.5))
    return Evidence(float(weight), float(for_new_unit), is_untied or min(new.cells, old.cells) < 2 * FEWEST)


def _together(fits: Floats | list[float]) -> float:
    """A calm spell or a storm puts many figures off at once, so those that speak against do not simply add up."""
    return float(np.maximum(fits, 0).sum() - np.linalg.norm(np.minimum(fits, 0)))


def _fit(miss: Floats, spread: Floats, least: Floats | float, elsewhere: Floats | float, noise: float) -> Floats:
    """Student's t around the column's own figure, against a broad guess at any other column's. 0 where unknown."""
    spread = np.hypot(spread, least) * noise
    ratio = np.log(np.maximum(elsewhere / spread, 1.5)) - 2.5 * np.log1p((miss / spread) ** 2 / 4)
    return np.nan_to_num(np.maximum(ratio, -_MOST_AGAINST))


def _scale(old: Fingerprint, new: Fingerprint, ways: Floats, noise: float) -> Floats:
    """The traits that depend on the unit, with the new values converted back in each way."""
    (factor, shift), (level, width, step), (low, high) = ways.T, new.traits[0, :3], old.ends
    miss = np.array([(level - shift) / factor, width - np.log(factor), step - np.log(factor)]).T - old.traits[0, :3]
    # A sample seldom covers every season, and a single reading may lie anywhere in the range.
    least = max((0.2 if new.cells >= FEWEST else 0.3) * (high - low), 0.002 * abs(high), 1e-9)
    elsewhere = np.array([min(max(6 * least, abs(high), abs(low)), 20 * least), *_ELSEWHERE[:2]])
    fits = _fit(miss, old.traits[1, :3], np.array([least, *_LEAST_SPREAD[:2]]), elsewhere, noise)
    grid = new.traits[0, Trait.GRID] - np.log(factor) - old.traits[0, Trait.GRID]
    by_grid = _fit(grid, old.traits[1, Trait.GRID], _LEAST_SPREAD[-1], _ELSEWHERE[-1], noise)
    return fits @ [1, 0.5, 1] + np.maximum(by_grid, -_MOST_AGAINST_BY_DIGITS)


def of_ties(
    old: Fingerprint, new: Fingerprint, old_partners: Sequence[str], new_partners: Sequence[str]
) -> tuple[Floats, Floats, Floats]:
    """[old partner, new partner]: what the ties to them say, if those are one column.

    Then what the correlations alone say, and what they say against a column that is tied to nothing.
    """

    def among(one: Fingerprint, names: Sequence[str]) -> Floats:
        places = {name: place for place, name in enumerate(one.partners) if name != one.name}
        return np.append(one.ties, np.full((2, len(Tie), 1), np.nan), axis=2)[:, :, [places.get(n, -1) for n in names]]

    (usual, spread), seen = among(old, old_partners)[..., None], among(new, new_partners)[0, :, None]
    fits = _fit(seen - usual, spread, _LEAST_TIE_SPREAD, _TIES_ELSEWHERE, _noise(old, new))
    # Being unrelated to a partner is what any stranger would be, so only a real tie can speak for it.
    strength = np.nan_to_num(np.abs(usual[: Tie.RATIO_OF_MOVES]))
    fits[Tie.RATIO_OF_MOVES :] *= np.minimum(strength[0], 1) ** 2  # unrelated columns drift apart with the seasons
    fits = np.minimum(fits, 2 * strength[[0, 1, 0, 0]]) * _TIE_WEIGHTS[:, None, None]
    own = slice(Tie.RATIO_OF_MOVES)
    width = np.hypot(spread[own], _LEAST_TIE_SPREAD[own]) / 2
    nearer = np.log1p((seen[own] / width) ** 2 / 2) - np.log1p(((seen - usual)[own] / width) ** 2 / 2)
    return fits.sum(axis=0), fits[own].sum(axis=0), np.tensordot(_TELLS_A_STRANGER, np.nan_to_num(nearer), 1)


def _noise(old: Fingerprint, new: Fingerprint) -> float:
    """One window of few rows is noisier than those of the sample, and many windows are less so."""
    return math.sqrt(0.6 + 0.4 * WINDOW / max(new.cells, FEWEST)) * (1 + WINDOW / max(old.cells, 1)) ** 0.7
