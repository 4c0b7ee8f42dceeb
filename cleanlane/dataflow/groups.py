"""The base class of the operators on groups, which keeps each input row's group up to date as rows change."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.dataflow.columns import NO_IDS, among, codes, gathered, padded, stacked
from cleanlane.dataflow.operators import FlowOperator
from cleanlane.dataflow.rows import Columns, required

_NO_GROUP = -1  # the group number of a row that has been deleted


class Grouped(FlowOperator):
    """The base class of the dataflow operators that work on groups of rows with equal keys.

    Each distinct key gets a group number, and keeps it for the whole run. With no key columns, all rows form one group.
    """

    def __init__(self, *base: Any, by: tuple[str, ...]) -> None:
        super().__init__(*base)
        self.by = by
        self.keys: Columns = {}  # the key columns, with one row for each group
        self.group_of = [NO_IDS] * len(self.inputs)  # for each input, the group number of each of its rows

    def regroup(self, changed: Sequence[Ints]) -> Ints:
        """Assign the changed input rows to their groups, and return the groups that those rows left or joined.

        `changed` has the ids of the changed rows of each input. The group numbers are returned in ascending order.
        """
        touched = []
        for side, ids in enumerate(changed):
            source = self.inputs[side].table
            group_of = padded(self.group_of[side], source.size, _NO_GROUP)
            self.group_of[side] = group_of
            touched.append(group_of[ids])
            group_of[ids] = _NO_GROUP
            alive = ids[source.alive[ids]]
            if len(alive):
                keys = {name: required(source.columns, name)[alive] for name in self.by}
                group_of[alive] = self._group_numbers(keys, len(alive)) if keys else 0
                touched.append(group_of[alive])
        groups = np.concatenate(touched)
        return np.bincount(groups[groups != _NO_GROUP]).nonzero()[0]

    def members(self, groups: Ints, side: int = 0) -> tuple[Ints, Ints]:
        """Return the ids of the input rows in the given groups, and the number of rows in each group.

        `groups` must be group numbers in ascending order, and `side` is the index of the input. The ids come group
        after group, and within a group in the stream's order.
        """
        source = self.inputs[side].table
        group_of = self.group_of[side]
        if not self.by:
            ids = source.all_ordered() if len(groups) else NO_IDS
            return ids, np.full(len(groups), len(ids))
        ids = source.ordered(among(group_of, groups).nonzero()[0])
        group = group_of[ids]
        sizes = np.bincount(group, minlength=groups.max(initial=0) + 1)
        return ids[group.argsort(kind="stable")], sizes[groups]

    def each_group(self, groups: Ints, side: int = 0) -> list[Ints]:
        """Return one array for each of the given groups, with the ids of its input rows in the stream's order.

        `groups` must be group numbers in ascending order, and `side` is the index of the input.
        """
        ids, counts = self.members(groups, side)
        ends = counts.cumsum().tolist()
        return [ids[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def _group_numbers(self, keys: Columns, count: int) -> Ints:
        """Return the group number of each of the `count` rows whose key columns are `keys`.

        A key that has not been seen before gets the next free number, and is added to `self.keys`.
        """
        all_keys = stacked([self.keys, keys]) if self.keys else keys  # one row for each known group, then these
        code = codes(all_keys)
        known = len(code) - count
        group_of_code = np.full(code.max() + 1, _NO_GROUP)
        group_of_code[code[:known]] = np.arange(known)
        new_codes = (group_of_code == _NO_GROUP).nonzero()[0]
        group_of_code[new_codes] = known + np.arange(len(new_codes))

        row_of_group = np.empty(known + len(new_codes), dtype=np.int64)  # for each group, any one of its rows
        row_of_group[group_of_code[code]] = np.arange(len(code))
        self.keys = gathered(all_keys, row_of_group)
        return group_of_code[code[known:]]
