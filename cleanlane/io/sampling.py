"""Takes a sample of bounded size from a file of any size."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cleanlane.errors import InputError
from cleanlane.io.arrow_table import ColumnTable, joined_end_to_end
from cleanlane.io.formats import NO_ROWS, name_of
from cleanlane.io.limits import Limits
from cleanlane.io.parts import located_parts
from cleanlane.io.table import Table

SAMPLE_PARTS = 5
_LEAST_WHOLE_PART = 0.9  # A part is full if it has at least this share of the first part's row count.


class FileSample(NamedTuple):
    """A table of some or all of a file's rows, together with the number of rows in the whole file."""

    table: Table
    rows_in_file: int


def sample_file(path: Path, limits: Limits, *, skips_bad_rows: bool) -> FileSample:
    """Return a sample of a file's rows, with the number of rows in the whole file.

    A small file is returned whole. A large file is sampled in blocks of consecutive rows, which are spread from its
    start to its end. Raises `InputError` if the file has no rows.
    """
    sample = sample_parts(part for _, part in located_parts(path, (), limits, skips_bad_rows=skips_bad_rows))
    if not sample.rows_in_file:
        raise InputError(f"{name_of(path)}: {NO_ROWS}")
    return sample


def sample_parts(parts: Iterable[Table]) -> FileSample:
    """Join up to `SAMPLE_PARTS` evenly spread parts of a file into one sample, and count the rows of all parts.

    A part is a table of consecutive rows. The number of parts is not known beforehand, so up to twice `SAMPLE_PARTS` of
    them are held in memory.
    """
    held: list[Table] = []
    stride = 1
    rows = 0
    for number, part in enumerate(parts):
        rows += len(part)
        if number % stride == 0:
            held.append(part)
        if len(held) == 2 * SAMPLE_PARTS:
            held = held[::2]
            stride *= 2
    if len(held) > SAMPLE_PARTS and len(held[-1]) < _LEAST_WHOLE_PART * len(held[0]):
        held.pop()  # Drop the file's short last part, so that the sample's size does not depend on the file's size.
    chosen = np.linspace(0, len(held) - 1, min(len(held), SAMPLE_PARTS)).round().astype(int)
    return FileSample(_joined([held[position] for position in chosen]), rows)


def _joined(parts: Sequence[Table]) -> Table:
    """Concatenate parts of a file into one table, which keeps their column types and their skipped lines.

    Arrow column types are kept only if all parts have the same columns.
    """
    if len(parts) == 1:
        return parts[0]
    if parts and all(isinstance(part, ColumnTable) and part.names == parts[0].names for part in parts):
        whole: Table = ColumnTable.from_arrow(pa.Table.from_batches([part.to_arrow() for part in parts]))
    else:
        whole = joined_end_to_end(parts)
    starts = np.cumsum([0, *map(len, parts)]).tolist()
    whole.skipped = [
        line._replace(row=start + line.row) for start, part in zip(starts, parts, strict=False) for line in part.skipped
    ]
    return whole
