"""CSV and its relatives. The parser is in `io/csv/delimited.py`, which also serves a stream's excerpt."""

from collections.abc import Collection, Iterator
from typing import IO

from cleanlane.io.codecs.base import Codec, FileWriter, LargeFile
from cleanlane.io.codecs.streaming import newline_of, whole_rows, with_columns
from cleanlane.io.csv.delimited import header_line, read_delimited, write_delimited
from cleanlane.io.csv.header_search import header_of
from cleanlane.io.limits import Limits
from cleanlane.io.skipped_lines import HEADER
from cleanlane.io.table import Table


class CsvCodec(Codec):
    """Delimited text with a header."""

    name = "CSV"
    media_types = ("text/csv", "application/csv", "text/tab-separated-values")
    suffixes = (".csv",)

    def recognises(self, body: bytes) -> bool:
        return True  # CSV has no signature

    def read(self, body: bytes, expected: Collection[str], limits: Limits) -> Table:
        return read_delimited(body, expected, limits)

    def write(self, table: Table) -> bytes:
        return write_delimited(table)

    def read_parts(self, file: LargeFile, expected: Collection[str], limits: Limits) -> Iterator[Table]:
        """Each part is read with the lines that stand above the file's first row, or with a later header."""
        header = None
        for rows in whole_rows(file.chunks, _last_row_end, limits):
            if header is None:
                header = header_of(rows, expected)
                rows = rows.removeprefix(header)
            if rows.strip():
                table = self.read(header + rows, expected, limits)
                yield table
                header = _latest_header(table) or header

    def file_writer(self, file: IO[bytes]) -> FileWriter:
        return _CsvWriter(file)


def _latest_header(table: Table) -> bytes | None:
    """The last line of names among the rows. After a restart, the columns may be others."""
    for skipped in reversed(table.skipped):
        if skipped.reason == HEADER and 2 * sum(name in skipped.text for name in table.names) > len(table.names):
            return skipped.text.encode() + b"\n"
    return None


def _last_row_end(text: bytes) -> int:
    """The end of the last line that has an even number of quotes before it, and so is not inside a cell."""
    newline = newline_of(text)
    end = text.rfind(newline) + 1
    quotes = text.count(b'"', 0, end)
    while quotes % 2:
        previous_end = text.rfind(newline, 0, end - 1) + 1
        quotes -= text.count(b'"', previous_end, end)
        end = previous_end
    return end


class _CsvWriter:
    """The first table settles the columns."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._names: list[str] | None = None

    def write(self, table: Table) -> None:
        if self._names is None:
            self._names = table.names
            self._file.write(write_delimited(table))
        else:
            body = write_delimited(with_columns(table, self._names))
            self._file.write(body.removeprefix(header_line(tuple(self._names))))

    def finish(self) -> None:
        pass
