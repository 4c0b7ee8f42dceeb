"""The functions and classes that several codecs share to read or write a file in parts."""

from collections.abc import Callable, Iterator, Sequence
from typing import IO

import pyarrow as pa

from cleanlane.errors import InputError, quoted
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.codecs.base import Codec
from cleanlane.io.encodings import recode_wide_chunks
from cleanlane.io.limits import Limits
from cleanlane.io.table import Table, as_arrow


def whole_rows(chunks: Iterator[bytes], last_row_end: Callable[[bytes], int], limits: Limits) -> Iterator[bytes]:
    """Regroup a file's chunks of text, and yield blocks that each end at the end of a row.

    `last_row_end` must return the offset just after the last complete row in a text, or 0 if there is none. An
    unfinished row at the end of the file is part of the last block.
    """
    rest = b""
    held = b""  # Each block is held back until the next is known, so that an unfinished last row comes with whole rows.
    for chunk in recode_wide_chunks(chunks):
        text = rest + chunk
        limits.check("max_body_bytes", len(text))
        cut = last_row_end(text)
        if text[:cut].strip():
            if held:
                yield held
            held = text[:cut]
        rest = text[cut:]
    if held or rest.strip():
        yield held + rest


def newline_of(text: bytes) -> bytes:
    """Return the byte that ends the text's lines: a line feed if the text has one, or else a carriage return."""
    return b"\n" if b"\n" in text else b"\r"


def last_line_end(text: bytes) -> int:
    """Return the offset just after the last line break in `text`, or 0 if there is none.

    A format with one row on each line passes this function to `whole_rows`.
    """
    return text.rfind(newline_of(text)) + 1


class AppendingWriter:
    """Writes several tables into one file by encoding each table and appending its bytes.

    This suits a format whose files can be concatenated, such as JSON Lines.
    """

    def __init__(self, codec: Codec, file: IO[bytes]) -> None:
        self._codec = codec
        self._file = file

    def write(self, table: Table) -> None:
        """Encode the table's rows and append them to the file."""
        self._file.write(self._codec.write(table))

    def finish(self) -> None:
        """Do nothing, because the file is already complete after each `write`."""


def with_columns(table: Table, names: Sequence[str]) -> Table:
    """Return the table with exactly the columns `names`, in that order, so that it can be appended to a file.

    A column that the table lacks is filled with nulls. Raises `InputError` if the table has a column that is not in
    `names`, since the file has no place for that column.
    """
    if table.names == names:
        return table
    if new := [name for name in table.names if name not in names]:
        raise InputError(f"the field {quoted(new[0])} first comes far into the file. Write the result as .jsonl.")
    cells = {name: as_arrow(table.column(name)) for name in table.names}
    return ColumnTable({name: cells.get(name, pa.nulls(len(table))) for name in names})
