"""Whether health's margins hold on a set that had no part in choosing them: python -m benchmarks.margins

Health alone is scored on the real faults, with every combination of margins. For each set in turn, the best
combination is chosen on the others, and is then scored on that one.
"""

from dataclasses import asdict, replace
from itertools import product

import pandas as pd

from benchmarks.fault_sets import read_set, shared
from cleanlane.faults import Fault
from cleanlane.health.learning import learn_profile
from cleanlane.health.margins import Margins
from cleanlane.health.monitor import Monitor
from cleanlane.tables.frames import FrameTable
from cleanlane.tables.profile import Hints, find_schema

SETS = "river", "estuary", "mast", "well", "pump"  # the walk has only short faults
GRID = {
    "flat": (1.5, 2.5, 4.0),
    "jump": (0.5, 0.8, 1.3),
    "reversal": (1.8, 2.5, 3.5),
    "activity": (7, 11, 17),
    "relation": (1.4, 2.0, 3.0),
}
MOST_DOUBTED = 0.01  # of the sound cells of any set


def scores_on(name: str, candidates: list[Margins]) -> pd.DataFrame:
    """The F1 and the share of sound cells doubted, for each candidate."""
    case = read_set(name)
    table = case.text.replace(str(shared.CODE), "").assign(**case.values)
    sample = FrameTable(table[case.in_sample])
    schema = find_schema(sample, Hints(key="key" if "key" in table else None, time=["time"]))
    past = schema.read(sample)
    readings = schema.read(FrameTable(table))
    names = [column.name for column in schema.numbers]
    is_known = case.values.notna()
    is_faulty = ((case.labels == 1) & is_known)[names].to_numpy().T
    is_sound = ((case.labels == 0) & is_known)[names].to_numpy().T

    records = []
    for margins in candidates:
        monitor = Monitor(learn_profile(past, schema, margins), len(readings.keys))
        is_doubted = monitor.advance(readings).verdicts.fault > Fault.MISSING
        found = (is_doubted & is_faulty).sum()
        false_alarms = (is_doubted & is_sound).sum()
        f1 = 2 * found / (found + false_alarms + is_faulty.sum()) if is_faulty.any() else float("nan")
        records.append({"F1": f1, "doubted": false_alarms / is_sound.sum()})
    return pd.DataFrame(records)


def main() -> None:
    """The best is the highest mean F1 among those that doubt few enough sound cells on every set."""
    candidates = [replace(Margins(), **dict(zip(GRID, values, strict=True))) for values in product(*GRID.values())]
    scores = pd.concat({name: scores_on(name, candidates) for name in SETS}, axis=1).swaplevel(axis=1)
    f1 = scores["F1"]
    doubted = scores["doubted"]
    shipped = candidates.index(Margins())
    for name in SETS:
        is_allowed = doubted.drop(columns=name).max(axis=1) <= MOST_DOUBTED
        best = f1.drop(columns=name).mean(axis=1)[is_allowed].idxmax()
        print(
            f"{name:8} chosen without it: F1 {f1[name][best]:.2f}, doubted {doubted[name][best]:.2%}; "
            f"as shipped: F1 {f1[name][shipped]:.2f}, doubted {doubted[name][shipped]:.2%}; "
            f"over the grid: F1 {f1[name].min():.2f} to {f1[name].max():.2f}; chosen: {asdict(candidates[best])}"
        )


if __name__ == "__main__":
    main()
