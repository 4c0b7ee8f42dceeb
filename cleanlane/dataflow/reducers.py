"""The operators that see a whole group at a time. A change makes them compute its group again, and no other."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.dataflow.columns import NO_IDS, gathered, ordinals, stacked
from cleanlane.dataflow.formulas import statistic
from cleanlane.dataflow.groups import Grouped
from cleanlane.dataflow.operators import Parents
from cleanlane.dataflow.rows import Columns, checked, required
from cleanlane.dataflow.table import Made


class Summary(Grouped):
    """Gives rows that begin with the keys, come in their order, and descend from the whole group."""

    def emit(self, groups: Ints, counts: Ints, columns: Columns) -> None:
        """Replace the rows of these groups."""
        unit, part = groups.repeat(counts), ordinals(counts)
        keys = gathered(self.keys, unit) if self.keys else self._no_keys()
        place = {f"group {name}": key for name, key in keys.items()} | {"part": part}
        self.table.replace(groups, Made(keys | columns, place, unit, part, in_order=False))

    def parents(self, side: int, ids: Ints) -> Parents:
        groups, which = np.unique(self.table.unit[ids], return_inverse=True)
        members, counts = self.members(groups, side)
        starts, counts = (counts.cumsum() - counts)[which], counts[which]
        return np.arange(len(ids)).repeat(counts), members[starts.repeat(counts) + ordinals(counts)]

    def _no_keys(self) -> Columns:
        columns = self.inputs[0].table.columns
        return {name: columns.get(name, NO_IDS)[:0] for name in self.by}


class Reducer(Summary):
    """Calls a function on each group. With two inputs it is the combiner, and one side may be empty."""

    def __init__(self, *base: Any, by: tuple[str, ...], function: Callable[..., Any]) -> None:
        super().__init__(*base, by=by)
        self.function = function

    def update(self, *changed: Ints) -> None:
        groups = self.regroup(changed)
        counts, parts = np.zeros(len(groups), dtype=np.int64), []
        for n, sides in enumerate(zip(*(self.each_group(groups, side) for side in range(len(changed))), strict=True)):
            side = 0 if len(sides[0]) else -1
            if len(sides[side]):
                columns, counts[n] = self.call(partial(self._reduce, sides), sides[side], side=side)
                if counts[n]:
                    parts.append(columns)
        self.emit(groups, counts, stacked(parts))

    def _reduce(self, sides: Sequence[Ints]) -> tuple[Columns, int]:
        return checked(self.function(*(op.table.rows(ids) for op, ids in zip(self.inputs, sides, strict=True))))


class Aggregate(Summary):
    """One row of statistics for each group, computed for all groups at once."""

    def __init__(self, *base: Any, by: tuple[str, ...], statistics: Mapping[str, tuple[str, str]]) -> None:
        super().__init__(*base, by=by)
        self.statistics = statistics

    def update(self, *changed: Ints) -> None:
        groups, source = self.regroup(changed), self.inputs[0].table
        ids, counts = self.members(groups)
        columns = {
            name: statistic(how, column, required(source.columns, column)[ids], counts[counts > 0])
            for name, (column, how) in self.statistics.items()
            if len(ids) or column in source.columns
        }
        self.emit(groups, np.minimum(counts, 1), columns)


class Transform(Grouped):
    """Sees a group, and gives a row for each of its rows, which descends from that row alone."""

    def __init__(self, *base: Any, by: tuple[str, ...], function: Callable[..., Any]) -> None:
        super().__init__(*base, by=by)
        self.function = function

    def update(self, *changed: Ints) -> None:
        source = self.inputs[0].table
        # Without keys the edge is non-incremental, so every row is among the changed.
        groups = self.each_group(self.regroup(changed)) if self.by else [source.ordered(changed[0])]
        groups = [ids for ids in groups if len(ids)]
        added = stacked([self.call(partial(self._transform, ids), ids) for ids in groups])
        ids = groups[0] if groups else NO_IDS
        if len(groups) > 1:
            by_group = np.concatenate(groups)
            position = np.full(source.size, -1)
            position[by_group] = np.arange(len(by_group))
            ids = source.ordered((position >= 0).nonzero()[0])
            added = gathered(added, position[ids])
        self.table.replace(np.concatenate([changed[0], ids]), source.passed_on(ids, added))

    def _transform(self, ids: Ints) -> Columns:
        return checked(self.function(self.inputs[0].table.rows(ids)), len(ids))[0]
