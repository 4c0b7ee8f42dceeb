"""Streams a table of any length as an HTTP response, either as a JSON array or as CSV."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Annotated, Literal

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Depends, Query, Request
from fastapi.responses import StreamingResponse
from pyarrow import csv

from cleanlane.io.formats import Format
from cleanlane.pipeline.changelog.records import as_plain_text
from service.http.negotiation import accepted_format

_RECORDS_AT_ONCE = 2000


def _wants_csv(
    request: Request,
    format: Annotated[Literal["json", "csv"] | None, Query(description="It stands in for Accept, in a link.")] = None,
) -> bool:
    return format == "csv" if format else accepted_format(request.headers.get("accept", "")) is Format.CSV


WantsCsv = Annotated[bool, Depends(_wants_csv)]


def table_answer(
    name: str, fields: Sequence[str], pieces: Iterable[pa.Table], *, as_csv: bool, headers: Mapping[str, str] = {}
) -> StreamingResponse:
    """Return a response that streams the pieces of a table as they are produced, as one JSON array or as CSV.

    `fields` are the columns of the CSV, which a browser saves as `<name>.csv`.
    """
    if not as_csv:
        return StreamingResponse(_as_json(pieces), headers=headers, media_type=Format.JSON)
    headers = {**headers, "Content-Disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(_as_csv(fields, pieces), headers=headers, media_type=Format.CSV)


def in_pieces(records: Iterator[Mapping[str, object]]) -> Iterator[pa.Table]:
    """Return an iterator that lazily groups records into Arrow tables of up to 2,000 rows, for `table_answer`."""
    return map(pa.Table.from_pylist, iter(lambda: list(islice(records, _RECORDS_AT_ONCE)), []))


def _as_json(pieces: Iterable[pa.Table]) -> Iterator[bytes]:
    yield b"["
    for number, piece in enumerate(filter(len, pieces)):
        yield b"," * bool(number) + orjson.dumps(piece.to_pylist())[1:-1]
    yield b"]"


def _as_csv(fields: Sequence[str], pieces: Iterable[pa.Table]) -> Iterator[bytes]:
    yield ",".join(fields).encode() + b"\n"
    for piece in pieces:
        written = io.BytesIO()
        columns = [_kept_as_text(piece[field]) for field in fields]
        csv.write_csv(pa.table(columns, names=fields), written, csv.WriteOptions(include_header=False))
        yield written.getvalue()


def _kept_as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if cells.type != pa.string() or not pc.any(pc.match_substring_regex(cells, r"[=+@]|^[^\d]*-")).as_py():
        return cells
    distinct = cells.combine_chunks().dictionary_encode()
    return pa.array(map(as_plain_text, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices)
