"""What a stream's columns are, and how to read a batch of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.errors import InputError, quoted
from cleanlane.tables.checks import Check
from cleanlane.tables.numbers import DecimalMark, Numbers, read_numbers, read_together
from cleanlane.tables.table import Cells, Table, as_text, spell
from cleanlane.tables.times import TimeFormat, as_numbers

DEFAULT_MAX_FILL = 48
_LARGEST = 1e100  # beyond any physical range, and small enough to square


Flags: TypeAlias = bool | Literal["qartod"]  # whether each column comes out with its flags: as words, or as codes


class Kind(StrEnum):
    """What a column holds, which decides what may be done to it."""

    MEASUREMENT = "measurement"  # cleaned by the lanes
    COUNTER = "counter"  # this and the next four: never judged, but gaps in numbers are filled
    ANGLE = "angle"
    FLAG = "flag"
    CATEGORY = "category"
    CONSTANT = "constant"
    IDENTIFIER = "identifier"  # this, the next, and a category in words: cleaned by the steps for text
    TEXT = "text"
    KEY = "key"  # this and the rest: passed through
    TIME = "time"
    TARGET = "target"


_NO_NUMBERS = frozenset({Kind.IDENTIFIER, Kind.TEXT, Kind.KEY, Kind.TIME, Kind.TARGET})


@dataclass(frozen=True)
class Column:
    """One column: what the sample showed, then what the user may set."""

    name: str
    kind: Kind
    decimals: int | None = None  # the precision that the sensor writes; None for text
    missing: tuple[float, ...] = ()  # codes that stand for no reading
    min: float | None = None
    max: float | None = None
    max_fill: int | None = None
    clean: bool = True
    flag_only: bool | None = None
    allowed: tuple[str, ...] = ()  # its only values, as text


@dataclass(frozen=True)
class Readings:
    """A batch as numbers, in the order of its rows. Matrices have one line for each of `Schema.numbers`."""

    values: Floats  # NaN where missing, coded as missing, unreadable or outside the declared range
    as_sent: Floats  # with the codes and the out-of-range values still in
    unreadable: Mask
    times: Floats | None
    key_of_row: Ints  # positions in `keys`
    keys: list[str]  # in order of first appearance; "" for no key

    def __len__(self) -> int:
        return len(self.key_of_row)


@dataclass(frozen=True)
class Schema:
    """A stream's columns, found in the sample and then fixed, so that no batch is typed by its own content."""

    columns: tuple[Column, ...]
    key: str | None = None
    time: TimeFormat | None = None
    interval: float | None = None  # the usual seconds between two readings of one key
    decimal: DecimalMark | None = None
    max_fill: int = DEFAULT_MAX_FILL
    flag_only: bool = False
    drop_duplicates: bool = False
    unique: tuple[str, ...] = ()  # columns that together may not repeat in a batch
    checks: tuple[Check, ...] = ()
    aliases: tuple[tuple[str, ...], ...] = ()  # pairs of a column's name and the one that it is now sent under
    flags: Flags = False

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of all columns."""
        return tuple(column.name for column in self.columns)

    @cached_property
    def numbers(self) -> tuple[Column, ...]:
        """The columns that can be repaired, measurements first."""
        repaired = (column for column in self.columns if column.kind not in _NO_NUMBERS and column.decimals is not None)
        return tuple(sorted(repaired, key=lambda column: column.kind is not Kind.MEASUREMENT))

    @cached_property
    def number_names(self) -> frozenset[str]:
        """Their names."""
        return frozenset(column.name for column in self.numbers)

    @cached_property
    def measurements(self) -> tuple[Column, ...]:
        """The columns that pipelines work on."""
        return tuple(column for column in self.numbers if column.kind is Kind.MEASUREMENT)

    @cached_property
    def texts(self) -> tuple[Column, ...]:
        """The columns that steps for text work on, and the key, which may determine some of them."""
        return tuple(c for c in self.columns if c not in self.numbers and c.kind not in (Kind.TIME, Kind.TARGET))

    @cached_property
    def cleanable(self) -> tuple[Column, ...]:
        """The columns that a lane may change."""
        return self.numbers + tuple(column for column in self.texts if column.kind is not Kind.KEY)

    @property
    def target(self) -> str | None:
        """The column that a model predicts."""
        return next((column.name for column in self.columns if column.kind is Kind.TARGET), None)

    @cached_property
    def held_kinds(self) -> tuple[Kind, ...]:
        """The kinds of the rest of `numbers`."""
        return tuple(column.kind for column in self.numbers[len(self.measurements) :])

    @cached_property
    def is_repaired(self) -> Mask:
        """For each of `numbers`, whether its repairs are made, and not only logged."""
        return np.array([self.repairs(column) for column in self.numbers], dtype=bool)

    def repairs(self, column: Column) -> bool:
        """Whether the user lets this column's cells be changed."""
        return column.clean and not (self.flag_only if column.flag_only is None else column.flag_only)

    def flagging_only(self) -> "Schema":
        """The same, with no cell to be changed."""
        return replace(self, flag_only=True, columns=tuple(replace(c, flag_only=None) for c in self.columns))

    @cached_property
    def rules(self) -> Floats:
        """For each of `numbers`: ten to the power of its decimals, its min, its max, and its longest fill."""
        defaults = (1.0, -np.inf, np.inf, self.max_fill)
        given = ((10.0 ** (column.decimals or 0), column.min, column.max, column.max_fill) for column in self.numbers)
        return np.array([[d if v is None else v for v, d in zip(row, defaults, strict=True)] for row in given]).T

    def locate(self, table: Table) -> dict[str, str]:
        """The table's own name for each column of ours that it has. Letter case and outer spaces may differ."""
        if tuple(table.names) == self.names and not self.aliases:
            return dict(zip(self.names, self.names, strict=True))
        renamed = {theirs: ours for ours, theirs in self.aliases}
        found = match_names([*renamed, *(name for name in self.names if name not in renamed)], table.names)
        return {renamed.get(name, name): theirs for name, theirs in reversed(found.items())}

    def with_aliases(self, aliases: Iterable[Sequence[str]]) -> "Schema":
        """The same, for batches in which some more columns have other names."""
        return replace(self, aliases=(*self.aliases, *map(tuple, aliases)))

    def read(self, table: Table) -> Readings:
        """The batch's numbers, times and keys. A column that it lacks is read as missing."""
        if not len(table):
            raise InputError("the batch has no rows. Send at least one reading.")
        names = self.locate(table)
        as_sent = np.full((len(self.numbers), len(table)), np.nan)
        unreadable = np.zeros(as_sent.shape, dtype=bool)
        present = {line: names[column.name] for line, column in enumerate(self.numbers) if column.name in names}
        if (plain := read_together(table, list(present.values()), self.decimal)) is not None:
            as_sent[list(present)] = plain
        else:
            for line, name in present.items():
                numbers = self.read_column(table, name)
                as_sent[line], unreadable[line] = numbers.values, numbers.unreadable is not None and numbers.unreadable
        key_of_row, keys = np.zeros(len(table), dtype=np.int64), [""]
        if self.key in names:
            key_of_row, keys = read_keys(table.column(names[self.key]))
        return Readings(self._believable(as_sent), as_sent, unreadable, self.read_times(table, names), key_of_row, keys)

    def read_column(self, table: Table, name: str) -> Numbers:
        """One column's numbers, by the table's own name for it."""
        with in_column(name):
            return read_numbers(table.column(name), self.decimal)

    def _believable(self, as_sent: Floats) -> Floats:
        values = np.where(np.abs(as_sent) > _LARGEST, np.nan, as_sent)
        for cells, column in zip(values, self.numbers, strict=True):
            for code in column.missing:
                cells[cells == code] = np.nan
            if column.min is not None:
                cells[cells < column.min] = np.nan
            if column.max is not None:
                cells[cells > column.max] = np.nan
            if column.allowed:
                cells[~np.isin(cells, np.array(column.allowed, dtype=np.float64))] = np.nan
        return values

    def read_times(self, table: Table, names: dict[str, str] | None = None) -> Floats | None:
        """Seconds since 1970, if the batch has its time. `names` is what `locate` gives."""
        names = names or self.locate(table)
        if self.time is None or not all(name in names for name in self.time.columns):
            return None
        times = self.time.read(table, [names[name] for name in self.time.columns])
        if (unknown := np.isnan(times)).any():
            if unknown.all():
                return None
            # A row without a time stays beside the row that came before it.
            times = times[np.maximum.accumulate(np.where(unknown, unknown.argmin(), np.arange(len(times))))]
        return times

    def time_speller(self, table: Table) -> Callable[[Floats], list[str]]:
        """What turns the batch's times back into text. Where it has none, they are the numbers of rows."""
        names = self.locate(table)
        if self.time is None or not all(name in names for name in self.time.columns):
            return as_numbers
        return self.time.speller(table, [names[name] for name in self.time.columns])


def match_names(wanted: Sequence[str], sent: Sequence[str]) -> dict[str, str]:
    """For each wanted name that is among those sent, how it is spelled there."""
    exact = set(sent)
    loose = {name.strip().casefold(): name for name in exact.difference(wanted)}
    found = ((name, name if name in exact else loose.pop(name.strip().casefold(), None)) for name in wanted)
    return {ours: theirs for ours, theirs in found if theirs is not None}


def read_keys(cells: Cells) -> tuple[Ints, list[str]]:
    """Each row's position among the distinct keys, and those keys as they were spelled."""
    positions: dict[str, int] = {}
    if isinstance(cells, list):
        spellings, rows = [cell if type(cell) is str else spell(cell) for cell in cells], slice(None)
    else:
        distinct = as_text(cells).dictionary_encode(null_encoding="encode")
        spellings, rows = distinct.dictionary.to_pylist(), distinct.indices.to_numpy()
    codes = [positions.setdefault((key or "").strip(), len(positions)) for key in spellings]
    return np.array(codes, dtype=np.int64)[rows], list(positions)


@contextmanager
def in_column(name: str) -> Iterator[None]:
    """Name the column in any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"column {quoted(name)}: {error}") from None
