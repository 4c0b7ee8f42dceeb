"""Stores a dataflow operator's output during one run: its rows, their corrections, and when each changed."""

from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.dataflow.columns import (
    NO_FLAGS,
    NO_IDS,
    among,
    check_names,
    common_type,
    differ,
    gathered,
    packed,
    padded,
    sort_order,
    stacked,
    written,
)
from cleanlane.dataflow.rows import Array, Columns, Rows, view


class ComputedRows(NamedTuple):
    """Rows that an operator has just computed, ready to be stored in its `OperatorTable`.

    Each row is identified by its `unit`, which is the input row or group that it came from, and by its `part`, which
    tells the unit's rows apart. The table uses the pair to recognise a row that is computed again.
    """

    columns: Columns
    sort_keys: Columns  # the keys that put the rows in the order of a fresh run
    unit: Ints  # what is recomputed as one: an input row or a group
    part: Ints | None = None  # which of the unit's rows, where there can be several
    in_order: bool = True  # whether the rows are already sorted by `sort_keys`


NO_ROWS = ComputedRows(columns={}, sort_keys={}, unit=NO_IDS)
BEFORE_ALL = -1  # a time on a table's clock, since which every row has changed
_NOT_FOUND = -1


class OperatorTable:
    """Holds all the output rows of one dataflow operator during a run, including those that were deleted.

    A row's id is its position in this table, and stays the same for the whole run. A column is always replaced and
    never written to in place, so tables can share their columns.
    """

    def __init__(self, copy_key: str | None) -> None:
        """Create an empty table.

        `copy_key` is the name of an extra, last sort key, which puts the copies that a handler appends after their
        original row. Pass None if no handler may append to this table.
        """
        self._copy_key = copy_key
        self.size = 0

        # One entry for each row.
        self.columns: Columns = {}  # the current values, including the handlers' edits
        self._computed: Columns = {}  # the values as the operator last computed them
        self.sort_keys: Columns = {}
        self.unit = NO_IDS
        self.part = NO_IDS
        self.alive = NO_FLAGS
        self._present = NO_FLAGS  # whether the operator still computes the row, even if a handler has deleted it
        # For an appended copy, the id of the computed original; for any other row, its own id. It is None until there
        # is a copy.
        self._origin: Ints | None = None
        self._changed_at = NO_IDS
        self.changed_by: dict[int, Mask] = {}  # for each handler's node index, the rows that it has corrected

        # The clock ticks at each change. An edit is both an append and a deletion.
        self.clock = 0
        self.appended_at = 0
        self.deleted_at = 0

        self._deleted = NO_IDS  # the ids of the rows that handlers have deleted
        self._buffers: Columns = {}  # the arrays behind the computed columns, with spare room to grow
        self._in_order = True  # whether the ids ascend with the sort keys
        self._all_alive = True

    def changed_since(self, clock: int) -> Ints:
        """Return the ids of the rows that were appended, edited or deleted after the table's clock read `clock`.

        The clock is a counter that goes up by one each time that rows of the table change.
        """
        return np.arange(self.size) if clock == BEFORE_ALL else (self._changed_at > clock).nonzero()[0]

    def ordered(self, ids: Ints) -> Ints:
        """Return those of the `ids` whose rows are not deleted, in the stream's order. The `ids` must ascend."""
        return self.sorted(ids if self._all_alive else ids[self.alive[ids]])

    def all_ordered(self) -> Ints:
        """Return the ids of all rows that are not deleted, in the stream's order."""
        return self.ordered(np.arange(self.size))

    def sorted(self, ids: Ints) -> Ints:
        """Return the `ids` in the stream's order, including those of deleted rows. The `ids` must ascend."""
        return ids if self._in_order or len(ids) < 2 else ids[sort_order(gathered(self.sort_keys, ids))]

    def index(self, ordered: Ints) -> Ints | None:
        """Return the index that selects the rows `ordered` from the columns, or None if no indexing is needed.

        `ordered` holds row ids in the stream's order. None means that they are all the table's rows, in the order in
        which they are stored.
        """
        return None if self._in_order and len(ordered) == self.size else ordered

    def rows(self, ordered: Ints) -> Rows:
        """Return the rows with the ids `ordered` as read-only `Rows`, for passing to a user's function.

        The ids must be in the stream's order.
        """
        return view(self.columns, self.index(ordered), len(ordered))

    def passed_on(self, ordered: Ints, added: Columns) -> ComputedRows:
        """Return the rows with the ids `ordered`, plus the `added` columns, as the output of the next operator.

        The ids must be in the stream's order. Each output row keeps its sort keys, the hidden columns that define that
        order. Its `unit`, which says where the row came from, is the row's id in this table.
        """
        index = self.index(ordered)
        return ComputedRows(
            columns=gathered(self.columns, index) | added, sort_keys=gathered(self.sort_keys, index), unit=ordered
        )

    def find(self, unit: Ints, part: Ints | int = 0) -> Ints:
        """Return the id of the stored row for each pair of `unit` and `part`, or `_NOT_FOUND` if there is none.

        The unit is the input row or group that a row was computed from, and the part tells a unit's rows apart.
        """
        known = packed(self.unit, self.part)
        wanted = packed(unit, part)
        order = known.argsort(kind="stable")  # so that a row is found before its copies
        ids = order[np.minimum(known.searchsorted(wanted, sorter=order), self.size - 1)]
        return np.where(known[ids] == wanted, ids, _NOT_FOUND)

    def replace(self, units: Ints, made: ComputedRows) -> None:
        """Replace the rows that were earlier computed from `units` with the newly computed rows `made`.

        A unit is an input row or a group. Only rows that really differ from before count as changed.
        """
        count = len(made.unit)
        if not count and not self.size and self.columns:
            return  # an empty table keeps the names that it knows
        part = np.zeros(count, dtype=np.int64) if made.part is None else made.part
        sort_keys = made.sort_keys
        if self._copy_key is not None:
            sort_keys = sort_keys | {self._copy_key: np.zeros_like(part)}
        if self.size:
            self._merge(units, made, sort_keys, part)
        else:
            self._fill(made, sort_keys, part)

    def edit(self, ids: Ints, values: Columns) -> None:
        """Apply a handler's edit, by setting the given columns of the rows `ids` to `values`.

        An edited cell keeps its new value until the operator computes another value for that cell than it did before.
        """
        changed = np.zeros(self.size, dtype=bool)
        for name, new in values.items():
            column = written(name, self.columns[name], ids, new)
            changed[ids[differ(self.columns[name][ids], new)]] = True
            self.columns = self.columns | {name: column}
        self._publish(changed)

    def delete(self, ids: Ints) -> None:
        """Apply a handler's deletion, by removing the rows `ids` for the rest of the run."""
        self._deleted = np.concatenate([self._deleted, ids])
        self._publish(NO_FLAGS)

    def append(self, ids: Ints, values: Columns) -> None:
        """Apply a handler's append, by adding a copy of each of the rows `ids` with some columns set to `values`.

        A copy sorts after its original and has the same upstream ancestors. It lasts as long as the operator still
        computes the original.
        """
        assert self._copy_key is not None
        old_size = self.size
        origin = np.arange(old_size) if self._origin is None else self._origin
        sort_keys = gathered(self.sort_keys, ids) | {self._copy_key: old_size + np.arange(len(ids))}
        self._grow(gathered(self.columns, ids) | values, sort_keys, self.unit[ids], self.part[ids])
        self._origin = np.concatenate([origin, origin[ids]])
        self._present = padded(self._present, self.size, True)
        for is_corrected in self.changed_by.values():
            is_corrected[old_size:] = is_corrected[ids]
        self._publish(NO_FLAGS)

    def _fill(self, made: ComputedRows, sort_keys: Columns, part: Ints) -> None:
        """Store the first computed rows in the empty table, without copying their columns."""
        self.size = len(made.unit)
        self.columns = self._computed = made.columns
        self.sort_keys = sort_keys
        self.unit = made.unit
        self.part = part
        self._in_order = made.in_order
        self.alive = self._present = padded(NO_FLAGS, self.size, True)
        self.clock += 1
        self.appended_at = self.clock
        self._changed_at = padded(NO_IDS, self.size, self.clock)

    def _merge(self, units: Ints, made: ComputedRows, sort_keys: Columns, part: Ints) -> None:
        """Merge newly computed rows into a table that already has rows.

        A row that was computed before is updated, and a new row is added. A stored row is removed if it came from one
        of the `units` (input rows or groups) and is not in `made`.
        """
        present = self._present & ~among(self.unit, units)
        changed = np.zeros(self.size, dtype=bool)
        if len(made.unit):
            check_names(self.columns, made.columns)
            ids = self.find(made.unit, part)
            is_new = ids == _NOT_FOUND
            is_old = ~is_new
            if is_old.any():
                present[ids[is_old]] = True
                self._revise_cells(ids[is_old], gathered(made.columns, is_old), changed)
                self._revise_sort_keys(ids[is_old], gathered(sort_keys, is_old), changed)
            if is_new.any():
                self._grow(gathered(made.columns, is_new), gathered(sort_keys, is_new), made.unit[is_new], part[is_new])
        self._present = padded(present, self.size, True)
        self._publish(changed)

    def _revise_cells(self, ids: Ints, columns: Columns, changed: Mask) -> None:
        """Update the cells of the rows `ids` for which the operator has computed another value than before.

        The new value overrides any handler's edit of the cell. Each updated row is marked in the mask `changed`.
        """
        for name, new in columns.items():
            computed = self._computed[name]
            common_type(name, computed, new)
            differs = differ(computed[ids], new)
            if not differs.any():
                continue
            rows = ids[differs]
            values = new[differs]
            column = written(name, computed, rows, values)
            self._computed = self._computed | {name: column}
            if self.columns[name] is not computed:  # it has edits, and those of other rows stay
                column = written(name, self.columns[name], rows, values)
            self.columns = self.columns | {name: column}
            changed[rows] = True

    def _revise_sort_keys(self, ids: Ints, sort_keys: Columns, changed: Mask) -> None:
        """Store new sort keys for the rows `ids`, and mark each row whose keys differ in the mask `changed`.

        Sort keys are the hidden columns that define the stream's order. The copies that handlers have appended to a row
        with new keys move with it, and are marked too.
        """
        for name, new in sort_keys.items():
            differs = differ(self.sort_keys[name][ids], new)
            if not differs.any():
                continue
            moved = ids[differs]
            column = written(name, self.sort_keys[name], moved, new[differs])
            if self._origin is not None:
                column = column[self._origin]
                moved = among(self._origin, moved).nonzero()[0]
            self.sort_keys = self.sort_keys | {name: column}
            self._in_order = False
            changed[moved] = True

    def _grow(self, columns: Columns, sort_keys: Columns, unit: Ints, part: Ints) -> None:
        """Add new rows at the end of the table, with their values, sort keys and a record of where they came from.

        Sort keys are the hidden columns that define the stream's order. `unit` is the input row or group that each row
        came from, and `part` tells the rows of one unit apart.
        """
        edited = {name: column for name, column in self.columns.items() if column is not self._computed[name]}
        self._computed = {name: self._extended(name, old, columns[name]) for name, old in self._computed.items()}
        self.columns = self._computed | stacked([edited, {name: columns[name] for name in edited}])
        self.sort_keys = stacked([self.sort_keys, sort_keys])
        self._in_order = False
        self.unit = np.concatenate([self.unit, unit])
        self.part = np.concatenate([self.part, part])
        if self._origin is not None:
            self._origin = np.concatenate([self._origin, np.arange(self.size, len(self.unit))])
        self.size = len(self.unit)
        self.changed_by = {handler: padded(marks, self.size) for handler, marks in self.changed_by.items()}

    def _extended(self, name: str, old: Array, new: Array) -> Array:
        """Return the column `old` with the values `new` appended, as a view of a buffer that doubles when full.

        The buffer saves a scan from copying the whole column for each batch. Writing to it is safe, because no earlier
        view reaches the part that is written.
        """
        dtype = common_type(name, old, new)
        size = len(old) + len(new)
        buffer = self._buffers.get(name)
        if buffer is None or old.base is not buffer or buffer.dtype != dtype or len(buffer) < size:
            buffer = np.empty((2 * size, *old.shape[1:]), dtype=dtype)
            buffer[: len(old)] = old
            self._buffers[name] = buffer
        buffer[len(old) : size] = new
        return buffer[:size]

    def _publish(self, changed: Mask) -> None:
        """Work out which rows exist now, and record the changes so that downstream operators notice them.

        Each row that has appeared, has disappeared or is marked in `changed` is stamped with the next value of `clock`,
        the table's counter of changes.
        """
        was_alive = padded(self.alive, self.size)
        self.alive = self._present.copy() if self._origin is None else self._present[self._origin]
        self.alive[self._deleted] = False
        self._all_alive = np.count_nonzero(self.alive) == self.size

        changed = padded(changed, self.size) | (was_alive != self.alive)
        appended = changed & self.alive
        deleted = changed & was_alive
        now = self.clock + 1
        self._changed_at = padded(self._changed_at, self.size)
        if np.count_nonzero(appended):
            self._changed_at[appended] = now
            self.appended_at = now
        if np.count_nonzero(deleted):
            self._changed_at[deleted] = now
            self.deleted_at = now
        self.clock = max(self.appended_at, self.deleted_at)
