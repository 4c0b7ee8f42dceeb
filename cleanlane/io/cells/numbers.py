"""Parses cells as numbers, including those with decimal commas, thousands separators or units."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.errors import InputError, quoted
from cleanlane.io.cells.qualifiers import power_between, split_unit
from cleanlane.io.table import SIMPLE_TYPES, Cells, Table, as_list, distinct_cells, text_and_bounds

DecimalMark = Literal[".", ","]

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "--", "?", "inf", "-inf"}) | {
    "n.a.",
    "not available",
}
_TEXTS_FOR_A_MARK = 200  # `proven_marks` looks at this many distinct texts of each Arrow column.
_LARGEST_INTEGER = 10**308  # a larger one may not fit in a float
_USUAL_MISSING = pc.SetLookupOptions(pa.array(["", "NA", "N/A", "null", "NULL", "None"]))
_NO_TEXT = pa.scalar(None, pa.string())
_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d++)([eE][+-]?\d++)?", re.ASCII)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+", re.ASCII) for mark in ".,"}
# The typographic minus, and the full-width signs and digits of East Asian keyboards.
_TO_ASCII = {0x2212: "-"} | {0xFEE0 + ord(character): character for character in "+,-.0123456789"}
_GROUP_SPACES = re.compile(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3}(\D|$))")


@dataclass(frozen=True)
class Numbers:
    """A column parsed as floats, with NaN for every cell that holds no number.

    The optional arrays say which cells were unreadable, which were in an unusual notation, and which had a unit.
    """

    values: Floats
    unreadable: Mask | None = None  # cells that hold something else, such as "ERR"
    respelled: Mask | None = None  # numbers that other programs would not read as they came, such as "21,5"
    units: NDArray[np.object_] | None = None  # Each cell's unit, or "" if it has none. None if no cell has a unit.

    def take(self, rows: Ints) -> "Numbers":
        """Return a new `Numbers` that has only the rows at the given indices."""
        return Numbers(
            values=self.values[rows],
            unreadable=None if self.unreadable is None else self.unreadable[rows],
            respelled=None if self.respelled is None else self.respelled[rows],
            units=None if self.units is None else self.units[rows],
        )

    def usual_unit(self, rows: Ints | slice = slice(None)) -> str | None:
        """Return the most frequent unit among the given rows, or None if none of their cells has a unit.

        By default, all rows are counted.
        """
        counts = Counter(() if self.units is None else filter(None, self.units[rows].tolist()))
        return counts.most_common(1)[0][0] if counts else None

    def in_unit(self, unit: str | None, rows: Ints | slice = slice(None)) -> "Numbers":
        """Return the numbers with the given rows converted to `unit`, or to their most frequent unit if that is None.

        A number whose unit differs only in its SI prefix is converted. A number in any other unit becomes NaN, and is
        marked as unreadable. A number without a unit is left as it is.
        """
        if self.units is None:
            return self
        assert self.unreadable is not None and self.respelled is not None
        unit = unit or self.usual_unit(rows) or ""
        values, units = self.values.copy(), self.units.copy()
        is_foreign = np.zeros(len(values), dtype=bool)
        for other in set(units[rows].tolist()) - {"", unit}:
            cells = np.arange(len(values))[rows][units[rows] == other]
            if (power := power_between(other, unit)) is None:
                is_foreign[cells] = True
            else:  # in decimal, so that 1.15 kW is exactly 1150 W
                values[cells] = [float(Decimal(repr(value)).scaleb(power)) for value in values[cells].tolist()]
                units[cells] = unit
        values[is_foreign] = np.nan
        return Numbers(values, self.unreadable | is_foreign, self.respelled & ~is_foreign, units)


def is_missing_word(text: str) -> bool:
    """Return whether a cell's text means that there is no value, as "NA", "null" and an empty text do."""
    return text.strip().casefold() in MISSING_WORDS


def read_numbers(cells: Cells, decimal: DecimalMark | None = None, *, points_group: bool = False) -> Numbers:
    """Parse a column's cells as floats, and return them as `Numbers`, with NaN where a cell holds no number.

    `decimal` is the stream's decimal mark. It decides an ambiguous cell such as "1,234" if no other cell of the column
    shows the mark. If nothing decides such a cell, `InputError` is raised.

    With `points_group`, a point separates thousands, so that "1.234" is 1234, unless other cells prove a decimal point.
    """
    if isinstance(cells, np.ndarray):
        return Numbers(_finite(cells.astype(np.float64)))
    if isinstance(cells, list):
        types = set(map(type, cells))
        if types <= {float, int, type(None)}:
            with suppress(OverflowError):
                return Numbers(_finite(np.array(cells, dtype=np.float64)))
        texts, rows = distinct_cells(cells) if types <= SIMPLE_TYPES else (cells, np.arange(len(cells)))
        return _read_each(texts, decimal, points_group, text_is_usual=False).take(rows)
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type) or pa.types.is_null(cells.type):
        return Numbers(_cast(cells))
    if not pa.types.is_string(cells.type):
        return read_numbers(as_list(cells), decimal, points_group=points_group)
    if plain := _read_plain_text(cells, "," if points_group else decimal):
        return plain
    distinct = cells.dictionary_encode(null_encoding="encode")
    read = _read_each(distinct.dictionary.to_pylist(), decimal, points_group, text_is_usual=True)
    return read.take(distinct.indices.to_numpy())


def read_together(table: Table, names: Sequence[str], decimal: DecimalMark | None) -> list[Numbers] | None:
    """Parse several columns of plain numbers in one pass, and return a `Numbers` for each column.

    This is several times faster than parsing the columns one by one. Return None if any column needs the general
    parser, `read_numbers`.
    """
    if decimal != "," and (short := table.short_decimals(names)):
        if short.other_texts is not None:
            if (others := _read_plain_text(short.other_texts, decimal)) is None:
                return None
            short.values.put(short.others, others.values)
        return list(map(Numbers, short.values))
    cells = table.end_to_end(names) if names else None
    if cells is None:
        return None
    numbers = _read_plain_text(cells, decimal)
    if numbers is None:
        return None
    lines = numbers.values.reshape(len(names), -1)
    if numbers.respelled is None:
        return list(map(Numbers, lines))
    return [
        Numbers(line, respelled=own) for line, own in zip(lines, numbers.respelled.reshape(lines.shape), strict=True)
    ]


def decimal_mark(texts: list[str]) -> DecimalMark | None:
    """Return the decimal mark, "." or ",", that most of the texts prove, or None if no text proves either.

    A text proves a mark if it is a valid number only under that mark. So "21,5" proves the comma, and "1,234" proves
    nothing.
    """
    votes = [mark for text in texts if (mark := _proven_mark(_tidy(text)))]
    return max(sorted(set(votes)), key=votes.count) if votes else None


def proven_marks(columns: Sequence[Cells]) -> set[DecimalMark]:
    """Return the set of decimal marks, "." and ",", that text cells of the given columns prove.

    A cell proves a mark if it is a valid number only under that mark. The set is empty if no cell has a comma. Only the
    first 200 distinct texts of an Arrow column are examined.
    """
    texts: set[str] = set()
    for cells in columns:
        if isinstance(cells, list):
            texts.update(cell for cell in cells if type(cell) is str)
        elif isinstance(cells, pa.StringArray):
            texts.update(cells.drop_null().unique()[:_TEXTS_FOR_A_MARK].to_pylist())
    if not any("," in text for text in texts):
        return set()
    return {mark for text in texts if (mark := _proven_mark(_tidy(text)))}


def _read_plain_text(cells: pa.Array, decimal: DecimalMark | None) -> Numbers | None:
    """Parse an Arrow text column as numbers with Arrow alone, or return None if a cell is too unusual for that.

    This is the fast path for the usual column, which has one decimal mark and no thousands separators. The only words
    that it accepts are common ones for a missing value, such as "NA".
    """
    respelled = None
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        respelled = pc.match_substring(cells, ",").fill_null(False).to_numpy(zero_copy_only=False)
        cells = pc.replace_substring(cells, ",", ".")
    if _may_hold_usual_missing(cells):
        cells = pc.if_else(pc.is_in(cells, options=_USUAL_MISSING), _NO_TEXT, cells)
    with suppress(pa.ArrowInvalid):
        return Numbers(_cast(cells), respelled=respelled)
    return None


def _may_hold_usual_missing(cells: pa.Array) -> bool:
    """Return whether an Arrow text column might contain a common word for a missing value, such as "NA".

    Each word in `_USUAL_MISSING` is empty or has the letter N, in either case. Looking for empty cells and for that
    letter is quicker than looking up every cell.
    """
    text, bounds = text_and_bounds(cells)
    if b"n" in text or b"N" in text:
        return True
    empty_or_null = np.count_nonzero(bounds[1:] == bounds[:-1])
    return bool(empty_or_null > cells.null_count)


def _cast(cells: pa.Array) -> Floats:
    return _finite(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _finite(values: Floats) -> Floats:
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def _read_each(cells: list[Any], decimal: DecimalMark | None, points_group: bool, *, text_is_usual: bool) -> Numbers:
    """Parse a list of cells as numbers one by one, which is the general path for any notation or unit.

    Set `text_is_usual` for a format such as CSV, in which numbers normally arrive as text. Otherwise every number that
    arrived as text is marked as `respelled`, which means that it needs rewriting on output.
    """
    mark = decimal_mark([cell for cell in cells if isinstance(cell, str)])
    if points_group and mark != ".":
        mark = decimal = ","
    units = np.full(len(cells), "", dtype=object)
    values = np.full(len(cells), np.nan)
    unreadable = np.zeros(len(cells), dtype=bool)
    respelled = np.zeros(len(cells), dtype=bool)
    for row, cell in enumerate(cells):
        number = _read_text(cell, mark, decimal) if isinstance(cell, str) else _read_value(cell)
        if number is None and isinstance(cell, str) and (with_unit := split_unit(_tidy(cell))):
            digits, unit = with_unit
            if (number := _read_text(digits, mark or decimal_mark([digits]), decimal)) is not None:
                number = float(f"{number:.15g}")  # a program that joins a unit to a float writes all its noise
                units[row] = unit
        if number is None:
            unreadable[row] = True
            continue
        values[row] = number
        if isinstance(cell, str):
            is_plain = math.isnan(number) or _NUMBER.fullmatch(cell)
            point_may_group = mark == "," and "." in cell
            respelled[row] = not text_is_usual or not is_plain or point_may_group
    return Numbers(_finite(values), unreadable, respelled, units if units.any() else None)


def _read_value(cell: Any) -> float | None:
    """Return a non-text cell as a float: NaN if the cell is None, and None if the cell is not a number.

    A boolean is not a number, and neither is an integer that may be too large for a float.
    """
    if cell is None:
        return math.nan
    if isinstance(cell, bool) or not isinstance(cell, Real | Decimal):
        return None
    return None if isinstance(cell, int) and abs(cell) >= _LARGEST_INTEGER else float(cell)


def _tidy(text: str) -> str:
    """Return a number's text with ASCII signs and digits, and without outer spaces.

    Spaces and apostrophes that separate thousands are removed too.
    """
    return _GROUP_SPACES.sub("", text.strip().translate(_TO_ASCII))


def _with_mark(text: str, mark: DecimalMark) -> float | None:
    """Parse a text as a number with the decimal mark `mark`, or return None if it is not a valid number that way.

    The other mark, the comma or the point, is taken as the thousands separator.
    """
    group = "," if mark == "." else "."
    whole, point, fraction = text.partition(mark)
    if group in fraction or (group in whole and not _GROUPED[group].fullmatch(whole)):
        return None
    plain = whole.replace(group, "") + ("." if point else "") + fraction
    return float(plain) if _NUMBER.fullmatch(plain) else None


def _proven_mark(text: str) -> DecimalMark | None:
    """Return the only decimal mark, "." or ",", under which the text is a valid number.

    Return None if the text is a number under both marks, or under neither.
    """
    as_point, as_comma = _with_mark(text, "."), _with_mark(text, ",")
    if (as_point is None) == (as_comma is None):
        return None
    return "," if as_point is None else "."


def _read_text(cell: str, column_mark: DecimalMark | None, usual_mark: DecimalMark | None) -> float | None:
    """Parse one text cell, and return its number, NaN if it means a missing value, or None if it is unreadable.

    Two decimal marks decide an ambiguous text such as "1,234". `column_mark` is the mark that the column's other cells
    prove, and `usual_mark` is the stream's mark. Raises `InputError` if neither is known for a text with an ambiguous
    comma.
    """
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
