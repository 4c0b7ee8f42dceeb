"""A table of JSON objects, which keeps their nesting and their omitted fields."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Ints, Mask
from cleanlane.tables.limits import Limits
from cleanlane.tables.table import Patch, Record, Table, plain_numbers

Path = tuple[str, ...]


class RecordTable(Table):
    """A list of objects. A nested field is a column named by its path, as in `gps.lat`."""

    def __init__(self, records: list[Record], limits: Limits | None = None) -> None:
        self.records = records
        self.expected: list[str] = []
        self.joined: Mapping[str, str] = {}
        if limits:
            self._find_columns(limits)

    def __getattr__(self, name: str) -> Any:
        """The columns are found when first asked for. A table that is only to be written out never is."""
        if name not in ("names", "_paths", "_cells"):
            raise AttributeError(name)
        self._find_columns(None)
        return getattr(self, name)

    def _find_columns(self, limits: Limits | None) -> None:
        self._paths: dict[str, Path] = {}
        self._cells: dict[str, list[Any]] = {}
        self._add_columns(self.records, (), limits)
        self.names = list(self._paths)

    def aligned(self, expected: Iterable[str], joined: Mapping[str, str]) -> Self:
        """The same records, seen as the columns of a stream.

        `expected` columns count as present, and empty, even if no record has them: one reading that omits a field is
        missing it, whatever other readings it happens to be gathered with. `joined` gives, for a field that old and
        new firmware name differently, the name under which both are one column.
        """
        table = type(self)(self.records)
        table.expected, table.joined = list(expected), joined
        table._paths, table._cells = dict(self._paths), dict(self._cells)
        present = {name.strip().casefold() for name in self._paths}
        for name in (*table.expected, *joined.values()):
            if name.casefold() not in present:
                table._paths[name], table._cells[name] = self._path_for(name), [None] * len(self)
        for other, name in joined.items():
            if other in table._cells:
                pairs = zip(table._cells[name], table._cells.pop(other), strict=True)
                table._cells[name] = [cell if cell is not None else instead for cell, instead in pairs]
        table.names = list(table._cells)
        return table

    def name_in_row(self, name: str, row: int) -> str:
        """What one record calls a column."""
        others = (other for other, main in self.joined.items() if main == name and other in self._paths)
        return next((other for other in others if _has(self.records[row], self._paths[other])), name)

    def _add_columns(self, objects: list[Record], parent: Path, limits: Limits | None) -> None:
        fields = dict.fromkeys(chain.from_iterable(objects))
        if limits:
            limits.check_shape(len(objects), len(self._paths) + len(fields))
        for field in fields:
            path = (*parent, field)
            cells = [record.get(field) for record in objects]
            if dict in (types := set(map(type, cells))) and types <= {dict, type(None)} and any(cells):
                self._add_columns([cell or {} for cell in cells], path, limits)
            else:
                name = ".".join(path)
                self._paths[name], self._cells[name] = path, cells

    def _path_for(self, name: str) -> Path:
        """Inside the object that holds its siblings, if there is one. A dot alone is no sign: think of PM2.5."""
        parent, _, field = name.rpartition(".")
        parents = (path[:-1] for path in self._paths.values() if len(path) > 1)
        return next(((*path, field) for path in parents if ".".join(path) == parent), (name,))

    def __len__(self) -> int:
        return len(self.records)

    def column(self, name: str) -> list[Any]:
        return self._cells[name]

    def omitted(self, name: str) -> Mask | None:
        if None not in self._cells[name]:
            return None
        paths = [self._paths[own] for own in self._paths if name in (own, self.joined.get(own))]
        if paths == [(name,)]:
            return np.array([name not in record for record in self.records])
        return np.array([not any(_has(record, path) for path in paths) for record in self.records])

    def take(self, rows: Ints) -> Self:
        return type(self)([self.records[row] for row in rows.tolist()]).aligned(self.expected, self.joined)

    def renamed(self, names: Mapping[str, str]) -> Self:
        records = self.records
        for old in names.keys() & self._paths.keys():
            path, target = self._paths[old], self._paths.get(names[old]) or self._path_for(names[old])
            records = [_moved(record, path, target) if _has(record, path) else record for record in records]
        return type(self)(records)

    def patched(self, patches: Mapping[str, Patch]) -> Self:
        records = list(self.records)
        for name, patch in patches.items():
            for row, value in zip(patch.rows.tolist(), plain_numbers(patch.values), strict=True):
                records[row] = _with(records[row], self._path_in_row(name, row), value)
        return type(self)(records)

    def with_cells(self, name: str, cells: pa.Array) -> Self:
        pairs = enumerate(zip(self.records, cells.to_pylist(), strict=True))
        records = [old if cell is None else _with(old, self._path_in_row(name, n), cell) for n, (old, cell) in pairs]
        return type(self)(records).aligned(self.expected, self.joined)

    def with_companions(self, suffix: str, companions: Mapping[str, pa.Array]) -> Self:
        """A record that omits a field gets no companion for it."""
        cells = {self._paths[name]: own.to_pylist() for name, own in companions.items()}
        for other, name in self.joined.items():
            if other in self._paths and name in companions:
                cells[self._paths[other]] = cells[self._paths[name]]

        def accompanied(record: Record, parent: Path, row: int) -> Record:
            result = {}
            for field, cell in record.items():
                path = (*parent, field)
                result[field] = accompanied(cell, path, row) if type(cell) is dict else cell
                if path in cells:
                    result[field + suffix] = cells[path][row]
            return result

        return type(self)([accompanied(record, (), row) for row, record in enumerate(self.records)])

    def _path_in_row(self, name: str, row: int) -> Path:
        return self._paths[self.name_in_row(name, row) if self.joined else name]

    def to_records(self) -> list[Record]:
        return self.records


def _with(record: Record, path: Path, value: Any) -> Record:
    field, rest = path[0], path[1:]
    return record | {field: _with(record.get(field) or {}, rest, value) if rest else value}


def _has(record: Record, path: Path) -> bool:
    return path[0] in record and (len(path) == 1 or _has(record[path[0]] or {}, path[1:]))


def _moved(record: Record, path: Path, target: Path) -> Record:
    """With a field under another name: in its place if it stays in the same object."""
    if len(path) == len(target) == 1:
        return {target[0] if field == path[0] else field: value for field, value in record.items()}
    if path[0] == target[0] and min(len(path), len(target)) > 1:
        return record | {path[0]: _moved(record[path[0]], path[1:], target[1:])}
    rest, value = _without(record, path)
    return _with(rest, target, value)


def _without(record: Record, path: Path) -> tuple[Record, Any]:
    inner, value = _without(record[path[0]], path[1:]) if path[1:] else ({}, record[path[0]])
    return record | {path[0]: inner} if inner else {key: cell for key, cell in record.items() if key != path[0]}, value
