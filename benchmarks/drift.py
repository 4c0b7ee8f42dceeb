"""F after schema changes: python -m benchmarks.drift [CASE ...]

Each is measured on the readings after the 2,000 that a refit gets, as a service would refit by default.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import cleanlane
from benchmarks.cases import Case, repair
from cleanlane.evolution.tracker import Tracker
from cleanlane.tables.frames import FrameTable
from cleanlane.tuning.refit import refit_version
from cleanlane.workspace.folder import open_workspace


def failure(case: Case, cleaner: cleanlane.Cleaner, sent: pd.DataFrame, skip: int) -> float:
    """F on `thorough`, of the case's own columns, after the first rows."""
    later = replace(case, dirty=case.dirty[skip:], truth=case.truth[skip:])
    return later.failure(cleaner.clean(sent[skip:]).rows)


def refitted(cleaner: cleanlane.Cleaner, case: Case, sent: pd.DataFrame) -> tuple[float, float]:
    """F at once, and after the refit."""
    with tempfile.TemporaryDirectory() as scratch:
        cleaner.save(scratch)
        tracker = Tracker(stream := open_workspace(Path(scratch)).stream())
        rows = FrameTable(sent[: stream.settings.refit_rows])
        refit_version(tracker.ledger, tracker.adapt(rows)[0].version, rows, stream.settings.refit_seconds)
        return failure(case, cleaner, sent, len(rows)), failure(case, cleanlane.load(scratch), sent, len(rows))


def main() -> None:
    """The column that is dropped, and then added to lanes tuned without it, is the one most tied to another."""
    for case in map(Case.named, sys.argv[1:] or repair.CASES):
        with case.workspace() as path, tempfile.TemporaryDirectory() as scratch:
            cleaner = cleanlane.load(shutil.copytree(path, Path(scratch, "copy")))
        order = np.random.default_rng(0).permutation(case.dirty.columns)
        names = {name: f"c{number}" for number, name in enumerate(order)}
        back = cleaner.clean(case.dirty[order].rename(columns=names)).rows.set_axis(order, axis=1)
        renamed = case.failure(back) / case.failure(cleaner.clean(case.dirty).rows)

        ties = repair.values(case.truth).dropna(axis=1, how="all").diff().corr().abs()
        context = ties.where(ties < 1).max().idxmax()
        less = Case(case.name + "-less", *(t.drop(columns=context) for t in (case.sample, case.dirty, case.truth)))
        with less.workspace() as path:
            fresh = cleanlane.load(path)
        as_fresh = failure(less, fresh, less.dirty, 2000)
        dropped, added = refitted(cleaner, less, less.dirty), refitted(fresh, less, case.dirty)
        print(
            f"{case.name:13} all renamed, over unchanged: {renamed:.3f}. Over a fresh tune without {context} "
            f"({as_fresh:.3f}): dropped {dropped[0] / as_fresh:.2f}, refitted {dropped[1] / as_fresh:.2f}; "
            f"added and refitted {added[1] / as_fresh:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
