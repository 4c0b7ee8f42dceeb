"""Reading numbers from cells, however they are spelled."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cleanlane.arrays import Floats, Mask
from cleanlane.errors import InputError, quoted
from cleanlane.tables.table import Cells, Table, as_list

DecimalMark = Literal[".", ","]

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "--", "?", "inf", "-inf"})
_USUAL_MISSING = pc.SetLookupOptions(pa.array(["", "NA", "N/A", "null", "NULL", "None"]))
_NO_TEXT = pa.scalar(None, pa.string())
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+", re.ASCII) for mark in ".,"}
# The typographic minus, and the full-width signs and digits of East Asian keyboards.
_TO_ASCII = {0x2212: "-"} | {0xFEE0 + ord(character): character for character in "+,-.0123456789"}
_GROUP_SPACES = re.compile(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3}(\D|$))")


@dataclass(frozen=True)
class Numbers:
    """A column as floats, with NaN for every cell that holds no number."""

    values: Floats
    unreadable: Mask | None = None  # cells that hold something else, such as "ERR"
    respelled: Mask | None = None  # numbers that other programs would not read as they came, such as "21,5"


def read_numbers(cells: Cells, decimal: DecimalMark | None = None) -> Numbers:
    """Read a column. `decimal` settles spellings such as 1,234 where no other cell does."""
    if isinstance(cells, np.ndarray):
        return Numbers(_finite(cells.astype(np.float64)))
    if isinstance(cells, list):
        if set(map(type, cells)) <= {float, int, type(None)}:
            with suppress(OverflowError):
                return Numbers(_finite(np.array(cells, dtype=np.float64)))
        return _read_each(cells, decimal, text_is_usual=False)
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type) or pa.types.is_null(cells.type):
        return Numbers(_cast(cells))
    if not pa.types.is_string(cells.type):
        return read_numbers(as_list(cells), decimal)
    if plain := _read_plain_text(cells, decimal):
        return plain
    distinct = cells.dictionary_encode(null_encoding="encode")
    read, rows = _read_each(distinct.dictionary.to_pylist(), decimal, text_is_usual=True), distinct.indices.to_numpy()
    assert read.unreadable is not None and read.respelled is not None
    return Numbers(read.values[rows], read.unreadable[rows], read.respelled[rows])


def read_together(table: Table, names: Sequence[str], decimal: DecimalMark | None) -> Floats | None:
    """Columns of plain text as one matrix, several times faster than one by one; None if any needs `read_numbers`."""
    if not names or (cells := table.end_to_end(names)) is None:
        return None
    numbers = _read_plain_text(cells, decimal)
    return None if numbers is None else numbers.values.reshape(len(names), -1)


def decimal_mark(texts: list[str]) -> DecimalMark | None:
    """The decimal mark that most of these cells prove; None if none does. "1,234" proves nothing."""
    votes = [mark for text in texts if (mark := _proven_mark(_tidy(text)))]
    return max(sorted(set(votes)), key=votes.count) if votes else None


def _read_plain_text(cells: pa.Array, decimal: DecimalMark | None) -> Numbers | None:
    """The usual case, in Arrow alone: one decimal mark, no grouping, no stray words."""
    respelled = None
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        respelled = pc.match_substring(cells, ",").fill_null(False).to_numpy(zero_copy_only=False)
        cells = pc.replace_substring(cells, ",", ".")
    with suppress(pa.ArrowInvalid):
        return Numbers(_cast(pc.if_else(pc.is_in(cells, options=_USUAL_MISSING), _NO_TEXT, cells)), respelled=respelled)
    return None


def _cast(cells: pa.Array) -> Floats:
    return _finite(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _finite(values: Floats) -> Floats:
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def _read_each(cells: list[Any], decimal: DecimalMark | None, *, text_is_usual: bool) -> Numbers:
    mark = decimal_mark([cell for cell in cells if isinstance(cell, str)])
    values = np.full(len(cells), np.nan)
    unreadable, respelled = np.zeros(len(cells), dtype=bool), np.zeros(len(cells), dtype=bool)
    for row, cell in enumerate(cells):
        if isinstance(cell, str):
            number = _read_text(cell, mark, decimal)
            plain = number is None or math.isnan(number) or _NUMBER.fullmatch(cell)
            respelled[row] = not (text_is_usual and plain and (mark != "," or "." not in cell))
        elif isinstance(cell, Real | Decimal) and not isinstance(cell, bool):
            number = float(cell) if not isinstance(cell, int) or abs(cell) < 10**308 else None
        else:
            number = math.nan if cell is None else None
        if number is None:
            unreadable[row], respelled[row] = True, False
        else:
            values[row] = number
    return Numbers(_finite(values), unreadable, respelled)


def _tidy(text: str) -> str:
    return _GROUP_SPACES.sub("", text.strip().translate(_TO_ASCII))


def _with_mark(text: str, mark: str) -> float | None:
    group = "," if mark == "." else "."
    whole, point, fraction = text.partition(mark)
    if group in fraction or (group in whole and not _GROUPED[group].fullmatch(whole)):
        return None
    plain = whole.replace(group, "") + ("." if point else "") + fraction
    return float(plain) if _NUMBER.fullmatch(plain) else None


def _proven_mark(text: str) -> DecimalMark | None:
    as_point, as_comma = _with_mark(text, "."), _with_mark(text, ",")
    if (as_point is None) == (as_comma is None):
        return None
    return "," if as_point is None else "."


def _read_text(cell: str, column_mark: DecimalMark | None, usual_mark: DecimalMark | None) -> float | None:
    """The cell's number; NaN if it says that there is none; None if it cannot be read."""
    text = _tidy(cell)
    if text.casefold() in MISSING_WORDS:
        return math.nan
    as_point, as_comma = _with_mark(text, "."), _with_mark(text, ",")
    if as_point is None or as_comma is None or as_point == as_comma:
        return as_comma if as_point is None else as_point
    if "." in text:
        # A point groups thousands only beside decimal commas, and only in a stream known to use them.
        return as_comma if column_mark == "," and usual_mark == "," else as_point
    if mark := column_mark or usual_mark:
        return as_point if mark == "." else as_comma
    raise InputError(
        f"{quoted(cell)} can be {as_comma:g} or {as_point:g}, and no other cell settles it. "
        'Write numbers without thousands separators, or set decimal = "." or "," for the stream in cleanlane.toml.'
    )
