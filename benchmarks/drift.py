"""F after schema changes: python -m benchmarks.drift [CASE ...]

Each is measured on the readings after the 2,000 that a refit gets, as a service would refit by default.
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import cleanlane
from benchmarks.cases import Case, chosen_cases, repair
from cleanlane.evolution.tracker import Tracker
from cleanlane.io.pandas_table import FrameTable
from cleanlane.tuning.refit import refit_version
from cleanlane.workspace.folder import open_workspace

REFIT_ROWS = 2000  # the default of `refit_rows`


def failure(case: Case, cleaner: cleanlane.Cleaner, sent: pd.DataFrame, skip: int) -> float:
    """F on `thorough`, of the case's own columns, after the first rows."""
    later = replace(case, dirty=case.dirty[skip:], truth=case.truth[skip:])
    return later.failure(cleaner.clean(sent[skip:]).rows)


def refitted(cleaner: cleanlane.Cleaner, case: Case, sent: pd.DataFrame) -> tuple[float, float]:
    """F at once, and after the refit."""
    with tempfile.TemporaryDirectory() as scratch:
        cleaner.save(scratch)
        stream = open_workspace(Path(scratch)).stream()
        tracker = Tracker(stream)
        rows = FrameTable(sent[: stream.settings.refit_rows])
        adaptation, _ = tracker.adapt(rows)
        refit_version(tracker.store, adaptation.version, rows, stream.settings.refit_seconds)
        return failure(case, cleaner, sent, len(rows)), failure(case, cleanlane.load(scratch), sent, len(rows))


def renamed_over_unchanged(cleaner: cleanlane.Cleaner, case: Case) -> float:
    """F with the columns shuffled and given meaningless names, over F with them as they were."""
    order = np.random.default_rng(0).permutation(case.dirty.columns)
    new_names = {name: f"c{number}" for number, name in enumerate(order)}
    cleaned = cleaner.clean(case.dirty[order].rename(columns=new_names)).rows
    return case.failure(cleaned.set_axis(order, axis=1)) / case.failure(cleaner.clean(case.dirty).rows)


def most_correlated_column(case: Case) -> str:
    """The column whose changes are the most correlated with another's."""
    correlations = repair.values(case.truth).dropna(axis=1, how="all").diff().corr().abs()
    return correlations.where(correlations < 1).max().idxmax()


def without(case: Case, column: str) -> Case:
    """The case without one of its columns."""
    return Case(
        name=f"{case.name}-less",
        sample=case.sample.drop(columns=column),
        dirty=case.dirty.drop(columns=column),
        truth=case.truth.drop(columns=column),
    )


def main() -> None:
    """Rename all columns; drop the most correlated one; and add that one to lanes that were tuned without it."""
    for case in chosen_cases():
        with case.workspace() as path, tempfile.TemporaryDirectory() as scratch:
            cleaner = cleanlane.load(shutil.copytree(path, Path(scratch, "copy")))
        renamed = renamed_over_unchanged(cleaner, case)

        column = most_correlated_column(case)
        reduced = without(case, column)
        with reduced.workspace() as path:
            tuned_without = cleanlane.load(path)
        fresh = failure(reduced, tuned_without, reduced.dirty, REFIT_ROWS)
        dropped, dropped_and_refitted = refitted(cleaner, reduced, reduced.dirty)
        _, added_and_refitted = refitted(tuned_without, reduced, case.dirty)
        print(
            f"{case.name:13} all renamed, over unchanged: {renamed:.3f}. Over a fresh tune without {column} "
            f"({fresh:.3f}): dropped {dropped / fresh:.2f}, refitted {dropped_and_refitted / fresh:.2f}; "
            f"added and refitted {added_and_refitted / fresh:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
