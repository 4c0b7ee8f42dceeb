"""InfluxDB's line protocol, which Telegraf writes. A line is a record of its measurement, tags, fields and time.

It is parsed here because a cleaned line must keep each token that did not change, and no library gives those.
"""

import re
from collections.abc import Collection, Iterator
from typing import IO, Any

from cleanlane.errors import InputError, quoted
from cleanlane.tables.codecs.base import Codec, FileWriter, LargeFile
from cleanlane.tables.codecs.streaming import AppendingWriter, last_line_end, whole_rows
from cleanlane.tables.encodings import to_utf8
from cleanlane.tables.limits import Limits
from cleanlane.tables.records import ORIGIN, RecordTable
from cleanlane.tables.skipped import CUT
from cleanlane.tables.table import Record, Skipped, Table

MEASUREMENT = "_measurement"  # this and the next: as in InfluxDB's CSV
TIME = "_time"

_NAME = r"(?:[^\\,= \n]|\\.)++"
_VALUE = r'"(?:[^"\\]|\\.)*+"|-?\d++[iu]|[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[tT](?:rue|RUE)?|[fF](?:alse|ALSE)?'
_TAG = re.compile(rf",({_NAME})=({_NAME})")
_FIELD = re.compile(rf"({_NAME})=({_VALUE})(?:,|$)", re.ASCII)
_LINE = re.compile(
    rf"(?P<measurement>(?:[^\\, #{{\[\n]|\\.)(?:[^\\, \n]|\\.)*+)(?P<tags>(?:,{_NAME}={_NAME})*+) +"
    rf"(?P<fields>{_NAME}=(?:{_VALUE})(?:,{_NAME}=(?:{_VALUE}))*)(?: +(?P<time>-?\d{{1,19}}))?\s*",
    re.ASCII,
)
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s*#[^\n]*\n)*+\s*([^\n]*)")
_SNIFFED_BYTES = 2**16
_ESCAPED = re.compile(r'\\([,= "\\])')


class LineProtocolCodec(Codec):
    """One point a line."""

    name = "LINE_PROTOCOL"
    media_types = ("text/x-influx-line-protocol", "application/x-influxdb-line-protocol")
    suffixes = (".lp", ".line")
    keeps_origins = True

    def recognises(self, body: bytes) -> bool:
        first = _FIRST_LINE.match(body, 0, _SNIFFED_BYTES)
        return bool(first and b"=" in first[1] and _LINE.fullmatch(first[1].decode(errors="replace")))

    def read(self, body: bytes, expected: Collection[str], limits: Limits) -> Table:
        limits.check("max_rows", body.count(b"\n") / 2)  # every other line may be empty
        limits.check("max_cells", body.count(b"=") / 2)
        records: list[Record] = []
        skipped = []
        lines = (body if body.isascii() else to_utf8(body)).decode().split("\n")
        for number, line in enumerate(lines, start=1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            limits.check("max_cell_bytes", len(line))
            record = _record_of(line.lstrip() if number == len(lines) else line.lstrip() + "\n")
            if number == len(lines) and records and _is_cut(record, records[-1]):
                skipped.append(Skipped(len(records), line, CUT))
            elif record:
                records.append(record)
            else:
                reason = (
                    f"row {number} is no line protocol: {quoted(line)}. Write it as: air,room=lab t=20.6 1709251200."
                )
                skipped.append(Skipped(len(records), line, reason))
        table = RecordTable(records, limits)
        table.skipped = skipped
        return table

    def write(self, table: Table) -> bytes:
        if not isinstance(table, RecordTable) or not all(type(one.get(ORIGIN)) is str for one in table.records):
            raise InputError("only rows that came as line protocol can be written so. Ask for CSV, JSON or Parquet.")
        lines = list(filter(None, map(_line_of, table.records)))
        return "".join(line if line[-1] == "\n" or len(lines) == 1 else line + "\n" for line in lines).encode()

    def read_parts(self, file: LargeFile, expected: Collection[str], limits: Limits) -> Iterator[Table]:
        for lines in whole_rows(file.chunks, last_line_end, limits):
            yield self.read(lines, expected, limits)

    def file_writer(self, file: IO[bytes]) -> FileWriter:
        return AppendingWriter(self, file)


def series_columns(table: Table) -> tuple[str, ...]:
    """The measurement and the tags, if the table came as line protocol."""
    lines = (record.get(ORIGIN) for record in table.records) if isinstance(table, RecordTable) else ()
    matches = filter(None, (_LINE.match(line) for line in lines if isinstance(line, str)))
    tag_sets = {match["tags"] for match in matches}
    tags = {_unescaped(name) for tag_set in tag_sets for name, _ in _TAG.findall(tag_set)}
    return tuple(name for name in table.names if name == MEASUREMENT or name in tags) if tag_sets else ()


def _record_of(line: str) -> Record | None:
    match = _LINE.fullmatch(line)
    if not match:
        return None
    pairs = [(name, _unescaped(value)) for name, value in _TAG.findall(match["tags"])]
    pairs += [(name, _value_of(token)) for name, token in _FIELD.findall(match["fields"])]
    record: Record = {MEASUREMENT: _unescaped(match["measurement"])}
    record.update((_unescaped(name), value) for name, value in pairs)
    if len(record) <= len(pairs):  # a name comes twice
        return None
    if match["time"]:
        record[TIME] = int(match["time"])
    record[ORIGIN] = line
    return record


def _is_cut(last: Record | None, before: Record) -> bool:
    """A line that is cut in its last field or in its time is still valid."""
    return last is None or len(str(last.get(TIME, ""))) < len(str(before.get(TIME, "")))


def _line_of(record: Record) -> str:
    """The line as it came, with the record's fields and time. An emptied field is left out; so is a line of none."""
    origin: str = record[ORIGIN]
    match = _LINE.fullmatch(origin)
    assert match
    others = dict(record)
    for name in (MEASUREMENT, ORIGIN, TIME, *(_unescaped(name) for name, _ in _TAG.findall(match["tags"]))):
        others.pop(name, None)
    fields = []
    for name, token in _FIELD.findall(match["fields"]):
        value = others.pop(_unescaped(name), None)
        if value is not None:
            fields.append(f"{name}={token if value == _value_of(token) else _token_of(value, like=token)}")
    for name, value in others.items():
        if value is not None:
            escaped = re.sub(r"([,= ])", r"\\\1", name)
            fields.append(f"{escaped}={_token_of(value, like='0i')}")
    if not fields:
        return ""
    rest = origin[match.end("fields") :]
    if match["time"]:
        rest = rest.replace(match["time"], str(record[TIME]))
    return origin[: match.start("fields")] + ",".join(fields) + rest


def _value_of(token: str) -> Any:
    if token[0] == '"':
        return _unescaped(token[1:-1])
    if token[0] in "tTfF":
        return token[0] in "tT"
    return int(token[:-1]) if token[-1] in "iu" else float(token)


def _token_of(value: Any, like: str) -> str:
    """In the type of the token `like`, since InfluxDB refuses a field that changes its type."""
    if isinstance(value, str) or like[0] == '"':
        return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
    return f"{round(value)}{like[-1]}" if like[-1] in "iu" else repr(float(value))


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(r"\1", text) if "\\" in text else text
