"""Reads a batch's table as numbers, keys and times, according to its stream's schema."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.errors import InputError, quoted
from cleanlane.io.cells.clocks import in_sequence, in_utc
from cleanlane.io.cells.keys import joined_keys, numbered, read_keys
from cleanlane.io.cells.numbers import Numbers, proven_marks, read_numbers, read_together
from cleanlane.io.codecs.senml import without_unknown_times
from cleanlane.io.table import Cells, Table
from cleanlane.schema.column import Column, Quality, SensorColumn
from cleanlane.schema.long_form import NO_LINE, shared_rows
from cleanlane.schema.readings import Places, Readings, Sources

if TYPE_CHECKING:
    from cleanlane.schema.model import Schema

LARGEST_READING = 1e100  # beyond any physical range, and small enough to square
_DIGITS_IN_A_GROUP = 3


def read_readings(table: Table, schema: "Schema", places: Places) -> Readings:
    """Read a table's numeric columns by the schema, and return them as `Readings`. This implements `Schema.read`.

    `places` gives each row's key and time. A value becomes NaN if it is a missing-value code, is not allowed for its
    column or sensor, or is rated bad or doubtful in a quality column, in which the sender rates its own readings.
    """
    readings = _read_long(table, schema, places) if schema.long else _read_wide(table, schema, places)
    for line, rows, own in sensor_columns(readings, schema):
        readings.values[line, rows] = _allowed(readings.values[line, rows], own)
    if (marks := source_marks(table, readings, schema)) is not None:
        readings.values[marks[0] | marks[1]] = np.nan
    return readings


def read_places(table: Table, schema: "Schema", beside: Mapping[str, Cells]) -> Places:
    """Return the sensor key and the time of each row of a table. This implements `Schema.places`.

    `beside` gives cells, by column name, for key columns that the table may lack. Local times are converted to UTC if
    the schema has a time zone. A row without a time takes the time of the row before it.
    """
    names = schema.locate(table)
    key_of_row, keys = read_joined_keys(table, schema, schema.key_columns, beside)
    if schema.time is None or not all(name in names for name in schema.time.columns):
        return Places(key_of_row, keys, None)
    own = [names[name] for name in schema.time.columns]
    times = _without_gaps(without_unknown_times(table, schema.time.read(table, own)))
    if times is not None and schema.time.zone and schema.time.is_local(table, own):
        series = read_joined_keys(table, schema, schema.series_columns, beside)[0]
        times = in_utc(times, series, schema.time.zone)
    return Places(key_of_row, keys, times)


def read_joined_keys(
    table: Table, schema: "Schema", columns: Sequence[str], beside: Mapping[str, Cells] | None = None
) -> tuple[Ints, list[str]]:
    """Read the given columns as one compound key, and return each row's index into the distinct keys, and those keys.

    A column that the table lacks is taken from `beside`, a mapping from names to cells. If `beside` lacks the column
    too, it counts as empty.
    """
    names = schema.locate(table)

    def part(name: str) -> tuple[Ints, list[str]]:
        if name in names:
            return read_keys(table.column(names[name]))
        return read_keys(beside[name]) if beside and name in beside else joined_keys([], len(table))

    return joined_keys(list(map(part, columns)), len(table))


def read_columns(table: Table, schema: "Schema") -> dict[str, Numbers]:
    """Parse the schema's numeric columns in `table`, and return them keyed by the table's own column names.

    A number that was sent with a unit is converted to its column's unit. If it cannot be converted, it is marked as
    unreadable.
    """
    names = schema.locate(table)
    present = {names[column.name]: column for column in schema.sent_numbers if column.name in names}
    plain = read_together(table, list(present), schema.decimal)
    if plain is not None:
        return dict(zip(present, plain, strict=True))
    marks = proven_marks([table.column(name) for name in present])
    has_commas = marks == {","} or (schema.decimal == "," and not marks)
    found = {}
    for name, column in present.items():
        # Beside decimal commas, 1.019 has no decimals, unless its column is known to have so many.
        points_group = has_commas and ((column.decimals or 0) < _DIGITS_IN_A_GROUP or marks == {schema.decimal})
        with in_column(name):
            numbers = read_numbers(table.column(name), schema.decimal, points_group=points_group)
        found[name] = _in_their_units(numbers, table, schema) if schema.long else numbers.in_unit(column.unit)
    return found


def lines_of_rows(table: Table, schema: "Schema") -> tuple[Ints, Ints]:
    """Return, for each row of a long table, the numeric column that its value goes into and the quantity that it is of.

    A long table has one row for each value, and is cleaned in a wide form. The first array holds the column's index in
    `Schema.numbers`, or `NO_LINE` if the value is passed through uncleaned. The second holds a number that identifies
    the row's quantity within this table.
    """
    assert schema.long
    quantity_of_row, quantities = read_joined_keys(table, schema, schema.long.named_by)
    lines = [schema.lines.get(schema.long.column_of(name), NO_LINE) for name in quantities]
    return np.array(lines)[quantity_of_row], quantity_of_row


def sensor_columns(readings: Readings, schema: "Schema") -> Iterator[tuple[int, Ints, SensorColumn]]:
    """Yield each per-sensor column setting of the schema that applies to a sensor in the batch.

    Each item is the column's index in `Schema.numbers`, the indices of that sensor's rows, and the `SensorColumn`.
    """
    if not schema.sensors:
        return
    for position, key in enumerate(readings.keys):
        for own in schema.sensors_by_key.get(key, ()):
            if own.column in schema.lines:
                yield schema.lines[own.column], np.flatnonzero(readings.key_of_row == position), own


def source_marks(table: Table, readings: Readings, schema: "Schema") -> tuple[Mask, Mask] | None:
    """Return two masks of the cells that the sender itself has rated: one for bad cells, and one for doubtful cells.

    The ratings are in the table's quality columns, which the `quality` setting names. Both masks have the shape of
    `readings.values`. Return None if the schema declares no quality column.
    """
    if not schema.has_quality:
        return None
    is_bad, is_doubted = np.zeros((2, *readings.values.shape), dtype=bool)
    for quality in {column.quality for column in schema.numbers}:
        if quality and (name := schema.locate(table).get(quality.column, quality.column)) in table.names:
            bad_rows, doubted_rows = _rated(table.column(name), quality)
            lines = [line for line, column in enumerate(schema.numbers) if column.quality == quality]
            rows = readings.table_rows[lines]
            is_bad[lines] = bad_rows[rows] & (rows >= 0)
            is_doubted[lines] = doubted_rows[rows] & (rows >= 0)
    return is_bad, is_doubted


@contextmanager
def in_column(name: str) -> Iterator[None]:
    """Return a context manager that puts the column's name in front of any `InputError` raised inside it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"column {quoted(name)}: {error}") from None


def _read_wide(table: Table, schema: "Schema", places: Places) -> Readings:
    as_sent = np.full((len(schema.numbers), len(table)), np.nan)
    unreadable = np.zeros(as_sent.shape, dtype=bool)
    names = schema.locate(table)
    columns = read_columns(table, schema)
    for line, column in enumerate(schema.numbers):
        if column.name in names:
            numbers = columns[names[column.name]]
            as_sent[line] = numbers.values
            if numbers.unreadable is not None:
                unreadable[line] = numbers.unreadable
    key_of_row, keys, times = places
    values = _valid_values(as_sent, schema)
    if times is not None:
        times = in_sequence(times, key_of_row, values)
    return Readings(values, as_sent, unreadable, times, key_of_row, keys)


def _read_long(table: Table, schema: "Schema", places: Places) -> Readings:
    assert schema.long
    numbers = next(iter(read_columns(table, schema).values()), Numbers(np.full(len(table), np.nan)))
    lines, quantity_of_row = lines_of_rows(table, schema)
    key_of_row, keys, times = places
    rows = first_rows = np.arange(len(table))
    if times is not None:
        times = in_sequence(times, numbered(key_of_row, quantity_of_row)[0], numbers.values[None])
        if schema.long.shares_rows:
            rows, first_rows = shared_rows(key_of_row, times, quantity_of_row)
        times = times[first_rows]

    as_sent = np.full((len(schema.numbers), len(first_rows)), np.nan)
    unreadable = np.zeros(as_sent.shape, dtype=bool)
    is_cleaned = lines != NO_LINE
    cells = lines[is_cleaned], rows[is_cleaned]
    as_sent[cells] = numbers.values[is_cleaned]
    if numbers.unreadable is not None:
        unreadable[cells] = numbers.unreadable[is_cleaned]
    values = _valid_values(as_sent, schema)
    return Readings(values, as_sent, unreadable, times, key_of_row[first_rows], keys, Sources(lines, rows))


def _in_their_units(numbers: Numbers, table: Table, schema: "Schema") -> Numbers:
    """Return the values of a long table with each quantity's rows converted to that quantity's own unit.

    A long table has one row for each value, so its one column of values mixes quantities such as power and voltage.
    """
    if numbers.units is None:
        return numbers
    lines, quantity_of_row = lines_of_rows(table, schema)
    for quantity in np.unique(quantity_of_row[lines != NO_LINE]).tolist():
        rows = np.flatnonzero(quantity_of_row == quantity)
        numbers = numbers.in_unit(schema.numbers[lines[rows[0]]].unit, rows)
    return numbers


def _valid_values(as_sent: Floats, schema: "Schema") -> Floats:
    """Return a copy of the matrix `as_sent` with NaN in place of each value that is not a valid reading.

    A value is invalid if it is a missing-value code, lies outside its column's range or `allowed` values, or has a
    magnitude over `LARGEST_READING`.
    """
    values = np.where(np.abs(as_sent) > LARGEST_READING, np.nan, as_sent)
    for cells, column in zip(values, schema.numbers, strict=True):
        _allowed(cells, column)
        if column.allowed:
            cells[~np.isin(cells, np.array(column.allowed, dtype=np.float64))] = np.nan
    return values


def _allowed(cells: Floats, column: Column | SensorColumn) -> Floats:
    """Set the column's missing-value codes and out-of-range values in `cells` to NaN, in place, and return `cells`."""
    for code in column.missing:
        cells[cells == code] = np.nan
    if column.min is not None:
        cells[cells < column.min] = np.nan
    if column.max is not None:
        cells[cells > column.max] = np.nan
    return cells


def _rated(cells: Cells, quality: Quality) -> tuple[Mask, Mask]:
    code_of_row, spelled = read_keys(cells)
    codes = [code.casefold().removesuffix(".0") for code in spelled]
    is_bad = np.isin(codes, [code.casefold() for code in quality.bad])
    is_good = np.isin(codes, ["", *(code.casefold() for code in quality.good)]) | (not quality.good)
    return is_bad[code_of_row], (~is_good & ~is_bad)[code_of_row]


def _without_gaps(times: Floats) -> Floats | None:
    """Return the times with each NaN replaced by the time of the row before it, or None if all are NaN.

    Rows that come before the first known time take that first time.
    """
    is_unknown = np.isnan(times)
    if not is_unknown.any():
        return times
    if is_unknown.all():
        return None
    return times[np.maximum.accumulate(np.where(is_unknown, is_unknown.argmin(), np.arange(len(times))))]
