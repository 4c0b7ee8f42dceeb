"""Measures how much users' verdicts improve a tuning, and how much error their corrections for drift remove.

Run it with `python -m benchmarks.teaching [verdicts] [drift]`.

A verdict says that a sensor was sound or faulty in some period. The data sets, their samples and the scores are those
of `real_faults.py`. Tuning stops after a fixed number of evaluations and not by the clock, so that two tunings differ
only by their verdicts.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import cleanlane
from benchmarks.common import run_chosen, shared_file, spread
from benchmarks.fault_sets import read_set, shared
from cleanlane.labels.review import Doubt, least_sure_first

_SEEDS = range(3)
_REVIEWED = 20  # the number of episodes that get a verdict in a review
_FEWEST_CORRECTED = 48  # the fewest readings that a correction must move to count as a drift
_BREAK = 1.5  # a new correction begins where the offset leaps by more than this many times the resolution


def tuned(case: shared.Case, labels: pd.DataFrame | None = None, seed: int = 0) -> cleanlane.Cleaner:
    """Return a cleaner that is tuned on the data set's sample, with the verdicts in `labels` if there are any."""
    hints = {"key": "key" if "key" in case.text else None, "time": "time", "missing": shared.CODE}
    return cleanlane.tune(
        case.text[case.in_sample], labels=labels, seed=seed, budget=20, evaluations=40, flags=False, **hints
    )


def published_verdicts(case: shared.Case) -> pd.DataFrame:
    """Return the published labels of a data set's sample as a table of verdicts, each "faulty" or "sound".

    There is one verdict for each run of equal labels in one column of one sensor.
    """
    periods = []
    for column, labels in case.labels[case.in_sample].items():
        cells = pd.DataFrame({"key": case.sensor, "time": case.text.time, "label": labels})[case.in_sample]
        runs = cells.groupby(shared.run_ids(labels.fillna(-1), cells.key))
        own = runs.agg(key=("key", "first"), start=("time", "first"), end=("time", "last"), label=("label", "first"))
        periods.append(own.dropna(subset="label").assign(column=column))
    table = pd.concat(periods)
    return table.assign(verdict=np.where(table.pop("label") == 1, "faulty", "sound"))


def reviewed_verdicts(case: shared.Case, untaught: cleanlane.Cleaner) -> pd.DataFrame:
    """Return the verdicts that a user would give on the sample's first 20 fault episodes in the dashboard's review.

    `untaught`, a cleaner that was tuned without verdicts, finds the episodes. Each episode gets the published label
    that most of its cells have, and is left out if none has a label.
    """
    episodes = untaught.clean(case.text[case.in_sample], "fast").health.query("state in ('suspect', 'bad')")
    times = pd.to_datetime(case.text.time, utc=True)
    doubts = (
        Doubt(
            "",
            one.key or "",
            one.column,
            *(pd.Timestamp(end).timestamp() for end in (one.start, one.end)),
            one.state,
            one.fault,
        )
        for one in episodes.itertuples()
    )
    rows = []
    for doubt in least_sure_first(doubts)[:_REVIEWED]:
        start, end = pd.to_datetime([doubt.start, doubt.end], unit="s", utc=True)
        faulty_share = case.labels[doubt.column][(case.sensor == doubt.key) & times.between(start, end)].mean()
        if not np.isnan(faulty_share):
            verdict = "faulty" if faulty_share >= 0.5 else "sound"
            rows.append((doubt.key, doubt.column, start.isoformat(), end.isoformat(), verdict))
    return pd.DataFrame(rows, columns=["key", "column", "start", "end", "verdict"])


def scores_on_the_rest(case: shared.Case, cleaner: cleanlane.Cleaner) -> dict[str, float]:
    """Clean a whole data set, and return the scores of its doubted cells on the rows after the sample.

    Verdicts cover only the sample, so no verdict covers a cell that is scored.
    """
    result = cleaner.clean(case.text)
    log = result.changes[result.changes.column.isin(case.labels.columns)]
    doubted = np.zeros(case.labels.shape, dtype=bool)
    doubted[log.row.to_numpy(int), case.labels.columns.get_indexer(log.column)] = True
    rest = shared.Case(case.text, case.labels.mask(case.in_sample, axis=0))
    return shared.score(rest, pd.DataFrame(doubted, columns=case.labels.columns), shared.numbers(result.rows))


def verdicts() -> None:
    """Print the F1 on the rows after the sample, for tunings with no verdicts, with a few, and with all published ones.

    The few verdicts are those on the episodes that a review would offer first. Each tuning is repeated with three
    seeds.
    """
    for name in ("river", "estuary"):
        case = read_set(name)
        kinds = {"none": None, "reviewed": reviewed_verdicts(case, tuned(case)), "published": published_verdicts(case)}
        for kind, labels in kinds.items():
            scores = pd.DataFrame(scores_on_the_rest(case, tuned(case, labels, seed)) for seed in _SEEDS)
            means = shared.line(scores.drop(columns="F1").mean().to_dict())
            count = 0 if labels is None else len(labels)
            print(f"{name:8} {kind:9} {count:4}  F1 {spread(scores.F1.tolist(), 3)}  {means}", flush=True)


def corrections_of(offsets: pd.Series, last_digit: float) -> Iterator[pd.Series]:
    """Yield the offsets of each separate drift correction that the technicians made to one column of one sensor.

    `offsets` is their corrected values less the raw ones, and `last_digit` is the column's resolution. A correction
    ends where the offset leaps, or stays at zero. One that moves fewer than 48 readings is left out.
    """
    leaps = offsets.diff().abs() > _BREAK * last_digit
    for _, own in offsets.groupby(leaps.cumsum()):
        moved = np.flatnonzero(own.abs() > last_digit / 2)
        if len(moved) >= _FEWEST_CORRECTED:
            yield own.iloc[max(moved[0] - 1, 0) : moved[-1] + 1]


def drift() -> None:
    """Print the river's mean error before and after cleanlane is given the technicians' corrections for drift.

    The error is the distance from the technicians' values, in all sound cells of the columns that they corrected.
    """
    case = read_set("river")
    truth = shared.numbers(pd.read_csv(shared_file("data/faults/river/truth.csv.gz"))).replace(shared.CODE, np.nan)
    offsets = (truth - case.values).where(case.labels == 0)
    rows = []
    for column in offsets:
        last_digit = np.diff(np.unique(case.values[column].dropna().round(6))).min()
        for key, own in offsets[column].dropna().groupby(case.sensor):
            for part in corrections_of(own, last_digit):
                start, end = case.text.time[part.index[[0, -1]]]
                rows.append((key, column, start, end, "drift", part.iloc[0].round(6), part.iloc[-1].round(6)))
    labels = pd.DataFrame(rows, columns=["key", "column", "start", "end", "verdict", "start_offset", "end_offset"])

    with tempfile.TemporaryDirectory() as workspace:
        tuned(case).save(workspace)
        before = shared.numbers(cleanlane.load(workspace).clean(case.text).rows)
        labels.to_csv(Path(workspace, "labels.csv"), index=False)
        after = shared.numbers(cleanlane.load(workspace).clean(case.text).rows)

    def errors(cleaned: pd.DataFrame) -> pd.Series:
        """Return each column's mean absolute error, where an emptied cell counts with its raw value."""
        return (cleaned.replace(shared.CODE, np.nan).fillna(case.values) - truth).where(offsets.notna()).abs().mean()

    for column, count in labels.column.value_counts().items():
        old, new = errors(before)[column], errors(after)[column]
        print(f"{column:5} {count:3} corrections: error {old:.4f} to {new:.4f}, {1 - new / old:.1%} less")
    print(f"mean  {1 - (errors(after) / errors(before))[labels.column.unique()].mean():.1%} less")


if __name__ == "__main__":
    run_chosen([verdicts, drift])
