"""Aligns a user's table of true values with the sample, and checks that it really holds the sample's values."""

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.errors import InputError, located, quoted
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.table import Table, as_arrow
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings

_MOST_CODES = 5  # A column of the truth with at most so many values may hold flags. QARTOD has five.
_FEWEST_VALUES = 20  # The sample's column must have so many distinct values, for the truth's few to count as flags.
_FAR = 1.0  # times the width of the middle 90% of the truth
_MOST_TEXT = 0.5  # of a column's cells


def aligned_truth(truth: Table, table: Table, schema: Schema) -> Table:
    """Return the table of true values with the sample's column names, after checking that it fits the sample.

    Columns are matched by name. If some names are missing and the number of columns is the same, they are matched by
    position. Raises `InputError` if the rows differ, a column is missing, or the values cannot be the sample's true
    ones.
    """
    if len(truth) != len(table):
        raise InputError(
            f"the truth has {len(truth):,} rows and the sample {len(table):,}. Give the same rows, in the same order."
        )
    names = schema.locate(truth)
    if len(names) < len(schema.names) == len(truth.names):
        names = dict(zip(schema.names, truth.names, strict=True))
    for column in (*(schema.sent_numbers if schema.long else schema.measurements), *schema.texts):
        if column.name not in names:
            raise InputError(
                f"the truth has no column {quoted(column.name)}. "
                "Give it the sample's columns; an empty cell is not scored."
            )
    columns = {ours: as_arrow(table.column(theirs)) for ours, theirs in schema.locate(table).items()}
    columns = {name: cells for name, cells in columns.items() if schema.time and name in schema.time.columns}
    aligned = ColumnTable(columns | {ours: as_arrow(truth.column(theirs)) for ours, theirs in names.items()})
    with located("the truth"):
        if schema.measurements:
            _check_rows(aligned, table, schema)
            _check_values(schema.read(aligned), schema.read(table), schema)
    return aligned


def _check_rows(truth: Table, table: Table, schema: Schema) -> None:
    true = schema.places(truth)
    given = schema.places(table)
    differs = np.array(true.keys)[true.key_of_row] != np.array(given.keys)[given.key_of_row]
    if true.times is not None and given.times is not None:
        differs |= true.times != given.times
    if differs.any():
        raise InputError(
            f"row {differs.argmax() + 1} has another sensor or time than that row of the sample. "
            "Give the same rows, in the same order."
        )


def _check_values(true: Readings, given: Readings, schema: Schema) -> None:
    """Raise `InputError` if the values in `true` cannot be the true values of the sample's readings, `given`.

    That is so if a column holds mostly text or only flag codes, or if most columns lie far from the sample. One distant
    column among several is allowed, since a column may be wrong throughout the sample.
    """
    far = []
    for line, column in enumerate(schema.measurements):
        both = np.flatnonzero(~np.isnan(true.values[line]) & ~np.isnan(given.values[line]))
        if true.unreadable[line].mean() > _MOST_TEXT:
            row = true.table_rows[line, true.unreadable[line].argmax()]
            raise InputError(f"row {row + 1} has text in {quoted(column.name)}, as most do. Give the true numbers.")
        if not len(both):
            continue
        own = true.values[line, both]
        sent = given.values[line, both]
        worst = int(np.argmax(np.abs(own - sent) >= np.median(np.abs(own - sent))))
        example = (
            f"row {true.table_rows[line, both[worst]] + 1} has {own[worst]:g} in {quoted(column.name)}, "
            f"where the sample has {sent[worst]:g}"
        )
        if _are_codes(own, sent):
            raise InputError(
                f"{example}. That column has only flags, and no readings. "
                "Give the true values, or give periods with their verdicts as --labels."
            )
        if np.median(np.abs(own - sent)) > _FAR * np.ptp(np.quantile(own, [0.05, 0.95])):
            far.append(example)
    if len(far) > len(schema.measurements) / 2:
        raise InputError(f"{far[0]}, and most cells are as far apart. Check its units, and that it is the right file.")


def _are_codes(true: Floats, sent: Floats) -> bool:
    codes = np.unique(true)
    is_few = len(codes) <= _MOST_CODES and len(np.unique(sent)) >= _FEWEST_VALUES
    return bool(is_few and (codes == codes.round()).all() and np.mean(true == sent) < 0.5)
