"""What several codecs need to read or write a file in parts."""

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
    """Cut chunks of text again, so that each ends with a row. `last_row_end` gives that place in a text, or 0."""
    rest = b""
    held = b""  # until the next is known, so that an unfinished last row comes with whole ones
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
    """The byte that ends this text's lines."""
    return b"\n" if b"\n" in text else b"\r"


def last_line_end(text: bytes) -> int:
    """For `whole_rows`, in a format that has one row on each line."""
    return text.rfind(newline_of(text)) + 1


class AppendingWriter:
    """For a format whose files can be put end to end."""

    def __init__(self, codec: Codec, file: IO[bytes]) -> None:
        self._codec = codec
        self._file = file

    def write(self, table: Table) -> None:
        """Add the table's rows."""
        self._file.write(self._codec.write(table))

    def finish(self) -> None:
        """Nothing is left to write."""


def with_columns(table: Table, names: Sequence[str]) -> Table:
    """The table with the columns that a file already has, in their order. Those that it lacks are empty.

    Raises `InputError` if the table has a further column, for which the file has no place.
    """
    if table.names == names:
        return table
    if new := [name for name in table.names if name not in names]:
        raise InputError(f"the field {quoted(new[0])} first comes far into the file. Write the result as .jsonl.")
    cells = {name: as_arrow(table.column(name)) for name in table.names}
    return ColumnTable({name: cells.get(name, pa.nulls(len(table))) for name in names})
