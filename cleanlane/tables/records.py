"""A table of JSON objects, which keeps their nesting and their omitted fields."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Ints, Mask
from cleanlane.tables.limits import Limits
from cleanlane.tables.table import Patch, Record, Table, plain_number

Path = tuple[str, ...]


class RecordTable(Table):
    """A list of objects. A nested field is a column named by its path, as in `gps.lat`.

    `expected` names columns that count as present, and empty, even if no record has them: one reading
    that omits a field is missing it, whatever other readings it happens to be gathered with.
    """

    def __init__(self, records: list[Record], expected: Iterable[str] = (), limits: Limits | None = None) -> None:
        self.records = records
        self._paths: dict[str, Path] = {}
        self._cells: dict[str, list[Any]] = {}
        self._add_columns(records, (), limits)
        self.expected = list(expected)
        present = {name.strip().casefold() for name in self._paths}
        for name in self.expected:
            if name.casefold() not in present:
                self._paths[name], self._cells[name] = self._path_for(name), [None] * len(records)
        self.names = list(self._paths)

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
        *parents, field = self._paths[name]
        objects = self.records
        for parent in parents:
            objects = [record.get(parent) or {} for record in objects]
        return np.array([field not in record for record in objects])

    def take(self, rows: Ints) -> Self:
        return type(self)([self.records[row] for row in rows.tolist()], self.expected)

    def patched(self, patches: Mapping[str, Patch]) -> Self:
        records = list(self.records)
        for name, patch in patches.items():
            for row, value in zip(patch.rows.tolist(), patch.values.tolist(), strict=True):
                records[row] = _with(records[row], self._paths[name], plain_number(value))
        return type(self)(records)

    def with_cells(self, name: str, cells: pa.Array) -> Self:
        pairs = zip(self.records, cells.to_pylist(), strict=True)
        return type(self)(
            [record if cell is None else _with(record, self._paths[name], cell) for record, cell in pairs]
        )

    def to_records(self) -> list[Record]:
        return self.records


def _with(record: Record, path: Path, value: Any) -> Record:
    field, rest = path[0], path[1:]
    return record | {field: _with(record.get(field) or {}, rest, value) if rest else value}
