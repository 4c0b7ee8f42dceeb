"""The best one-to-one pairing of two sets, where pairs may also speak for or against each other."""

from collections.abc import Iterator

import numpy as np

from cleanlane.arrays import Floats

Pairing = dict[int, int]


def best_pairs(gains: Floats, ties: Floats | None) -> Iterator[tuple[int, int, float, float]]:
    """Each pair, what it gains, and its lead over the best pairing nearby that lacks it.

    `gains[a, b]` is what a pair is worth alone, and `ties[a, b, c, d]` what it is worth more beside the pair (c, d).
    That problem is hard, so the exact answer without ties is improved by swaps.
    """
    from scipy.optimize import linear_sum_assignment

    def worth(pairing: Pairing) -> float:
        olds, news = (np.array(list(side), dtype=np.int64) for side in (pairing, pairing.values()))
        between = 0.0 if ties is None else ties[olds, news][:, olds, news].sum() / 2
        return float(gains[olds, news].sum() + between)

    def changed(pairing: Pairing, old: int) -> Iterator[Pairing]:
        """Every way to give one another partner. Whoever had that gets the first's, or none."""
        rest = {one: other for one, other in pairing.items() if one != old}
        holders, own = {other: one for one, other in rest.items()}, pairing.get(old)
        if own is not None:
            yield rest
            yield from (rest | {one: own} for one in np.flatnonzero(gains[:, own] > 0).tolist() if one not in pairing)
        for new in (new for new in np.flatnonzero(gains[old] > 0).tolist() if new != own):
            yield (taken := {one: other for one, other in rest.items() if other != new} | {old: new})
            if new in holders and own is not None:
                yield taken | {holders[new]: own}

    pairs = zip(*linear_sum_assignment(np.maximum(gains, 0), maximize=True), strict=True)
    best = {int(old): int(new) for old, new in pairs if gains[old, new] > 0}
    while ties is not None:
        better = max((other for old in range(len(gains)) for other in changed(best, old)), key=worth, default=best)
        if worth(better) <= worth(best) + 1e-9:
            break
        best = better
    total = worth(best)
    for old, new in best.items():
        without, *others = (total - worth(other) for other in changed(best, old))
        yield old, new, without, min([without, *others])
