"""Reading which sensor each row is of."""

from collections.abc import Sequence
from hashlib import sha256

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.io.table import Cells, as_text, distinct_cells, spell_all

LONGEST_KEY = 200  # characters


def read_keys(cells: Cells) -> tuple[Ints, list[str]]:
    """Each row's position among the distinct keys, and those keys as they were spelled."""
    if isinstance(cells, list):
        spellings, rows = distinct_cells(spell_all(cells))
        positions, keys = _number_keys(spellings)
        return positions[rows], keys
    distinct = as_text(cells).dictionary_encode(null_encoding="encode")
    positions, keys = _number_keys(distinct.dictionary.to_pylist())
    return positions[distinct.indices.to_numpy()], keys


def joined_keys(parts: Sequence[tuple[Ints, list[str]]], rows: int) -> tuple[Ints, list[str]]:
    """One key from what `read_keys` gives for several columns. It is spelled as a line of CSV: `North,pm25`."""
    if not parts:
        return np.zeros(rows, dtype=np.int64), [""]
    if len(parts) == 1:
        return parts[0]
    combination, first_rows = numbered(*(positions for positions, _ in parts))
    spelled = [[_as_field(keys[position]) for position in positions[first_rows].tolist()] for positions, keys in parts]
    return combination, [",".join(fields) if any(fields) else "" for fields in zip(*spelled, strict=True)]


def numbered(*columns: Ints | Floats) -> tuple[Ints, Ints]:
    """Number the distinct combinations of these columns in order of first appearance. Also each one's first row."""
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
    """For each row, how many earlier rows have the same combination."""
    numbers, _ = numbered(*columns)
    order = np.argsort(numbers, kind="stable")
    ranks = np.empty(len(order), dtype=np.int64)
    ranks[order] = np.arange(len(order)) - numbers[order].searchsorted(numbers[order])
    return ranks


def rows_by_key(key_of_row: Ints) -> list[Ints]:
    """Each key's rows, in the order given."""
    return np.split(np.argsort(key_of_row, kind="stable"), np.bincount(key_of_row).cumsum()[:-1])


def key_and_time_order(keys: Ints, times: Floats | None) -> Ints:
    """The rows sorted by key, then by time. Ties keep their order."""
    return np.argsort(keys, kind="stable") if times is None else np.lexsort((times, keys))


def _number_keys(spellings: list[str | None]) -> tuple[Ints, list[str]]:
    """As `read_keys`, for texts. Outer spaces do not count, and None is the key ""."""
    position_of: dict[str, int] = {}
    positions = [position_of.setdefault((key or "").strip(), len(position_of)) for key in spellings]
    return np.array(positions, dtype=np.int64), list(position_of)


def _as_field(key: str) -> str:
    return '"' + key.replace('"', '""') + '"' if "," in key or '"' in key else key


def listed_key(key: str) -> str:
    """Return a key as it is listed and stored. A very long one is given by its start and its digest."""
    return key if len(key) <= LONGEST_KEY else f"{key[: LONGEST_KEY - 20]}…{sha256(key.encode()).hexdigest()[:16]}"
