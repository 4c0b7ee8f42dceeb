"""Reads the key that says which sensor each row belongs to, and groups and sorts rows by that key."""

from collections.abc import Sequence
from hashlib import sha256

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.io.table import Cells, as_text, distinct_cells, spell_all

LONGEST_KEY = 200  # In characters. `listed_key` shortens a longer key.


def read_keys(cells: Cells) -> tuple[Ints, list[str]]:
    """Read a column as keys, and return each row's index into the distinct keys, and the list of those keys.

    The keys are text, in order of first appearance. Outer spaces are stripped, and an empty cell has the key "".
    """
    if isinstance(cells, list):
        spellings, rows = distinct_cells(spell_all(cells))
        positions, keys = _number_keys(spellings)
        return positions[rows], keys
    distinct = as_text(cells).dictionary_encode(null_encoding="encode")
    positions, keys = _number_keys(distinct.dictionary.to_pylist())
    return positions[distinct.indices.to_numpy()], keys


def joined_keys(parts: Sequence[tuple[Ints, list[str]]], rows: int) -> tuple[Ints, list[str]]:
    """Combine the results of `read_keys` for several columns into one compound key for each row.

    Return each row's index into the distinct compound keys, and the list of those keys. A compound key is written like
    a line of CSV, such as `North,pm25`. With no columns, all `rows` rows have the key "".
    """
    if not parts:
        return np.zeros(rows, dtype=np.int64), [""]
    if len(parts) == 1:
        return parts[0]
    combination, first_rows = numbered(*(positions for positions, _ in parts))
    spelled = [[_as_field(keys[position]) for position in positions[first_rows].tolist()] for positions, keys in parts]
    return combination, [",".join(fields) if any(fields) else "" for fields in zip(*spelled, strict=True)]


def numbered(*columns: Ints | Floats) -> tuple[Ints, Ints]:
    """Number the distinct combinations of values in the given columns, in order of first appearance.

    Return the number of each row's combination, and the index of the first row that has each combination.
    """
    order = np.lexsort(columns)
    is_new = np.zeros(len(order), dtype=bool)
    is_new[:1] = True
    for column in columns:
        is_new[1:] |= column[order[1:]] != column[order[:-1]]
    first_rows = order[is_new]
    numbers = np.empty(len(order), dtype=np.int64)
    numbers[order] = np.argsort(np.argsort(first_rows))[is_new.cumsum() - 1]
    return numbers, np.sort(first_rows)


def occurrences(*columns: Ints | Floats) -> Ints:
    """Return, for each row, how many earlier rows have the same values in all the given columns."""
    numbers, _ = numbered(*columns)
    order = np.argsort(numbers, kind="stable")
    ranks = np.empty(len(order), dtype=np.int64)
    ranks[order] = np.arange(len(order)) - numbers[order].searchsorted(numbers[order])
    return ranks


def rows_by_key(key_of_row: Ints) -> list[Ints]:
    """Return a list with one array for each key, which holds the indices of that key's rows in ascending order.

    `key_of_row` gives each row's key as a number from 0, and the list is indexed by that number.
    """
    return np.split(np.argsort(key_of_row, kind="stable"), np.bincount(key_of_row).cumsum()[:-1])


def key_and_time_order(keys: Ints, times: Floats | None) -> Ints:
    """Return the row indices that sort the rows by key and then by time, or by key alone if `times` is None.

    The sort is stable, so tied rows keep their order.
    """
    return np.argsort(keys, kind="stable") if times is None else np.lexsort((times, keys))


def _number_keys(spellings: list[str | None]) -> tuple[Ints, list[str]]:
    """Return each text's index into the distinct keys, and the list of those keys in order of first appearance.

    A key is the text without its outer spaces. None becomes the key "".
    """
    position_of: dict[str, int] = {}
    positions = [position_of.setdefault((key or "").strip(), len(position_of)) for key in spellings]
    return np.array(positions, dtype=np.int64), list(position_of)


def _as_field(key: str) -> str:
    return '"' + key.replace('"', '""') + '"' if "," in key or '"' in key else key


def listed_key(key: str) -> str:
    """Return a sensor's key in the form in which it is listed and stored, which has a bounded length.

    A key of over `LONGEST_KEY` characters is shortened to its start plus a hash of the whole key. Any other key is
    returned unchanged.
    """
    return key if len(key) <= LONGEST_KEY else f"{key[: LONGEST_KEY - 20]}…{sha256(key.encode()).hexdigest()[:16]}"
