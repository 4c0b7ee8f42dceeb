"""Reads and writes tables in any format that is registered in `cleanlane.io.codecs`."""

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
    """The metaclass that lets `Format` be used like an enumeration.

    The members are the registered codecs that have a media type. The metaclass provides iteration over them, and
    look-ups such as `Format.CSV`.
    """

    def __iter__(cls) -> Iterator["Format"]:
        return (_format_of(codec) for codec in CODECS if codec.media_types)

    def __getattr__(cls, name: str) -> "Format":
        for format in cls:
            if format.name == name:
                setattr(cls, name, format)  # spares the next look-up
                return format
        raise AttributeError(name)


class Format(str, metaclass=_RegisteredFormats):
    """A data format that cleanlane can both read and write, such as `Format.CSV`.

    A `Format` is a string whose value is the format's media type. There is one instance for each format.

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
    """Return the single `Format` instance for a codec, and create it on first use."""
    if codec not in _INSTANCES:
        format = str.__new__(Format, codec.media_types[0])
        format.codec = codec
        format.name = codec.name
        format.value = codec.media_types[0]
        _INSTANCES.setdefault(codec, format)  # another thread may have come first
    return _INSTANCES[codec]


def format_of_media_type(header: str) -> Format | None:
    """Return the format that a Content-Type header names, or None if no codec has that media type."""
    media_type = header.partition(";")[0].strip().lower()
    for codec in CODECS:
        if media_type in codec.media_types:
            return _format_of(codec)
    return None


def format_of_name(path: Path, table: Table | None = None) -> Format:
    """Return the format in which to write the file at `path`: the one that its suffix names, or else CSV.

    If `table` was read from line protocol or SenML, it keeps that format unless the suffix names another one. SenML is
    a form of JSON, so it is also kept for the suffix `.json`.
    """
    named = next((format for format in Format if path.suffix.lower() in format.codec.suffixes), None)
    origin = table.records[0].get(ORIGIN) if isinstance(table, RecordTable) and table.records else None
    own = origin and (Format.LINE_PROTOCOL if isinstance(origin, str) else Format.SENML)
    if own and (named is None or (named is Format.JSON and named.name in own.codec.is_a_form_of)):
        return own
    return named or Format.CSV


def open_body(body: bytes, declared: Format | None, limits: Limits) -> tuple[bytes, Format]:
    """Decompress a request's or a message's body if it is gzip, and return the content with its format.

    `declared` is the format that the sender named, or None to detect the format from the content. A read-only format,
    such as an Excel workbook, is converted and returned as CSV.
    """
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
    """Parse the body of a request or a message, and return it as a table.

    `declared` is the format that the sender named, or None to detect the format. `expected` holds the column names that
    the body probably has. A damaged row raises `InputError`, unless `skips_bad_rows` is set.

    SenML's relative times are counted from `sent`, in seconds since 1970, or from now if `sent` is not given.
    """
    table = read_content(body, declared, expected, limits, skips_bad_rows=skips_bad_rows)
    return with_absolute_times(table, sent or time.time())


def read_content(
    body: bytes, declared: Format | None, expected: Collection[str], limits: Limits, *, skips_bad_rows: bool
) -> Table:
    """Parse a body whose time of sending is unknown, such as a file's content, and return it as a table.

    `declared` is the format that the sender named, or None to detect the format. `expected` holds the column names that
    the body probably has. A damaged row raises `InputError`, unless `skips_bad_rows` is set. SenML's times that are
    relative to the time of sending stay relative.
    """
    content = unpack(body, limits)
    table = _choose_codec(content, declared).read(content, expected, limits)
    return check_skipped(table, skips_bad_rows=skips_bad_rows)


def _choose_codec(content: bytes, declared: Format | None) -> Codec:
    """Return the codec that should read `content`, given the format that the sender declared, if any.

    With no declared format, the content decides. Otherwise the declared format's codec is used, with two exceptions
    that are recognised by their content. One is a read-only format such as XLSX, which cannot be declared. The other is
    a special form of the declared format, as SenML is of JSON.
    """
    if declared is None:
        return codec_for(content)
    for codec in CODECS:
        if (not codec.media_types or declared.name in codec.is_a_form_of) and codec.recognises(content):
            return codec
    return declared.codec


def read_json(body: bytes, format: Format, limits: Limits) -> Record | list[Record]:
    """Parse a decompressed body in the given format, and return its rows as a list of dictionaries.

    A JSON body that is a single object is one reading. That object is returned alone, and not in a list.
    """
    if format is Format.JSON:
        return read_document(body, limits)
    return format.codec.read(body, (), limits).to_records()


def write_table(table: Table, format: Format) -> bytes:
    """Encode the table in the given format, and return the bytes for a file or a message."""
    return format.codec.write(table)


def read_file(path: Path, limits: Limits = DEFAULT_LIMITS, *, skips_bad_rows: bool = False) -> Table:
    """Read a whole file in any supported format, and return it as a table.

    The path `-` means standard input. Raises `InputError` if the file cannot be read or has no rows.
    """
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
    """Return a context manager that gives the file at `path`, open for reading bytes.

    The path `-` means standard input, which is left open afterwards.
    """
    return nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")


def name_of(path: Path) -> str:
    """Return the name of an input file for use in messages: its path, or "standard input" for `-`."""
    return "standard input" if str(path) == "-" else str(path)
