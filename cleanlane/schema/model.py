"""Defines `Schema`, which says what a stream's columns are and how to read a batch of that stream."""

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


# Whether each cleaned column is output with a flag column: True for flags in words, "qartod" for QARTOD's codes.
Flags: TypeAlias = bool | Literal["qartod"]


_PASSED = frozenset({Kind.TIME, Kind.TARGET, Kind.OTHER, Kind.VALUES})
_NO_NUMBERS = _PASSED | {Kind.IDENTIFIER, Kind.TEXT, Kind.KEY}


@dataclass(frozen=True)
class Schema:
    """The description of a stream's columns, key and time, together with the user's rules for cleaning them.

    A schema is inferred from the sample and is then fixed, so that a column's type never depends on the content of one
    batch. `read` uses the schema to turn a batch into numbers.
    """

    columns: tuple[Column, ...]
    key: str | None = None
    time: TimeFormat | None = None
    interval: float | None = None  # The usual number of seconds between two readings of one sensor.
    decimal: DecimalMark | None = None
    max_fill: int = DEFAULT_MAX_FILL
    flag_only: bool = False
    drop_duplicates: bool = False
    unique: tuple[str, ...] = ()  # The columns whose combination of values may occur only once in a batch.
    checks: tuple[Check, ...] = ()
    # Pairs of a column's name in the schema and the name that it is now sent under.
    aliases: tuple[tuple[str, ...], ...] = ()
    flags: Flags = False
    more_keys: tuple[str, ...] = ()  # The other columns of a compound key, after `key`.
    tick: float | None = None  # The seconds between readings, if the sensors report on a regular schedule.
    insert_missing: bool = False
    long: LongForm | None = None
    # The columns for a long table's quantities. They take the place of the table's column of values.
    quantities: tuple[Column, ...] = ()
    sensors: tuple[SensorColumn, ...] = ()
    handlers: tuple[str, ...] = ()  # The user's handlers from installed packages, each as "package:name".

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of all the schema's columns, in order."""
        return tuple(column.name for column in self.columns)

    @cached_property
    def numbers(self) -> tuple[Column, ...]:
        """The numeric columns that can be repaired, with the measurements first.

        The first axis of the matrices in `Readings` has these columns, in this order. In a long table, which has one
        row for each value, these columns are the quantities.
        """
        columns = self.quantities if self.long else self.columns
        repaired = (column for column in columns if column.kind not in _NO_NUMBERS and column.decimals is not None)
        return tuple(sorted(repaired, key=lambda column: column.kind is not Kind.MEASUREMENT))

    @cached_property
    def sent_numbers(self) -> tuple[Column, ...]:
        """The columns of an incoming batch that hold the numbers to be cleaned.

        For a long table this is its single column of values. For any other table it equals `numbers`.
        """
        return tuple(column for column in self.columns if column.kind is Kind.VALUES) if self.long else self.numbers

    @cached_property
    def lines(self) -> dict[str | None, int]:
        """A mapping from each numeric column's name to its index in `numbers`, and so in the matrices of `Readings`."""
        return {column.name: line for line, column in enumerate(self.numbers)}

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The names of the columns that tell the stream's sensors apart. The tuple is empty if there is no key."""
        return (self.key, *self.more_keys) if self.key else ()

    @property
    def series_columns(self) -> tuple[str, ...]:
        """The names of the columns that together identify one series of values.

        These are the key columns, followed by any columns that name the quantity of a long table's row.
        """
        return tuple(dict.fromkeys((*self.key_columns, *(self.long.named_by if self.long else ()))))

    @cached_property
    def sensors_by_key(self) -> dict[str, list[SensorColumn]]:
        """A mapping from a sensor's key to the column settings in `sensors` that apply to that sensor alone."""
        by_key: dict[str, list[SensorColumn]] = {}
        for own in self.sensors:
            by_key.setdefault(own.key, []).append(own)
        return by_key

    @cached_property
    def rate_limited(self) -> tuple[Column, ...]:
        """The numeric columns that have a `max_rate`, a limit on their rate of change, for at least one sensor."""
        for_a_sensor = {own.column for own in self.sensors if own.max_rate is not None}
        return tuple(column for column in self.numbers if column.max_rate is not None or column.name in for_a_sensor)

    @property
    def has_checks(self) -> bool:
        """True if the user has set a rule for the rows, such as `pm25 <= pm10`, or a limit on a rate of change."""
        return bool(self.checks or self.rate_limited)

    @cached_property
    def has_quality(self) -> bool:
        """True if any numeric column has a quality column, in which the data's source rates its own readings."""
        return any(column.quality for column in self.numbers)

    @cached_property
    def number_names(self) -> frozenset[str]:
        """The set of the names of the numeric columns that can be repaired, which are those in `numbers`."""
        return frozenset(column.name for column in self.numbers)

    @cached_property
    def measurements(self) -> tuple[Column, ...]:
        """The numeric columns of the kind `MEASUREMENT`, which are those that lanes search for faults."""
        return tuple(column for column in self.numbers if column.kind is Kind.MEASUREMENT)

    @cached_property
    def texts(self) -> tuple[Column, ...]:
        """The columns that the cleaning steps for text work on, including the key columns.

        The key is included because it may determine the values of other text columns, as a station's id determines its
        city.
        """
        others = (column for column in self.columns if column not in self.numbers)
        return tuple(column for column in others if column.kind not in _PASSED)

    @cached_property
    def cleanable(self) -> tuple[Column, ...]:
        """The columns that a lane may change: the numeric columns, and the text columns other than the key."""
        return self.numbers + tuple(column for column in self.texts if column.kind is not Kind.KEY)

    @property
    def target(self) -> str | None:
        """The name of the column that the user's model predicts, or None if the schema has no such column."""
        return next((column.name for column in self.columns if column.kind is Kind.TARGET), None)

    @cached_property
    def held_kinds(self) -> tuple[Kind, ...]:
        """The `Kind` of each numeric column that is not a measurement, such as a counter, in the order of `numbers`."""
        return tuple(column.kind for column in self.numbers[len(self.measurements) :])

    @cached_property
    def is_repaired(self) -> Mask:
        """A mask over the columns in `numbers`, which is True where repairs are applied and not only logged."""
        return np.array([self.repairs(column) for column in self.numbers], dtype=bool)

    @cached_property
    def is_on_change(self) -> Mask:
        """A mask over the columns in `numbers` that marks each measurement that is reported only on change."""
        return np.array([column.on_change and column.kind is Kind.MEASUREMENT for column in self.numbers], dtype=bool)

    def repairs(self, column: Column) -> bool:
        """Return whether the user's settings allow the column's cells to be changed.

        The column must have `clean` on and `flag_only` off. A column with no `flag_only` of its own uses the schema's.
        """
        flag_only = self.flag_only if column.flag_only is None else column.flag_only
        return column.clean and not flag_only

    def with_options(self, *, flags: Flags, flag_only: bool) -> "Schema":
        """Return a copy of the schema with the given `flags` setting, and with all repairs off if `flag_only` is true.

        `flags` says whether flag columns are added to the output, and in which form. A false `flag_only` leaves the
        schema's own setting in force. The same options always return the same object, so that its cached properties are
        reused.
        """
        options = flags, flag_only
        if options not in self._with_options:
            self._with_options[options] = replace(self.flagging_only() if flag_only else self, flags=flags)
        return self._with_options[options]

    @cached_property
    def _with_options(self) -> dict[tuple[Flags, bool], "Schema"]:
        return {}

    def flagging_only(self) -> "Schema":
        """Return a copy of the schema that only flags faults, and so changes no cell and inserts no row."""
        columns = tuple(replace(column, flag_only=None) for column in self.columns)
        quantities = tuple(replace(column, flag_only=None) for column in self.quantities)
        return replace(self, flag_only=True, columns=columns, quantities=quantities, insert_missing=False)

    @cached_property
    def rules(self) -> Floats:
        """A matrix of the limits on repairs, indexed [limit, column], for the columns in `numbers`.

        The four limits are the rounding factor `10 ** decimals`, the minimum, the maximum, and the longest gap to fill,
        in readings. A minimum or a maximum that is not set is infinite.
        """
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
        """Return a mapping from each schema column's name to the name that the column has in `table`.

        A column that the table lacks is left out. The table's name may be an alias, or may differ in letter case and
        outer spaces.
        """
        if tuple(table.names) == self.names and not self.aliases:
            return dict(zip(self.names, self.names, strict=True))
        renamed = {theirs: ours for ours, theirs in self.aliases}
        found = match_names([*renamed, *(name for name in self.names if name not in renamed)], table.names)
        # In reverse, so that an alias wins where the table has both names.
        return {renamed.get(name, name): theirs for name, theirs in reversed(found.items())}

    def with_aliases(self, aliases: Iterable[Sequence[str]]) -> "Schema":
        """Return a copy of the schema that also recognises some columns under new names.

        Each alias is a pair of the column's name in the schema and the name that it is now sent under.
        """
        return replace(self, aliases=(*self.aliases, *map(tuple, aliases)))

    def read(self, table: Table, places: Places | None = None) -> Readings:
        """Read a batch's numbers, times and keys from `table`, and return them as `Readings`.

        A numeric column that the table lacks is read as missing values. Pass `places`, each row's key and time, if
        those were sent outside the table. Raises `InputError` if the table has no rows.
        """
        if not len(table):
            raise InputError("the batch has no rows. Send at least one reading.")
        return read_readings(table, self, places or self.places(table))

    def places(self, table: Table, beside: Mapping[str, Cells] | None = None) -> Places:
        """Return the sensor key and the time of each row of `table`.

        `beside` gives cells, by column name, for key columns that the table itself may lack.
        """
        return read_places(table, self, beside or {})

    def time_speller(self, table: Table) -> Callable[[Floats], list[str]]:
        """Return a function that formats the batch's times, given in seconds, as text in the style of `table`.

        If the table has no time columns, the times are row numbers, and the function writes them as plain numbers.
        """
        names = self.locate(table)
        if self.time is None or not all(name in names for name in self.time.columns):
            return as_numbers
        return self.time.speller(table, [names[name] for name in self.time.columns])


def match_names(wanted: Sequence[str], sent: Sequence[str]) -> dict[str, str]:
    """Return a mapping from each `wanted` column name to the matching name in `sent`.

    An exact match comes first. Otherwise letter case and outer spaces are ignored. A wanted name with no match is left
    out.
    """
    exact = set(sent)
    loose = {name.strip().casefold(): name for name in exact.difference(wanted)}
    found = {}
    for name in wanted:
        spelling = name if name in exact else loose.pop(name.strip().casefold(), None)
        if spelling is not None:
            found[name] = spelling
    return found
