"""What a stream's columns are, and how to read a batch of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.errors import InputError
from cleanlane.io.cells.numbers import DecimalMark
from cleanlane.io.cells.times import TimeFormat, as_numbers
from cleanlane.io.table import Cells, Table
from cleanlane.schema.batch_reader import read_places, read_readings
from cleanlane.schema.checks import Check
from cleanlane.schema.column import Column, Kind, SensorColumn
from cleanlane.schema.long_form import LongForm
from cleanlane.schema.readings import Places, Readings

DEFAULT_MAX_FILL = 48


Flags: TypeAlias = bool | Literal["qartod"]  # whether each column comes out with its flags: as words, or as codes


_PASSED = frozenset({Kind.TIME, Kind.TARGET, Kind.OTHER, Kind.VALUES})
_NO_NUMBERS = _PASSED | {Kind.IDENTIFIER, Kind.TEXT, Kind.KEY}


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
    more_keys: tuple[str, ...] = ()  # the key's further columns
    tick: float | None = None  # the seconds between readings, if they follow a clock
    insert_missing: bool = False
    long: LongForm | None = None
    quantities: tuple[Column, ...] = ()  # of a long table. They take the place of its column of values
    sensors: tuple[SensorColumn, ...] = ()
    handlers: tuple[str, ...] = ()  # of installed packages

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of all columns."""
        return tuple(column.name for column in self.columns)

    @cached_property
    def numbers(self) -> tuple[Column, ...]:
        """The columns that can be repaired, measurements first."""
        columns = self.quantities if self.long else self.columns
        repaired = (column for column in columns if column.kind not in _NO_NUMBERS and column.decimals is not None)
        return tuple(sorted(repaired, key=lambda column: column.kind is not Kind.MEASUREMENT))

    @cached_property
    def sent_numbers(self) -> tuple[Column, ...]:
        """The columns of a batch that hold `numbers`."""
        return tuple(column for column in self.columns if column.kind is Kind.VALUES) if self.long else self.numbers

    @cached_property
    def lines(self) -> dict[str | None, int]:
        """The position of each of `numbers`, by its name."""
        return {column.name: line for line, column in enumerate(self.numbers)}

    @property
    def key_columns(self) -> tuple[str, ...]:
        """Those that tell its sensors apart."""
        return (self.key, *self.more_keys) if self.key else ()

    @property
    def series_columns(self) -> tuple[str, ...]:
        """The same, and those that name a long table's quantities."""
        return tuple(dict.fromkeys((*self.key_columns, *(self.long.named_by if self.long else ()))))

    @cached_property
    def sensors_by_key(self) -> dict[str, list[SensorColumn]]:
        """`sensors`, for looking up."""
        by_key: dict[str, list[SensorColumn]] = {}
        for own in self.sensors:
            by_key.setdefault(own.key, []).append(own)
        return by_key

    @cached_property
    def rate_limited(self) -> tuple[Column, ...]:
        """Those of `numbers` that have a limit on their rate of change, for some sensor at least."""
        for_a_sensor = {own.column for own in self.sensors if own.max_rate is not None}
        return tuple(column for column in self.numbers if column.max_rate is not None or column.name in for_a_sensor)

    @property
    def has_checks(self) -> bool:
        """Whether a lane's results are held to any rule of the user's."""
        return bool(self.checks or self.rate_limited)

    @cached_property
    def has_quality(self) -> bool:
        """Whether the source rates any of its readings."""
        return any(column.quality for column in self.numbers)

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
        return tuple(column for column in others if column.kind not in _PASSED)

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

    @cached_property
    def is_on_change(self) -> Mask:
        """For each of `numbers`, whether it is a measurement that is reported when it changes."""
        return np.array([column.on_change and column.kind is Kind.MEASUREMENT for column in self.numbers], dtype=bool)

    def repairs(self, column: Column) -> bool:
        """Whether the user lets this column's cells be changed."""
        flag_only = self.flag_only if column.flag_only is None else column.flag_only
        return column.clean and not flag_only

    def with_options(self, *, flags: Flags, flag_only: bool) -> "Schema":
        """Return the schema with these `flags`, and with `flag_only` if that is true.

        The same options give the same object, so that what it has worked out about its columns is kept.
        """
        options = flags, flag_only
        if options not in self._with_options:
            self._with_options[options] = replace(self.flagging_only() if flag_only else self, flags=flags)
        return self._with_options[options]

    @cached_property
    def _with_options(self) -> dict[tuple[Flags, bool], "Schema"]:
        return {}

    def flagging_only(self) -> "Schema":
        """A copy under which no cell is changed."""
        columns = tuple(replace(column, flag_only=None) for column in self.columns)
        quantities = tuple(replace(column, flag_only=None) for column in self.quantities)
        return replace(self, flag_only=True, columns=columns, quantities=quantities, insert_missing=False)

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
        return read_readings(table, self, places or self.places(table))

    def places(self, table: Table, beside: Mapping[str, Cells] | None = None) -> Places:
        """Each row's key and time. `beside` has cells for key columns that the table may lack."""
        return read_places(table, self, beside or {})

    def time_speller(self, table: Table) -> Callable[[Floats], list[str]]:
        """A function that turns the batch's times back into text. Where it has none, they are row numbers."""
        names = self.locate(table)
        if self.time is None or not all(name in names for name in self.time.columns):
            return as_numbers
        return self.time.speller(table, [names[name] for name in self.time.columns])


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
