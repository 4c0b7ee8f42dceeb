"""The base classes of steps. A step is one class: its search space, saved form and tests follow from it."""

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
        """The value at `share`, from 0 to 1, of the range: on a log scale if `low` is positive, else a linear one."""
        if self.low > 0:
            return float(f"{self.low * (self.high / self.low) ** share:.3g}")
        return round(self.low + (self.high - self.low) * share, 3)


def tunable(default: float, *, low: float, high: float, milder: int = 0) -> Any:
    """A setting that the tuner chooses between `low` and `high`.

    `milder` is 1 if higher values change fewer cells, -1 if lower ones do, and 0 if neither is sure.
    """
    return field(default=default, metadata={"range": Range(low, high, milder)})


def by_column(setting: PerColumn, series: Series) -> Floats:
    """A setting as one number for each column."""
    return np.full(len(series.values), setting, dtype=np.float64)


class Stage(IntEnum):
    """Where a step belongs. In a pipeline the first three come in this order; the last may come anywhere."""

    TEXT = 0  # TEXT and REPAIR keep all rows and columns, so lanes can have them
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
    category: ClassVar[Category]  # `category` and `uses` say how a change of schema affects it
    uses: ClassVar[Uses] = Uses.NOTHING
    is_rule: ClassVar[bool] = True  # cheap enough for the fast lane
    fills: ClassVar[bool] = False  # whether it leaves no gap behind
    for_streams: ClassVar[bool] = True  # whether the tuner tries it in the lanes of readings that have a time
    for_tables: ClassVar[bool] = True  # whether the tuner tries it for a model, whose rows are independent
    state_type: ClassVar[type]

    def __init_subclass__(cls) -> None:
        """Take `state_type` from the base class, as in `Step[Bounds]`, and register a class that has a name."""
        super().__init_subclass__()
        generic_base = vars(cls).get("__orig_bases__", [None])[0]
        if arguments := get_args(generic_base):
            cls.state_type = arguments[0]
        if "name" in vars(cls):
            STEPS[cls.name] = cls

    @abstractmethod
    def fit(self, data: Any) -> State:
        """Learn from the part of a table that this kind of step works on."""

    @abstractmethod
    def apply(self, data: Any, state: State) -> Any:
        """Return that part of the table after the step. The input is not modified."""

    def learn(self, table: Dataset) -> State:
        """`fit`, given the whole table."""
        return self.fit(table)

    def transform(self, table: Dataset, state: State) -> Dataset:
        """`apply`, given the whole table."""
        return self.apply(table, state)

    def train(self, table: Dataset, state: State) -> Dataset:
        """`transform` for the training table. Only here may a step drop rows, add rows or read the target."""
        return self.transform(table, state)

    def operators(self, roles: Roles, state: State) -> list[Operator]:
        """The step's operators on a table with these columns: what each one cleans, and what it only reads."""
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
        """Whether this is the same step as `other`, with every setting equal or moved in its `milder` direction."""
        if type(other) is not type(self):
            return False
        directions = {name: span.milder for name, span in self.ranges().items() if span.milder}
        differs_elsewhere = replace(self, **{name: getattr(other, name) for name in directions}) != other
        if differs_elsewhere:
            return False
        return all(
            np.all(np.subtract(getattr(self, name), getattr(other, name)) * direction >= 0)
            for name, direction in directions.items()
        )


@dataclass(frozen=True)
class Step(Primitive[State]):
    """A step that repairs measurements. A detector blanks or corrects a faulty value, and a later step fills the gaps.

    `fit` must not depend on the tunable settings, so that the tuner can fit once and try many. Each tunable setting
    is one number, or one for each column.
    """

    stage = Stage.REPAIR
    category = Category.PC
    reasons: ClassVar[tuple[str, ...]] = ()  # finer ones, for a step that overrides `explain`

    @abstractmethod
    def fit(self, series: Series) -> State:
        """Learn from readings that are taken to be good."""

    @abstractmethod
    def apply(self, series: Series, state: State) -> Floats:
        """Return new values for the series. The series is not modified."""

    def explain(self, series: Series, state: State) -> tuple[Floats, Ints | None]:
        """The result of `apply`, and for each cell an index into `reasons`; None if the step has only one reason."""
        return self.apply(series, state), None

    def lookback(self, state: State) -> int:
        """How many earlier readings of each key the step wants to see."""
        return 3

    def learn(self, table: Dataset) -> State:
        return self.fit(table.series)

    def transform(self, table: Dataset, state: State) -> Dataset:
        measurements = self.apply(table.series, state)
        return replace(table, numbers=np.vstack([measurements, table.numbers[table.measurements :]]))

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
        """Return the columns that the step changes. The input is not modified."""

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
