"""A table of JSON objects, which keeps their nesting and their omitted fields."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Ints, Mask
from cleanlane.io.limits import Limits
from cleanlane.io.slices import slices_of
from cleanlane.io.table import SIMPLE_TYPES, Patch, Record, Table, companion_name, plain_numbers

FieldPath = tuple[str, ...]  # such as ("gps", "lat")
MOST_CHANNELS = 64  # a longer list of numbers is a waveform or a spectrum, and stays one cell
ORIGIN = "\0origin"  # a field that is no column. A codec keeps there what it needs to write the record as it came
_RECORDS_FREED_AT_ONCE = 20_000
_CHANNEL_NAME = re.compile(r"(.+)\[(\d\d?)]", re.DOTALL)


class _Channel(str):
    """The last step of a path that leads to a place in a list, and not to a field of an object."""


class RecordTable(Table):
    """A list of objects. A nested field is a column named by its path, as in `gps.lat`.

    Each place in a short list of numbers is a column too, as in `power[0]`. Such a list keeps its length.
    """

    def __init__(self, records: list[Record], limits: Limits | None = None) -> None:
        """With `limits`, the columns are found at once, and the table is refused if it is too large."""
        self.records = records
        self.expected: list[str] = []
        self.joined: Mapping[str, str] = {}
        if limits:
            self._find_columns(limits)

    def __del__(self) -> None:
        """Free many records a slice at a time. All at once, that would hold the GIL for a sixth of a second."""
        if len(vars(self).get("records", ())) > _RECORDS_FREED_AT_ONCE:
            slices = list(slices_of(self.records))
            vars(self).clear()
            while slices:
                slices.pop()

    def __getattr__(self, name: str) -> Any:
        """Find the columns when they are first asked for. A table that is only written out never needs them."""
        if name not in ("names", "_paths", "_cells"):
            raise AttributeError(name)
        self._find_columns(None)
        return getattr(self, name)

    def _find_columns(self, limits: Limits | None) -> None:
        self._paths: dict[str, FieldPath] = {}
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
        table.expected = list(expected)
        table.joined = joined
        table._paths = dict(self._paths)
        table._cells = dict(self._cells)
        present = {name.strip().casefold() for name in self._paths}
        for name in (*table.expected, *joined.values()):
            if name.casefold() not in present:
                table._paths[name] = self._path_for(name)
                table._cells[name] = [None] * len(self)
        for alias, name in joined.items():
            if alias in table._cells:
                pairs = zip(table._cells[name], table._cells.pop(alias), strict=True)
                table._cells[name] = [alias_cell if cell is None else cell for cell, alias_cell in pairs]
        table.names = list(table._cells)
        return table

    def name_in_row(self, name: str, row: int) -> str:
        """What one record calls a column."""
        aliases = (alias for alias, main in self.joined.items() if main == name and alias in self._paths)
        return next((alias for alias in aliases if _has(self.records[row], self._paths[alias])), name)

    def _add_columns(self, objects: list[Record], parent: FieldPath, limits: Limits | None) -> None:
        """Add a column for each field of the objects. Where a field holds an object, its own fields are the columns."""
        fields = _fields_of(objects)
        if limits:
            limits.check_shape(len(objects), len(self._paths) + len(fields))
        for field in fields:
            path = (*parent, field)
            cells = [record.get(field) for record in objects]
            types = set(map(type, cells))
            if list in types and _are_channels([cell for cell in cells if type(cell) is list]):
                self._add_channels(cells, path, limits)
                cells = [None if type(cell) is list else cell for cell in cells]
                if all(cell is None for cell in cells):
                    continue
            if dict in types and any(cell for cell in cells if type(cell) is dict):
                self._add_columns([cell if type(cell) is dict else {} for cell in cells], path, limits)
                cells = [None if type(cell) is dict else cell for cell in cells]
                if all(cell is None for cell in cells):
                    continue
            name = ".".join(path)
            self._paths[name] = path
            self._cells[name] = cells

    def _add_channels(self, cells: list[Any], path: FieldPath, limits: Limits | None) -> None:
        lists = [cell if type(cell) is list else () for cell in cells]
        count = max(map(len, lists))
        if limits:
            limits.check_shape(len(cells), len(self._paths) + count)
        for place in range(count):
            name = f"{'.'.join(path)}[{place}]"
            self._paths[name] = (*path, _Channel(place))
            self._cells[name] = [own[place] if place < len(own) else None for own in lists]

    def _path_for(self, name: str) -> FieldPath:
        """Where a new column goes: into the object that its name starts with, if the table has that object.

        Otherwise it goes to the top level, since a dot does not prove nesting: think of PM2.5.
        """
        if channel := _CHANNEL_NAME.fullmatch(name):
            return *self._path_for(channel[1]), _Channel(channel[2])
        parent, _, field = name.rpartition(".")
        fields = (path[: len(path) - (type(path[-1]) is _Channel)] for path in self._paths.values())
        parents = (path[:-1] for path in fields if len(path) > 1)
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
            path = self._paths[old]
            target = self._paths.get(names[old]) or self._path_for(names[old])
            if _Channel in (type(path[-1]), type(target[-1])):  # a list keeps its shape
                continue
            records = [_moved(record, path, target) if _has(record, path) else record for record in records]
        return type(self)(records)

    def patched(self, patches: Mapping[str, Patch]) -> Self:
        records = list(self.records)
        for name, patch in patches.items():
            for row, value in zip(patch.rows.tolist(), plain_numbers(patch.values), strict=True):
                records[row] = _with(records[row], self._path_in_row(name, row), value)
        return type(self)(records).aligned(self.expected, self.joined) if self.joined else type(self)(records)

    def with_cells(self, name: str, cells: pa.Array) -> Self:
        records = [
            record if cell is None else _with(record, self._path_in_row(name, row), cell)
            for row, (record, cell) in enumerate(zip(self.records, cells.to_pylist(), strict=True))
        ]
        return type(self)(records).aligned(self.expected, self.joined)

    def with_companions(self, suffix: str, companions: Mapping[str, pa.Array]) -> Self:
        """A record that omits a field gets no companion for it. A list of channels gets a list."""
        cells = {self._paths[name]: _as_shared_values(own) for name, own in companions.items() if name in self._paths}
        for alias, name in self.joined.items():
            if alias in self._paths and name in companions:
                cells[self._paths[alias]] = cells[self._paths[name]]

        by_parent: dict[FieldPath, dict[str, tuple[str, list[Any]]]] = {}
        channels: dict[FieldPath, dict[int, list[Any]]] = {}
        for path in [path for path in cells if type(path[-1]) is _Channel]:
            channels.setdefault(path[:-1], {})[int(path[-1])] = cells.pop(path)
        for (*parent, field), own in cells.items():
            by_parent.setdefault(tuple(parent), {})[field] = field + suffix, own

        def accompanied(record: Record, parent: FieldPath, row: int) -> Record:
            of_fields = by_parent.get(parent, {})
            result: Record = {}
            for field, cell in record.items():
                if type(cell) is dict:
                    result[field] = accompanied(cell, (*parent, field), row)
                    continue
                result[field] = cell
                if channels and type(cell) is list and (of_list := channels.get((*parent, field))):
                    flags = [of_list[place][row] if place in of_list else None for place in range(len(cell))]
                    result[companion_name(field, suffix, record)] = flags
                elif field in of_fields:
                    name, own = of_fields[field]
                    result[companion_name(field, suffix, record) if name in record else name] = own[row]
            return result

        return type(self)([accompanied(record, (), row) for row, record in enumerate(self.records)])

    def _path_in_row(self, name: str, row: int) -> FieldPath:
        return self._paths[self.name_in_row(name, row) if self.joined else name]

    @cached_property
    def takes_new_fields(self) -> bool:
        return not any(ORIGIN in record for record in self.records)

    def to_records(self) -> list[Record]:
        if self.takes_new_fields:
            return self.records
        return [{field: cell for field, cell in record.items() if field != ORIGIN} for record in self.records]

    def record_slices(self) -> Iterator[list[Record]]:
        return slices_of(self.to_records())


def _as_shared_values(cells: pa.Array) -> list[Any]:
    """Return the cells as Python values. Flags have few distinct ones, and each of those is made only once."""
    distinct = cells.dictionary_encode(null_encoding="encode")
    return np.array(distinct.dictionary.to_pylist(), dtype=object)[distinct.indices.to_numpy()].tolist()


def _are_channels(lists: list[list[Any]]) -> bool:
    """Return whether a field's lists are short and hold numbers. A word such as "ERR" may stand among them."""
    if max(map(len, lists)) > MOST_CHANNELS:
        return False
    types = set(map(type, chain.from_iterable(lists)))
    return types <= SIMPLE_TYPES and not types.isdisjoint((int, float))


def _fields_of(objects: list[Record]) -> list[str]:
    """The names of the objects' fields, in order of first appearance."""
    fields: dict[str, None] = {}
    for records in slices_of(objects):
        fields |= dict.fromkeys(chain.from_iterable(records))
    fields.pop(ORIGIN, None)
    return list(fields)


def _with(record: Record, path: FieldPath, value: Any) -> Record:
    """A copy with this value at the path."""
    field, rest = path[0], path[1:]
    held = record.get(field)
    if rest and type(rest[0]) is _Channel:
        if not (held and _has(record, path)):
            return record
        return record | {field: [value if place == int(rest[0]) else cell for place, cell in enumerate(held)]}
    if held is None and rest and type(rest[-1]) is _Channel:
        return record
    if held is not None and (type(held) is dict) != bool(rest):
        return record  # the record has something of another shape in that place, which must not be overwritten
    return record | {field: _with(held or {}, rest, value) if rest else value}


def _has(record: Record, path: FieldPath) -> bool:
    if len(path) == 1:
        return path[0] in record
    if type(path[1]) is _Channel:
        return type(record.get(path[0])) is list and int(path[1]) < len(record[path[0]])
    return type(record.get(path[0])) is dict and _has(record[path[0]], path[1:])


def _moved(record: Record, path: FieldPath, target: FieldPath) -> Record:
    """A copy with the field at `path` moved to `target`. Within one object, it keeps its position."""
    if len(path) == len(target) == 1:
        return {target[0] if field == path[0] else field: value for field, value in record.items()}
    if path[0] == target[0] and min(len(path), len(target)) > 1:
        return record | {path[0]: _moved(record[path[0]], path[1:], target[1:])}
    rest, value = _without(record, path)
    return _with(rest, target, value)


def _without(record: Record, path: FieldPath) -> tuple[Record, Any]:
    """A copy without the field at the path, and that field's value. An object that this leaves empty goes too."""
    field, rest = path[0], path[1:]
    value = record[field]
    if rest:
        inner, value = _without(value, rest)
        if inner:
            return record | {field: inner}, value
    return {other: cell for other, cell in record.items() if other != field}, value
