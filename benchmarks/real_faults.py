"""Compares cleanlane with SaQC, ioos_qc and plain rules, on faults that really happened.

Run it with `make bench-faults`.

The data sets, the rules and the scores are those of `real_faults.py`, a script that comes with the data. cleanlane runs
as a command, so set CLEANLANE to that command if it is not on PATH.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from benchmarks.cases import repair
from benchmarks.fault_sets import read_set, shared
from benchmarks.qc_tools import by_ioos_qc, by_saqc

DETECTORS = {"rules": shared.rules, "SaQC": by_saqc, "ioos_qc": by_ioos_qc}


@dataclass(frozen=True)
class MethodResult:
    """The scores of one lane or rival detector on one data set, and the values after its repairs."""

    method: str
    scores: dict[str, float]
    after: pd.DataFrame


def detector_results(case: shared.Case) -> Iterator[MethodResult]:
    """Yield the results of the plain rules, SaQC and ioos_qc on one data set.

    These detectors only flag cells. The flagged cells are replaced by linear interpolation, so that the GPS trajectory
    of the set "walk" has a position error to compare.
    """
    for method, detect in DETECTORS.items():
        doubted = detect(case)
        after = case.values.mask(doubted).groupby(case.sensor).transform(pd.Series.interpolate)
        yield MethodResult(method=method, scores=shared.score(case, doubted), after=after)


def lane_results(case: shared.Case, budget: float) -> Iterator[MethodResult]:
    """Yield the result of each of cleanlane's lanes on one data set, after `budget` seconds of tuning on its sample."""
    for lane, (after, doubted) in shared.cleaned(case, budget, repair.LANES).items():
        yield MethodResult(method=lane, scores=shared.score(case, doubted, after), after=after)


def parse_options() -> argparse.Namespace:
    """Return the parsed command line, whose `cases` lists every data set if the user named none."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_faults", description=__doc__)
    parser.add_argument("cases", nargs="*", default=shared.CASES, metavar="CASE", help=", ".join(shared.CASES))
    parser.add_argument("--budget", type=float, default=60, metavar="S", help="seconds of tuning for each set")
    parser.add_argument("--without-cleanlane", action="store_true", help="score only the rules and the two tools")
    options = parser.parse_args()
    unknown = set(options.cases) - set(shared.CASES)
    if unknown:
        parser.error(f"there is no case {unknown.pop()}. Choose from {', '.join(shared.CASES)}.")
    return options


def main() -> None:
    """Print the scores of each lane and rival detector on each chosen data set, and then each one's means."""
    options = parse_options()
    scores: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for name in options.cases:
        case = read_set(name)
        results = list(detector_results(case))
        if not options.without_cleanlane:
            results += lane_results(case, options.budget)
        for result in results:
            line = shared.line(result.scores)
            if name == "walk":
                line += f"  position error {shared.position_error(name, result.after):.3f} m"
            print(f"{name:8} {result.method:9} {line}", flush=True)
            scores[result.method][name] = result.scores

    print_means(scores)


def print_means(scores: dict[str, dict[str, dict[str, float]]]) -> None:
    """Print each method's mean scores and total alarms, over the data sets in `LATER_CASES` and over all sets.

    `scores` is keyed by method and then by data set. Each line also gives the largest share of sound cells that the
    method changed in any set but "walk".
    """
    for method, by_set in scores.items():
        for title, names in (("later", shared.LATER_CASES), ("all", shared.CASES)):
            if own := [by_set[name] for name in names if name in by_set]:
                worst = max((by_set[name]["changed"] for name in {*names} & {*by_set} - {"walk"}), default=0)
                print(f"{title:8} {method:9} {shared.line(shared.summary(own))}  most changed {worst:.3%}")


if __name__ == "__main__":
    main()
