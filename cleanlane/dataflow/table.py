"""An operator's output during one run: its rows, their corrections, and when each last changed."""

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
    """Rows as an operator computed them. A row that is computed again is recognised by its unit and part."""

    columns: Columns
    sort_keys: Columns  # the keys that put the rows in the order of a fresh run
    unit: Ints  # what is recomputed as one: an input row or a group
    part: Ints | None = None  # which of the unit's rows, where there can be several
    in_order: bool = True  # whether they are sorted by those keys already


NO_ROWS = ComputedRows(columns={}, sort_keys={}, unit=NO_IDS)
BEFORE_ALL = -1  # a time on a table's clock, since which every row has changed
_NOT_FOUND = -1


class OperatorTable:
    """One operator's rows, deleted ones included. A row's id is its position here, and holds for the whole run.

    Columns are replaced and never written to, so they can be shared with other tables.
    """

    def __init__(self, copy_key: str | None) -> None:
        """`copy_key` names the last sort key, which puts copies after their original. None if none can be appended."""
        self._copy_key = copy_key
        self.size = 0

        # One entry for each row.
        self.columns: Columns = {}  # with the handlers' edits
        self._computed: Columns = {}  # as the operator last gave them
        self.sort_keys: Columns = {}
        self.unit = NO_IDS
        self.part = NO_IDS
        self.alive = NO_FLAGS
        self._present = NO_FLAGS  # whether the operator still makes it, even if a handler has deleted it
        self._origin: Ints | None = None  # the computed row that it is a copy of, or itself; None without any copy
        self._changed_at = NO_IDS
        self.changed_by: dict[int, Mask] = {}  # by the index of a handler's node: whether that has corrected it

        # The clock ticks at each change. An edit is both an append and a deletion.
        self.clock = 0
        self.appended_at = 0
        self.deleted_at = 0

        self._deleted = NO_IDS  # by handlers
        self._buffers: Columns = {}  # with room for the computed columns to grow
        self._in_order = True  # whether the ids ascend with the sort keys
        self._all_alive = True

    def changed_since(self, clock: int) -> Ints:
        """The rows that were appended, edited or deleted after that time."""
        return np.arange(self.size) if clock == BEFORE_ALL else (self._changed_at > clock).nonzero()[0]

    def ordered(self, ids: Ints) -> Ints:
        """Of these ascending ids, the rows that exist, in their order."""
        return self.sorted(ids if self._all_alive else ids[self.alive[ids]])

    def all_ordered(self) -> Ints:
        """All rows that exist, in their order."""
        return self.ordered(np.arange(self.size))

    def sorted(self, ids: Ints) -> Ints:
        """These ascending ids in the order of their rows, deleted or not."""
        return ids if self._in_order or len(ids) < 2 else ids[sort_order(gathered(self.sort_keys, ids))]

    def index(self, ordered: Ints) -> Ints | None:
        """The index that gathers these ordered rows; None if they are the whole table as it stands."""
        return None if self._in_order and len(ordered) == self.size else ordered

    def rows(self, ordered: Ints) -> Rows:
        """These ordered rows, as a user's function is given them."""
        return view(self.columns, self.index(ordered), len(ordered))

    def passed_on(self, ordered: Ints, added: Columns) -> ComputedRows:
        """An output that has one row for each of these ordered rows, with the `added` columns."""
        index = self.index(ordered)
        return ComputedRows(
            columns=gathered(self.columns, index) | added, sort_keys=gathered(self.sort_keys, index), unit=ordered
        )

    def find(self, unit: Ints, part: Ints | int = 0) -> Ints:
        """The ids of rows that were computed before, and `_NOT_FOUND` for the others."""
        known = packed(self.unit, self.part)
        wanted = packed(unit, part)
        order = known.argsort(kind="stable")  # so that a row is found before its copies
        ids = order[np.minimum(known.searchsorted(wanted, sorter=order), self.size - 1)]
        return np.where(known[ids] == wanted, ids, _NOT_FOUND)

    def replace(self, units: Ints, made: ComputedRows) -> None:
        """Put these rows in place of what the units gave before. Only real differences count as changes."""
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
        """Set cells. Each holds until the operator computes another value for that cell than it did before."""
        changed = np.zeros(self.size, dtype=bool)
        for name, new in values.items():
            column = written(name, self.columns[name], ids, new)
            changed[ids[differ(self.columns[name][ids], new)]] = True
            self.columns = self.columns | {name: column}
        self._publish(changed)

    def delete(self, ids: Ints) -> None:
        """Remove rows for the rest of the run."""
        self._deleted = np.concatenate([self._deleted, ids])
        self._publish(NO_FLAGS)

    def append(self, ids: Ints, values: Columns) -> None:
        """Add altered copies of rows. A copy follows its original, has its lineage, and lasts while that is made."""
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
        """Take the first rows, without a copy."""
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
        """Revise the rows that were made before, add the new ones, and remove those of the units that are neither."""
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
        """Set the cells that were computed differently before, over any edit, and mark their rows in `changed`."""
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
        """Move the rows whose sort keys differ, with their copies, and mark them in `changed`."""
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
        """Add rows at the end."""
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
        """A column with more rows, as a view of a buffer that doubles when it is full.

        So a scan does not copy the whole column for each batch. No earlier view reaches the part that is written to.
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
        """Work out which rows exist now. Those that came, went or are `changed` get the clock's next tick."""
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
