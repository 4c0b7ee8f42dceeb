"""What every step is. Adding one is one class: its search space, saved form and tests follow from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar, get_args

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.series import Series

State = TypeVar("State")
PerColumn: TypeAlias = float | tuple[float, ...]

STEPS: dict[str, type["Step[Any]"]] = {}


@dataclass(frozen=True)
class Range:
    """The values that the tuner may try for a setting."""

    low: float
    high: float

    def at(self, share: float) -> float:
        """The value this share of the way up: by ratio where the range is positive, else by difference."""
        if self.low > 0:
            return float(f"{self.low * (self.high / self.low) ** share:.3g}")
        return round(self.low + (self.high - self.low) * share, 3)


def tunable(default: float, *, low: float, high: float) -> Any:
    """A setting for the tuner to choose: one number, or one for each column."""
    return field(default=default, metadata={"range": Range(low, high)})


def by_column(setting: PerColumn, series: Series) -> Floats:
    """A setting as one number for each column."""
    return np.full(len(series.values), setting, dtype=np.float64)


@dataclass(frozen=True)
class Step(ABC, Generic[State]):
    """A cleaning primitive. Its fields are its settings; what it learns is a separate dataclass of plain data.

    A step that doubts a value blanks it, and a later step fills the gap. `fit` does not depend on the
    tunable settings, which lets the tuner fit once and try many.
    """

    name: ClassVar[str]  # in workspaces and change logs, so it never changes
    reason: ClassVar[str]  # why it changed a cell, for the change log
    reasons: ClassVar[tuple[str, ...]] = ()  # finer ones, for a step that overrides `explain`
    is_rule: ClassVar[bool] = True  # cheap enough for the fast lane
    fills: ClassVar[bool] = False  # whether it leaves no gap behind
    state_type: ClassVar[type]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.state_type = get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]
        STEPS[cls.name] = cls

    @abstractmethod
    def fit(self, series: Series) -> State:
        """Learn from readings that are taken to be good."""

    @abstractmethod
    def apply(self, series: Series, state: State) -> Floats:
        """New values for the series, which is left as it is."""

    def explain(self, series: Series, state: State) -> tuple[Floats, Ints | None]:
        """The same, with each cell's entry in `reasons`, if the step has several."""
        return self.apply(series, state), None

    def lookback(self, state: State) -> int:
        """How many earlier readings of each key the step wants to see."""
        return 3

    @classmethod
    def ranges(cls) -> dict[str, Range]:
        """The tunable settings."""
        return {setting.name: setting.metadata["range"] for setting in fields(cls) if "range" in setting.metadata}
