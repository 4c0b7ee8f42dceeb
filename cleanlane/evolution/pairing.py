"""The best one-to-one pairing of two sets, where pairs may also speak for or against each other."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from cleanlane.arrays import Floats

Pairing: TypeAlias = dict[int, int]  # from positions in the old set to positions in the new
_ROUNDING = 1e-9  # a smaller improvement is none, so that the search ends


class Pair(NamedTuple):
    """One pair of the best pairing."""

    old: int
    new: int
    gain: float  # what the pairing would lose without it
    lead: float  # over the best neighbouring pairing that lacks it


def best_pairs(gains: Floats, ties: Floats | None) -> Iterator[Pair]:
    """The pairs of the pairing with the highest score.

    `gains[a, b]` is what a pair scores alone, and `ties[a, b, c, d]` what it scores more beside the pair (c, d).
    That is a quadratic assignment problem, which is hard. So the exact answer without ties is improved by local search.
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
    """Every pairing in which `old` has another partner, or none. If it has one now, the first only drops that pair."""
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
