"""The discrete part of planning: how many workers of each kind take each role.

A layout counts workers by kind (a lane, or a set of identical servers) and by role. A role is only where
the descent starts from: serving one stream, or all. Trying layouts is therefore both the search for the
staffing and the restarts that several streams need, whose best plan often gives each its own workers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, permutations, product
from typing import Any, TypeAlias

Layout: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class LayoutPart:
    """Some consecutive places of a layout, and the workers that are free to move among them."""

    workers: int
    places: int


def search(parts: Sequence[LayoutPart], starts: Sequence[Layout], rank: Callable[[Layout], Any], effort: int) -> Layout:
    """The layout with the lowest `rank`, out of about `effort` that are tried.

    If there are no more layouts than that, all are tried. Otherwise it climbs hills from the `starts`.
    """
    log_count = sum(math.log(math.comb(part.workers + part.places - 1, part.workers)) for part in parts)
    if log_count <= math.log(effort):
        every_layout = (tuple(chain(*splits)) for splits in product(*map(_splits, parts)))
        return min(every_layout, key=rank)
    return _climb(parts, starts, rank, effort)


def _climb(parts: Sequence[LayoutPart], starts: Sequence[Layout], rank: Callable[[Layout], Any], effort: int) -> Layout:
    """From each start, best first, move to the first better neighbour. Where there is none, halve the stride."""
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
    """Every way to put a part's workers in its places, by stars and bars."""
    slots = part.workers + part.places - 1
    for bars in combinations(range(slots), part.places - 1):
        yield tuple(after - before - 1 for before, after in zip((-1, *bars), (*bars, slots), strict=True))


def _neighbours(layout: Layout, parts: Sequence[LayoutPart], stride: int) -> Iterator[Layout]:
    """The layouts in which up to `stride` workers have moved from one place to another of the same part."""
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
