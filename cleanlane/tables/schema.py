"""What a stream's columns are, and how to read a batch of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.errors import InputError, quoted
from cleanlane.tables.checks import Check
from cleanlane.tables.clocks import in_sequence, in_utc
from cleanlane.tables.keys import read_keys
from cleanlane.tables.numbers import DecimalMark, Numbers, read_numbers, read_together
from cleanlane.tables.readings import Places, Readings
from cleanlane.tables.table import Table
from cleanlane.tables.times import TimeFormat, as_numbers

DEFAULT_MAX_FILL = 48
LARGEST_READING = 1e100  # beyond any physical range, and small enough to square


Flags: TypeAlias = bool | Literal["qartod"]  # whether each column comes out with its flags: as words, or as codes


class Kind(StrEnum):
    """What a column holds, which decides what may be done to it."""

    # Cleaned by the lanes.
    MEASUREMENT = "measurement"
    # Not searched for faults, but gaps in their numbers are filled. A category in words counts as text.
    COUNTER = "counter"
    ANGLE = "angle"
    FLAG = "flag"
    CATEGORY = "category"
    CONSTANT = "constant"
    # Cleaned by the steps for text.
    IDENTIFIER = "identifier"
    TEXT = "text"
    # Passed through.
    KEY = "key"
    TIME = "time"
    TARGET = "target"
    OTHER = "other"  # such as the end of an interval


_NO_NUMBERS = frozenset({Kind.IDENTIFIER, Kind.TEXT, Kind.KEY, Kind.TIME, Kind.TARGET, Kind.OTHER})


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
        """The names of `numbers`."""
        return frozenset(column.name for column in self.numbers)

    @cached_property
    def measurements(self) -> tuple[Column, ...]:
        """The columns that lanes search for faults."""
        return tuple(column for column in self.numbers if column.kind is Kind.MEASUREMENT)

    @cached_property
    def texts(self) -> tuple[Column, ...]:
        """The columns that steps for text work on, and the key, which may determine some of them."""
        others = (column for column in self.columns if column not in self.numbers)
        return tuple(column for column in others if column.kind not in (Kind.TIME, Kind.TARGET, Kind.OTHER))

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
        """The kinds of those of `numbers` that are not measurements."""
        return tuple(column.kind for column in self.numbers[len(self.measurements) :])

    @cached_property
    def is_repaired(self) -> Mask:
        """For each of `numbers`, whether its repairs are made, and not only logged."""
        return np.array([self.repairs(column) for column in self.numbers], dtype=bool)

    def repairs(self, column: Column) -> bool:
        """Whether the user lets this column's cells be changed."""
        flag_only = self.flag_only if column.flag_only is None else column.flag_only
        return column.clean and not flag_only

    def flagging_only(self) -> "Schema":
        """A copy under which no cell is changed."""
        columns = tuple(replace(column, flag_only=None) for column in self.columns)
        return replace(self, flag_only=True, columns=columns)

    @cached_property
    def rules(self) -> Floats:
        """Four lines, with an entry for each of `numbers`: 10 ** decimals, the min, the max, and the longest fill."""
        by_column = [
            [
                10.0 ** (column.decimals or 0),
                -np.inf if column.min is None else column.min,
                np.inf if column.max is None else column.max,
                self.max_fill if column.max_fill is None else column.max_fill,
            ]
            for column in self.numbers
        ]
        return np.array(by_column).T

    def locate(self, table: Table) -> dict[str, str]:
        """The table's own name for each column of ours that it has. Letter case and outer spaces may differ."""
        if tuple(table.names) == self.names and not self.aliases:
            return dict(zip(self.names, self.names, strict=True))
        renamed = {theirs: ours for ours, theirs in self.aliases}
        found = match_names([*renamed, *(name for name in self.names if name not in renamed)], table.names)
        # In reverse, so that an alias wins where the table has both names.
        return {renamed.get(name, name): theirs for name, theirs in reversed(found.items())}

    def with_aliases(self, aliases: Iterable[Sequence[str]]) -> "Schema":
        """A copy for batches in which some more columns have other names."""
        return replace(self, aliases=(*self.aliases, *map(tuple, aliases)))

    def read(self, table: Table, places: Places | None = None) -> Readings:
        """The batch's numbers, times and keys. A column that it lacks is read as missing.

        `places` stand in for the table's own, where a key or a time has come beside it.
        """
        if not len(table):
            raise InputError("the batch has no rows. Send at least one reading.")
        as_sent, unreadable = self._read_numbers(table, self.locate(table))
        key_of_row, keys, times = places or self.places(table)
        values = self._valid_values(as_sent)
        if times is not None:
            times = in_sequence(times, key_of_row, values)
        return Readings(values, as_sent, unreadable, times, key_of_row, keys)

    def places(self, table: Table) -> Places:
        """Each row's key and time."""
        names = self.locate(table)
        if self.key in names:
            key_of_row, keys = read_keys(table.column(names[self.key]))
        else:
            key_of_row = np.zeros(len(table), dtype=np.int64)
            keys = [""]
        if self.time is None or not all(name in names for name in self.time.columns):
            return Places(key_of_row, keys, None)
        own = [names[name] for name in self.time.columns]
        times = _without_gaps(self.time.read(table, own))
        if times is not None and self.time.zone and self.time.is_local(table, own):
            times = in_utc(times, key_of_row, self.time.zone)
        return Places(key_of_row, keys, times)

    def _read_numbers(self, table: Table, names: dict[str, str]) -> tuple[Floats, Mask]:
        """The matrices `as_sent` and `unreadable` of `Readings`."""
        as_sent = np.full((len(self.numbers), len(table)), np.nan)
        unreadable = np.zeros(as_sent.shape, dtype=bool)
        present = {line: names[column.name] for line, column in enumerate(self.numbers) if column.name in names}
        plain = read_together(table, list(present.values()), self.decimal)
        if plain is not None:
            as_sent[list(present)] = plain
            return as_sent, unreadable
        for line, name in present.items():
            numbers = self.read_column(table, name)
            as_sent[line] = numbers.values
            if numbers.unreadable is not None:
                unreadable[line] = numbers.unreadable
        return as_sent, unreadable

    def read_column(self, table: Table, name: str) -> Numbers:
        """One column's numbers, by the table's own name for it."""
        with in_column(name):
            return read_numbers(table.column(name), self.decimal)

    def _valid_values(self, as_sent: Floats) -> Floats:
        """A copy with NaN for each missing-value code, and for each value that its column does not allow."""
        values = np.where(np.abs(as_sent) > LARGEST_READING, np.nan, as_sent)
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

    def time_speller(self, table: Table) -> Callable[[Floats], list[str]]:
        """A function that turns the batch's times back into text. Where it has none, they are row numbers."""
        names = self.locate(table)
        if self.time is None or not all(name in names for name in self.time.columns):
            return as_numbers
        return self.time.speller(table, [names[name] for name in self.time.columns])


def _without_gaps(times: Floats) -> Floats | None:
    """A row without a time takes that of the row before it. Rows before the first time take that one."""
    is_unknown = np.isnan(times)
    if not is_unknown.any():
        return times
    if is_unknown.all():
        return None
    return times[np.maximum.accumulate(np.where(is_unknown, is_unknown.argmin(), np.arange(len(times))))]


def match_names(wanted: Sequence[str], sent: Sequence[str]) -> dict[str, str]:
    """For each wanted name that is among those sent, how it is spelled there."""
    exact = set(sent)
    loose = {name.strip().casefold(): name for name in exact.difference(wanted)}
    found = {}
    for name in wanted:
        spelling = name if name in exact else loose.pop(name.strip().casefold(), None)
        if spelling is not None:
            found[name] = spelling
    return found


@contextmanager
def in_column(name: str) -> Iterator[None]:
    """Name the column in any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"column {quoted(name)}: {error}") from None
