"""`cleanlane inspect`."""

from pathlib import Path
from typing import Any, cast

import numpy as np

from cleanlane.errors import located
from cleanlane.tables.formats import name_of, read_file
from cleanlane.tables.profile import Hints, find_schema
from cleanlane.tables.schema import Column, Schema
from cleanlane.tables.table import Table, as_text, plain_number
from cleanlane.tables.times import DateOrder
from service.commands import terminal
from service.settings.loading import read_settings


def hints_from(
    key: str | None, time: str | None, missing: list[str] | None, date_order: str | None, target: str | None = None
) -> Hints:
    """The options that say how a sample is to be read."""
    times = [name.strip() for name in time.split(",")] if time else []
    return Hints(key, times, missing or (), cast(DateOrder, date_order), target)


def run_inspect(file: Path, hints: Hints, as_json: bool) -> None:
    """Print what `tune` would find."""
    table = read_file(file, read_settings().limits)
    with located(name_of(file)):
        schema = find_schema(table, hints)
        columns = [_describe(table, schema, column) for column in schema.columns]
    if as_json:
        terminal.print_json({"rows": len(table), **choices(schema), "columns": columns})
        return
    terminal.results.print(f"{len(table):,} rows. {in_words(schema)}\n")
    fields = ("name", "kind", "missing", "min", "max")
    rows = ([*("" if c[f] is None else c[f] for f in fields), ", ".join(map(str, c["missing_codes"]))] for c in columns)
    terminal.results.print(terminal.table(["column", "kind", ">missing", ">min", ">max", "codes for missing"], rows))


def choices(schema: Schema) -> dict[str, Any]:
    """What was found or given, as JSON."""
    return {
        "key": schema.key,
        "time": list(schema.time.columns) if schema.time else [],
        "date_order": schema.time and schema.time.date_order,
        "interval_seconds": schema.interval,
        "decimal": schema.decimal,
    }


def in_words(schema: Schema) -> str:
    """The same, for people."""
    time = "none, so rows are taken in their order"
    if schema.time:
        order = {"dmy": " (day first)", "mdy": " (month first)", None: ""}[schema.time.date_order]
        time = " + ".join(schema.time.columns) + order + (f", every {schema.interval:g} s" if schema.interval else "")
    comma = " Decimal mark: comma." if schema.decimal == "," else ""
    return terminal.printable(f"Time: {time}. Key: {schema.key or 'none, so it is one series'}.{comma}")


def _describe(table: Table, schema: Schema, column: Column) -> dict[str, Any]:
    codes = [plain_number(code) for code in column.missing]
    description: dict[str, Any] = {
        "name": column.name,
        "kind": column.kind,
        "missing_codes": codes,
        "min": None,
        "max": None,
    }
    if column.name not in schema.number_names:
        return description | {"missing": as_text(table.column(column.name)).null_count}
    values = schema.read_column(table, column.name).values
    known = values[~np.isnan(values) & ~np.isin(values, column.missing)]
    if len(known):
        description |= {"min": plain_number(float(known.min())), "max": plain_number(float(known.max()))}
    return description | {"missing": len(values) - len(known)}
