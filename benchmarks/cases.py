"""The cases of `repair.py`, which comes with the data: its samples, its planted faults and its score."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import cleanlane
from benchmarks.common import kept, shared_file

_spec = importlib.util.spec_from_file_location("repair", shared_file("bench/repair.py"))
assert _spec is not None and _spec.loader is not None
repair = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(repair)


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
        sigma, rng = repair.values(sample).std().to_numpy(), np.random.default_rng(0)
        dirty = repair.per_sensor(truth, lambda series: repair.plant(series, sigma, repair.STANDARD, rng))
        return cls(name, sample, dirty, truth)

    def failure(self, cleaned: pd.DataFrame) -> float:
        """F of the first rows, as many as were cleaned."""
        sigma, rows = repair.values(self.sample).std().to_numpy(), len(cleaned)
        return repair.score(cleaned, self.dirty[:rows], self.truth[:rows], sigma)[0]

    def by_hampel(self) -> pd.DataFrame:
        """The baseline's result, with the whole file in view."""
        return repair.per_sensor(self.dirty, repair.hampel)

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """A workspace tuned on the sample with the default budget."""
        with kept(f"repair-{self.name}") as path:
            if not path.exists():
                key = "station" if "station" in self.sample else None
                cleanlane.tune(self.sample, key=key, time="time").save(path)
            yield path
