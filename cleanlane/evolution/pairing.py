"""Finds a high-scoring one-to-one pairing of two sets, where one pair may raise or lower another's score.

Rename detection uses this to match the columns that have gone with the columns that are new.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from cleanlane.arrays import Floats

Pairing: TypeAlias = dict[int, int]  # Maps positions in the old set to positions in the new set.
_ROUNDING = 1e-9  # A smaller improvement is ignored, so that the search ends.


class Pair(NamedTuple):
    """One match of an old item with a new item in the best pairing, with two measures of how sure the match is.

    `old` and `new` are positions in the two sets. `gain` is the score that the pairing would lose if this pair were
    dropped. `lead` is the pairing's margin over the best slightly different pairing that lacks this pair.
    """

    old: int
    new: int
    gain: float  # The score that the pairing would lose without this pair.
    lead: float  # The margin over the best neighbouring pairing that lacks this pair.


def best_pairs(gains: Floats, ties: Floats | None) -> Iterator[Pair]:
    """Yield the pairs of the highest-scoring one-to-one pairing that is found between old items and new items.

    `gains[a, b]` is the score for pairing the old item a with the new item b, and only pairs with a positive gain are
    considered. `ties[a, b, c, d]` is the extra score of that pair if (c, d) is a pair too. With those extra scores this
    is a quadratic assignment problem, which is hard. So the problem is solved exactly without them, and that answer is
    improved by local search.
    """
    from scipy.optimize import linear_sum_assignment

    def score(pairing: Pairing) -> float:
        olds = np.array(list(pairing), dtype=np.int64)
        news = np.array(list(pairing.values()), dtype=np.int64)
        between = 0.0 if ties is None else ties[olds, news][:, olds, news].sum() / 2
        return float(gains[olds, news].sum() + between)

    assigned = zip(*linear_sum_assignment(np.maximum(gains, 0), maximize=True), strict=True)
    best = {int(old): int(new) for old, new in assigned if gains[old, new] > 0}
    while ties is not None:
        neighbours = (other for old in range(len(gains)) for other in _neighbours(best, old, gains))
        better = max(neighbours, key=score, default=best)
        if score(better) <= score(best) + _ROUNDING:
            break
        best = better

    total = score(best)
    for old, new in best.items():
        losses = [total - score(other) for other in _neighbours(best, old, gains)]
        yield Pair(old=old, new=new, gain=losses[0], lead=min(losses))


def _neighbours(pairing: Pairing, old: int, gains: Floats) -> Iterator[Pairing]:
    """Yield the pairings that differ from `pairing` by giving the item `old` another partner, or no partner.

    If `old` has a partner now, the first pairing that is yielded only drops that pair. Later pairings may hand the
    freed partner to another old item, or swap the partners of two items.
    """
    partner = pairing.get(old)
    rest = {one: other for one, other in pairing.items() if one != old}
    if partner is not None:
        yield rest
        for rival in np.flatnonzero(gains[:, partner] > 0).tolist():
            if rival not in pairing:
                yield rest | {rival: partner}

    holder_of = {other: one for one, other in rest.items()}
    for new in np.flatnonzero(gains[old] > 0).tolist():
        if new == partner:
            continue
        taken = {one: other for one, other in rest.items() if other != new} | {old: new}
        yield taken
        if new in holder_of and partner is not None:
            yield taken | {holder_of[new]: partner}  # a swap
