"""Scores each data set of real faults with health margins that were chosen without that set.

Run it with `python -m benchmarks.margins [--budget S]`.

A margin says how far beyond the sample's behaviour a health test sets its limit. The candidates are the shipped
margins, and variants with one margin made smaller or larger. For each set, the candidate with the best mean F1 on the
other sixteen sets is chosen, among those that doubt and change few enough sound cells there. The sets, their samples
and the scores are those of `real_faults.py`.
"""

import argparse
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from benchmarks.fault_sets import read_set, shared
from benchmarks.real_faults import print_means
from cleanlane.cleaner import Cleaner
from cleanlane.health.fitting.learning import learn_profile
from cleanlane.health.fitting.margins import Margins
from cleanlane.io.pandas_table import FrameTable
from cleanlane.schema.inference.schema_search import Hints, find_schema
from cleanlane.tuning.options import Options
from cleanlane.tuning.tuner import tune_stream

_FACTORS = 0.6, 1.6
_MOST_DOUBTED = 0.0075  # the share of sound cells that a candidate may doubt, as a mean over the sets
_MOST_CHANGED = 0.0005  # the share of sound cells that a candidate may change, in any set but "walk"


def candidates() -> list[Margins]:
    """Return the health margins to try: the shipped ones, and each margin in turn at 0.6 and 1.6 times its value.

    The shipped margins come first, so that they win a tie.
    """
    shipped = Margins()
    return [shipped, *(replace(shipped, **{name: f * own}) for name, own in asdict(shipped).items() for f in _FACTORS)]


def scores_on(name: str, budget: float) -> list[dict[str, float]]:
    """Return the scores of the `thorough` lane on the named data set, for each candidate choice of health margins.

    The lanes are tuned only once, for `budget` seconds.
    """
    case = read_set(name)
    table = case.text.assign(**case.values)
    sample = FrameTable(table[case.in_sample])
    schema = find_schema(sample, Hints(key="key" if "key" in table else None, time=["time"]))
    stream = tune_stream(sample, schema, Options(budget=budget)).stream
    scores = []
    for margins in candidates():
        result = Cleaner(replace(stream, profile=learn_profile(schema.read(sample), schema, margins))).clean(table)
        columns = case.labels.columns
        log = result.changes[result.changes.column.isin(columns)]
        doubted = np.zeros(case.labels.shape, dtype=bool)
        doubted[log.row.to_numpy(int), columns.get_indexer(log.column)] = True
        scores.append(shared.score(case, pd.DataFrame(doubted, columns=columns), shared.numbers(result.rows)[columns]))
    return scores


def main() -> None:
    """Print each data set's scores under the health margins that did best on the other sets, and then the means."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.margins", description=__doc__)
    parser.add_argument("--budget", type=float, default=10, metavar="S", help="seconds of tuning for each set")
    budget = parser.parse_args().budget
    scores = {name: scores_on(name, budget) for name in shared.CASES}
    table = pd.concat({name: pd.DataFrame(own) for name, own in scores.items()}, axis=1).swaplevel(axis=1)
    left_out = {}
    for name in shared.CASES:
        f1, doubted, changed = (table[figure].drop(columns=name) for figure in ("F1", "doubted", "changed"))
        is_harmless = changed.drop(columns="walk", errors="ignore").max(axis=1) <= _MOST_CHANGED
        best = f1.mean(axis=1).where(is_harmless & (doubted.mean(axis=1) <= _MOST_DOUBTED), 0).idxmax()
        left_out[name] = scores[name][best]
        print(f"{name:12} {shared.line(left_out[name])}  {asdict(candidates()[best])}")
    print_means({"left out": left_out, "shipped": {name: own[0] for name, own in scores.items()}})


if __name__ == "__main__":
    main()
