"""`cleanlane inspect`."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from cleanlane.errors import located
from cleanlane.tables import times
from cleanlane.tables.profile import Hints
from cleanlane.tables.schema import Column, Schema
from cleanlane.tables.table import Table, as_text, plain_number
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
)
from service.cli.samples import read_sample, with_its_schema
from service.settings.loading import read_settings


@dataclass(frozen=True, kw_only=True)
class _ColumnSummary:
    """One column, with the fields that `--json` prints."""

    name: str
    kind: str
    missing_codes: list[float | None]
    min: float | None
    max: float | None
    missing: int  # cells


def inspect(
    file: Sample,
    key: Key = None,
    time: Time = None,
    missing: Missing = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    bad_rows: BadRows = None,
    json: Json = False,
) -> None:
    """Show how a file is read. That is its time, key, columns and missing-value codes."""
    hints = hints_from(key, time, missing, date_order, timezone)
    name, table, hints = read_sample(file, hints, read_settings(), skips_bad_rows=bad_rows == "skip")
    with located(name):
        table, schema = with_its_schema(table, hints, skips_bad_rows=bad_rows == "skip")
        columns = [_summarise(table, schema, column) for column in schema.columns]
    if json:
        terminal.print_json({"rows": len(table), **schema_as_json(schema), "columns": columns})
        return
    terminal.results.print(f"{len(table):,} rows. {schema_in_words(schema)}\n")
    headings = ["column", "kind", ">missing", ">min", ">max", "codes for missing"]
    terminal.results.print(terminal.table(headings, map(_table_row, columns)))


def hints_from(
    key: str | None,
    time: str | None,
    missing: list[str] | None,
    date_order: str | None,
    timezone: str | None,
    target: str | None = None,
) -> Hints:
    """The options that say how a sample is to be read, as the library takes them."""
    return Hints(
        key=key,
        time=[name.strip() for name in time.split(",")] if time else [],
        missing=missing or (),
        date_order=cast(times.DateOrder, date_order),
        target=target,
        timezone=timezone,
    )


def schema_as_json(schema: Schema) -> dict[str, Any]:
    """The key, the time and the decimal mark that were found or given."""
    return {
        "key": schema.key,
        "time": list(schema.time.columns) if schema.time else [],
        "date_order": schema.time.date_order if schema.time else None,
        "interval_seconds": schema.interval,
        "decimal": schema.decimal,
    }


def schema_in_words(schema: Schema) -> str:
    """The time, the key and the decimal mark, as a line for the terminal."""
    time = "none, so rows are taken in their order"
    if schema.time:
        order = {"dmy": " (day first)", "mdy": " (month first)", None: ""}[schema.time.date_order]
        interval = f", every {schema.interval:g} s" if schema.interval else ""
        time = " + ".join(schema.time.columns) + order + interval
    key = schema.key or "none, so it is one series"
    comma = " Decimal mark: comma." if schema.decimal == "," else ""
    return terminal.printable(f"Time: {time}. Key: {key}.{comma}")


def _summarise(table: Table, schema: Schema, column: Column) -> _ColumnSummary:
    low, high = None, None
    if column.name in schema.number_names:
        values = schema.read_column(table, column.name).values
        known = values[~np.isnan(values) & ~np.isin(values, column.missing)]
        missing = len(values) - len(known)
        if len(known):
            low, high = plain_number(float(known.min())), plain_number(float(known.max()))
    else:
        missing = as_text(table.column(column.name)).null_count
    return _ColumnSummary(
        name=column.name,
        kind=column.kind,
        missing_codes=[plain_number(code) for code in column.missing],
        min=low,
        max=high,
        missing=missing,
    )


def _table_row(column: _ColumnSummary) -> list[object]:
    extremes = ["", ""] if column.min is None else [column.min, column.max]
    return [column.name, column.kind, column.missing, *extremes, ", ".join(map(str, column.missing_codes))]
