"""How many renames are found, and how many are wrong: python -m benchmarks.renames [SEED] [ROWS]

Each trial is one batch with faults, from after a case's sample, with its columns shuffled and some of them changed.
Most new names mean nothing. A look-alike is a column at another time, or a noisy copy of a neighbour. To follow one
of those is wrong, and so it is to follow a column into a new unit.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

import cleanlane
from cleanlane.errors import ForeignError
from cleanlane.evolution.tracker import Tracker
from cleanlane.tables.frames import FrameTable
from cleanlane.workspace.state import Stream

KINDS = (
    "one",
    "several",
    "all",
    "key and time",
    "readable",
    "beside a look-alike",
    "replaced by a look-alike",
    "new unit",
)
UNITS = ((10, 0), (0.1, 0), (1000, 0), (0.001, 0), (3.6, 0), (100, 0))


@dataclass(frozen=True)
class Trial:
    """A batch, and for each renamed column of it the name that it had."""

    kind: str
    batch: pd.DataFrame
    was: dict[str, str]


def trials(readings: pd.DataFrame, count: int, rows: int, rng: np.random.Generator) -> Iterator[Trial]:
    """So many of each kind."""
    labels = [name for name in readings if readings[name].dtype.kind not in "fiu"]
    measured = [name for name in readings if name not in labels]

    def window() -> pd.DataFrame:
        return readings.iloc[(start := rng.integers(len(readings) - rows)) : start + rows].reset_index(drop=True)

    def meaningless() -> str:
        return "f" + rng.bytes(3).hex()

    for kind in KINDS * count:
        batch, order = window(), rng.permutation(measured).tolist()
        if kind in KINDS[-3:]:  # a column that is empty or all but constant is its own look-alike, in any unit
            order = [name for name in order if batch[name].quantile(0.1) < batch[name].quantile(0.9)]
        some = {"several": order[:3], "all": [*order, *labels], "key and time": [*labels, order[0]]}.get(
            kind, order[:1]
        )
        names = {old: f"{old.lower()}_value" if kind == "readable" else meaningless() for old in some}
        if "look-alike" in kind:
            twin = batch[measured].corr("spearman")[order[0]].drop(order[0]).fillna(0).idxmax()
            noisy = batch[twin] + rng.normal(0, 0.1 * (batch[twin].quantile(0.75) - batch[twin].quantile(0.25)), rows)
            batch[meaningless()] = window()[order[0]] if rng.random() < 0.5 else noisy.round(2)
        if kind == "replaced by a look-alike":
            batch, names = batch.drop(columns=order[0]), {}
        if kind == "new unit":
            factor, shift = UNITS[rng.integers(len(UNITS))]
            factor, shift = (
                (1.8, 32) if order[0].lower() in ("t", "temp", "temperature", "ot", "dewp") else (factor, shift)
            )
            batch[order[0]] = (batch[order[0]] * factor + shift).where(batch[order[0]].notna()).round(6)
            names = {order[0]: order[0] + "_new"} if rng.random() < 0.5 else names
        batch = batch.rename(columns=names)
        yield Trial(
            kind, batch[rng.permutation(batch.columns)], {new: old for old, new in names.items() if kind != "new unit"}
        )


def judge(stream: Stream, trial: Trial) -> Counter[str]:
    """What became of the trial's renames."""
    try:
        changes = Tracker(stream, stores=False).adapt(FrameTable(trial.batch))[0].version.changes
    except ForeignError:
        changes = ()
    followed = {change.column: change.old for change in changes if change.is_followed}
    right = len(followed.items() & trial.was.items())
    asked = sum(change.is_doubtful for change in changes)
    return Counter(trials=1, renames=len(trial.was), found=right, wrong=len(followed) - right, asked=asked)


def main() -> None:
    """The lanes play no part in this, so they get no time."""
    from benchmarks.cases import Case, repair

    seed, rows = (int(argument) for argument in (*sys.argv[1:], *("0", "500")[len(sys.argv) - 1 :]))
    results = []
    for case in map(Case.named, repair.CASES):
        stream = cleanlane.tune(case.sample, time="time", budget=0.001)._stream
        for trial in trials(case.dirty, 12, rows, np.random.default_rng(seed)):
            results.append({"case": case.name, "kind": trial.kind, **judge(stream, trial)})
    table = pd.DataFrame(results)
    for by in ("case", "kind"):
        print(table.groupby(by, sort=False).sum(numeric_only=True), end="\n\n")
    total = table.sum(numeric_only=True)
    followed = total.found + total.wrong
    print(f"found {total.found / total.renames:.1%}; wrong {total.wrong / followed:.2%} of those followed")


if __name__ == "__main__":
    main()
