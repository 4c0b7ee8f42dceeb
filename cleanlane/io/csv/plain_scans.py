"""The Numba-compiled loops that scan the CSV bytes of a `PlainTable`.

A loop that produces arrays writes them into its last arguments. Cells are numbered row by row. `bounds` holds the
offsets of the separators and line feeds, and cell n is the bytes strictly between `bounds[n]` and `bounds[n + 1]`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.compiled import compiled_brief, inlined

_LINE_END, _SPACE, _PERCENT, _APOSTROPHE, _COMMA, _MINUS, _POINT, _ZERO, _NINE, _A, _E, _N = b"\n %',-.09AEN"
_SMALL_E = ord("e")
_LAST_ASCII = 127
# A float holds any whole number of this many digits exactly, so one division gives the correctly rounded value.
_MOST_DIGITS = 15
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_MOST_DIGITS + 1)])


@compiled_brief
def find_bounds(text: Bytes, separator: int, bounds: Ints) -> int:
    """Fill `bounds` with the offsets that lie between the cells of the unquoted CSV bytes `text`.

    The first entry is -1, and the others are the offsets of each separator and line feed. Return the number of entries
    that were filled, or 0 if `bounds` is too short.
    """
    bounds[0] = -1
    count = 1
    for position in range(len(text)):
        if count == len(bounds):
            return 0
        bounds[count] = position
        count += (text[position] == separator) | (text[position] == _LINE_END)
    return count


@inlined
def _is_digit(byte: int) -> bool:
    return (byte >= _ZERO) & (byte <= _NINE)


@inlined
def _short_decimal(text: Bytes, start: int, stop: int) -> float:
    """Return the value of `text[start:stop]` if it is a plain decimal such as -21.5, or else NaN.

    The decimal may have at most 15 digits, and no exponent.
    """
    is_negative = text[start] == _MINUS
    digits = 0
    whole = np.int64(0)
    point = stop
    for position in range(start + is_negative, stop):
        byte = text[position]
        if _is_digit(byte) and digits < _MOST_DIGITS:
            whole = 10 * whole + (np.int64(byte) - _ZERO)
            digits += 1
        elif byte == _POINT and point == stop:
            point = position
        else:
            return math.nan
    if not digits:
        return math.nan
    value = float(whole / _POWERS_OF_TEN[max(stop - point - 1, 0)])
    return -value if is_negative else value


@compiled_brief
def read_decimals(text: Bytes, bounds: Ints, width: int, columns: Ints, values: Floats, is_other: Mask) -> None:
    """Parse the given columns of unquoted CSV bytes into `values`, which is indexed [column, row].

    Only short decimals such as -21.5 are parsed, and any other cell gives NaN. The mask `is_other` marks the unparsed
    cells that are neither empty nor `NA`, which are left to the general parser. `bounds` holds the offsets between
    cells, and `width` is the number of cells in a row.
    """
    for line in range(len(columns)):
        for row in range(values.shape[1]):
            cell = row * width + columns[line]
            start = bounds[cell] + 1
            length = bounds[cell + 1] - start
            values[line, row] = _short_decimal(text, start, start + length)
            is_blank = length == 0 or (length == 2 and text[start] == _N and text[start + 1] == _A)
            is_other[line, row] = math.isnan(values[line, row]) and not is_blank


@compiled_brief
def gather_cells(text: Bytes, bounds: Ints, cells: Ints, data: Bytes, offsets: NDArray[np.int32]) -> None:
    """Copy the given cells of unquoted CSV bytes into `data` and `offsets`, the buffers of an Arrow string array.

    `cells` holds cell numbers, counted row by row. `bounds` holds the offsets between the cells of `text`.
    """
    size = 0
    offsets[0] = 0
    for number in range(len(cells)):
        for position in range(bounds[cells[number]] + 1, bounds[cells[number] + 1]):
            data[size] = text[position]
            size += 1
        offsets[number + 1] = size


@compiled_brief
def add_cells(
    text: Bytes, bounds: Ints, added_after: Ints, data: Bytes, offsets: NDArray[np.int32], out: Bytes
) -> None:
    """Copy the unquoted CSV bytes `text` into `out`, and insert new columns after some of the existing ones.

    `data` and `offsets` are the buffers of an Arrow string array that holds the new cells, one column after another.
    `added_after` gives, for each existing column, the index of the new column that follows it, or -1 for none.
    """
    width = len(added_after)
    rows = (len(bounds) - 1) // width
    separator = text[bounds[1]]
    size = 0
    for row in range(rows):
        for column in range(width):
            cell = row * width + column
            for position in range(bounds[cell] + 1, bounds[cell + 1]):
                out[size] = text[position]
                size += 1
            if added_after[column] >= 0:
                out[size] = separator
                size += 1
                added = added_after[column] * rows + row
                for position in range(offsets[added], offsets[added + 1]):
                    out[size] = data[position]
                    size += 1
            out[size] = text[bounds[cell + 1]]
            size += 1


@compiled_brief
def has_odd_numbers(text: Bytes, bounds: Ints, width: int, columns: Ints) -> bool:
    """Return whether any cell in the given columns of unquoted CSV bytes may be a number in unusual notation.

    Such a cell has a comma, a space, an apostrophe, a unit after a digit, or a byte that is not ASCII.
    """
    for first_cell in range(0, len(bounds) - 1, width):
        for column in columns:
            follows_a_digit = False
            for position in range(bounds[first_cell + column] + 1, bounds[first_cell + column + 1]):
                byte = text[position]
                is_letter = ((byte >= _A) & (byte != _E) & (byte != _SMALL_E)) | (byte == _PERCENT)
                is_odd = (byte == _COMMA) | (byte == _SPACE) | (byte == _APOSTROPHE) | (byte > _LAST_ASCII)
                if is_odd | (is_letter & follows_a_digit):
                    return True
                follows_a_digit = _is_digit(byte)
    return False
