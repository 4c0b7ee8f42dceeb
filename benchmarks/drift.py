"""Measures how well the `thorough` lane cleans after columns are renamed, dropped or added.

Run it with `python -m benchmarks.drift [CASE ...]`.

The score is F, the share of the planted error that is left. A refit gets the first 2,000 readings, as it would in a
service by default. So a dropped or an added column is scored on the readings after those.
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
    """Clean `sent` on `thorough` without its first `skip` rows, and return the share of the planted error left (F).

    Only the case's own columns are scored, even if `sent` has more.
    """
    later = replace(case, dirty=case.dirty[skip:], truth=case.truth[skip:])
    return later.failure(cleaner.clean(sent[skip:]).rows)


def refitted(cleaner: cleanlane.Cleaner, case: Case, sent: pd.DataFrame) -> tuple[float, float]:
    """Return the share of the planted error left (F) after a schema change, before and after the lanes are refitted.

    `sent` holds the readings with the changed columns. The refit learns from their first rows, which are not scored.
    """
    with tempfile.TemporaryDirectory() as scratch:
        cleaner.save(scratch)
        stream = open_workspace(Path(scratch)).stream()
        tracker = Tracker(stream)
        rows = FrameTable(sent[: stream.settings.refit_rows])
        adaptation, _ = tracker.adapt(rows)
        refit_version(tracker.store, adaptation.version, rows, stream.settings.refit_seconds)
        return failure(case, cleaner, sent, len(rows)), failure(case, cleanlane.load(scratch), sent, len(rows))


def renamed_over_unchanged(cleaner: cleanlane.Cleaner, case: Case) -> float:
    """Return the factor by which F changes when a case's columns are shuffled and given meaningless names.

    F is the share of the planted error that cleaning leaves, so a factor of 1 means that the renaming did no harm.
    """
    order = np.random.default_rng(0).permutation(case.dirty.columns)
    new_names = {name: f"c{number}" for number, name in enumerate(order)}
    cleaned = cleaner.clean(case.dirty[order].rename(columns=new_names)).rows
    return case.failure(cleaned.set_axis(order, axis=1)) / case.failure(cleaner.clean(case.dirty).rows)


def most_correlated_column(case: Case) -> str:
    """Return the name of the column whose changes between readings correlate most with those of another column."""
    correlations = repair.values(case.truth).dropna(axis=1, how="all").diff().corr().abs()
    return correlations.where(correlations < 1).max().idxmax()


def without(case: Case, column: str) -> Case:
    """Return a copy of the case that lacks the named column."""
    return Case(
        name=f"{case.name}-less",
        sample=case.sample.drop(columns=column),
        dirty=case.dirty.drop(columns=column),
        truth=case.truth.drop(columns=column),
    )


def main() -> None:
    """Print how three schema changes affect the quality of cleaning, for each chosen case.

    The first change renames all columns, and the second drops the most correlated column. The third adds that column to
    lanes that were tuned without it.
    """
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
