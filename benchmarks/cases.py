"""Loads the benchmark cases that have short faults planted in real sensor readings.

The samples, the planted faults and the score are those of `repair.py`, a script that comes with the data.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import cleanlane
from benchmarks.common import import_shared_script, kept

repair = import_shared_script("repair")


@dataclass(frozen=True)
class Case:
    """A real data set, split into a sample for tuning and the later readings on which cleaning is scored.

    `dirty` holds the later readings with planted faults, and `truth` holds the same readings without them.
    """

    name: str
    sample: pd.DataFrame
    dirty: pd.DataFrame
    truth: pd.DataFrame

    @classmethod
    def named(cls, name: str) -> "Case":
        """Return the case of this name, with its data split and its faults planted as `repair.py` does it."""
        sample, truth = repair.split(repair.CASES[name]())
        sigma = repair.values(sample).std().to_numpy()
        rng = np.random.default_rng(0)
        dirty = repair.per_sensor(truth, lambda series: repair.plant(series, sigma, repair.STANDARD, rng))
        return cls(name, sample, dirty, truth)

    def failure(self, cleaned: pd.DataFrame) -> float:
        """Return F, the share of the planted error that is left in `cleaned`.

        `cleaned` may be shorter than `dirty`. It is then scored against as many of the case's first rows.
        """
        sigma = repair.values(self.sample).std().to_numpy()
        rows = len(cleaned)
        failure, *_ = repair.score(cleaned, self.dirty[:rows], self.truth[:rows], sigma)
        return failure

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """Yield the path of a workspace that is tuned on the case's sample, with the default time budget."""
        with kept(f"repair-{self.name}") as path:
            if not path.exists():
                key = "station" if "station" in self.sample else None
                cleanlane.tune(self.sample, key=key, time="time", flags=False).save(path)
            yield path


def chosen_cases() -> Iterator[Case]:
    """Return the benchmark cases that the command line names, or all of them if it names none."""
    return map(Case.named, sys.argv[1:] or repair.CASES)
