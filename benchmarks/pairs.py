"""Repair F1 on Raha's tables, through `tune` and `clean` with no labels or options: python -m benchmarks.pairs

Cells are compared as text without outer spaces, or as numbers where both are numbers. A repair is right if it makes
the cell equal to the clean one. Precision is over the changed cells, and recall over those that were wrong.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import shared_file


def equal(one: pd.DataFrame, other: pd.DataFrame) -> np.ndarray:
    """Cell by cell. Columns match by position."""
    texts, numbers = (
        [t.to_numpy() for t in (one, other)],
        [t.apply(pd.to_numeric, errors="coerce").to_numpy() for t in (one, other)],
    )
    return (texts[0] == texts[1]) | (numbers[0] == numbers[1])


def repair_scores(dirty: Path, clean: Path, *options: str) -> tuple[float, float, float]:
    """Precision, recall and F1."""
    with tempfile.TemporaryDirectory() as scratch:
        workspace, out = Path(scratch, "workspace"), Path(scratch, "out.csv")
        for arguments in (
            ("tune", dirty, "--out", workspace, *options),
            ("clean", dirty, "--using", workspace, "--out", out),
        ):
            subprocess.run([sys.executable, "-m", "service", *map(str, arguments)], check=True, capture_output=True)
        before, after, truth = (
            pd.read_csv(f, dtype=str, keep_default_na=False).map(str.strip) for f in (dirty, out, clean)
        )
    changed = ~equal(before, after)
    right = np.count_nonzero(changed & equal(after, truth))
    precision, recall = right / max(changed.sum(), 1), right / (~equal(before, truth)).sum()
    return precision, recall, 2 * precision * recall / max(precision + recall, 1e-9)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("hospital", "beers"):
        scores = repair_scores(*(shared_file(f"data/pairs/{name}/{version}.csv") for version in ("dirty", "clean")))
        print(f"{name}: precision {scores[0]:.3f}, recall {scores[1]:.3f}, F1 {scores[2]:.3f}", flush=True)
