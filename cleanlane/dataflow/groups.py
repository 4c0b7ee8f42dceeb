"""Which group each input row is in, kept up to date as rows change."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.dataflow.columns import NO_IDS, among, codes, gathered, padded, stacked
from cleanlane.dataflow.operators import Operator
from cleanlane.dataflow.rows import Columns, required


class Grouped(Operator):
    """An operator that works on groups. A key keeps its group's number for the whole run; no keys make one group."""

    def __init__(self, *base: Any, by: tuple[str, ...]) -> None:
        super().__init__(*base)
        self.by = by
        self.keys: Columns = {}  # a row for each group
        self.group_of = [NO_IDS] * len(self.inputs)  # for each row of each input; -1 once it is gone

    def regroup(self, changed: Sequence[Ints]) -> Ints:
        """Take note of changed rows, and give the groups that they left or joined, in ascending order."""
        touched = []
        for side, ids in enumerate(changed):
            source = self.inputs[side].table
            group_of = self.group_of[side] = padded(self.group_of[side], source.size, -1)
            touched.append(group_of[ids])
            group_of[ids] = -1
            if len(ids := ids[source.alive[ids]]):
                keys = {name: required(source.columns, name)[ids] for name in self.by}
                group_of[ids] = self._numbers(keys, len(ids)) if keys else 0
                touched.append(group_of[ids])
        return np.bincount(np.concatenate(touched) + 1)[1:].nonzero()[0]

    def members(self, groups: Ints, side: int = 0) -> tuple[Ints, Ints]:
        """The rows of these ascending groups, group after group and in order within each, and how many each has."""
        source, group_of = self.inputs[side].table, self.group_of[side]
        if not self.by:
            ids = source.ordered(np.arange(source.size)) if len(groups) else NO_IDS
            return ids, np.full(len(groups), len(ids))
        ids = source.ordered(among(group_of, groups).nonzero()[0])
        group = group_of[ids]
        return ids[group.argsort(kind="stable")], np.bincount(group, minlength=groups.max(initial=0) + 1)[groups]

    def each_group(self, groups: Ints, side: int = 0) -> list[Ints]:
        """The same as a list."""
        ids, counts = self.members(groups, side)
        ends = counts.cumsum().tolist()
        return [ids[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def _numbers(self, keys: Columns, count: int) -> Ints:
        everyone = stacked([self.keys, keys]) if self.keys else keys
        code = codes(everyone)
        known = len(code) - count
        number = np.full(code.max() + 1, -1)
        number[code[:known]] = np.arange(known)
        new = (number < 0).nonzero()[0]
        number[new] = known + np.arange(len(new))
        example = np.empty(known + len(new), dtype=np.int64)
        example[number[code]] = np.arange(len(code))
        self.keys = gathered(everyone, example)
        return number[code[known:]]
