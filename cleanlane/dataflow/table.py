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
    padded,
    sort_order,
    stacked,
    written,
)
from cleanlane.dataflow.rows import Array, Columns, Rows, view


class Made(NamedTuple):
    """Rows as an operator computed them. A row that is computed again is recognised by its unit and part."""

    columns: Columns
    place: Columns  # the keys that put the rows in the order of a fresh run
    unit: Ints  # what is recomputed as one: an input row or a group
    part: Ints | None = None  # which of the unit's rows, where there can be several
    in_order: bool = True


NOTHING = Made({}, {}, NO_IDS)


class Table:
    """A row keeps its id for the whole run. Columns are replaced and never written to, so they can be shared."""

    def __init__(self, copy_key: str | None) -> None:
        self._copy_key = copy_key  # the last key of the place, in a table that handlers may append to
        self.clock = self.appended_at = self.deleted_at = 0
        self.changed_by: dict[int, Mask] = {}  # for each handler, the rows that it corrected
        self._origin: Ints | None = None  # the computed row that each row is a copy of, or itself
        self._struck = NO_IDS
        self.size = 0
        self.columns: Columns = {}
        self.place: Columns = {}
        self._room: Columns = {}
        self.unit = self.part = self._stamp = NO_IDS
        self.alive = NO_FLAGS
        self._in_order = self._all_alive = True

    def changed_since(self, clock: int) -> Ints:
        """The rows that were appended, edited or deleted. Since -1, that is all."""
        return np.arange(self.size) if clock < 0 else (self._stamp > clock).nonzero()[0]

    def ordered(self, ids: Ints) -> Ints:
        """Of these ascending ids, the rows that exist, in their order."""
        return self.sorted(ids if self._all_alive else ids[self.alive[ids]])

    def sorted(self, ids: Ints) -> Ints:
        """These ascending ids in the order of their rows, deleted or not."""
        return ids if self._in_order or len(ids) < 2 else ids[sort_order(gathered(self.place, ids))]

    def index(self, ordered: Ints) -> Ints | None:
        """What to gather some ordered rows by: nothing, if they are the table as it stands."""
        return None if self._in_order and len(ordered) == self.size else ordered

    def rows(self, ordered: Ints) -> Rows:
        """Those rows, for a user's function."""
        return view(self.columns, self.index(ordered), len(ordered))

    def passed_on(self, ordered: Ints, added: Columns) -> Made:
        """One row for each of these, with more columns."""
        index = self.index(ordered)
        return Made(gathered(self.columns, index) | added, gathered(self.place, index), ordered)

    def find(self, unit: Ints, part: Ints | int = 0) -> Ints:
        """The ids of rows that were computed before, and -1 for the others."""
        known, wanted = self.unit << 32 | self.part, unit << 32 | part
        order = known.argsort(kind="stable")  # so that a row is found before its copies
        ids = order[np.minimum(known.searchsorted(wanted, sorter=order), self.size - 1)]
        return np.where(known[ids] == wanted, ids, -1)

    def replace(self, units: Ints, made: Made) -> None:
        """Put these rows in place of what the units gave before. Only real differences count as changes."""
        count = len(made.unit)
        if not count and not self.size and self.columns:
            return
        part = np.zeros(count, dtype=np.int64) if made.part is None else made.part
        place = made.place if self._copy_key is None else made.place | {self._copy_key: np.zeros_like(part)}
        if not self.size:
            self.columns = self._computed = made.columns
            self.size, self.place, self.unit, self.part, self._in_order = count, place, made.unit, part, made.in_order
            self.alive = self._present = padded(NO_FLAGS, count, True)
            self.clock = self.appended_at = self.clock + 1
            self._stamp = padded(NO_IDS, count, self.clock)
            return
        present, changed = self._present & ~among(self.unit, units), np.zeros(self.size, dtype=bool)
        if count:
            check_names(self.columns, made.columns)
            ids = self.find(made.unit, part)
            old, new = ids >= 0, ids < 0
            if old.any():
                present[ids[old]] = True
                self._revise(ids[old], gathered(made.columns, old), gathered(place, old), changed)
            if new.any():
                self._grow(gathered(made.columns, new), gathered(place, new), made.unit[new], part[new])
        self._present = padded(present, self.size, True)
        self._publish(changed)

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
        self._struck = np.concatenate([self._struck, ids])
        self._publish(np.zeros(self.size, dtype=bool))

    def append(self, ids: Ints, values: Columns) -> None:
        """Add altered copies of rows. A copy follows its original, has its lineage, and lasts while that is made."""
        assert self._copy_key is not None
        changed, origin = np.zeros(self.size, dtype=bool), np.arange(self.size)
        origin = origin if self._origin is None else self._origin
        place = gathered(self.place, ids) | {self._copy_key: self.size + np.arange(len(ids))}
        self._grow(gathered(self.columns, ids) | values, place, self.unit[ids], self.part[ids])
        self._origin = np.concatenate([origin, origin[ids]])
        self._present = padded(self._present, self.size, True)
        for marks in self.changed_by.values():
            marks[len(origin) :] = marks[ids]
        self._publish(changed)

    def _revise(self, ids: Ints, columns: Columns, place: Columns, changed: Mask) -> None:
        for name, new in columns.items():
            computed, current = self._computed[name], self.columns[name]
            common_type(name, computed, new)
            if (unlike := differ(computed[ids], new)).any():
                at, new = ids[unlike], new[unlike]
                column = written(name, computed, at, new)
                self._computed = self._computed | {name: column}
                self.columns = self.columns | {name: column if current is computed else written(name, current, at, new)}
                changed[at] = True
        for name, new in place.items():
            if (unlike := differ(self.place[name][ids], new)).any():
                column, moved = written(name, self.place[name], ids[unlike], new[unlike]), ids[unlike]
                if self._origin is not None:
                    column, moved = column[self._origin], among(self._origin, moved).nonzero()[0]
                self.place, self._in_order = self.place | {name: column}, False
                changed[moved] = True

    def _grow(self, columns: Columns, place: Columns, unit: Ints, part: Ints) -> None:
        edited = {name: column for name, column in self.columns.items() if column is not self._computed[name]}
        self._computed = {name: self._extended(name, old, columns[name]) for name, old in self._computed.items()}
        self.columns = self._computed | stacked([edited, {name: columns[name] for name in edited}])
        self.place, self._in_order = stacked([self.place, place]), False
        self.unit, self.part = np.concatenate([self.unit, unit]), np.concatenate([self.part, part])
        if self._origin is not None:
            self._origin = np.concatenate([self._origin, np.arange(self.size, len(self.unit))])
        self.size = len(self.unit)
        self.changed_by = {handler: padded(marks, self.size) for handler, marks in self.changed_by.items()}

    def _extended(self, name: str, old: Array, new: Array) -> Array:
        """Room is kept at the end, where no earlier view reaches, so that a scan does not copy all for each batch."""
        dtype, size, room = common_type(name, old, new), len(old) + len(new), self._room.get(name)
        if room is None or old.base is not room or room.dtype != dtype or len(room) < size:
            room = self._room[name] = np.empty((2 * size, *old.shape[1:]), dtype=dtype)
            room[: len(old)] = old
        room[len(old) : size] = new
        return room[:size]

    def _publish(self, changed: Mask) -> None:
        before, changed = padded(self.alive, self.size), padded(changed, self.size)
        self.alive = self._present.copy() if self._origin is None else self._present[self._origin]
        self.alive[self._struck] = False
        self._stamp, self._all_alive = padded(self._stamp, self.size), np.count_nonzero(self.alive) == self.size
        # An edit is a deletion and an append of the same row.
        changed |= before != self.alive
        appended, deleted = changed & self.alive, changed & before
        if np.count_nonzero(appended):
            self._stamp[appended] = self.appended_at = self.clock + 1
        if np.count_nonzero(deleted):
            self._stamp[deleted] = self.deleted_at = self.clock + 1
        self.clock = max(self.appended_at, self.deleted_at)
