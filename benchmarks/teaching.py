"""What verdicts teach, and what corrections for drift mend: python -m benchmarks.teaching [verdicts] [drift]

The sets, their samples and the scores are those of `real_faults.py`.
A fixed number of evaluations stands in for the clock, so that two tunings differ only by their verdicts.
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
_REVIEWED = 20  # episodes
_FEWEST_CORRECTED = 48  # readings in a drift
_BREAK = 1.5  # last digits by which a correction must leap, for another to begin


def tuned(case: shared.Case, labels: pd.DataFrame | None = None, seed: int = 0) -> cleanlane.Cleaner:
    """On the sample's part."""
    hints = {"key": "key" if "key" in case.text else None, "time": "time", "missing": shared.CODE}
    return cleanlane.tune(
        case.text[case.in_sample], labels=labels, seed=seed, budget=20, evaluations=40, flags=False, **hints
    )


def published_verdicts(case: shared.Case) -> pd.DataFrame:
    """Each run of one label in the sample's part."""
    periods = []
    for column, labels in case.labels[case.in_sample].items():
        cells = pd.DataFrame({"key": case.sensor, "time": case.text.time, "label": labels})[case.in_sample]
        runs = cells.groupby(shared.run_ids(labels.fillna(-1), cells.key))
        own = runs.agg(key=("key", "first"), start=("time", "first"), end=("time", "last"), label=("label", "first"))
        periods.append(own.dropna(subset="label").assign(column=column))
    table = pd.concat(periods)
    return table.assign(verdict=np.where(table.pop("label") == 1, "faulty", "sound"))


def reviewed_verdicts(case: shared.Case, untaught: cleanlane.Cleaner) -> pd.DataFrame:
    """The sample's episodes that the dashboard would offer first. Each gets the label that most of its cells have."""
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
    """The whole set is cleaned. No verdict covers a cell that is scored."""
    result = cleaner.clean(case.text)
    log = result.changes[result.changes.column.isin(case.labels.columns)]
    doubted = np.zeros(case.labels.shape, dtype=bool)
    doubted[log.row.to_numpy(int), case.labels.columns.get_indexer(log.column)] = True
    rest = shared.Case(case.text, case.labels.mask(case.in_sample, axis=0))
    return shared.score(rest, pd.DataFrame(doubted, columns=case.labels.columns), shared.numbers(result.rows))


def verdicts() -> None:
    """F1 after the sample, over several seeds: with no verdicts, with those on a few episodes, and with all."""
    for name in ("river", "estuary"):
        case = read_set(name)
        kinds = {"none": None, "reviewed": reviewed_verdicts(case, tuned(case)), "published": published_verdicts(case)}
        for kind, labels in kinds.items():
            scores = pd.DataFrame(scores_on_the_rest(case, tuned(case, labels, seed)) for seed in _SEEDS)
            means = shared.line(scores.drop(columns="F1").mean().to_dict())
            count = 0 if labels is None else len(labels)
            print(f"{name:8} {kind:9} {count:4}  F1 {spread(scores.F1.tolist(), 3)}  {means}", flush=True)


def corrections_of(offsets: pd.Series, last_digit: float) -> Iterator[pd.Series]:
    """The technicians' corrections of one sensor's column. One ends where the offset leaps, or stays at zero."""
    leaps = offsets.diff().abs() > _BREAK * last_digit
    for _, own in offsets.groupby(leaps.cumsum()):
        moved = np.flatnonzero(own.abs() > last_digit / 2)
        if len(moved) >= _FEWEST_CORRECTED:
            yield own.iloc[max(moved[0] - 1, 0) : moved[-1] + 1]


def drift() -> None:
    """The mean error against the technicians' values, in all sound cells of the columns that they corrected."""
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
        """A reading that was emptied counts as it came."""
        return (cleaned.replace(shared.CODE, np.nan).fillna(case.values) - truth).where(offsets.notna()).abs().mean()

    for column, count in labels.column.value_counts().items():
        old, new = errors(before)[column], errors(after)[column]
        print(f"{column:5} {count:3} corrections: error {old:.4f} to {new:.4f}, {1 - new / old:.1%} less")
    print(f"mean  {1 - (errors(after) / errors(before))[labels.column.unique()].mean():.1%} less")


if __name__ == "__main__":
    run_chosen([verdicts, drift])
