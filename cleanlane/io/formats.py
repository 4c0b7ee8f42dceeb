"""Reading and writing tables in any of the formats that `codecs` registers."""

import os
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any

from cleanlane.errors import InputError, located
from cleanlane.io.codecs import CODECS, codec_for
from cleanlane.io.codecs.base import Codec, ReadOnlyCodec
from cleanlane.io.codecs.json import plain_reading as plain_reading
from cleanlane.io.codecs.json import read_document
from cleanlane.io.codecs.senml import with_absolute_times
from cleanlane.io.gzip_input import read_within, unpack
from cleanlane.io.limits import DEFAULT_LIMITS, FileLimits, Limits
from cleanlane.io.record_table import ORIGIN, RecordTable
from cleanlane.io.skipped_lines import check_skipped
from cleanlane.io.table import Record, Table

NO_ROWS = "it has no rows. Give a file with a header and at least one row."


class _RegisteredFormats(type):
    """Lets `Format` be used like an enumeration, whose members are the registered codecs that have a media type."""

    def __iter__(cls) -> Iterator["Format"]:
        return (_format_of(codec) for codec in CODECS if codec.media_types)

    def __getattr__(cls, name: str) -> "Format":
        for format in cls:
            if format.name == name:
                setattr(cls, name, format)  # spares the next look-up
                return format
        raise AttributeError(name)


class Format(str, metaclass=_RegisteredFormats):
    """A format that is read and written. It is a string, its media type, and there is one instance for each.

    >>> Format("text/csv") is Format.CSV
    True
    >>> [format.name for format in Format]
    ['CSV', 'JSON', 'JSON_LINES', 'PARQUET', 'LINE_PROTOCOL', 'SENML']
    """

    codec: Codec
    name: str
    value: str  # the media type, as a plain string

    def __new__(cls, media_type: str) -> "Format":
        for format in Format:
            if format == media_type:
                return format
        raise ValueError(f"{media_type!r} is not a valid Format")

    def __reduce__(self) -> tuple[Any, ...]:
        return Format, (self.value,)

    def __repr__(self) -> str:
        return f"Format.{self.name}"


_INSTANCES: dict[Codec, Format] = {}


def _format_of(codec: Codec) -> Format:
    """The one instance for a codec."""
    if codec not in _INSTANCES:
        format = str.__new__(Format, codec.media_types[0])
        format.codec = codec
        format.name = codec.name
        format.value = codec.media_types[0]
        _INSTANCES.setdefault(codec, format)  # another thread may have come first
    return _INSTANCES[codec]


def format_of_media_type(header: str) -> Format | None:
    """The format that a Content-Type names, if it is one of ours."""
    media_type = header.partition(";")[0].strip().lower()
    for codec in CODECS:
        if media_type in codec.media_types:
            return _format_of(codec)
    return None


def format_of_name(path: Path, table: Table | None = None) -> Format:
    """The format to write a file in: the one that its ending names, or else CSV.

    A `table` that came as line protocol or SenML stays so, unless the ending names some other kind of file.
    """
    named = next((format for format in Format if path.suffix.lower() in format.codec.suffixes), None)
    origin = table.records[0].get(ORIGIN) if isinstance(table, RecordTable) and table.records else None
    own = origin and (Format.LINE_PROTOCOL if isinstance(origin, str) else Format.SENML)
    if own and (named is None or (named is Format.JSON and named.name in own.codec.is_a_form_of)):
        return own
    return named or Format.CSV


def open_body(body: bytes, declared: Format | None, limits: Limits) -> tuple[bytes, Format]:
    """A body out of any gzip, with its format. A workbook, like any format that is only read, comes out as CSV."""
    content = unpack(body, limits)
    codec = _choose_codec(content, declared)
    if isinstance(codec, ReadOnlyCodec):
        return codec.to_csv(content, limits), Format.CSV
    return content, _format_of(codec)


def read_body(
    body: bytes,
    declared: Format | None = None,
    expected: Collection[str] = (),
    limits: Limits = DEFAULT_LIMITS,
    *,
    skips_bad_rows: bool = False,
    sent: float | None = None,
) -> Table:
    """Parse the body of a request or a message. `expected` are the column names that it probably has.

    Relative times count from `sent`, in seconds since 1970, or else from now.
    """
    table = read_content(body, declared, expected, limits, skips_bad_rows=skips_bad_rows)
    return with_absolute_times(table, sent or time.time())


def read_content(
    body: bytes, declared: Format | None, expected: Collection[str], limits: Limits, *, skips_bad_rows: bool
) -> Table:
    """Parse a body whose time of sending is not known, as a file's is not. Relative times stay as they are."""
    content = unpack(body, limits)
    table = _choose_codec(content, declared).read(content, expected, limits)
    return check_skipped(table, skips_bad_rows=skips_bad_rows)


def _choose_codec(content: bytes, declared: Format | None) -> Codec:
    """The declared format's, or else the one that recognises the content. A read-only format cannot be declared."""
    if declared is None:
        return codec_for(content)
    for codec in CODECS:
        if (not codec.media_types or declared.name in codec.is_a_form_of) and codec.recognises(content):
            return codec
    return declared.codec


def read_json(body: bytes, format: Format, limits: Limits) -> Record | list[Record]:
    """An unpacked body as records. A JSON object is one reading, and is not put in a list."""
    if format is Format.JSON:
        return read_document(body, limits)
    return format.codec.read(body, (), limits).to_records()


def write_table(table: Table, format: Format) -> bytes:
    """The table as the body of a file or a message."""
    return format.codec.write(table)


def read_file(path: Path, limits: Limits = DEFAULT_LIMITS, *, skips_bad_rows: bool = False) -> Table:
    """Read a whole file in any of the formats; `-` is standard input."""
    limits = FileLimits.of(limits)
    with located(name_of(path)):
        try:
            with open_input(path) as source:
                limits.check("max_body_bytes", os.fstat(source.fileno()).st_size)
                body = read_within(source, limits)
        except OSError as error:
            raise InputError(f"{error.strerror}. Give the path of a CSV, JSON, Parquet or .xlsx file.") from None
        table = read_content(body, None, (), limits, skips_bad_rows=skips_bad_rows)
        if not len(table):
            raise InputError(NO_ROWS)
        return table


def open_input(path: Path) -> AbstractContextManager[IO[bytes]]:
    """Open a file for reading; `-` is standard input, which is left open afterwards."""
    return nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")


def name_of(path: Path) -> str:
    """What to call an input file in a message."""
    return "standard input" if str(path) == "-" else str(path)
