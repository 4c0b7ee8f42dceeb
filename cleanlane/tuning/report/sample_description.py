"""Describes how the tuner has interpreted a sample, and warns where it may have misread the sample."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from cleanlane.errors import quoted
from cleanlane.io.cells.keys import numbered
from cleanlane.io.record_table import MOST_CHANNELS
from cleanlane.io.table import Cells, Table, as_list, as_text
from cleanlane.schema.column import Kind
from cleanlane.schema.column_names import of_the_envelope
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.workspace.state import TunedStream

_NAMES_SHOWN = 6
_NO_GAIN = 0.95  # A lane that leaves this share of the error counts as no better than doing nothing.
_MOST_REPEATED_TIMES = 0.2  # of the rows
_MOST_TEXT = 0.02  # of a column's cells
_CELLS_TO_TEST = 200
_HOLDS_A_DECIMAL = re.compile(r"(?<![\d.,])\d+[.,]\d+(?![.,]?\d)")


def in_words(schema: Schema) -> str:
    """Return sentences for the report that describe a schema's time, its key, and its shape (wide or long)."""
    time = "none, so rows are taken in their order"
    if schema.time:
        order = {"dmy": " (day first)", "mdy": " (month first)", None: ""}[schema.time.date_order]
        zone = f" in {schema.time.zone}" if schema.time.zone else ""
        seconds = schema.tick or schema.interval
        interval = f", {'' if schema.tick else 'unevenly, about '}every {seconds:g} s" if seconds else ""
        time = " + ".join(schema.time.columns) + order + zone + interval
    key = " + ".join(schema.key_columns) or f"none, so it is one {'sensor' if schema.long else 'series'}"
    comma = " Decimal mark: comma." if schema.decimal == "," else ""
    return f"Time: {time}. Key: {key}.{comma} Shape: {' '.join(_shape(schema))}"


def warnings_on(stream: TunedStream, table: Table, readings: Readings) -> list[str]:
    """Return warnings that the sample may have been misread, or that the tuned lanes may be of little use.

    Each warning also tells the user what to do about it.
    """
    return [*_on_the_sample(stream.schema, table, readings), *_on_the_lanes(stream)]


def _shape(schema: Schema) -> Iterator[str]:
    if long := schema.long:
        quantities = "one quantity" if len(long.names) == 1 else f"{len(long.names):,} quantities"
        yield f"long, with {quantities} in {long.value}, named by {' + '.join(long.named_by)}."
        if long.words:
            yield f"Series of words pass through: {_listed(long.words)}."
    elif schema.numbers and Kind.NUMBER not in schema.held_kinds:
        yield "wide, with a column for each quantity."
    else:
        yield "a table of text, whose rows are no series."
    if around := [name for name in of_the_envelope(schema.names) if name in _others(schema)]:
        yield f"The envelope leaves as it came, with any numbers in it: {_listed(around)}."
    if on_change := [column.name for column in schema.numbers if column.on_change]:
        yield f"Reported on change: {_listed(on_change)}."


def _on_the_sample(schema: Schema, table: Table, readings: Readings) -> Iterator[str]:
    if schema.target:
        return
    if len(schema.columns) == 1 and not schema.numbers:
        yield "each line was read as one cell of text, so no number is cleaned. Check the format and the separator."
    elif holding := [column.name for column in schema.texts if _holds_decimals(table, column.name, column.kind)]:
        yield f"{_listed(holding)} holds numbers among text, and is not cleaned as numbers. Give each its own cell."
    around = of_the_envelope(table.names)
    if listing := [name for name in table.names if name not in around and _lists_numbers(table.column(name))]:
        yield (
            f"{_listed(listing)} holds numbers in lists, which pass through uncleaned. Only a JSON list of up to "
            f"{MOST_CHANNELS} plain numbers is cleaned."
        )
    if readings.times is not None and schema.measurements:
        repeated = 1 - len(numbered(readings.key_of_row, readings.times)[1]) / len(readings)
        if repeated > _MOST_REPEATED_TIMES:
            yield f"{repeated:.0%} of the rows repeat their sensor's time, so series may be mixed. Check --key."
    if schema.measurements and not schema.time:
        yield "no time was found, so a gap in time cannot be seen. If there is one, name it with --time."
    shares = readings.unreadable.sum(axis=1) / np.maximum((readings.table_rows >= 0).sum(axis=1), 1)
    if texts := [column.name for column, share in zip(schema.numbers, shares, strict=True) if share > _MOST_TEXT]:
        yield f"over {_MOST_TEXT:.0%} of the cells of {_listed(texts)} are text. The log shows what becomes of it."


def _on_the_lanes(stream: TunedStream) -> Iterator[str]:
    fast = stream.lanes["fast"]
    thorough = stream.lanes["thorough"]
    schema = stream.schema
    if not (schema.numbers or schema.target or thorough.steps):
        yield "there is nothing to clean. See what was found with: cleanlane inspect FILE"
    elif min(fast.failure, thorough.failure) >= _NO_GAIN and not schema.target:
        yield "the lanes do no better than doing nothing. See what was found with: cleanlane inspect FILE"
    if fast.is_copy:
        remedy = " A longer --budget or a larger sample may find a better thorough." if schema.measurements else ""
        yield f"no model did better than the rules, so there is one lane, and routing has nothing to choose.{remedy}"
    elif thorough.failure > fast.failure:
        yield "thorough is no better than fast. Give it a longer --budget, or a larger sample."


def _holds_decimals(table: Table, name: str, kind: Kind) -> bool:
    if kind is Kind.KEY:
        return False
    cells = as_text(table.column(name)).drop_null()[:_CELLS_TO_TEST].to_pylist()
    return (
        sum(bool(_HOLDS_A_DECIMAL.search(cell)) for cell in cells) > len(cells) / 2 and len(set(cells)) > _NAMES_SHOWN
    )


def _others(schema: Schema) -> set[str]:
    return {column.name for column in schema.columns if column.kind is Kind.OTHER}


def _lists_numbers(cells: Cells) -> bool:
    def has_a_number(cell: object) -> bool:
        if isinstance(cell, dict | list):
            return any(map(has_a_number, cell.values() if isinstance(cell, dict) else cell))
        return type(cell) in (int, float)

    return any(isinstance(cell, list) and has_a_number(cell) for cell in as_list(cells[:_CELLS_TO_TEST]))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(quoted, names[:_NAMES_SHOWN])) + more
