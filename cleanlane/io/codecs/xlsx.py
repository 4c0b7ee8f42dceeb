"""The read-only codec for Excel workbooks.

The sheet of data is converted to CSV. So titles, lines of units and empty rows are skipped just as they are in a CSV
file.
"""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Collection
from typing import Any, TypeAlias

from cleanlane.errors import InputError, quoted
from cleanlane.io.codecs.base import ReadOnlyCodec
from cleanlane.io.csv.delimited import read_delimited
from cleanlane.io.gzip_input import read_within
from cleanlane.io.limits import Limits
from cleanlane.io.table import Table, spell

_Sheet: TypeAlias = list[list[Any]]

_ZIP_SIGNATURE = b"PK\x03\x04"
_OLD_EXCEL_SIGNATURE = b"\xd0\xcf\x11\xe0"
_CELL_REFERENCE = re.compile(rb"""\sr\s*=\s*["'](?P<column>[A-Za-z]*)(?P<row>\d+)""")  # as in <c r="B7">
# Only this many letters or digits of a cell reference are read, since a longer one is over any limit anyway.
_LONGEST_REFERENCE = 9
_ROWS_TO_SNIFF = 100


class XlsxCodec(ReadOnlyCodec):
    """The read-only codec for an Excel `.xlsx` workbook that has one sheet of data."""

    name = "XLSX"

    def recognises(self, body: bytes) -> bool:
        return body.startswith((_ZIP_SIGNATURE, _OLD_EXCEL_SIGNATURE))

    def read(self, body: bytes, expected: Collection[str], limits: Limits) -> Table:
        return read_delimited(self.to_csv(body, limits), expected, limits)

    def to_csv(self, body: bytes, limits: Limits) -> bytes:
        if body.startswith(_OLD_EXCEL_SIGNATURE):
            raise InputError("this is an .xls or a password-protected workbook. Save it as .xlsx or CSV.")
        text = io.StringIO()
        writer = csv.writer(text)
        for row in _sheet_of_data(_read_sheets(body, limits)):
            writer.writerow(map(_as_shown, row))
            limits.check("max_body_bytes", text.tell())
        return text.getvalue().encode()


def _read_sheets(body: bytes, limits: Limits) -> dict[str, _Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_size(body, limits)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(body))
        return {name: workbook.get_sheet_by_name(name).to_python() for name in workbook.sheet_names}
    except InputError:
        raise
    except BaseException as error:
        # A panic in the library's Rust is not an `Exception`.
        if not isinstance(error, CalamineError | Exception) and type(error).__name__ != "PanicException":
            raise
        raise InputError(f"this is no readable .xlsx workbook ({quoted(error)}). Save it again, or as CSV.") from None


def _sheet_of_data(sheets: dict[str, _Sheet]) -> _Sheet:
    """Return the rows of the workbook's only sheet of data.

    That is the sheet that holds numbers or, if no sheet does, the sheet that is not empty. Raises `InputError` if
    several sheets qualify.
    """
    names = [name for name, rows in sheets.items() if _holds_numbers(rows)]
    if not names:
        names = [name for name, rows in sheets.items() if rows]
    if len(names) > 1:
        raise InputError(f"the sheets {', '.join(map(quoted, names[:5]))} all hold data. Save one of them alone.")
    return sheets[names[0]] if names else []


def _holds_numbers(rows: _Sheet) -> bool:
    rows_with_numbers = [row for row in rows[:_ROWS_TO_SNIFF] if any(type(cell) in (int, float) for cell in row)]
    return len(rows_with_numbers) >= 2


def _as_shown(cell: Any) -> str | None:
    """Return a spreadsheet cell as text.

    A date or a time is written in ISO 8601. A float is rounded to the 15 significant digits that a spreadsheet shows.
    """
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return spell(float(f"{cell:.15g}") if isinstance(cell, float) else cell)


def _check_size(body: bytes, limits: Limits) -> None:
    """Raise `TooLargeError` if a workbook would exceed the limits on bytes, rows, columns or cells once read.

    A sheet is read as a full grid, so one cell in a far corner costs as much as all the cells before it. Raises
    `InputError` if the zip archive is not an `.xlsx` workbook.
    """
    with zipfile.ZipFile(io.BytesIO(body)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError("this is a zip archive, but no .xlsx workbook. Unpack it, and give the table inside.")
        total_bytes = 0
        total_cells = 0
        for member in archive.infolist():
            with archive.open(member) as packed:
                xml = read_within(packed, limits, already_read=total_bytes)
            rows, columns = _grid_shape(xml)
            total_bytes += len(xml)
            total_cells += rows * columns
            limits.check_shape(rows, columns)
            limits.check("max_cells", total_cells)


def _grid_shape(xml: bytes) -> tuple[int, int]:
    """Return the numbers of the last row and the last column that have content in a sheet's XML.

    Both are counted from 1. A cell that has only formatting does not count.
    """
    rows, columns = 0, 0
    tag_end = 0
    for reference in _CELL_REFERENCE.finditer(xml):
        if not reference["column"]:  # a row's number
            continue
        if 0 <= tag_end < reference.end():  # no stretch is searched twice, however many references a tag has
            tag_end = xml.find(b">", reference.end())
        is_only_formatted = xml[tag_end - 1] == ord("/")
        if not is_only_formatted:
            rows = max(rows, int(reference["row"][:_LONGEST_REFERENCE]))
            columns = max(columns, _column_number(reference["column"][:_LONGEST_REFERENCE]))
    return rows, columns


def _column_number(letters: bytes) -> int:
    """Return the number of a spreadsheet column from its letters: 1 for A, 26 for Z, and 27 for AA."""
    number = 0
    for letter in letters.upper():
        number = 26 * number + letter - ord("A") + 1
    return number
