"""Taking a table out of gzip or out of a workbook, without unpacking more than the limits allow."""

import csv
import datetime
import gzip
import io
import re
import zipfile
import zlib
from typing import IO, Any

from cleanlane.errors import InputError, quoted
from cleanlane.tables.limits import Limits
from cleanlane.tables.table import spell

_GZIP, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_CHUNK = 2**20
_CELL_PLACE = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]*)(\d+)""")


def is_workbook(body: bytes) -> bool:
    """Whether `unpack` will make CSV of it."""
    return body.startswith(_ZIP)


def is_packed(body: bytes) -> bool:
    """Whether it may hold far more than its size."""
    return body.startswith((_GZIP, _ZIP, b"PAR1"))


def unpack(body: bytes, limits: Limits) -> bytes:
    """The body itself, or what is inside it."""
    limits.check("max_body_bytes", len(body))
    if body.startswith(_GZIP):
        try:
            body = read_within(gzip.GzipFile(fileobj=io.BytesIO(body)), limits)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"this gzip is damaged or cut short ({error}). Compress the table again.") from None
    if body.startswith(_OLD_EXCEL):
        raise InputError("this is an .xls or a password-protected workbook. Save it as .xlsx or CSV.")
    return _sheet_as_csv(body, limits) if is_workbook(body) else body


def read_within(source: IO[bytes] | gzip.GzipFile, limits: Limits, already: int = 0) -> bytes:
    """All of a stream, unless that is too much."""
    content = io.BytesIO()
    while chunk := source.read(_CHUNK):
        limits.check("max_body_bytes", already + content.tell() + len(chunk))
        content.write(chunk)
    return content.getvalue()


def _sheet_as_csv(body: bytes, limits: Limits) -> bytes:
    """The one sheet that holds a table. As CSV, its titles, units and empty rows are then dealt with as usual."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_workbook(body, limits)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(body))
        sheets = {name: workbook.get_sheet_by_name(name).to_python() for name in workbook.sheet_names}
    except InputError:
        raise
    except BaseException as error:
        # A panic in the library's Rust is no `Exception`.
        if not isinstance(error, CalamineError | Exception) and type(error).__name__ != "PanicException":
            raise
        raise InputError(f"this is no readable .xlsx workbook ({quoted(error)}). Save it again, or as CSV.") from None
    tables = [name for name, rows in sheets.items() if _holds_numbers(rows)] or [n for n, r in sheets.items() if r]
    if len(tables) > 1:
        raise InputError(f"the sheets {', '.join(map(quoted, tables[:5]))} all hold data. Save one of them alone.")
    text = io.StringIO()
    for row in sheets[tables[0]] if tables else ():
        csv.writer(text).writerow(map(_spelled, row))
        limits.check("max_body_bytes", text.tell())
    return text.getvalue().encode()


def _check_workbook(body: bytes, limits: Limits) -> None:
    """A sheet is read as a full grid, so one cell in a far corner costs as much as all the cells before it."""
    with zipfile.ZipFile(io.BytesIO(body)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError("this is a zip archive, but no .xlsx workbook. Unpack it, and give the table inside.")
        size = cells = 0
        for member in archive.infolist():
            with archive.open(member) as packed:
                content = read_within(packed, limits, size)
            size, rows, columns = size + len(content), 0, 0
            # A cell that is only formatted has no content, and closes itself.
            for place in _CELL_PLACE.finditer(content):
                if place[1] and content[content.find(b">", place.end()) - 1] != ord("/"):
                    rows, columns = max(rows, int(place[2][:9])), max(columns, _column_number(place[1]))
            limits.check_shape(rows, columns)
            limits.check("max_cells", cells := cells + rows * columns)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters[:9].upper())))


def _holds_numbers(rows: list[list[Any]]) -> bool:
    return sum(any(type(cell) in (int, float) for cell in row) for row in rows[:100]) >= 2


def _spelled(cell: Any) -> str | None:
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return spell(float(f"{cell:.15g}") if isinstance(cell, float) else cell)  # as many digits as a spreadsheet shows
