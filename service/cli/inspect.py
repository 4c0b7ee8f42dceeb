"""The `cleanlane inspect` command, which shows the schema that cleanlane finds in a sample."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from cleanlane.errors import located
from cleanlane.io.cells import times
from cleanlane.io.table import Table, as_text, plain_number
from cleanlane.schema.column import Column
from cleanlane.schema.inference.schema_search import Hints
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.tuning.report.sample_description import in_words
from service.cli import terminal
from service.cli.options import (
    BadRows,
    DateOrder,
    Json,
    Key,
    Missing,
    Sample,
    Time,
    Timezone,
    Value,
    Wide,
)
from service.cli.samples import kind_in_words, read_sample, with_its_schema
from service.settings.loading import read_settings


@dataclass(frozen=True, kw_only=True)
class _ColumnSummary:
    """A summary of one column of a sample, with the fields that `cleanlane inspect --json` prints."""

    name: str
    kind: str
    missing_codes: list[float | None]
    min: float | None
    max: float | None
    missing: int  # the number of cells without a value
    quantity: str | None = None  # a guess at what the column measures; None for a column that holds no numbers


def inspect(
    file: Sample,
    key: Key = None,
    time: Time = None,
    missing: Missing = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    value: Value = None,
    wide: Wide = False,
    bad_rows: BadRows = None,
    json: Json = False,
) -> None:
    """Show how a file is read.

    The report names the time, the sensor key, the columns and the missing-value codes that cleanlane finds.
    """
    hints = replace(hints_from(key, time, missing, date_order, timezone), value=value, is_wide=wide)
    sample = read_sample(file, read_settings(), skips_bad_rows=bad_rows == "skip")
    if kinds := sample.device_kinds():
        terminal.notes.print(f"It has {len(kinds)} kinds of device, which tune takes apart. Here they are one table.")
        for kind, own in kinds:
            terminal.notes.print(terminal.printable(f"  {len(own.table):,} rows of a kind where {kind_in_words(kind)}"))
    with located(sample.name):
        table, schema = with_its_schema(sample, hints, skips_bad_rows=bad_rows == "skip")
        readings = schema.read(table)
        columns = [_summarise(table, column) for column in schema.columns]
        numbers = {column.name: _summarise_numbers(readings, schema, column) for column in schema.numbers}
        columns = [*columns, *numbers.values()] if schema.long else [numbers.get(one.name, one) for one in columns]
    if json:
        terminal.print_json({"rows": len(table), **schema_as_json(schema), "columns": columns})
        return
    terminal.results.print(f"{len(table):,} rows. {terminal.printable(in_words(schema))}\n")
    headings = ["column", "kind", ">missing", ">min", ">max", "codes for missing", "quantity"]
    terminal.results.print(terminal.table(headings, map(_table_row, columns)))


def hints_from(
    key: str | None,
    time: str | None,
    missing: list[str] | None,
    date_order: str | None,
    timezone: str | None,
) -> Hints:
    """Return the command-line options that describe a sample, such as its key and time columns, as a `Hints` record."""
    return Hints(
        key=key,
        time=[name.strip() for name in time.split(",")] if time else [],
        missing=missing or (),
        date_order=cast(times.DateOrder, date_order),
        timezone=timezone,
    )


def schema_as_json(schema: Schema) -> dict[str, Any]:
    """Return a schema's key, shape, time, interval and decimal mark as a dictionary for `--json` output."""
    return {
        "key": ",".join(schema.key_columns) or None,
        "shape": "long" if schema.long else "wide",
        "value": schema.long and schema.long.value,
        "quantity": list(schema.long.named_by) if schema.long else [],
        "time": list(schema.time.columns) if schema.time else [],
        "date_order": schema.time.date_order if schema.time else None,
        "interval_seconds": schema.interval,
        "decimal": schema.decimal,
    }


def _summarise(table: Table, column: Column) -> _ColumnSummary:
    missing = as_text(table.column(column.name)).null_count
    return _ColumnSummary(name=column.name, kind=column.kind, missing_codes=[], min=None, max=None, missing=missing)


def _summarise_numbers(readings: Readings, schema: Schema, column: Column) -> _ColumnSummary:
    line = schema.lines[column.name]
    values = readings.values[line, readings.table_rows[line] >= 0]
    known = values[~np.isnan(values)]
    return _ColumnSummary(
        name=column.name,
        kind=column.kind,
        missing_codes=[plain_number(code) for code in column.missing],
        min=plain_number(float(known.min())) if len(known) else None,
        max=plain_number(float(known.max())) if len(known) else None,
        missing=len(values) - len(known),
        quantity=column.quantity,
    )


def _table_row(column: _ColumnSummary) -> list[object]:
    extremes = ["", ""] if column.min is None else [column.min, column.max]
    return [
        column.name,
        column.kind,
        column.missing,
        *extremes,
        ", ".join(map(str, column.missing_codes)),
        column.quantity or "",
    ]
