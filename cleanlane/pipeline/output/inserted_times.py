"""Writes the time of an inserted row, which starts as a copy of the row after it."""

from bisect import bisect_right

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Floats, Ints
from cleanlane.io.cells.instants import EPOCH_UNIT_BOUNDS, SPREADSHEET_EPOCH, is_number, is_spreadsheet_day
from cleanlane.io.cells.time_parts import parts_of_seconds
from cleanlane.io.cells.times import CLOCK, INSTANT, TimeFormat, seconds_as_iso
from cleanlane.io.table import Patch, Table, as_arrow, as_text
from cleanlane.schema.model import Schema


def with_earlier_times(table: Table, schema: Schema, rows: Ints, seconds: Floats) -> Table:
    """Return the table with the time of each of the given `rows` moved earlier by its entry in `seconds`.

    A numeric time keeps its unit, and a date in text is rewritten in ISO 8601. A table without its time columns is
    returned as it is.
    """
    names = schema.locate(table)
    time = schema.time
    if time is None or not all(name in names for name in time.columns):
        return table  # the rows' times travel outside the table's columns
    own = [names[name] for name in time.columns]
    copies = table.take(rows)
    times = time.read(copies, own) - seconds
    zone = "" if time.is_local(copies, own) else "Z"
    place = np.full(len(table), -1)
    place[rows] = np.arange(len(rows))
    for part, name in time.names_by_part(own).items():
        if part not in (INSTANT, CLOCK):
            table = table.patched({name: Patch(rows, parts_of_seconds(times)[part])})
            continue
        if part == CLOCK:
            cells = pa.array([text.partition("T")[2] for text in seconds_as_iso(times, zone)])
        else:
            cells = _instants(as_arrow(copies.column(name)), times, zone, time)
        table = table.with_cells(name, cells.take(pa.array(place, mask=place < 0)))
    return table


def _instants(like: pa.Array, times: Floats, zone: str, time: TimeFormat) -> pa.Array:
    has_only_the_date = len(time.columns) > 1
    times = times // 86400 * 86400 if has_only_the_date else times
    if pa.types.is_temporal(like.type):
        return pa.array(np.round(times * 1e6).astype("datetime64[us]")).cast(like.type, safe=False)
    first = next(filter(None, as_text(like).to_pylist()), "")
    texts = seconds_as_iso(times, zone)
    if time.compact:
        digits = sum(map(str.isdigit, first))
        return pa.array([int("".join(filter(str.isdigit, text))[:digits]) for text in texts])
    if not is_number(first):
        return pa.array([text.partition("T")[0] for text in texts] if has_only_the_date else texts)
    if time.counts_days and is_spreadsheet_day(first):
        return pa.array((times / 86400 + SPREADSHEET_EPOCH).round(8))
    per_second = 1000 ** bisect_right(EPOCH_UNIT_BOUNDS, abs(float(first)))
    if per_second == 1 and (times % 1).any() and not pa.types.is_integer(like.type):
        return pa.array(times.round(6))
    return pa.array([round(moment * 1000) * per_second // 1000 for moment in times.tolist()])
