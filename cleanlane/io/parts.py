"""Reads and writes a file in parts, so that the file may be larger than memory."""

import gzip
import io
import zlib
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from cleanlane.errors import InputError, located, quoted
from cleanlane.io.codecs import codec_for
from cleanlane.io.codecs.base import LargeFile
from cleanlane.io.formats import Format, name_of, open_input, read_content
from cleanlane.io.gzip_input import GZIP_SIGNATURE
from cleanlane.io.limits import FileLimits, Limits
from cleanlane.io.skipped_lines import check_skipped
from cleanlane.io.table import Table

PART_BYTES = 8 * 2**20


def read_parts(
    path: Path, expected: Collection[str], limits: Limits, part_bytes: int = PART_BYTES, *, skips_bad_rows: bool = False
) -> Iterator[Table]:
    """Yield a file's rows as a series of tables, each from about `part_bytes` bytes of the file.

    If the file's codec cannot split the file, the whole file is yielded as one table. `expected` holds the column names
    that the file probably has.
    """
    try:
        with open_input(path) as source:
            for part in _read_parts(source, path, expected, FileLimits.of(limits), part_bytes):
                yield check_skipped(part, skips_bad_rows=skips_bad_rows)
    except (OSError, EOFError, zlib.error, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it cannot be read to its end ({quoted(error, 120)})"
        raise InputError(f"{cause}. Give the path of a whole CSV, JSON, Parquet or .xlsx file.") from None


def located_parts(
    path: Path, expected: Collection[str], limits: Limits, *, skips_bad_rows: bool
) -> Iterator[tuple[str, Table]]:
    """Yield each non-empty part of a file as a pair: a description of where the part starts, and its table.

    The description is for error messages, such as "data.csv, counting after its first 1,000 rows". Row numbers in an
    error count from that place.
    """
    parts = read_parts(path, expected, limits, skips_bad_rows=skips_bad_rows)
    rows = 0
    while True:
        place = f"{name_of(path)}, counting after its first {rows:,} rows" if rows else name_of(path)
        with located(place):
            part = next(parts, None)
        if part is None:
            return
        if len(part):
            yield place, part
        rows += len(part)


def _read_parts(source: Any, path: Path, expected: Collection[str], limits: Limits, part_bytes: int) -> Iterator[Table]:
    is_gzip = source.peek(len(GZIP_SIGNATURE)).startswith(GZIP_SIGNATURE)
    if is_gzip:
        source = gzip.GzipFile(fileobj=source)
    first = source.read(part_bytes)
    if len(first) < part_bytes:
        yield read_content(first, None, expected, limits, skips_bad_rows=True)
        return

    has_random_access = not is_gzip and str(path) != "-" and path.is_file()
    file = LargeFile(
        chunks=chain([first], iter(lambda: source.read(part_bytes), b"")),
        path=path if has_random_access else None,
    )
    parts = codec_for(first).read_parts(file, expected, limits)
    if parts is None:
        yield read_content(_joined(file.chunks, limits), None, expected, limits, skips_bad_rows=True)
    else:
        yield from parts


def _joined(chunks: Iterator[bytes], limits: Limits) -> bytes:
    whole = io.BytesIO()
    for chunk in chunks:
        whole.write(chunk)
        limits.check("max_body_bytes", whole.tell())
    return whole.getvalue()


class PartWriter:
    """Writes several tables, one after another, into a single file of a given format."""

    def __init__(self, file: IO[bytes], format: Format) -> None:
        self._writer = format.codec.file_writer(file)

    def write(self, table: Table) -> None:
        """Append the table's rows to the file.

        Some formats, such as CSV, fix their columns with the first table. They raise `InputError` if a later table has
        a new column.
        """
        self._writer.write(table)

    def finish(self) -> None:
        """Write whatever the format still needs to complete the file. Call this once, after the last table."""
        self._writer.finish()
