"""How much of a large table one call into C may take.

Such a call holds the GIL until it returns, and an event loop in the same process cannot answer meanwhile.
A slice of these sizes takes some milliseconds.
"""

from collections.abc import Iterator
from typing import Any

SLICE_BYTES = 2**19
_SLICE_CELLS = 50_000


def rows_per_slice(width: int) -> int:
    """How many rows of this many cells make a slice."""
    return _SLICE_CELLS // (width + 1) + 1


def slices_of(records: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """The records, a slice at a time. The first one is taken to show their width."""
    if records:
        rows = rows_per_slice(len(records[0]))
        for start in range(0, len(records), rows):
            yield records[start : start + rows]
