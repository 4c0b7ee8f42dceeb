"""Puts the cleaned pieces of a batch with several kinds of device back into the order in which its rows came."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.formats import Format
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Record, Table, as_arrow
from cleanlane.pipeline.changelog.changes import Changes


class CleanedPiece(NamedTuple):
    """The cleaned rows and the change log of one kind of device, from a batch that mixes several kinds."""

    rows: Ints  # the index in the batch of each of the piece's raw rows
    changes: Changes
    cleaned: Table


def interleaved_rows(pieces: Sequence[CleanedPiece], format: Format) -> Table:
    """Return the cleaned rows of a mixed batch's pieces as one table, in the batch's original order.

    Each piece holds one kind of device. In JSON, no row gets the fields of another kind.
    """
    places = []
    for rows, changes, cleaned in pieces:
        kept = np.delete(np.arange(len(cleaned) + len(changes.dropped) - len(changes.inserted)), changes.dropped)
        places.append(rows[np.sort(np.array([*kept, *(one.row for one in changes.inserted)], dtype=np.int64))])
    tables = [piece.cleaned for piece in pieces]
    records = [
        record for one in tables for record in (one.records if isinstance(one, RecordTable) else one.to_records())
    ]
    table = RecordTable([records[row] for row in np.argsort(np.concatenate(places), kind="stable").tolist()])
    if format in (Format.CSV, Format.PARQUET):
        return ColumnTable({name: as_arrow(table.column(name)) for name in table.names})
    return table


def interleaved_log(logs: Sequence[tuple[Ints, list[Record]]], first_row: int = 0) -> list[Record]:
    """Merge the log records of a mixed batch's pieces into one list, renumbered and sorted by the batch's rows.

    Each item of `logs` pairs the batch indexes of a piece's rows with that piece's records. `first_row` is added to
    each row number.
    """
    entries = [
        entry | {"row": first_row + int(rows[min(entry["row"], len(rows) - 1)])} for rows, log in logs for entry in log
    ]
    return sorted(entries, key=lambda entry: entry["row"])
