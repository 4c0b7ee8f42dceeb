"""The dataflow operator for inner and left joins on equal keys."""

from typing import Any, NamedTuple

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.dataflow.columns import among, codes, gathered, missing, ordinals, stacked
from cleanlane.dataflow.operators import FlowOperator, Parents
from cleanlane.dataflow.rows import Array, Columns, RuleError, required
from cleanlane.dataflow.table import ComputedRows
from cleanlane.errors import quoted

_NO_PARTNER = -1


class _Pairs(NamedTuple):
    """The ids of the left and right input rows that a join has paired, with one entry for each output row."""

    left: Ints
    right: Ints  # `_NO_PARTNER` for an unmatched row of a left join
    rank: Ints  # the position of the right row among the left row's partners


class Join(FlowOperator):
    """The dataflow operator that joins two streams on equal keys, as an inner or a left join.

    The operator's table identifies each output row by a `unit` and a `part`. Here the unit is the id of the left input
    row. The part is the id of the right input row plus one, or 0 if the left row has no partner.
    """

    def __init__(self, *base: Any, on: tuple[str, ...], keep_unmatched: bool) -> None:
        super().__init__(*base)
        self.on = on
        self.keep_unmatched = keep_unmatched

    def update(self, *changed: Ints) -> None:
        """Join again each left input row that has changed or whose partner on the right has, and store the output rows.

        `changed` has two arrays: the ids of the changed rows of the left input, and those of the right input.
        """
        left = self.inputs[0].table
        # An append on the right has made every left row count as changed. A deletion is followed by lineage.
        has_changed_partner = among(self.table.part - 1, changed[1])
        units = np.union1d(changed[0], self.table.unit[has_changed_partner])
        pairs = self._pairs(left.ordered(units))
        made = ComputedRows(
            columns=self._columns(pairs),
            sort_keys=gathered(left.sort_keys, pairs.left) | {f"partner {self.node.index}": pairs.rank},
            unit=pairs.left,
            part=pairs.right + 1,
        )
        self.table.replace(units, made)

    def parents(self, side: int, ids: Ints) -> Parents:
        """Return the left (`side` 0) or right (`side` 1) input rows that the joined rows `ids` were made from.

        An unmatched row of a left join has no parent on the right.
        """
        if side == 0:
            return Parents(children=None, ids=self.table.unit[ids])
        matched = self.table.part[ids].nonzero()[0]
        return Parents(children=matched, ids=self.table.part[ids[matched]] - 1)

    def _pairs(self, lefts: Ints) -> _Pairs:
        right = self.inputs[1].table
        # Deleted rows are matched too, so that a deletion does not change the ranks of the partners after it.
        counts, partners = self._match(lefts, right.sorted(np.arange(right.size)))
        is_alive = right.alive[partners]
        positions = np.arange(len(lefts)).repeat(counts)[is_alive]  # in `lefts`
        ranks = ordinals(counts)[is_alive]
        partners = partners[is_alive]
        if self.keep_unmatched:
            unmatched = (np.bincount(positions, minlength=len(lefts)) == 0).nonzero()[0]
            at = positions.searchsorted(unmatched)
            positions = np.insert(positions, at, unmatched)
            ranks = np.insert(ranks, at, 0)
            partners = np.insert(partners, at, _NO_PARTNER)
        return _Pairs(left=lefts[positions], right=partners, rank=ranks)

    def _match(self, lefts: Ints, rights: Ints) -> tuple[Ints, Ints]:
        """Find the right rows whose keys equal those of each left row, which are that left row's partners.

        Return the number of partners of each left row, and the partners' ids, listed for one left row after another.
        """
        if not (len(lefts) and len(rights)):
            return np.zeros(len(lefts), dtype=np.int64), rights[:0]
        keys = stacked([self._keys(0, lefts), self._keys(1, rights)])
        left_codes, right_codes = np.split(codes(keys), [len(lefts)])
        order = right_codes.argsort(kind="stable")
        sorted_codes = right_codes[order]
        first = sorted_codes.searchsorted(left_codes)
        counts = sorted_codes.searchsorted(left_codes, side="right") - first
        for key in keys.values():
            counts[missing(key[: len(lefts)])] = 0
        return counts, rights[order[first.repeat(counts) + ordinals(counts)]]

    def _keys(self, side: int, ids: Ints) -> Columns:
        return {name: required(self.inputs[side].table.columns, name)[ids] for name in self.on}

    def _columns(self, pairs: _Pairs) -> Columns:
        """Return the output columns for the paired rows: all left columns, then the right ones except the keys.

        A right column whose name the left input also has gets the suffix `_right`.
        """
        left, right = (source.table for source in self.inputs)
        matched = pairs.right != _NO_PARTNER
        partners = pairs.right[matched]
        columns = gathered(left.columns, pairs.left)
        for name, column in right.columns.items():
            if name in self.on:
                continue
            new_name = f"{name}_right" if name in left.columns else name
            if new_name in columns:
                raise RuleError(f"there would be two columns {quoted(new_name)}. Leave one out with `select`.")
            columns[new_name] = _with_gaps(column[partners], matched) if self.keep_unmatched else column[partners]
        return columns


def _with_gaps(values: Array, matched: Mask) -> Array:
    """Return a column for a left join, with `values` in the `matched` rows and missing values in the others.

    The column gets a dtype that can hold missing values even if every row is matched. So a later correction cannot
    change the dtype.
    """
    kind = values.dtype.kind
    can_hold_gaps = kind in "fcmM"
    dtype = values.dtype if can_hold_gaps else np.dtype(float if kind in "iu" else object)
    column = np.full((len(matched), *values.shape[1:]), None, dtype=dtype)  # None becomes NaN or NaT
    column[matched] = values
    return column
