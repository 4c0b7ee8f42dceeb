"""The codec for CSV and other delimited text.

The parser itself is in `io/csv/delimited.py`. That parser also reads a stream's excerpt, the sample rows that are
stored with a tuning.
"""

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
    """The codec for delimited text with a header line, such as CSV or tab-separated values."""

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
        """Yield a large CSV file's rows as a series of tables.

        Each part is parsed with the file's header put in front of it. The header is all the lines above the file's
        first row, until a later header line among the rows replaces it.
        """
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
    """Return the last header line that was found among the table's rows, or None if there is none.

    A logger may write a new header after a restart, and the columns may then be different.
    """
    for skipped in reversed(table.skipped):
        if skipped.reason == HEADER and 2 * sum(name in skipped.text for name in table.names) > len(table.names):
            return skipped.text.encode() + b"\n"
    return None


def _last_row_end(text: bytes) -> int:
    """Return the offset just after the last complete CSV row in `text`, or 0 if there is none.

    A line break ends a row only if an even number of quotes come before it. Otherwise it lies inside a quoted cell.
    """
    newline = newline_of(text)
    end = text.rfind(newline) + 1
    quotes = text.count(b'"', 0, end)
    while quotes % 2:
        previous_end = text.rfind(newline, 0, end - 1) + 1
        quotes -= text.count(b'"', previous_end, end)
        end = previous_end
    return end


class _CsvWriter:
    """Writes several tables into one CSV file, under a single header.

    The first table fixes the file's columns. A later table with a new column raises `InputError`.
    """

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
