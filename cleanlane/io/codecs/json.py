"""The codec for a JSON body that is one object or an array of objects.

The codec for JSON Lines uses this module's parsing and checks too.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import IO, Any

from cleanlane.errors import InputError, quoted
from cleanlane.io.codecs.base import Codec, FileWriter
from cleanlane.io.encodings import encoding_of, to_utf8
from cleanlane.io.json import strict_json
from cleanlane.io.limits import Limits
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Record, Table

_SNIFFED_BYTES = 256
_LONGEST_PLAIN_READING = 4096  # In bytes. A body this short is too small for the limits on rows and cells to matter.
_CELLS_PER_CONTAINER = 6  # an empty list or object takes about the memory of this many cells


class JsonCodec(Codec):
    """The codec for JSON, in which an object is one reading and an array of objects is a batch."""

    name = "JSON"
    media_types = ("application/json", "text/json")
    suffixes = (".json",)

    def recognises(self, body: bytes) -> bool:
        return first_character(body) in (b"{", b"[")

    def read(self, body: bytes, expected: Collection[str], limits: Limits) -> Table:
        content = read_document(body, limits)
        return RecordTable(content if isinstance(content, list) else [content], limits)

    def write(self, table: Table) -> bytes:
        return strict_json.dumps_array(table.record_slices())

    def file_writer(self, file: IO[bytes]) -> FileWriter:
        return _ArrayWriter(file)


def first_character(body: bytes) -> bytes:
    """Return the body's first byte that is not whitespace, a byte order mark or a zero byte of UTF-16.

    The result is empty if the first 256 bytes have no such byte.
    """
    return body[:_SNIFFED_BYTES].translate(None, b"\0\xff\xfe").removeprefix(b"\xef\xbb\xbf").lstrip()[:1]


def plain_reading(body: bytes, limits: Limits) -> Record | None:
    """Parse a body that is one short, flat JSON object, or return None for any other body.

    This is the fast path for most messages. Such an object needs no checks of its size or nesting.
    """
    is_short = len(body) <= min(limits.max_cell_bytes, limits.max_body_bytes, _LONGEST_PLAIN_READING)
    if is_short and body[:1] == b"{" and body.count(b"{") == 1 and b"[" not in body:
        with suppress(ValueError):
            return strict_json.loads(body)
    return None


def read_document(body: bytes, limits: Limits) -> Record | list[Record]:
    """Parse a JSON body, and return one reading as a dictionary or an array of readings as a list.

    Raises `InputError` if the body is invalid or over the limits, or if a reading is not an object.
    """
    text = JsonText(body, limits)
    content = text.parse(text.body, "the text")
    text.check_rows(content if isinstance(content, list) else [content])
    return content


class JsonText:
    """A JSON body in UTF-8, with the methods that parse it and check it against the limits.

    The constructor makes the checks that come before parsing, and `check_rows` makes those that come after.
    """

    def __init__(self, body: bytes, limits: Limits) -> None:
        """Convert a JSON body to UTF-8, and estimate its size before it is parsed.

        Raises `TooLargeError` if the parsed body would take too much memory.
        """
        self.body = body if encoding_of(body) == "utf-8" else to_utf8(body)
        self._limits = limits
        self._containers = self.body.count(b"{") + self.body.count(b"[")  # at most, since strings may hold brackets
        if len(self.body) > limits.max_rows:
            self._check_estimated_size()

    def parse(self, text: bytes, place: str) -> Any:
        """Parse `text`, which is the whole JSON body or one line of it, and return the value.

        Raises `InputError` if the text is invalid. The message calls the text `place`, such as "row 3". If the text is
        an array, the message names the broken row instead.
        """
        try:
            return strict_json.loads(text)
        except RecursionError:
            raise self._limits.refusal("max_nesting") from None
        except json.JSONDecodeError as error:
            if error.doc.lstrip().startswith("["):
                place = f"row {_row_at(error.doc, error.pos)}"
            cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        except UnicodeError:
            cause = "it is not UTF-8"
        except ValueError as error:
            cause = str(error)
        raise InputError(f"{place} is not valid JSON: {cause}. Send an object, an array of objects, or JSON Lines.")

    def check_rows(self, rows: list[Any]) -> None:
        """Raise `InputError` if a parsed row is nested too deeply, holds too long a string, or is not an object."""
        may_be_too_deep = self._containers - len(rows) >= self._limits.max_nesting
        if may_be_too_deep or len(self.body) > self._limits.max_cell_bytes:
            self._check_depth_and_texts(rows)
        for number, row in enumerate(rows, start=1):
            if not isinstance(row, dict):
                raise InputError(f'row {number} is {quoted(row)}, not an object. Send readings such as {{"t": 21.5}}.')

    def _check_estimated_size(self) -> None:
        """Raise `TooLargeError` if the body's commas and brackets suggest that it has too many cells.

        Twice `max_cells` is allowed, since the estimate is rough.
        """
        cells = self.body.count(b",") + _CELLS_PER_CONTAINER * self._containers
        if cells > 2 * self._limits.most("max_cells"):
            has_too_many_rows = self.body.count(b"}") > self._limits.most("max_rows")
            raise self._limits.refusal("max_rows" if has_too_many_rows else "max_cells")

    def _check_depth_and_texts(self, rows: list[Any]) -> None:
        containers = [row for row in rows if isinstance(row, dict | list)]
        for _ in range(self._limits.max_nesting):
            next_level = []
            longest_text = 0
            for container in containers:
                for item in container.values() if type(container) is dict else container:
                    kind = type(item)
                    if kind is str and len(item) > longest_text:
                        longest_text = len(item)
                    elif kind is dict or kind is list:
                        next_level.append(item)
            self._limits.check("max_cell_bytes", longest_text)
            if not next_level:
                return
            containers = next_level
        raise self._limits.refusal("max_nesting")


def _row_at(array: str, position: int) -> int:
    """Return the number, counted from 1, of the element of a broken JSON array that contains `position`.

    `position` is a character offset into the text `array`.
    """
    decoder = json.JSONDecoder()
    row = 1
    at = array.index("[") + 1
    while True:
        while at < position and array[at] in ", \t\r\n":
            at += 1
        try:
            _, at = decoder.raw_decode(array, at)
        except ValueError:
            return row
        if at >= position:
            return row
        row += 1


class _ArrayWriter:
    """Writes the rows of several tables into one file, as a single JSON array."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._has_rows = False

    def write(self, table: Table) -> None:
        if len(table):
            array = strict_json.dumps_array(table.record_slices())
            self._file.write(b"," if self._has_rows else b"[")
            self._file.write(array[1:-1])
            self._has_rows = True

    def finish(self) -> None:
        self._file.write(b"]" if self._has_rows else b"[]")
