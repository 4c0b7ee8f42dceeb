"""The cases of `repair.py`, which comes with the data: its samples, its planted faults and its score."""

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
    """A sample, and the readings after it with and without faults."""

    name: str
    sample: pd.DataFrame
    dirty: pd.DataFrame
    truth: pd.DataFrame

    @classmethod
    def named(cls, name: str) -> "Case":
        """The case as `repair.py` makes it."""
        sample, truth = repair.split(repair.CASES[name]())
        sigma = repair.values(sample).std().to_numpy()
        rng = np.random.default_rng(0)
        dirty = repair.per_sensor(truth, lambda series: repair.plant(series, sigma, repair.STANDARD, rng))
        return cls(name, sample, dirty, truth)

    def failure(self, cleaned: pd.DataFrame) -> float:
        """F of the first rows, as many as were cleaned."""
        sigma = repair.values(self.sample).std().to_numpy()
        rows = len(cleaned)
        failure, *_ = repair.score(cleaned, self.dirty[:rows], self.truth[:rows], sigma)
        return failure

    def by_hampel(self) -> pd.DataFrame:
        """The baseline's result, with the whole file in view."""
        return repair.per_sensor(self.dirty, repair.hampel)

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """A workspace tuned on the sample with the default budget."""
        with kept(f"repair-{self.name}") as path:
            if not path.exists():
                key = "station" if "station" in self.sample else None
                cleanlane.tune(self.sample, key=key, time="time", flags=False).save(path)
            yield path


def chosen_cases() -> Iterator[Case]:
    """The cases that the command line names, or all if it names none."""
    return map(Case.named, sys.argv[1:] or repair.CASES)
