"""Inner and left joins on equal keys."""

from typing import Any

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.dataflow.columns import among, codes, gathered, missing, ordinals, stacked
from cleanlane.dataflow.operators import Operator, Parents
from cleanlane.dataflow.rows import Array, Misfit, required
from cleanlane.dataflow.table import Made
from cleanlane.errors import quoted


class Join(Operator):
    """A row's unit is its left parent. Its part is its right parent plus one, or 0 where there is none."""

    def __init__(self, *base: Any, on: tuple[str, ...], keep_unmatched: bool) -> None:
        super().__init__(*base)
        self.on, self.keep_unmatched = on, keep_unmatched

    def update(self, *changed: Ints) -> None:
        left, right = (source.table for source in self.inputs)
        # An append on the right has made every left row count as changed. A deletion is followed by lineage.
        units = np.union1d(changed[0], self.table.unit[among(self.table.part - 1, changed[1])])
        lefts = left.ordered(units)
        # Deleted rows are matched too, so that a deletion does not move the partners after it.
        counts, partner = self._match(lefts, right.sorted(np.arange(right.size)))
        which, nth, kept = np.arange(len(lefts)).repeat(counts), ordinals(counts), right.alive[partner]
        which, nth, partner = which[kept], nth[kept], partner[kept]
        if self.keep_unmatched:
            alone = (np.bincount(which, minlength=len(lefts)) == 0).nonzero()[0]
            at = which.searchsorted(alone)
            which, nth, partner = np.insert(which, at, alone), np.insert(nth, at, 0), np.insert(partner, at, -1)
        unit = lefts[which]
        matched = partner >= 0
        columns, found = gathered(left.columns, unit), partner[matched]
        for name, column in right.columns.items():
            if name not in self.on:
                if (name := f"{name}_right" if name in left.columns else name) in columns:
                    raise Misfit(f"there would be two columns {quoted(name)}. Leave one out with `select`.")
                columns[name] = _with_gaps(column[found], matched) if self.keep_unmatched else column[found]
        place = gathered(left.place, unit) | {f"partner {self.node.index}": nth}
        self.table.replace(units, Made(columns, place, unit, partner + 1))

    def parents(self, side: int, ids: Ints) -> Parents:
        if side == 0:
            return None, self.table.unit[ids]
        matched = self.table.part[ids].nonzero()[0]
        return matched, self.table.part[ids[matched]] - 1

    def _match(self, lefts: Ints, rights: Ints) -> tuple[Ints, Ints]:
        """How many partners each left row has, and those of each in turn."""
        counts, first = np.zeros((2, len(lefts)), dtype=np.int64)
        if len(lefts) and len(rights):
            sides = zip(self.inputs, (lefts, rights), strict=True)
            keys = stacked([{name: required(op.table.columns, name)[ids] for name in self.on} for op, ids in sides])
            wanted, offered = np.split(codes(keys), [len(lefts)])
            order = offered.argsort(kind="stable")
            rights, offered = rights[order], offered[order]
            first = offered.searchsorted(wanted)
            counts = offered.searchsorted(wanted, side="right") - first
            for key in keys.values():
                counts[missing(key[: len(lefts)])] = 0
        return counts, rights[first.repeat(counts) + ordinals(counts)]


def _with_gaps(values: Array, matched: Mask) -> Array:
    """The type does not depend on whether there are gaps, so a correction cannot change it."""
    kind = values.dtype.kind
    dtype = values.dtype if kind in "fcmM" else np.dtype(float if kind in "iu" else object)
    column = np.full((len(matched), *values.shape[1:]), None, dtype=dtype)  # None becomes NaN or NaT
    column[matched] = values
    return column
