"""Rounds each repair to its column's precision, and keeps it within the range and the values that the user allows."""

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.schema.batch_reader import sensor_columns
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings


def conform(values: Floats, column: Ints, schema: Schema) -> Floats:
    """Return repaired values rounded to their columns' precision, and clipped to their declared ranges.

    `column` has each value's index in `schema.numbers`. In a column with a list of allowed values, the nearest allowed
    value is taken.
    """
    scale, low, high, _ = schema.rules.take(column, axis=1)
    with np.errstate(over="ignore"):
        rounded = np.round(values * scale) / scale + 0.0  # adding 0.0 turns -0.0 into 0.0
    values = np.minimum(np.maximum(np.where(np.isinf(rounded), values, rounded), low), high)
    for line, number in enumerate(schema.numbers):
        if number.allowed:
            own = (column == line) & ~np.isnan(values)
            allowed = np.array(number.allowed, dtype=np.float64)
            values[own] = allowed[np.abs(values[own, None] - allowed).argmin(axis=1)]
    return values


def outgoing(new: Floats, given: Floats, is_open: Mask, line: int, schema: Schema) -> Floats:
    """Return one column's values as they will be output, with its repairs rounded and clipped.

    `new` has the values after the steps, `given` has them as they came, and `line` is the column's index in
    `schema.numbers`. A cell keeps its given value unless `is_open` marks it and the column's repairs are applied.
    """
    is_repaired = is_open & schema.is_repaired[line] & (new != given)
    return np.where(is_repaired, conform(new, np.full(len(new), line), schema), given)


def conform_to_sensors(values: Floats, column: Ints, row: Ints, readings: Readings, schema: Schema) -> Floats:
    """Round and clip repaired values for each sensor that has its own precision or range, and return the values.

    `values` is changed in place. `column` and `row` give each value's cell in `readings`.
    """
    for line, rows, own in sensor_columns(readings, schema):
        if (is_own := (column == line) & (readings.key_of_row[row] == readings.key_of_row[rows[0]])).any():
            rounded = values[is_own] if own.decimals is None else values[is_own].round(own.decimals) + 0.0
            low = -np.inf if own.min is None else own.min
            values[is_own] = rounded.clip(low, own.max)
    return values
