"""Scores cleanlane's repairs on the Raha benchmark's tables, each of which has a dirty and a clean version.

Run it with `python -m benchmarks.pairs`. The tables go through `tune` and `clean`, with no labels or options.

Cells are compared as text without outer spaces, or as numbers where both are numbers. A repair is right if it makes the
cell equal to the clean one. Precision is the right repairs' share of the changed cells, and recall is their share of
the cells that were wrong.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import shared_file


def equal(one: pd.DataFrame, other: pd.DataFrame) -> np.ndarray:
    """Return a mask of the cells that are equal in two tables, as text or as numbers. Columns match by position."""
    return (one.to_numpy() == other.to_numpy()) | (_as_numbers(one) == _as_numbers(other))


def _as_numbers(table: pd.DataFrame) -> np.ndarray:
    return table.apply(pd.to_numeric, errors="coerce").to_numpy()


def _read_as_text(file: Path) -> pd.DataFrame:
    return pd.read_csv(file, dtype=str, keep_default_na=False).map(str.strip)


def _cleanlane(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "service", *map(str, arguments)], check=True, capture_output=True)


def repair_scores(dirty: Path, clean: Path, *options: str) -> tuple[float, float, float]:
    """Tune on the file `dirty` and clean it, and return the repairs' precision, recall and F1 against `clean`.

    `options` are further command-line options for `tune`.
    """
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Path(scratch, "workspace")
        out = Path(scratch, "out.csv")
        _cleanlane("tune", dirty, "--out", workspace, "--no-flags", *options)
        _cleanlane("clean", dirty, "--using", workspace, "--out", out)
        after = _read_as_text(out)
    before = _read_as_text(dirty)
    truth = _read_as_text(clean)
    changed = ~equal(before, after)
    was_wrong = ~equal(before, truth)
    right = np.count_nonzero(changed & equal(after, truth))
    precision = right / max(changed.sum(), 1)
    recall = right / was_wrong.sum()
    return precision, recall, 2 * precision * recall / max(precision + recall, 1e-9)


def main() -> None:
    """Print the precision, recall and F1 of the repairs on the named Raha tables, by default hospital and beers."""
    for name in sys.argv[1:] or ("hospital", "beers"):
        dirty = shared_file(f"data/pairs/{name}/dirty.csv")
        clean = shared_file(f"data/pairs/{name}/clean.csv")
        precision, recall, f1 = repair_scores(dirty, clean)
        print(f"{name}: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}", flush=True)


if __name__ == "__main__":
    main()
