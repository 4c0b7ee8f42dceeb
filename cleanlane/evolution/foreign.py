"""Tells a batch whose schema has changed from a foreign batch, which belongs to some other stream."""

from collections.abc import Collection, Sequence, Set

import numpy as np

from cleanlane.errors import ForeignError, quoted
from cleanlane.io.table import Record, Table
from cleanlane.schema.model import Schema
from cleanlane.workspace.versions import Change

_NAMES_SHOWN = 5
_LONGEST_NAME_SHOWN = 30  # characters


def defining_columns(schema: Schema) -> list[str]:
    """Return the names of the columns that identify a batch as this stream's, which are normally its numeric columns.

    A batch must have at least one of these columns, unless the batch has a column that was added after tuning.
    """
    columns = schema.sent_numbers if schema.measurements or schema.long else (schema.cleanable or schema.columns)
    return [column.name for column in columns]


def is_same_stream(schema: Schema, matched: set[str], renames: Sequence[Change], unknown_count: int) -> bool:
    """Return whether a batch with changed columns still belongs to the stream that has this schema.

    `matched` holds the known columns that the batch has by name, and `renames` holds the renames that were found.
    `unknown_count` is the number of the batch's names that the stream does not know. The defining columns are those
    that identify the stream's batches, normally its numeric columns. A rename is sure if it is accepted without asking
    the user, and doubtful otherwise. The batch belongs to the stream in each of three cases:

    1. A matched column is a defining column, or was added since tuning.
    2. A defining column is surely renamed, and at least half of the unknown names are sure renames.
    3. Some column is matched or surely renamed, and every defining column is renamed, even if doubtfully.
    """
    defining = set(defining_columns(schema))
    if matched & defining or matched - set(schema.names):
        return True
    surely_renamed = {change.old for change in renames if not change.is_doubtful}
    if surely_renamed & defining and 2 * len(surely_renamed) >= unknown_count:
        return True
    return bool(matched or surely_renamed) and defining <= {change.old for change in renames}


def is_foreign_reading(reading: Record, known_names: Set[str]) -> bool:
    """Return whether a single reading has neither a field that the stream knows nor any number.

    Such a reading measures nothing. Any value with a digit in it counts as a number.
    """
    return known_names.isdisjoint(reading) and not _holds_a_number(reading)


def is_foreign_table(table: Table, known_names: Collection[str]) -> bool:
    """Return whether a batch has neither a column that the stream knows nor any number in its first row."""
    is_unknown = set(table.names).isdisjoint(known_names)
    return is_unknown and not _holds_a_number(table.take(np.arange(min(len(table), 1))).to_records())


def _holds_a_number(cell: object) -> bool:
    if isinstance(cell, dict | list):
        return any(map(_holds_a_number, cell.values() if isinstance(cell, dict) else cell))
    return not isinstance(cell, bool) and cell is not None and any(map(str.isdigit, str(cell)))


def foreign_error(schema: Schema, sent: Sequence[str]) -> ForeignError:
    """Return the error that refuses a batch with the columns `sent` because it belongs to some other stream.

    The message lists some of the columns that the stream expects, and some that the batch has.
    """
    return ForeignError(
        f"it has none of this stream's measurements ({_listed(defining_columns(schema))}), by name or by values; "
        f"its columns are {_listed(sent) or 'none'}. Check the names and the stream, or tune a stream for it."
    )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(quoted(name, _LONGEST_NAME_SHOWN) for name in names[:_NAMES_SHOWN])
    return f"{shown}, ..." if len(names) > _NAMES_SHOWN else shown
