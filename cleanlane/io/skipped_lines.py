"""Handles the input lines that do not become rows of a table, such as comments and damaged rows.

Each skipped line is reported in the change log, with its text.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from cleanlane.errors import InputError, RowsError
from cleanlane.io.table import Skipped, Table, spell

Result = TypeVar("Result")

# The routine reasons to skip a line. A logger writes such lines in normal use, so they never cause a batch to be
# refused.
HEADER = "a header in the middle of the rows"
COMMENT = "a comment"
EVENT = "an event, and no reading"
CUT = "cut short, as when a logger is still writing or loses power"
_ROUTINE = (HEADER, COMMENT, EVENT, CUT)
_REMEDY = 'To pass over such rows, give --bad-rows skip, or set bad_rows = "skip" for the stream.'


def check_skipped(table: Table, *, skips_bad_rows: bool) -> Table:
    """Return the table, or raise `InputError` for the first bad row among its skipped lines.

    Routine lines, such as comments and repeated headers, are never bad rows. Bad rows are tolerated if `skips_bad_rows`
    is set and the table has at least one good row.
    """
    for skipped in table.skipped:
        if skipped.reason not in _ROUTINE and not (skips_bad_rows and len(table)):
            raise InputError(f"{skipped.reason} {_REMEDY}" if len(table) else skipped.reason)
    return table


def read_skipping(table: Table, read: Callable[[Table], Result], *, skips_bad_rows: bool) -> tuple[Table, Result]:
    """Call `read` on the table, drop the rows that it cannot read, and retry until it succeeds.

    `read` names the unreadable rows by raising `RowsError`. The result is the remaining table and the value that `read`
    returned for it. The dropped rows are listed in that table's `skipped`.

    Raises `InputError` if no row can be read. Without `skips_bad_rows`, any bad row raises it too, but a logger's event
    message is not a bad row.
    """
    while True:
        try:
            return table, read(table)
        except RowsError as error:
            if len(error.reasons) == len(table):
                raise
            table = check_skipped(_without(table, error), skips_bad_rows=skips_bad_rows)


def _without(table: Table, error: RowsError) -> Table:
    rows = np.array(sorted(error.reasons))
    skipped = list(table.skipped)
    for row, record in zip(rows.tolist(), table.take(rows).to_records(), strict=True):
        words = [text for text in map(spell, record.values()) if text]
        is_event = len(words) == 1 < len(record) and words[0].lstrip("#*-=<[ ")[:1].isalpha()
        reason = EVENT if is_event else f"row {row + 1}, {error.reasons[row]}"
        skipped.append(Skipped(row, spell(record) or "", reason))
    rest = table.take(np.delete(np.arange(len(table)), rows))
    rest.skipped = [one._replace(row=one.row - int(rows.searchsorted(one.row))) for one in skipped]
    return rest
