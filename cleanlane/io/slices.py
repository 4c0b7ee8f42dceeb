"""Splits a large table into slices, so that no single call into C code takes long.

A call into C holds the GIL until it returns, and an event loop in the same process cannot answer meanwhile. A slice of
the sizes that are set here takes some milliseconds.
"""

from collections.abc import Iterator
from typing import Any

SLICE_BYTES = 2**19
_SLICE_CELLS = 50_000


def rows_per_slice(width: int) -> int:
    """Return how many rows of `width` cells to process at once, so that the GIL is held only briefly."""
    return _SLICE_CELLS // (width + 1) + 1


def slices_of(records: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Yield the records in consecutive lists that are short enough to process without a long hold on the GIL.

    The length of the lists is chosen from the number of fields in the first record.
    """
    if records:
        rows = rows_per_slice(len(records[0]))
        for start in range(0, len(records), rows):
            yield records[start : start + rows]
