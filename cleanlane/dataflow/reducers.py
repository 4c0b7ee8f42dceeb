"""The dataflow operators that see a whole group of rows at a time: reduce, combine, aggregate and transform.

When a row changes, these operators compute only that row's group again.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.dataflow.columns import NO_IDS, gathered, ordinals, run_starts, stacked
from cleanlane.dataflow.formulas import statistic
from cleanlane.dataflow.groups import Grouped
from cleanlane.dataflow.operators import Parents
from cleanlane.dataflow.rows import CheckedColumns, Columns, checked, required
from cleanlane.dataflow.table import ComputedRows


class GroupSummary(Grouped):
    """The base class of the dataflow operators whose output rows each summarise a whole group.

    An output row begins with its group's key columns, and the rows are ordered by those keys. When an output row is
    traced upstream, every row of its group counts as its ancestor.
    """

    def emit(self, groups: Ints, counts: Ints, columns: Columns) -> None:
        """Replace the output rows of the given groups with the rows in `columns`, and add the groups' keys.

        The new rows come group after group. `counts` says how many of them belong to each group.
        """
        unit = groups.repeat(counts)
        part = ordinals(counts)
        keys = gathered(self.keys, unit) if self.keys else self._no_keys()
        sort_keys = {f"group {name}": key for name, key in keys.items()} | {"part": part}
        made = ComputedRows(columns=keys | columns, sort_keys=sort_keys, unit=unit, part=part, in_order=False)
        self.table.replace(groups, made)

    def parents(self, side: int, ids: Ints) -> Parents:
        """Return every row, in the input with index `side`, of the groups that the output rows `ids` summarise."""
        groups, group_of_row = np.unique(self.table.unit[ids], return_inverse=True)
        members, sizes = self.members(groups, side)
        starts = run_starts(sizes)[group_of_row]
        counts = sizes[group_of_row]
        children = np.arange(len(ids)).repeat(counts)
        return Parents(children=children, ids=members[starts.repeat(counts) + ordinals(counts)])

    def _no_keys(self) -> Columns:
        """Return the key columns with zero rows, which the output uses as long as there is no group."""
        columns = self.inputs[0].table.columns
        return {name: columns.get(name, NO_IDS)[:0] for name in self.by}


class Reducer(GroupSummary):
    """The dataflow operator that calls a user's function on each group, for `reduce` and `combine`.

    For `combine` the operator has two inputs. The function then gets the group's rows from each input, and one of the
    two may be empty.
    """

    def __init__(self, *base: Any, by: tuple[str, ...], function: Callable[..., Any]) -> None:
        super().__init__(*base, by=by)
        self.function = function

    def update(self, *changed: Ints) -> None:
        """Call the user's function on each group that has changed, and replace that group's output rows.

        A group that has no input rows left gets no call, and loses its output rows.
        """
        groups = self.regroup(changed)
        members_by_side = [self.each_group(groups, side) for side in range(len(changed))]
        counts = np.zeros(len(groups), dtype=np.int64)
        outputs = []
        for position, members in enumerate(zip(*members_by_side, strict=True)):
            side = 0 if len(members[0]) else len(members) - 1  # one with rows, for an error to name
            if len(members[side]):
                output = self.call(partial(self._reduce, members), members[side], side=side)
                counts[position] = output.length
                if output.length:
                    outputs.append(output.columns)
        self.emit(groups, counts, stacked(outputs))

    def _reduce(self, members: Sequence[Ints]) -> CheckedColumns:
        arguments = [source.table.rows(ids) for source, ids in zip(self.inputs, members, strict=True)]
        return checked(self.function(*arguments))


class Aggregate(GroupSummary):
    """The dataflow operator that gives one row of statistics for each group, computed for all groups at once."""

    def __init__(self, *base: Any, by: tuple[str, ...], statistics: Mapping[str, tuple[str, str]]) -> None:
        super().__init__(*base, by=by)
        self.statistics = statistics

    def update(self, *changed: Ints) -> None:
        """Compute the statistics of each group that has changed, and replace that group's output row.

        A group that has no input rows left loses its output row.
        """
        groups = self.regroup(changed)
        source = self.inputs[0].table
        ids, counts = self.members(groups)
        columns = {
            name: statistic(how, column, required(source.columns, column)[ids], counts[counts > 0])
            for name, (column, how) in self.statistics.items()
            if len(ids) or column in source.columns
        }
        self.emit(groups, np.minimum(counts, 1), columns)


class Transform(Grouped):
    """The dataflow operator that calls a user's function on each group, and adds its columns to the group's rows.

    When an output row is traced upstream, only its own input row counts as its ancestor, and not the rest of the group.
    """

    def __init__(self, *base: Any, by: tuple[str, ...], function: Callable[..., Any]) -> None:
        super().__init__(*base, by=by)
        self.function = function

    def update(self, *changed: Ints) -> None:
        """Call the user's function on each group that has changed, and store the group's rows with the new columns.

        The output rows keep the order of the input.
        """
        source = self.inputs[0].table
        # Without keys the edge is non-incremental, so every row is among the changed.
        groups = self.each_group(self.regroup(changed)) if self.by else [source.ordered(changed[0])]
        groups = [ids for ids in groups if len(ids)]
        added = stacked([self.call(partial(self._transform, ids), ids) for ids in groups])
        ids = groups[0] if groups else NO_IDS
        if len(groups) > 1:  # put the rows back from the order of the groups into that of the input
            by_group = np.concatenate(groups)
            position = np.full(source.size, -1)
            position[by_group] = np.arange(len(by_group))
            ids = source.ordered((position >= 0).nonzero()[0])
            added = gathered(added, position[ids])
        self.table.replace(np.concatenate([changed[0], ids]), source.passed_on(ids, added))

    def _transform(self, ids: Ints) -> Columns:
        return checked(self.function(self.inputs[0].table.rows(ids)), len(ids)).columns
