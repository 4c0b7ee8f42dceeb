"""Searches for the best layout, which says how many workers of each kind take each role.

This search is the discrete part of planning. A kind is a lane, or a set of identical servers. A role is to serve either
one particular stream or all streams. A role only sets the routing from which the continuous optimiser
(`routing.descent`) starts. A layout is a flat tuple with one count of workers for each combination of kind and role.

Trying layouts therefore does two jobs. It finds the staffing, and it restarts the optimiser from different points.
Several streams need those restarts, because their best plan often gives each stream its own workers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, permutations, product
from typing import Any, TypeAlias

Layout: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class LayoutPart:
    """A number of `workers` that may be spread in any way over `places` consecutive counts of a layout.

    A layout is a tuple that counts the workers for each combination of a lane (or type of worker) and the streams that
    they serve. The search moves workers only among the counts of one part.
    """

    workers: int
    places: int


def search(parts: Sequence[LayoutPart], starts: Sequence[Layout], rank: Callable[[Layout], Any], effort: int) -> Layout:
    """Return the layout with the lowest `rank`, out of about `effort` that are tried.

    A layout is a tuple that counts the workers for each combination of a lane (or type of worker) and the streams that
    they serve. Each of the `parts` is a stretch of that tuple whose counts have a fixed sum. If there are at most
    `effort` possible layouts, all are tried. Otherwise the search is a hill climb from each of the `starts`, and may
    miss the best layout.
    """
    log_count = sum(math.log(math.comb(part.workers + part.places - 1, part.workers)) for part in parts)
    if log_count <= math.log(effort):
        every_layout = (tuple(chain(*splits)) for splits in product(*map(_splits, parts)))
        return min(every_layout, key=rank)
    return _climb(parts, starts, rank, effort)


def _climb(parts: Sequence[LayoutPart], starts: Sequence[Layout], rank: Callable[[Layout], Any], effort: int) -> Layout:
    """Return the layout (a tuple of worker counts) with the lowest `rank` that a hill climb finds in `effort` tries.

    One climb begins at each of the `starts`, the best start first. Each step takes the first neighbouring layout that
    has a lower rank. A neighbour differs by moving up to a certain number of workers, the stride, from one count to
    another. When no neighbour is better, the stride is halved, until it reaches 0.
    """
    ranks = {start: rank(start) for start in starts}
    for best in sorted(ranks, key=lambda start: ranks[start]):
        stride = max(1, max(part.workers for part in parts) // 4)
        while stride and len(ranks) < effort:
            for layout in _neighbours(best, parts, stride):
                if layout not in ranks and len(ranks) < effort:
                    ranks[layout] = rank(layout)
                if layout in ranks and ranks[layout] < ranks[best]:
                    best = layout
                    break
            else:
                stride //= 2
    return min(ranks, key=lambda layout: ranks[layout])


def _splits(part: LayoutPart) -> Iterator[Layout]:
    """Yield every tuple of `part.places` counts that add up to `part.workers`.

    The tuples are enumerated by the method of stars and bars.
    """
    slots = part.workers + part.places - 1
    for bars in combinations(range(slots), part.places - 1):
        yield tuple(after - before - 1 for before, after in zip((-1, *bars), (*bars, slots), strict=True))


def _neighbours(layout: Layout, parts: Sequence[LayoutPart], stride: int) -> Iterator[Layout]:
    """Yield each tuple that results from moving up to `stride` workers from one count of `layout` to another.

    `parts` cuts the tuple into consecutive stretches, and workers move only within one stretch.
    """
    first = 0
    for part in parts:
        for source, target in permutations(range(first, first + part.places), 2):
            moved = min(stride, layout[source])
            if moved:
                changed = list(layout)
                changed[source] -= moved
                changed[target] += moved
                yield tuple(changed)
        first += part.places
