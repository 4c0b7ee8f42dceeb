"""Infers a stream's schema from a sample of its rows.

The search finds the time columns, the key, whether the table is long or wide, and each column's kind and missing-value
codes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Floats, Ints
from cleanlane.errors import InputError, quoted, suggest
from cleanlane.io.cells.clocks import check_zone
from cleanlane.io.cells.instants import DateOrder
from cleanlane.io.cells.keys import joined_keys, key_and_time_order, read_keys
from cleanlane.io.cells.numbers import Numbers, decimal_mark, is_missing_word, read_numbers
from cleanlane.io.cells.qualifiers import is_beyond_a_limit, is_error_word, split_unit
from cleanlane.io.codecs.line_protocol import series_columns
from cleanlane.io.table import Table, as_text
from cleanlane.schema.batch_reader import in_column
from cleanlane.schema.column import Column, Kind
from cleanlane.schema.column_names import (
    IDENTIFIER_WORDS,
    NUMBERING_WORDS,
    is_named_like_a_quantity,
    is_named_like_values,
    of_the_envelope,
    words_of,
)
from cleanlane.schema.inference.key_search import KeySearch
from cleanlane.schema.inference.kinds import decimals_of, describe_numbers, follows_its_order, kind_of_text
from cleanlane.schema.inference.long_search import LongSample, LongTable
from cleanlane.schema.inference.missing_codes import missing_codes_by_column
from cleanlane.schema.inference.pace import regular_interval, usual_interval
from cleanlane.schema.inference.time_search import find_time_columns, holds_times, settle_time_format
from cleanlane.schema.model import Schema

_TEXTS_FOR_DECIMAL_MARK = 200  # The decimal mark is judged from this many distinct texts of each column.
LARGEST_QUANTITY = 1e12  # whole numbers that are usually larger are identifiers
# With no more distinct cells than this, texts such as "10 m" and "20 m" are labels, and not readings.
_MOST_LABELS = 12


@dataclass(frozen=True)
class Hints:
    """The facts that the user has given about a sample, such as its key and its time columns.

    `find_schema` infers whatever the hints leave out.
    """

    key: str | Sequence[str] | None = None
    time: Sequence[str] = ()
    missing: Sequence[str | float] = ()
    date_order: DateOrder | None = None
    target: str | None = None
    # The declared type of some columns, by name: "number" or "text".
    types: Mapping[str, str] = field(default_factory=dict)
    timezone: str | None = None
    value: str | None = None  # the column of a long table's values
    # If True, each numeric column is a series of its own, even if the table looks long or looks like no series.
    is_wide: bool = False


def find_schema(table: Table, hints: Hints) -> Schema:
    """Infer a stream's schema from the sample `table` and the user's hints, and return it.

    Raises `InputError` if the sample has no rows, or if a hint is invalid.
    """
    return _Search(table, hints).schema()


class _Search:
    """Holds the state of one inference of a schema from a sample.

    The constructor finds the time columns, the decimal mark and the numeric columns. The method `schema` then finds the
    key, and describes each column.
    """

    def __init__(self, table: Table, hints: Hints) -> None:
        self._table = table
        self._hints = hints
        self._given_keys = _key_columns(table, hints.key) or series_columns(table)
        _check_hints(table, hints, self._given_keys)
        self._spellings = spellings = {name: spellings_in(table, name) for name in table.names}
        self._passed = of_the_envelope(table.names)
        undeclared = [name for name in table.names if name not in (hints.target, *hints.types, *self._passed)]

        time_names = tuple(hints.time) or find_time_columns({name: spellings[name] for name in undeclared})
        time = settle_time_format(time_names, spellings, hints.date_order)
        self._time = time and replace(time, zone=hints.timezone)
        self._times = time.read(table) if time else None
        self._time_names = time.columns if time else ()
        undeclared = [name for name in undeclared if name not in self._time_names]
        if time and not hints.target:
            self._passed += [name for name in undeclared if holds_times(name, spellings[name])]
        self._candidates = [name for name in undeclared if name not in self._passed]

        others = [name for name in table.names if name not in (*self._time_names, *self._passed)]
        self._decimal = decimal_mark([text for name in others for text in spellings[name][:_TEXTS_FOR_DECIMAL_MARK]])
        self._numeric = {name: numbers for name in others if (numbers := self._numbers_of(name))}
        named = read_numbers(list(hints.missing), ".").values
        self._codes = named[~np.isnan(named)].tolist()

    def schema(self) -> Schema:
        value = self._value_column()
        numeric = {name: numbers.values for name, numbers in self._numeric.items()}
        if value:
            numeric[value] = self._read(value).values
        search = KeySearch(self._table, [name for name in self._candidates if name != value], numeric, self._times)
        key_columns = self._given_keys or search.find(is_long=value is not None)
        keys = {name: read_keys(self._table.column(name)) for name in key_columns}
        series_of_row, _ = joined_keys(list(keys.values()), len(self._table))
        order = key_and_time_order(series_of_row, self._times)

        long = self._long_table(value, keys, series_of_row[order], order) if value and keys else None
        if long:
            columns = tuple(self._column_of_long(name, long, key_columns) for name in self._table.names)
            key_columns = long.key_columns
        else:
            columns = self._wide_columns(key_columns, series_of_row, order)
        timed = None if self._times is None else (self._times[order], series_of_row[order])
        return Schema(
            columns=columns,
            key=key_columns[0] if key_columns else None,
            more_keys=key_columns[1:],
            time=self._time,
            interval=timed and usual_interval(*timed),
            tick=timed and regular_interval(*timed),
            decimal=self._decimal,
            long=long and long.form,
            quantities=long.quantities if long else (),
            sensors=long.sensors if long else (),
        )

    def _read(self, name: str) -> Numbers:
        has_commas = self._decimal == "," and decimal_mark(self._spellings[name][:_TEXTS_FOR_DECIMAL_MARK]) != "."
        with in_column(name):
            return read_numbers(self._table.column(name), self._decimal, points_group=has_commas)

    def _rows_of_words(self, name: str, numbers: Numbers) -> Ints:
        """Return the indices of the rows in which the named column holds an ordinary word instead of a number.

        A limit of detection such as "<0.5", an error word such as "ERR", and a text for a missing value are not
        ordinary words.
        """
        if numbers.unreadable is None:
            return np.empty(0, dtype=np.int64)
        declared = {str(code) for code in self._hints.missing}
        word_of_row, words = read_keys(self._table.column(name))
        is_word = np.array([not (word in declared or is_error_word(word) or is_beyond_a_limit(word)) for word in words])
        return np.flatnonzero(numbers.unreadable & is_word[word_of_row])

    def _numbers_of(self, name: str) -> Numbers | None:
        """Return the named column parsed as numbers, or None if it should be treated as text.

        A type that the user declared decides. Otherwise a numeric column may have at most one word for every four
        numbers, not counting texts such as "ERR", "NA" and "<0.5". A column of timestamps or of zero-padded codes is
        text. So is a column with only a few distinct cells that mostly have a unit, because cells such as "10 m" are
        then labels.
        """
        cells = self._table.column(name)
        spellings = self._spellings[name]
        if name in self._hints.types:
            return read_numbers(cells, self._decimal or ".") if self._hints.types[name] == "number" else None
        if (isinstance(cells, pa.Array) and pa.types.is_temporal(cells.type)) or is_zero_padded(spellings):
            return None
        numbers = self._read(name)
        count = np.count_nonzero(~np.isnan(numbers.values))
        with_unit = 0 if numbers.units is None else np.count_nonzero(numbers.units != "")
        if with_unit > count / 2 and len(spellings) <= _MOST_LABELS:
            return None
        if with_unit > 0.95 * count and self._time is None:
            # In a table of text, "97%" is as good a spelling as any, unless the column has others too.
            endings = {text.lstrip("0123456789.,+-") for text in spellings if split_unit(text)}
            if len(endings) == 1:
                return None
        return numbers if count and len(self._rows_of_words(name, numbers)) <= count / 4 else None

    def _value_column(self) -> str | None:
        """Return the name of the column that would hold the values if the sample is a long table, or else None.

        A long table has one row for each value. The column is the one that the user named, or one with a name such as
        `value`. Failing that, it is the only numeric column of a table that has times and a column that names
        quantities.
        """
        hints = self._hints
        if hints.value or hints.is_wide or hints.target or hints.types:
            return hints.value
        for name in filter(is_named_like_values, self._candidates):
            if name not in self._given_keys and np.mean(~np.isnan(self._read(name).values)) > 0.1:
                return name
        numeric = [name for name in self._numeric if name not in self._given_keys]
        names_a_quantity = any(is_named_like_a_quantity(name) and name not in numeric for name in self._candidates)
        return numeric[0] if len(numeric) == 1 and names_a_quantity and self._time else None

    def _long_table(
        self, value: str, keys: Mapping[str, tuple[Ints, list[str]]], series: Ints, order: Ints
    ) -> LongTable | None:
        """Describe the sample as a long table whose values are in the column `value`, or return None if it is wide.

        A long table has one row for each value, and a wide table has a column for each quantity. `keys` maps each key
        column to a pair: each row's index into the column's distinct cells, and those cells. A series is the rows that
        agree in all key columns. `order` holds the row indices sorted by series and time, and `series` holds the number
        of each row's series in that order.
        """

        def is_measured(values: Floats) -> bool:
            return bool(np.mean((np.abs(np.diff(values[order])) > 0) & (np.diff(series) == 0)) > 0.25)

        others = [name for name, one in self._numeric.items() if name not in (value, *keys) and is_measured(one.values)]
        if others and not (self._hints.value or any(map(is_named_like_a_quantity, keys))):
            return None
        numbers = self._read(value)
        return LongSample(
            value, numbers, self._rows_of_words(value, numbers), keys, self._times, self._codes
        ).describe()

    def _column_of_long(self, name: str, long: LongTable, key_columns: Sequence[str]) -> Column:
        if name == long.form.value:
            return Column(name, Kind.VALUES, decimals=max(column.decimals or 0 for column in long.quantities))
        return self._passed_column(name, key_columns) or Column(name, Kind.OTHER)

    def _passed_column(self, name: str, key_columns: Sequence[str]) -> Column | None:
        if name in key_columns:
            return Column(name, Kind.KEY)
        if name == self._hints.target:
            return Column(name, Kind.TARGET)
        if name in self._time_names:
            numbers = self._numbers_of(name)
            decimals = decimals_of(numbers.values[~np.isnan(numbers.values)]) if numbers else None
            return Column(name, Kind.TIME, decimals=decimals)
        return Column(name, Kind.OTHER) if name in self._passed else None

    def _wide_columns(self, key_columns: Sequence[str], keys: Ints, order: Ints) -> tuple[Column, ...]:
        numeric = {name: numbers for name, numbers in self._numeric.items() if name not in key_columns}
        numeric = {name: numbers.in_unit(None) for name, numbers in numeric.items()}
        codes = missing_codes_by_column({name: numbers.values for name, numbers in numeric.items()})
        times = None if self._times is None else self._times[order]

        def describe(name: str) -> Column:
            if name not in numeric:
                return Column(name, kind_of_text(self._spellings[name], len(self._table)))
            values = numeric[name].values[order]
            own_codes = tuple(sorted({*codes[name], *self._codes}))
            column = describe_numbers(name, values, keys[order], times, own_codes, numeric)
            if name not in self._hints.types and _is_identifier(column, values):
                return Column(name, Kind.IDENTIFIER, decimals=0)
            return replace(column, unit=numeric[name].usual_unit())

        columns = tuple(self._passed_column(name, key_columns) or describe(name) for name in self._table.names)
        return self._as_records(columns, order) or columns

    def _as_records(self, columns: tuple[Column, ...], order: Ints) -> tuple[Column, ...] | None:
        """Return the columns with each numeric one set to `Kind.NUMBER`, or None if the sample is a time series.

        This keeps a table of unrelated records, such as a list of products, from being cleaned like sensor readings. A
        column of the kind `NUMBER` is parsed, but is not searched for faults or filled. A sample counts as records if
        it has no time, most of its columns are text, and none of its numeric columns is autocorrelated. The result is
        always None if the user has named a column to predict, has given column types, or has set `is_wide`.
        """
        hints = self._hints
        if self._time or hints.is_wide or hints.target or hints.types:
            return None
        numbers = Schema(columns).numbers
        measured = [self._numeric[column.name].values[order] for column in numbers if column.kind is Kind.MEASUREMENT]
        if len(Schema(columns).cleanable) <= 2 * len(numbers) or any(map(follows_its_order, measured)):
            return None
        return tuple(replace(column, kind=Kind.NUMBER) if column in numbers else column for column in columns)


def _key_columns(table: Table, key: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the user's hint for the key as a tuple of column names.

    A string is split at commas, unless the table has a column with exactly that name.
    """
    if not isinstance(key, str):
        return tuple(key or ())
    return (key,) if key in table.names else tuple(name.strip() for name in key.split(","))


def _check_hints(table: Table, hints: Hints, key_columns: Sequence[str]) -> None:
    if not len(table):
        raise InputError("the sample has no rows. Give a table with some readings.")
    for name in (*hints.time, *key_columns, *filter(None, (hints.target, hints.value))):
        if name not in table.names:
            raise InputError(f"there is no column {quoted(name)}. {suggest(name, table.names)}")
    if hints.date_order not in (None, "dmy", "mdy"):
        raise InputError(f"{quoted(hints.date_order)} is no date order. Give dmy or mdy.")
    if hints.timezone:
        check_zone(hints.timezone)


def spellings_in(table: Table, name: str) -> list[str]:
    """Return the distinct cells of the named column as stripped text, without those that mean a missing value."""
    texts = as_text(table.column(name)).drop_null().unique().to_pylist()
    return [text.strip() for text in texts if not is_missing_word(text)]


def is_zero_padded(spellings: list[str]) -> bool:
    """Return whether a column's distinct texts are mostly digits, some with a leading zero, as postcodes are."""
    digits = [text for text in spellings if text.isdigit()]
    return len(digits) >= 0.8 * len(spellings) and any(len(text) > 1 and text[0] == "0" for text in digits)


def _is_identifier(column: Column, values: Floats) -> bool:
    known = values[~np.isnan(values) & ~np.isin(values, column.missing)]
    if column.decimals or not len(known):
        return False
    last_word = words_of(column.name)[-1]
    is_named = last_word in IDENTIFIER_WORDS or (last_word in NUMBERING_WORDS and column.kind is not Kind.COUNTER)
    return bool(is_named or np.median(np.abs(known)) > LARGEST_QUANTITY)
