"""Counts how many renamed columns cleanlane recognises, and how many it matches wrongly.

Run it with `python -m benchmarks.renames [SEED] [ROWS]`.

Each trial is one batch with planted faults, taken from after a case's sample. Its columns are shuffled, and some of
them are changed. Most new names mean nothing.

A look-alike is a column's values from another time, or a noisy copy of the column that is most correlated with it. It
is wrong to take a look-alike for the renamed column. It is also wrong to take a change of unit for a mere rename.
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
from cleanlane.io.pandas_table import FrameTable
from cleanlane.workspace.state import TunedStream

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
NEEDS_VARYING_COLUMN = ("beside a look-alike", "replaced by a look-alike", "new unit")
UNIT_FACTORS = (10, 0.1, 1000, 0.001, 3.6, 100)
TEMPERATURES = ("t", "temp", "temperature", "ot", "dewp")  # a change of unit takes these from Celsius to Fahrenheit
TRIALS_OF_A_KIND = 12


@dataclass(frozen=True)
class RenameTrial:
    """A batch whose columns have been changed, together with the renames that cleanlane should find in it.

    `was` maps the new name of each renamed column to its old name. `kind` names the kind of change, one of `KINDS`.
    """

    kind: str
    batch: pd.DataFrame
    was: dict[str, str]


def trials(readings: pd.DataFrame, count: int, rows: int, rng: np.random.Generator) -> Iterator[RenameTrial]:
    """Yield `count` trials of each kind of column change, each made from a random batch of `rows` readings."""
    maker = _TrialMaker(readings, rows, rng)
    for kind in KINDS * count:
        yield maker.make(kind)


class _TrialMaker:
    """Makes rename trials, by taking random batches of the readings and changing their columns."""

    def __init__(self, readings: pd.DataFrame, rows: int, rng: np.random.Generator) -> None:
        self._readings = readings
        self._rows = rows
        self._rng = rng
        self._labels = [name for name in readings if readings[name].dtype.kind not in "fiu"]  # the key and the time
        self._measured = [name for name in readings if name not in self._labels]

    def make(self, kind: str) -> RenameTrial:
        batch = self._random_batch()
        shuffled = self._rng.permutation(self._measured).tolist()
        if kind in NEEDS_VARYING_COLUMN:  # an empty or nearly constant column is its own look-alike, in any unit
            shuffled = [name for name in shuffled if batch[name].quantile(0.1) < batch[name].quantile(0.9)]
        column = shuffled[0]
        renamed = {"several": shuffled[:3], "all": [*shuffled, *self._labels], "key and time": [*self._labels, column]}
        new_names = {
            old: f"{old.lower()}_value" if kind == "readable" else self._meaningless_name()
            for old in renamed.get(kind, [column])
        }
        if "look-alike" in kind:
            look_alike = self._look_alike(batch, column)
            batch[self._meaningless_name()] = look_alike
        if kind == "replaced by a look-alike":
            batch = batch.drop(columns=column)
            new_names = {}
        if kind == "new unit":
            batch[column] = self._in_new_unit(batch, column)
            if self._rng.random() < 0.5:
                new_names = {column: f"{column}_new"}
        batch = batch.rename(columns=new_names)
        was = {} if kind == "new unit" else {new: old for old, new in new_names.items()}
        return RenameTrial(kind=kind, batch=batch[self._rng.permutation(batch.columns)], was=was)

    def _random_batch(self) -> pd.DataFrame:
        start = self._rng.integers(len(self._readings) - self._rows)
        return self._readings.iloc[start : start + self._rows].reset_index(drop=True)

    def _meaningless_name(self) -> str:
        return "f" + self._rng.bytes(3).hex()

    def _look_alike(self, batch: pd.DataFrame, column: str) -> pd.Series:
        """Return a decoy: values that could be mistaken for those of `column` in this batch.

        The decoy is either that column at another time, or a noisy copy of the column that is most correlated with it.
        """
        neighbour = batch[batch[self._measured].corr("spearman")[column].drop(column).fillna(0).idxmax()]
        interquartile_range = neighbour.quantile(0.75) - neighbour.quantile(0.25)
        noisy = neighbour + self._rng.normal(0, 0.1 * interquartile_range, self._rows)
        return self._random_batch()[column] if self._rng.random() < 0.5 else noisy.round(2)

    def _in_new_unit(self, batch: pd.DataFrame, column: str) -> pd.Series:
        factor, shift = UNIT_FACTORS[self._rng.integers(len(UNIT_FACTORS))], 0
        if column.lower() in TEMPERATURES:
            factor, shift = 1.8, 32
        return (batch[column] * factor + shift).where(batch[column].notna()).round(6)


def judge(stream: TunedStream, trial: RenameTrial) -> Counter[str]:
    """Show a trial's batch to the stream's schema tracker, and return counts of how well it recognised the renames.

    "renames" counts the true renames, "found" those that the tracker followed, and "wrong" the false ones that it
    followed. "asked" counts the changes that it left to the user as doubtful, and "trials" is 1.
    """
    try:
        adaptation, _ = Tracker(stream, stores=False).adapt(FrameTable(trial.batch))
        changes = adaptation.version.changes
    except ForeignError:
        changes = ()
    followed = {change.column: change.old for change in changes if change.is_followed}
    right = len(followed.items() & trial.was.items())
    asked = sum(change.is_doubtful for change in changes)
    return Counter(trials=1, renames=len(trial.was), found=right, wrong=len(followed) - right, asked=asked)


def main() -> None:
    """Print how many renames are found and how many are wrong, by case, by kind of change and in total.

    The lanes play no part in finding renames, so tuning gets almost no time.
    """
    from benchmarks.cases import Case, repair  # it needs the real data, which the tests of `trials` do not

    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    rows = int(sys.argv[2]) if len(sys.argv) > 2 else 500
    results = []
    for case in map(Case.named, repair.CASES):
        stream = cleanlane.tune(case.sample, time="time", budget=0.001)._stream
        for trial in trials(case.dirty, TRIALS_OF_A_KIND, rows, np.random.default_rng(seed)):
            results.append({"case": case.name, "kind": trial.kind, **judge(stream, trial)})
    table = pd.DataFrame(results)
    for by in ("case", "kind"):
        print(table.groupby(by, sort=False).sum(numeric_only=True), end="\n\n")
    total = table.sum(numeric_only=True)
    followed = total.found + total.wrong
    print(f"found {total.found / total.renames:.1%}; wrong {total.wrong / followed:.2%} of those followed")


if __name__ == "__main__":
    main()
