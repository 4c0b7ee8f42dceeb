"""The discrete part of planning: how many workers of each kind take each role.

A layout counts workers by kind (a lane, or a set of identical servers) and by role. A role is only where
the descent starts from: serving one stream, or all. Trying layouts is therefore both the search for the
staffing and the restarts that several streams need, whose best plan often gives each its own workers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations, product
from typing import Any, TypeAlias

Layout: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Pool:
    """Workers that are free to move among some consecutive places of a layout."""

    workers: int
    places: int


def search(pools: Sequence[Pool], starts: Sequence[Layout], rank: Callable[[Layout], Any], effort: int) -> Layout:
    """The layout of least rank: of all, if there are at most `effort`; else that hill climbing finds in as many."""
    if sum(math.log(math.comb(p.workers + p.places - 1, p.workers)) for p in pools) <= math.log(effort):
        return min((sum(parts, ()) for parts in product(*(_splits(pool) for pool in pools))), key=rank)
    ranks = {start: rank(start) for start in starts}
    for best in sorted(ranks, key=lambda start: ranks[start]):
        stride = max(1, max(pool.workers for pool in pools) // 4)
        while stride and len(ranks) < effort:
            for layout in _neighbours(best, pools, stride):
                if layout not in ranks and len(ranks) < effort:
                    ranks[layout] = rank(layout)
                if layout in ranks and ranks[layout] < ranks[best]:
                    best = layout
                    break
            else:
                stride //= 2
    return min(ranks, key=lambda layout: ranks[layout])


def _splits(pool: Pool) -> Iterator[Layout]:
    slots = pool.workers + pool.places - 1
    for bars in combinations(range(slots), pool.places - 1):
        yield tuple(after - before - 1 for before, after in zip((-1, *bars), (*bars, slots), strict=True))


def _neighbours(layout: Layout, pools: Sequence[Pool], stride: int) -> Iterator[Layout]:
    first = 0
    for pool in pools:
        for source, target in permutations(range(first, first + pool.places), 2):
            if moved := min(stride, layout[source]):
                changed = list(layout)
                changed[source] -= moved
                changed[target] += moved
                yield tuple(changed)
        first += pool.places
