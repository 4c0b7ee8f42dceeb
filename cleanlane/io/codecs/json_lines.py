"""The codec for JSON Lines, which has one JSON object on each line."""

import io
import re
from collections.abc import Collection, Iterator
from typing import IO, Any

from cleanlane.errors import InputError, TooLargeError
from cleanlane.io.codecs.base import Codec, FileWriter, LargeFile
from cleanlane.io.codecs.json import JsonText, first_character
from cleanlane.io.codecs.streaming import AppendingWriter, last_line_end, whole_rows
from cleanlane.io.json import strict_json
from cleanlane.io.limits import Limits
from cleanlane.io.record_table import RecordTable
from cleanlane.io.skipped_lines import COMMENT, CUT
from cleanlane.io.slices import SLICE_BYTES
from cleanlane.io.table import Skipped, Table

_COMMENTS = re.compile(rb"(\xef\xbb\xbf)?(?:\s*+(?:#|//)[^\n]*+\n)++")


class JsonLinesCodec(Codec):
    """The codec for JSON Lines, in which each line is a JSON object with one reading.

    Empty lines are ignored. Comments and lines of invalid JSON are listed in the table's `skipped`.
    """

    name = "JSON_LINES"
    media_types = (
        "application/x-ndjson",
        "application/ndjson",
        "application/jsonl",
        "application/x-jsonl",
        "application/jsonlines",
        "application/x-jsonlines",
    )
    suffixes = (".jsonl", ".ndjson")

    def recognises(self, body: bytes) -> bool:
        """Return whether a body looks like JSON Lines.

        The first line must start with `{` and end with `}`, and more text must follow it. If the body starts with
        comment lines, the text after them need only start with `{`.
        """
        if comments := _COMMENTS.match(body):
            return first_character(body[comments.end() :]) == b"{"
        if first_character(body) != b"{":
            return False
        first_line, _, rest = body.strip().replace(b"\r", b"\n", 1).partition(b"\n")
        return bool(rest) and first_line.rstrip(b"\0\r\t ").endswith(b"}")

    def read(self, body: bytes, expected: Collection[str], limits: Limits) -> Table:
        text = JsonText(body, limits)
        if len(text.body) > limits.max_rows:
            limits.check("max_rows", text.body.count(b"\n") / 2)  # every other line may be empty
        rows: list[Any] = []
        skipped = []
        for number, line in enumerate(_lines_of(text.body), start=1):
            try:
                if line.strip():
                    rows.append(text.parse(line, f"row {number}"))
            except TooLargeError:
                raise
            except InputError as error:
                reason = str(error)
                if _COMMENTS.match(line + b"\n"):
                    reason = COMMENT
                elif rows and text.body.endswith(line) and line.startswith(b"{") and not line.endswith(b"}"):
                    reason = CUT
                skipped.append(Skipped(len(rows), line.decode(errors="replace"), reason))
        text.check_rows(rows)
        table = RecordTable(rows, limits)
        table.skipped = skipped
        return table

    def write(self, table: Table) -> bytes:
        lines = io.BytesIO()
        for records in table.record_slices():
            lines.writelines([strict_json.dumps(record) + b"\n" for record in records])
        return lines.getvalue()

    def read_parts(self, file: LargeFile, expected: Collection[str], limits: Limits) -> Iterator[Table]:
        for lines in whole_rows(file.chunks, last_line_end, limits):
            yield self.read(lines, expected, limits)

    def file_writer(self, file: IO[bytes]) -> FileWriter:
        return AppendingWriter(self, file)


def _lines_of(body: bytes) -> Iterator[bytes]:
    """Yield the same lines as `body.splitlines()`, but split the body a slice at a time.

    Other threads can run between the slices.
    """
    start = 0
    while start < len(body):
        newline = body.find(b"\n", start + SLICE_BYTES)
        end = len(body) if newline == -1 else newline + 1
        yield from body[start:end].splitlines()
        start = end
