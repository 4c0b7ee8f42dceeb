"""Finding the separator and the header of delimited text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

from cleanlane.errors import InputError
from cleanlane.tables.encodings import to_utf8
from cleanlane.tables.numbers import MISSING_WORDS

SEPARATORS = ("\t", ";", ",", "|", " ")  # on a tie the earlier wins, since a comma may be a decimal mark
LINES_TO_SNIFF = 60
HEAD_BYTES = 2**16
_HAS_A_NUMBER = re.compile(rb"""(^|[,;|\t "])-?\d""")
_STARTS_LIKE_DATA = re.compile(r"\s*[+\-\u2212]?[.,]?\d[\d\s.,:/+\-TZeE]*([AP]M)?\s*$")


@dataclass(frozen=True)
class Layout:
    """Where the columns and the data are."""

    separator: str
    names: tuple[str, ...]  # "" for a column that the header does not name
    first_line: int  # how many lines come before the data


def header_of(body: bytes, expected: Collection[str]) -> bytes:
    """The lines above the first row."""
    ends = re.finditer(rb"\r\n|\r|\n", body)
    return body[: max((end.end() for end in islice(ends, layout_of(to_utf8(body), expected).first_line)), default=0)]


def layout_of(body: bytes, expected: Collection[str]) -> Layout:
    """A first line of mostly `expected` names spares the search."""
    header, _, below = body[:HEAD_BYTES].partition(b"\n")
    if (layout := _expected_layout(header, tuple(expected))) is None:
        return _find_layout(body)
    if _HAS_A_NUMBER.search(below.partition(b"\n")[0]):
        return layout
    rows = _first_rows(body, layout.separator)  # the next lines may be units
    return replace(layout, first_line=rows[_count_unit_lines(rows[1:])][0] if rows else 1)


@lru_cache(maxsize=64)
def _expected_layout(first_line: bytes, expected: tuple[str, ...]) -> Layout | None:
    if b"\r" in first_line.rstrip() or not expected:
        return None
    for separator in SEPARATORS:
        with suppress(csv.Error, StopIteration):
            names = tuple(name.strip() for name in next(rows_of(first_line, separator))[1])
            if 2 * len(set(names) & set(expected)) > len(names):
                return Layout(separator, names, 1)
    return None


def rows_of(body: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of the line that it ends on."""
    lines = io.TextIOWrapper(io.BytesIO(body), encoding="utf-8", errors="ignore", newline="")
    source = (line.strip() for line in lines) if separator == " " else lines
    reader = csv.reader(source, delimiter=separator, skipinitialspace=separator == " ", strict=True)
    return ((reader.line_num, row) for row in reader if any(cell.strip() for cell in row))


def _first_rows(body: bytes, separator: str) -> list[tuple[int, list[str]]]:
    rows: list[tuple[int, list[str]]] = []
    with suppress(csv.Error):  # a wrong separator trips over quotes; so does real damage, which is reported later
        rows.extend(islice(rows_of(body, separator), LINES_TO_SNIFF))
    return rows


def _is_data(cell: str) -> bool:
    return bool(_STARTS_LIKE_DATA.match(cell))


def _find_layout(body: bytes) -> Layout:
    """The separator under which most lines are as wide as some header above them."""
    best: tuple[float, Layout] | None = None
    for separator in SEPARATORS:
        rows = _first_rows(body, separator)
        if (header := _find_header(rows)) is None:
            continue
        names = tuple(name.strip() for name in rows[header][1])
        below = rows[header + 1 :]
        fitting = sum(len(row) > 1 and abs(len(row) - len(names)) <= 1 for _, row in below)
        # Spaces also occur inside dates and names, so they separate only where nothing else does.
        score = (fitting + 1) / len(rows) * (len(names) > 1) * (0.3 if separator == " " else 1)
        if separator == " " and sum(_is_data(cell) for _, row in below for cell in row) < len(below) * len(names) / 2:
            continue
        if best is None or score > best[0]:
            best = score, Layout(separator, names, rows[header + _count_unit_lines(below)][0])
    if best:
        return best[1]
    if not body.strip():
        raise InputError("there is nothing to read. Send a header and at least one row.")
    raise InputError("found no header. Put a line of column names above the data.")


def _find_header(rows: list[tuple[int, list[str]]]) -> int | None:
    """The first row that names most columns. Titles and notes above it are narrower than the data."""
    if not rows:
        return None
    widths = Counter(max(i for i, cell in enumerate(row, 1) if cell.strip()) for _, row in rows[len(rows) // 2 :])
    width = widths.most_common(1)[0][0]
    for index, (_, row) in enumerate(rows):
        cells = [cell for cell in row if cell.strip()]
        if len(cells) > width / 2 and (len(cells) >= width - 1 or len(row) >= width) and not row[0].startswith("# "):
            return None if sum(map(_is_data, cells)) * 2 >= len(cells) else index
    return 0 if rows and not any(map(_is_data, rows[0][1])) else None


def _count_unit_lines(below: list[tuple[int, list[str]]]) -> int:
    """Loggers put units under the header: up to two lines with words, and no number, above rows of numbers."""

    def is_units(row: list[str]) -> bool:
        return not any(map(_is_data, row)) and len({cell.strip().casefold() for cell in row} - MISSING_WORDS) > 1

    count = next((index for index, (_, row) in enumerate(below) if not is_units(row)), len(below))
    numeric = all(sum(map(_is_data, row)) * 2 > len(row) for _, row in below[count : count + 3])
    return count if count <= 2 and count < len(below) and numeric else 0
