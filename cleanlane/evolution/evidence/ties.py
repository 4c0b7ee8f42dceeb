"""Scores the evidence for a rename from whether the new column moves with other columns as the old one did.

A tie is a statistic of two columns together, such as their correlation. The other column in a tie is called a partner.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.evolution.evidence.likelihood import USUAL, log_ratio, sampling_noise
from cleanlane.schema.fingerprints import Fingerprint, Tie


def _by_tie(*figures: float) -> Floats:
    """Return `figures`, one for each statistic of a pair of columns (`Tie`), as an array of shape (n, 1, 1).

    The array broadcasts over [statistic, old partner, new partner]. A partner is the other column in a pair with the
    old or the new column of a possible rename.
    """
    return np.array(figures)[:, None, None]


_LEAST_SPREAD = _by_tie(0.15, 0.15, 0.12, 0.15)  # The least that a tie is assumed to vary by in one pair of columns.
_SPREAD_OF_OTHERS = _by_tie(0.7, 0.7, 0.6, 0.6)
_WEIGHTS = _by_tie(0.6, 0.6, 0.35, 0.35)  # below 1, since a column's ties are far from independent

_CORRELATIONS = slice(Tie.RATIO_OF_MOVES)  # the ties that no change of unit affects
_IN_UNITS = slice(Tie.RATIO_OF_MOVES, None)
# For each tie, the correlation whose strength caps the evidence that the tie can give.
_BOUNDING_CORRELATION = [Tie.OF_VALUES, Tie.OF_MOVES, Tie.OF_VALUES, Tie.OF_VALUES]
# Values can go together by the daily cycle alone. Moves are taken without it, and so say more.
_WEIGHTS_AGAINST_UNTIED = 0.25, 1.0


class TieEvidence(NamedTuple):
    """The evidence for a rename that comes from how the old and the new column move with other columns (partners).

    Each array is indexed [old partner, new partner], and an entry applies if those two partners are the same column.
    `of_all` uses all the pairwise statistics. `of_correlations` uses only the correlations, which are all that survives
    a change of unit. `against_untied` is the evidence that the new column has the old correlations rather than none.
    """

    of_all: Floats
    of_correlations: Floats  # Only the correlations count after a change of unit.
    against_untied: Floats  # The evidence for the old correlations, as opposed to no correlation at all.


def of_ties(
    old: Fingerprint, new: Fingerprint, old_partners: Sequence[str], new_partners: Sequence[str]
) -> TieEvidence:
    """Return the evidence that the column `new` moves with other columns in the way that the column `old` did.

    A tie is a statistic of a column and a partner column, such as their correlation. The old column's ties to each of
    `old_partners` are compared with the new column's ties to each of `new_partners`. The result's arrays are indexed
    [old partner, new partner].
    """
    usual, spread = _ties_to(old, old_partners)[..., None]
    seen = _ties_to(new, new_partners)[USUAL, :, None]
    weights = log_ratio(seen - usual, spread, _LEAST_SPREAD, _SPREAD_OF_OTHERS, sampling_noise(old, new))

    strength = np.nan_to_num(np.abs(usual[_CORRELATIONS]))
    # Unrelated columns drift apart with the seasons.
    weights[_IN_UNITS] *= np.minimum(strength[Tie.OF_VALUES], 1) ** 2
    # Any other column would be unrelated to a partner too, so only a real tie can speak for the pair.
    weights = np.minimum(weights, 2 * strength[_BOUNDING_CORRELATION]) * _WEIGHTS
    return TieEvidence(
        of_all=weights.sum(axis=0),
        of_correlations=weights[_CORRELATIONS].sum(axis=0),
        against_untied=_against_untied(seen[_CORRELATIONS], usual[_CORRELATIONS], spread[_CORRELATIONS]),
    )


def _against_untied(seen: Floats, usual: Floats, spread: Floats) -> Floats:
    """Return the evidence that a new column's correlations (`seen`) match the old column's (`usual`) and not zero.

    The result is positive where the correlations lie nearer to the usual values than to zero. It is indexed [old
    partner, new partner], where a partner is the other column in a correlation.
    """
    width = np.hypot(spread, _LEAST_SPREAD[_CORRELATIONS]) / 2
    from_zero = np.log1p((seen / width) ** 2 / 2)
    from_usual = np.log1p(((seen - usual) / width) ** 2 / 2)
    return np.tensordot(_WEIGHTS_AGAINST_UNTIED, np.nan_to_num(from_zero - from_usual), 1)


def _ties_to(column: Fingerprint, partners: Sequence[str]) -> Floats:
    """Return a column's ties (pairwise statistics, such as correlations) to each of the named partner columns.

    The array is indexed [median or spread, tie, partner]. It holds NaN for the column itself, and for a partner that
    the column was not measured with.
    """
    places = {name: place for place, name in enumerate(column.partners) if name != column.name}
    with_unknown_last = np.append(column.ties, np.full((2, len(Tie), 1), np.nan), axis=2)
    return with_unknown_last[:, :, [places.get(name, -1) for name in partners]]
