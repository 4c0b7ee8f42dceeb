"""Helpers that build request bodies and files for tests: Excel workbooks, and batches with mangled bytes."""

import gzip
import io

import openpyxl
import pandas as pd
from hypothesis import strategies as st


def workbook(**sheets):
    """Return the bytes of an .xlsx file. Each keyword names a sheet, and its value is that sheet's list of rows."""
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


_FRAME = pd.DataFrame(
    {"time": ["2025-01-01T00:00", "2025-01-01T01:00", "2025-01-01T02:00"], "sensor": "a", "wind": [2.5, None, 2.7]}
)
_TEXTS = [_FRAME.to_csv(index=False), _FRAME.to_json(orient="records"), _FRAME.to_json(orient="records", lines=True)]
# Text comes three times, since a mangled binary body seldom gets past its first check.
_BODIES = [text.encode() for text in _TEXTS] * 3 + [
    _FRAME.to_parquet(),
    gzip.compress(_TEXTS[0].encode(), mtime=0),
    _TEXTS[0].encode("utf-16"),
    workbook(data=[list(_FRAME), *_FRAME.astype(object).fillna("").to_numpy().tolist()]),
]
_PIECES = [
    *(bytes([byte]) for byte in b'",;\n\r\t{}[]:\0\xff-.e'),
    b"1e999",
    b"9" * 30,
    b"null",
    b"\\ud800",
    b"[1]",
    b'{"a":1}',
]


@st.composite
def _mangled(draw):
    """Draw a valid request body, and overwrite, delete or insert bytes at up to three places in it."""
    body = bytearray(draw(st.sampled_from(_BODIES)))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(body)))
        piece = draw(st.sampled_from(_PIECES) | st.binary(max_size=4))
        replaced = draw(st.sampled_from([0, len(piece), 3, 20]))
        body[at : at + replaced] = piece
    return bytes(body)


mangled_bodies = st.one_of(_mangled(), _mangled(), _mangled(), st.binary())
