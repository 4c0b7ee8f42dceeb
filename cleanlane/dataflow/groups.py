"""Which group each input row is in, kept up to date as rows change."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.dataflow.columns import NO_IDS, among, codes, gathered, padded, stacked
from cleanlane.dataflow.operators import FlowOperator
from cleanlane.dataflow.rows import Columns, required

_NO_GROUP = -1  # of a row that is gone


class Grouped(FlowOperator):
    """An operator that works on groups. A key keeps its group's number for the whole run; no keys make one group."""

    def __init__(self, *base: Any, by: tuple[str, ...]) -> None:
        super().__init__(*base)
        self.by = by
        self.keys: Columns = {}  # a row for each group
        self.group_of = [NO_IDS] * len(self.inputs)  # for each row of each input

    def regroup(self, changed: Sequence[Ints]) -> Ints:
        """Take note of changed rows, and give the groups that they left or joined, in ascending order."""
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
        """The rows of these ascending groups, group after group and in order within each, and how many each has."""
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
        """The rows of each of these ascending groups, in order."""
        ids, counts = self.members(groups, side)
        ends = counts.cumsum().tolist()
        return [ids[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def _group_numbers(self, keys: Columns, count: int) -> Ints:
        """The group of each of `count` rows with these keys. A key that is new gets the next number, and is kept."""
        all_keys = stacked([self.keys, keys]) if self.keys else keys  # one row for each known group, then these
        code = codes(all_keys)
        known = len(code) - count
        group_of_code = np.full(code.max() + 1, _NO_GROUP)
        group_of_code[code[:known]] = np.arange(known)
        new_codes = (group_of_code == _NO_GROUP).nonzero()[0]
        group_of_code[new_codes] = known + np.arange(len(new_codes))

        row_of_group = np.empty(known + len(new_codes), dtype=np.int64)  # any one of its rows
        row_of_group[group_of_code[code]] = np.arange(len(code))
        self.keys = gathered(all_keys, row_of_group)
        return group_of_code[code[known:]]
