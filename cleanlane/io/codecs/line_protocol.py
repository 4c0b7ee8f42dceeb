"""The codec for InfluxDB's line protocol, which Telegraf writes.

Each line becomes a record of its measurement, tags, fields and time. The module has its own parser, because a cleaned
line must keep the text of each value that did not change, and no library returns that text.
"""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import IO, Any

from cleanlane.errors import InputError, quoted
from cleanlane.io.codecs.base import Codec, FileWriter, LargeFile
from cleanlane.io.codecs.streaming import AppendingWriter, last_line_end, whole_rows
from cleanlane.io.encodings import to_utf8
from cleanlane.io.limits import Limits
from cleanlane.io.record_table import ORIGIN, RecordTable
from cleanlane.io.skipped_lines import CUT
from cleanlane.io.table import Record, Skipped, Table

MEASUREMENT = "_measurement"  # This column name and the next are those of InfluxDB's CSV.
TIME = "_time"
_AS_A_FIELD = "::field"  # The suffix for a field's column when a tag has the same name, as in InfluxQL.
_FLAG = "_flag"
_EMPTIED = '"missing"'  # The flag that is written for an emptied field when the stream has flags turned off.

_NAME = r"(?:[^\\,= \n]|\\.)++"
_FLOAT = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_VALUE = rf'"(?:[^"\\]|\\.)*+"|-?\d{{1,20}}[iu]|{_FLOAT}|[tT](?:rue|RUE)?|[fF](?:alse|ALSE)?'
_TAG = re.compile(rf",({_NAME})=({_NAME})")
_FIELD = re.compile(rf"({_NAME})=({_VALUE})(?:,|$)", re.ASCII)
_LINE = re.compile(
    rf"(?P<measurement>(?:[^\\, #{{\[\n]|\\.)(?:[^\\, \n]|\\.)*+)(?P<tags>(?:,{_NAME}={_NAME})*+) +"
    rf"(?P<fields>{_NAME}=(?:{_VALUE})(?:,{_NAME}=(?:{_VALUE}))*+)(?: +(?P<time>-?\d{{1,19}}))?\s*",
    re.ASCII,
)
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s*#[^\n]*\n)*+\s*([^\n]*)")
_SNIFFED_BYTES = 2**16
_ESCAPED = re.compile(r'\\([,= "\\])')


class LineProtocolCodec(Codec):
    """The codec for InfluxDB's line protocol, in which each line is one point and becomes one row.

    The codec can write only rows that it has read, because it edits the original line.
    """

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
        lines = list(map(_line_of, table.records))
        return "".join(line if line[-1] == "\n" or len(lines) == 1 else line + "\n" for line in lines).encode()

    def read_parts(self, file: LargeFile, expected: Collection[str], limits: Limits) -> Iterator[Table]:
        for lines in whole_rows(file.chunks, last_line_end, limits):
            yield self.read(lines, expected, limits)

    def file_writer(self, file: IO[bytes]) -> FileWriter:
        return AppendingWriter(self, file)


def series_columns(table: Table) -> tuple[str, ...]:
    """Return the names of the measurement column and the tag columns of a table read from line protocol.

    Together these columns identify an InfluxDB series. The result is empty for a table from any other format.
    """
    lines = (record.get(ORIGIN) for record in table.records) if isinstance(table, RecordTable) else ()
    matches = filter(None, (_LINE.match(line) for line in lines if isinstance(line, str)))
    tag_sets = {match["tags"] for match in matches}
    tags = {_unescaped(name) for tag_set in tag_sets for name, _ in _TAG.findall(tag_set)}
    return tuple(name for name in table.names if name == MEASUREMENT or name in tags) if tag_sets else ()


def _record_of(line: str) -> Record | None:
    match = _LINE.fullmatch(line)
    if not match:
        return None
    tags = _TAG.findall(match["tags"])
    fields = _FIELD.findall(match["fields"])
    record: Record = {MEASUREMENT: _unescaped(match["measurement"])}
    record.update((_unescaped(name), _unescaped(value)) for name, value in tags)
    taken = {*record, TIME, ORIGIN}
    record.update((_column_of(name, taken), _value_of(token)) for name, token in fields)
    if len(record) <= len(tags) + len(fields):  # a tag or a field comes twice
        return None
    if match["time"]:
        record[TIME] = int(match["time"])
    record[ORIGIN] = line
    return record


def _column_of(field: str, taken: Collection[str]) -> str:
    """Return the column name for a field of line protocol, which is the field's unescaped name.

    `taken` holds the names that the line uses for other things, such as its tags. A name among those gets the suffix
    `::field`.
    """
    name = _unescaped(field)
    return name + _AS_A_FIELD if name in taken else name


def _is_cut(last: Record | None, before: Record) -> bool:
    """Return whether the final line of a body, which has no line break, seems to have been cut short.

    `last` is that line's record, or None if the line is invalid, which counts as cut short. A valid line counts as cut
    short if its timestamp has fewer digits than that of the previous record, `before`.
    """
    return last is None or (TIME in last and len(str(last[TIME])) < len(str(before.get(TIME, ""))))


def _line_of(record: Record) -> str:
    """Return the record's original line of line protocol, updated with the record's current fields and time.

    Line protocol has no empty value, so a field that cleaning has emptied is left out, and `<field>_flag` is always
    written instead. The flag keeps the line valid. If an earlier write of the same point had a number in that field,
    InfluxDB still holds the number, and the flag warns against it.
    """
    origin: str = record[ORIGIN]
    match = _LINE.fullmatch(origin)
    assert match
    tags = [_unescaped(name) for name, _ in _TAG.findall(match["tags"])]
    taken = {MEASUREMENT, ORIGIN, TIME, *tags}
    sent = {_column_of(name, taken): (name, token) for name, token in _FIELD.findall(match["fields"])}
    added = [column for column in record if column not in taken and column not in sent]
    flags = dict.fromkeys(column for column in added if column.endswith(_FLAG) and column.removesuffix(_FLAG) in record)
    # A renamed column keeps its place in the record, so the names that have gone pair up with those that have come.
    gone = [column for column in (*tags, *sent) if column not in record]
    renamed = dict(zip(gone, (column for column in added if column not in flags), strict=False))
    tokens: dict[str, str | None] = {}
    for column, (name, token) in sent.items():
        value = record.get(renamed.get(column, column))
        if value != _value_of(token):
            token = None if value is None else _token_of(value, like=token)
        tokens[_escaped(renamed[column]) if column in renamed else name] = token
    emptied = [name for name, token in tokens.items() if token is None]
    for column in flags:
        if record[column] is not None:
            tokens.setdefault(*_flag_field(column, record[column]))
    for name in emptied:
        tokens.setdefault(name + _FLAG, _EMPTIED)
    fields = ",".join(f"{name}={token}" for name, token in tokens.items() if token)
    rest = origin[match.end("fields") :]
    if match["time"]:
        rest = rest.replace(match["time"], str(record[TIME]))
    return origin[: match.start("fields")] + fields + rest


@lru_cache(maxsize=4096)
def _flag_field(column: str, flag: str | int) -> tuple[str, str]:
    """Return the escaped field name and the value's text with which a flag is written in line protocol.

    The result is cached, because every line repeats the same few flags.
    """
    return _escaped(column.replace(_AS_A_FIELD + _FLAG, _FLAG)), _token_of(flag, like="0i")


def _value_of(token: str) -> Any:
    if token[0] == '"':
        return _unescaped(token[1:-1])
    if token[0] in "tTfF":
        return token[0] in "tT"
    return int(token[:-1]) if token[-1] in "iu" else float(token)


def _token_of(value: Any, like: str) -> str:
    """Return a value as line protocol text, in the same type as the existing field value `like`.

    For example, 21.6 is written as `22i` if `like` is `20i`, since InfluxDB refuses a field that changes its type. A
    string is always written as a quoted string.
    """
    if isinstance(value, str) or like[0] == '"':
        return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
    return f"{round(value)}{like[-1]}" if like[-1] in "iu" else repr(float(value))


def _escaped(name: str) -> str:
    return re.sub(r"([,= ])", r"\\\1", name)


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(r"\1", text) if "\\" in text else text
