"""Defines `RecordTable`, a table of JSON objects that preserves their nesting and their omitted fields."""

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

FieldPath = tuple[str, ...]  # The keys that lead to a nested field, such as ("gps", "lat").
# A list of up to this many numbers gets a column for each element, which is called a channel. A longer list is a
# waveform or a spectrum, and stays one cell.
MOST_CHANNELS = 64
# The key of a hidden field, which is not a column. A codec stores there what it needs to write the record back as it
# was sent.
ORIGIN = "\0origin"
_RECORDS_FREED_AT_ONCE = 20_000
_CHANNEL_NAME = re.compile(r"(.+)\[(\d\d?)]", re.DOTALL)


class _Channel(str):
    """A list index, as the last element of a field path such as that of the column `power[0]`.

    The type tells the index apart from the other elements of a path, which are the keys of objects.
    """


class RecordTable(Table):
    """A table whose rows are dictionaries, such as parsed JSON objects.

    A nested field is a column that is named by its path, as in `gps.lat`. Each element of a short list of numbers is a
    column too, as in `power[0]`. A repair never changes the length of such a list.
    """

    def __init__(self, records: list[Record], limits: Limits | None = None) -> None:
        """Wrap a list of records as a table, without copying the records.

        With `limits`, the columns are found at once, and `TooLargeError` is raised if the table is too large. Without
        `limits`, the columns are found on first use.
        """
        self.records = records
        self.expected: list[str] = []
        self.joined: Mapping[str, str] = {}
        if limits:
            self._find_columns(limits)

    def __del__(self) -> None:
        """Free the records of a large table a slice at a time, so that other threads can run in between.

        Freeing them all at once would hold the GIL for a sixth of a second.
        """
        if len(vars(self).get("records", ())) > _RECORDS_FREED_AT_ONCE:
            slices = list(slices_of(self.records))
            vars(self).clear()
            while slices:
                slices.pop()

    def __getattr__(self, name: str) -> Any:
        """Find the table's columns when `names`, `_paths` or `_cells` is first read, and return that attribute.

        The search is lazy because a table that is only written out never needs its columns.
        """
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
        """Return a table of the same records whose columns match those that the stream expects.

        Each column in `expected` is present in the result, with empty cells if no record has the field. So a reading
        that omits a field counts as missing that value, whichever other readings happen to be in its batch.

        `joined` is for a field that old and new firmware name differently. It maps the alias to the main name, and the
        cells of both become one column under the main name.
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
        """Return the field name that the record at index `row` uses for the column `name`.

        A column may join a field that old and new firmware name differently. The result is that other name if the
        record has it, and otherwise `name`.
        """
        aliases = (alias for alias, main in self.joined.items() if main == name and alias in self._paths)
        return next((alias for alias in aliases if _has(self.records[row], self._paths[alias])), name)

    def _add_columns(self, objects: list[Record], parent: FieldPath, limits: Limits | None) -> None:
        """Add a column to the table for each field of `objects`, which lie at the path `parent` in the records.

        A field that holds a nested object gives a column for each of that object's fields. A field that holds a short
        list of numbers gives a column for each element.
        """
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
        """Return the path of keys at which a new column called `name` belongs in each record.

        A name such as `gps.alt` goes into the nested object `gps`, if the table already has that object. Otherwise the
        whole name becomes a top-level key, since a dot does not prove nesting, as `PM2.5` shows. A name such as
        `power[2]` leads to an element of a list.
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
        """Return a copy of the table with a companion field, such as `temp_flag`, after some of its fields.

        `companions` maps a column's name to the companion's cells, and the companion's name ends in `suffix`. A record
        that omits a field gets no companion for that field. A list of numbers whose elements are columns gets one
        companion, which is a list of the same length.
        """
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
    """Return an Arrow array as a list in which equal cells share one Python object.

    A column of flags has few distinct values, so few objects have to be made.
    """
    distinct = cells.dictionary_encode(null_encoding="encode")
    return np.array(distinct.dictionary.to_pylist(), dtype=object)[distinct.indices.to_numpy()].tolist()


def _are_channels(lists: list[list[Any]]) -> bool:
    """Return whether a field's lists should be split into channels, which are one column for each element.

    The lists must be short and hold numbers. A word such as "ERR" may stand among the numbers.
    """
    if max(map(len, lists)) > MOST_CHANNELS:
        return False
    types = set(map(type, chain.from_iterable(lists)))
    return types <= SIMPLE_TYPES and not types.isdisjoint((int, float))


def _fields_of(objects: list[Record]) -> list[str]:
    """Return the names of all fields of the objects, in order of first appearance.

    The hidden field `ORIGIN` is left out.
    """
    fields: dict[str, None] = {}
    for records in slices_of(objects):
        fields |= dict.fromkeys(chain.from_iterable(records))
    fields.pop(ORIGIN, None)
    return list(fields)


def _with(record: Record, path: FieldPath, value: Any) -> Record:
    """Return a copy of the record with `value` set at the field path `path`.

    Missing objects along the path are created, but a list is never created or lengthened. If the record has a value of
    another shape in that place, the record is left unchanged.
    """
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
    """Return a copy of the record with the field at `path` moved to the path `target`.

    A field that stays in the same object keeps its position among that object's fields.
    """
    if len(path) == len(target) == 1:
        return {target[0] if field == path[0] else field: value for field, value in record.items()}
    if path[0] == target[0] and min(len(path), len(target)) > 1:
        return record | {path[0]: _moved(record[path[0]], path[1:], target[1:])}
    rest, value = _without(record, path)
    return _with(rest, target, value)


def _without(record: Record, path: FieldPath) -> tuple[Record, Any]:
    """Return a copy of the record without the field at `path`, and the value of that field.

    A nested object that the removal leaves empty is removed too.
    """
    field, rest = path[0], path[1:]
    value = record[field]
    if rest:
        inner, value = _without(value, rest)
        if inner:
            return record | {field: inner}, value
    return {other: cell for other, cell in record.items() if other != field}, value
