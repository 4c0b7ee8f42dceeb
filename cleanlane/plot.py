"""Plots one sensor's readings with their flags and repairs, for `Result.plot`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cleanlane.arrays import Bytes, Floats
from cleanlane.errors import InputError, quoted, suggest
from cleanlane.faults import FLAG_WORDS, Flag
from cleanlane.io.cells.times import as_numbers
from cleanlane.io.table import Table
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.changelog.long_tables import by_quantity
from cleanlane.schema.model import Schema

_COLUMNS_SHOWN = 6
_MARKS = {Flag.SUSPECT: "#E69F00", Flag.REPAIRED: "#0072B2", Flag.BAD: "#D55E00"}  # Okabe and Ito's colours


@rc_context({"date.converter": "concise"})
def plot_flags(
    raw: Table,
    changes: Changes,
    schema: Schema,
    flags: dict[str, Bytes],
    columns: Sequence[str] | None,
    key: str | None,
) -> Figure:
    """Return a figure of one sensor's raw readings with flags and repairs marked, in one panel per column.

    If `key` is None, the sensor with the most suspect, repaired or bad values is shown. If `columns` is None, the
    sensor's six columns with the most such values are shown.
    """
    readings = schema.read(raw)
    names = schema.locate(raw)
    if schema.long:
        of_values = flags[names[schema.long.value]]
        names = {column.name: column.name for column in schema.numbers}
        flags = dict(
            zip(names, np.where(readings.table_rows < 0, Flag.MISSING, of_values[readings.table_rows]), strict=True)
        )
        changes = by_quantity(changes, readings, schema)
    lines = {names[c.name]: line for line, c in enumerate(schema.numbers) if names.get(c.name) in flags}
    if not lines:
        raise InputError("the batch has no cleaned numbers to plot. See `changes` for its text.")
    for name in columns or ():
        if name not in lines:
            raise InputError(f"{quoted(name)} is no cleaned column of numbers. {suggest(name, lines)}")
    is_marked = {name: np.isin(flags[name], list(_MARKS)) for name in columns or lines}
    if key is None:
        marks_of_row = np.sum([*is_marked.values()], axis=0)
        key = readings.keys[np.bincount(readings.key_of_row, marks_of_row).argmax()]
    key = str(key)
    if key not in readings.keys:
        raise InputError(f"the batch has no sensor {quoted(key)}. {suggest(key, readings.keys)}")

    rows = np.flatnonzero(readings.key_of_row == readings.keys.index(key))
    x_values: Any = rows
    if readings.times is not None:
        rows = rows[np.argsort(readings.times[rows], kind="stable")]
        x_values = readings.times[rows]
        if schema.time_speller(raw) is not as_numbers:
            x_values = (x_values * 1e3).astype("datetime64[ms]")
    most_marked = sorted(lines, key=lambda name: -is_marked.get(name, np.zeros(len(readings)))[rows].sum())
    shown = columns or [name for name in lines if name in most_marked[:_COLUMNS_SHOWN]]

    figure, panels = pyplot.subplots(
        len(shown), sharex=True, squeeze=False, figsize=(10, 0.8 + 1.6 * len(shown)), layout="constrained"
    )
    parts = dict(changes.by_column())
    for axes, name in zip(panels[:, 0], shown, strict=True):
        part = parts.get(name, slice(0))
        repairs = np.full(len(readings), np.nan)
        repairs[changes.row[part]] = changes.new[part]
        _draw(axes, x_values, readings.values[lines[name], rows], repairs[rows], flags[name][rows])
        axes.set_ylabel(name, parse_math=False)
    panels[0, 0].set_title(key, loc="left", parse_math=False)
    panels[0, 0].legend(ncols=4, frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    pyplot.close(figure)  # or a notebook would show it twice
    return figure


def _draw(axes: Axes, x_values: Any, given: Floats, repairs: Floats, flags: Bytes) -> None:
    """Draw one column's raw values as a line, with a dot at each suspect value, bad value and repair.

    The y-axis is scaled to the values that can be trusted. A raw value far outside their range is drawn at the edge.
    """
    cleaned = np.where(flags == Flag.REPAIRED, repairs, np.where(np.isin(flags, list(_MARKS)), np.nan, given))
    trusted = cleaned[~np.isnan(cleaned)]
    reach = np.ptp(trusted) if trusted.size else 0
    if reach:
        given = np.clip(given, trusted.min() - reach, trusted.max() + reach)
    axes.plot(x_values, given, color="#555555", linewidth=0.7, label="as it came")
    for flag, colour in _MARKS.items():
        marked = flags == flag
        values = repairs if flag is Flag.REPAIRED else given
        axes.plot(x_values[marked], values[marked], ".", color=colour, markersize=4, label=FLAG_WORDS[flag])
