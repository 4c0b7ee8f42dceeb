"""What every step is. Adding one is one class: its search space, saved form and tests follow from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar, get_args

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.dataset import Dataset
from cleanlane.steps.scope import Category, Operator, Roles, Uses
from cleanlane.steps.series import Series
from cleanlane.steps.texts import Texts

State = TypeVar("State")
PerColumn: TypeAlias = float | tuple[float, ...]

STEPS: dict[str, type["Primitive[Any]"]] = {}


@dataclass(frozen=True)
class Range:
    """The values that the tuner may try for a setting."""

    low: float
    high: float
    milder: int = 0  # 1 if a step that changes nothing at one value changes nothing at any higher; -1 for lower

    def at(self, share: float) -> float:
        """The value this share of the way up: by ratio where the range is positive, else by difference."""
        if self.low > 0:
            return float(f"{self.low * (self.high / self.low) ** share:.3g}")
        return round(self.low + (self.high - self.low) * share, 3)


def tunable(default: float, *, low: float, high: float, milder: int = 0) -> Any:
    """A setting for the tuner to choose. `milder` is the direction, 1 or -1, in which it changes ever fewer cells."""
    return field(default=default, metadata={"range": Range(low, high, milder)})


def by_column(setting: PerColumn, series: Series) -> Floats:
    """A setting as one number for each column."""
    return np.full(len(series.values), setting, dtype=np.float64)


class Stage(IntEnum):
    """Where a step belongs. In a pipeline the first three come in this order; the last may come anywhere."""

    TEXT = 0  # this and the next keep rows and columns, so lanes can have them
    REPAIR = 1
    ENCODING = 2
    TRAINING = 3  # drops or adds rows or edits labels, and so does nothing to data that is to be predicted


@dataclass(frozen=True)
class Primitive(ABC, Generic[State]):
    """A cleaning step. Its fields are its settings; what it learns is a separate dataclass of plain data.

    Derive from one of the four kinds below. Giving the class a `name` registers it.
    """

    name: ClassVar[str]  # in workspaces and change logs, so it never changes
    reason: ClassVar[str] = "changed"  # why it changed a cell, for the change log
    stage: ClassVar[Stage]
    category: ClassVar[Category]  # this and the next say how a change of schema affects it
    uses: ClassVar[Uses] = Uses.NOTHING
    is_rule: ClassVar[bool] = True  # cheap enough for the fast lane
    fills: ClassVar[bool] = False  # whether it leaves no gap behind
    for_streams: ClassVar[bool] = True  # whether the tuner tries it in the lanes of readings that have a time
    for_tables: ClassVar[bool] = True  # and for a model, whose rows stand alone
    state_type: ClassVar[type]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if arguments := get_args(vars(cls).get("__orig_bases__", [None])[0]):
            cls.state_type = arguments[0]
        if "name" in vars(cls):
            STEPS[cls.name] = cls

    @abstractmethod
    def fit(self, data: Any) -> State:
        """Learn from the part of a table that this kind of step works on."""

    @abstractmethod
    def apply(self, data: Any, state: State) -> Any:
        """That part as the step leaves it. What was given is left as it is."""

    def learn(self, table: Dataset) -> State:
        """`fit`, given the whole table."""
        return self.fit(table)

    def transform(self, table: Dataset, state: State) -> Dataset:
        """`apply`, given the whole table."""
        return self.apply(table, state)

    def train(self, table: Dataset, state: State) -> Dataset:
        """What the step makes of the table that it has learned from."""
        return self.transform(table, state)

    def operators(self, roles: Roles, state: State) -> list[Operator]:
        """The columns that it cleans in a table of these, each with its context."""
        columns = self._works_on(roles)
        if self.category in (Category.MP, Category.R):
            return [Operator(self.name, self.category, columns)]
        context = roles.of(self.uses)
        return [
            Operator(self.name, self.category, (name,), tuple(other for other in context if other != name), self.uses)
            for name in columns
        ]

    def _works_on(self, roles: Roles) -> tuple[str, ...]:
        return roles.measurements + roles.texts

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        """Whether it could do anything for such a table."""
        return True

    @classmethod
    def ranges(cls) -> dict[str, Range]:
        """The tunable settings."""
        return {setting.name: setting.metadata["range"] for setting in fields(cls) if "range" in setting.metadata}

    def is_milder_than(self, other: "Primitive[Any]") -> bool:
        """Whether this is the same step with no setting that could make it change more."""
        if type(other) is not type(self):
            return False
        milder = {name: span.milder for name, span in self.ranges().items() if span.milder}
        moves = (np.subtract(getattr(self, name), getattr(other, name)) * way for name, way in milder.items())
        return replace(self, **{name: getattr(other, name) for name in milder}) == other and all(
            np.all(m >= 0) for m in moves
        )


@dataclass(frozen=True)
class Step(Primitive[State]):
    """A step that repairs measurements. It blanks a value that it doubts, and a later step fills the gap.

    `fit` does not depend on the tunable settings, which lets the tuner fit once and try many. Each of those is one
    number, or one for each column.
    """

    stage = Stage.REPAIR
    category = Category.PC
    reasons: ClassVar[tuple[str, ...]] = ()  # finer ones, for a step that overrides `explain`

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

    def learn(self, table: Dataset) -> State:
        return self.fit(table.series)

    def transform(self, table: Dataset, state: State) -> Dataset:
        return replace(table, numbers=np.vstack([self.apply(table.series, state), table.numbers[table.measurements :]]))

    def _works_on(self, roles: Roles) -> tuple[str, ...]:
        return roles.measurements

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        return table.measurements > 0


@dataclass(frozen=True)
class TextStep(Primitive[State]):
    """A step that repairs text. A batch may lack some of the columns that it learned from."""

    stage = Stage.TEXT
    category = Category.SP

    @abstractmethod
    def fit(self, texts: Texts) -> State:
        """Learn from columns that may have faults in them."""

    @abstractmethod
    def apply(self, texts: Texts, state: State) -> Texts:
        """The columns that it changes."""

    def learn(self, table: Dataset) -> State:
        return self.fit(table.texts)

    def transform(self, table: Dataset, state: State) -> Dataset:
        return replace(table, texts=table.texts | self.apply(table.texts, state))

    def _works_on(self, roles: Roles) -> tuple[str, ...]:
        return roles.texts

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        return bool(table.texts)


@dataclass(frozen=True)
class EncodingStep(Primitive[State]):
    """A step that turns a table into features for a model. `fit` and `apply` take a `Dataset`."""

    stage = Stage.ENCODING
    category = Category.SP
    for_streams = False


@dataclass(frozen=True)
class TrainingStep(Primitive[None]):
    """A step that changes only what a model learns from."""

    stage = Stage.TRAINING
    category = Category.R
    for_streams = False

    def fit(self, table: Dataset) -> None:
        return None

    def apply(self, table: Dataset, state: None) -> Dataset:
        return table

    @abstractmethod
    def train(self, table: Dataset, state: None) -> Dataset:
        """The rows and labels to learn from."""
