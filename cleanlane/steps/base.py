"""The base classes of cleaning steps, and `tunable`, which declares a setting for the tuner to choose.

A step is one class. The tuner's search space, the step's saved form and its conformance tests all follow from that
class.
"""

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
PerColumn: TypeAlias = float | tuple[float, ...]  # a setting: one number for all columns, or one for each

# Maps the `name` of every registered step to its class. Defining a subclass of `Primitive` with a `name` adds it here.
STEPS: dict[str, type["Primitive[Any]"]] = {}


@dataclass(frozen=True)
class Range:
    """The interval of values that the tuner may try for one setting of a step."""

    low: float
    high: float
    milder: int = 0  # 1 if a step that changes nothing at one value changes nothing at any higher; -1 for lower

    def at(self, share: float) -> float:
        """Return the value that lies `share` of the way from `low` to `high`, where `share` is from 0 to 1.

        If `low` is positive, the scale is logarithmic and the result has three significant digits. Otherwise the scale
        is linear and the result has three decimals.
        """
        if self.low > 0:
            return float(f"{self.low * (self.high / self.low) ** share:.3g}")
        return round(self.low + (self.high - self.low) * share, 3)


def tunable(default: float, *, low: float, high: float, milder: int = 0) -> Any:
    """Return a dataclass field for a step's setting, whose value the tuner chooses between `low` and `high`.

    Parameters
    ----------
    default
        The value that the setting has if nobody chooses one, in the setting's own unit.
    low, high
        The least and the greatest value that the tuner may try, in the same unit. If `low` is positive, the tuner
        searches on a logarithmic scale.
    milder
        Give 1 if higher values change fewer cells, -1 if lower values do, and 0 if neither is sure. Once a value has
        changed nothing, the tuner can then skip the milder ones.

    Examples
    --------
    >>> @dataclass(frozen=True)
    ... class Cap(Step[None]):
    ...     limit: float = tunable(5.0, low=1, high=100, milder=1)
    >>> Cap.limit
    5.0
    >>> [Cap.ranges()["limit"].at(share) for share in (0, 0.5, 1)]
    [1.0, 10.0, 100.0]
    """
    return field(default=default, metadata={"range": Range(low, high, milder)})


def by_column(setting: PerColumn, series: Series) -> Floats:
    """Return a step's setting as an array with one number for each column of `series`, repeating a single number."""
    return np.full(len(series.values), setting, dtype=np.float64)


class Stage(IntEnum):
    """The part of a pipeline in which a step belongs.

    `TEXT` steps repair columns of text, `REPAIR` steps repair measurements, and `ENCODING` steps make features for a
    machine-learning model. They run in that order. A `TRAINING` step changes only the rows and labels that such a model
    trains on, and may come anywhere.
    """

    TEXT = 0  # TEXT and REPAIR keep all rows and columns, so lanes can have them
    REPAIR = 1
    ENCODING = 2
    TRAINING = 3  # drops or adds rows or edits labels, and so does nothing to data that is to be predicted


@dataclass(frozen=True)
class Primitive(ABC, Generic[State]):
    """The base class of all cleaning steps.

    A step is a frozen dataclass whose fields are its settings. What it learns from a sample, its *state*, is a separate
    dataclass of plain data, which `fit` returns and `apply` takes. This class has no settings of its own.

    Do not derive from this class directly, but from `Step`, `TextStep`, `EncodingStep` or `TrainingStep`. Giving your
    class a `name` registers it in `STEPS`.

    Examples
    --------
    Every kind of step can be run on a whole table with `learn` and `transform`.

    >>> from cleanlane.steps import FillForward
    >>> table = Dataset(["celsius"], np.array([[20.0, np.nan, 22.0]]), measurements=1, texts={}, times=None)
    >>> step = FillForward()
    >>> step.transform(table, step.learn(table)).numbers.tolist()
    [[20.0, 20.0, 22.0]]
    """

    name: ClassVar[str]  # workspaces and change logs store this name, so it must never change
    reason: ClassVar[str] = "changed"  # what the change log says of a cell that the step changed
    stage: ClassVar[Stage]
    category: ClassVar[Category]  # `category` and `uses` say how a change of schema affects the step
    uses: ClassVar[Uses] = Uses.NOTHING
    is_rule: ClassVar[bool] = True  # whether the step is cheap enough for the fast lane
    fills: ClassVar[bool] = False  # whether the step fills every missing cell
    for_streams: ClassVar[bool] = True  # whether the tuner tries it in the lanes of readings that have a time
    for_tables: ClassVar[bool] = True  # whether the tuner tries it for a model, whose rows are independent
    state_type: ClassVar[type]

    def __init_subclass__(cls) -> None:
        """Register a new subclass in `STEPS` if it has a `name`, and record the type of its state in `state_type`.

        The type is the argument of the base class, such as `Bounds` in `Step[Bounds]`.
        """
        super().__init_subclass__()
        generic_base = vars(cls).get("__orig_bases__", [None])[0]
        if arguments := get_args(generic_base):
            cls.state_type = arguments[0]
        if "name" in vars(cls):
            STEPS[cls.name] = cls

    @abstractmethod
    def fit(self, data: Any) -> State:
        """Learn from a sample, and return the state that `apply` needs.

        Parameters
        ----------
        data
            The part of the sample that this kind of step works on: its measurements, its text or the whole table.
        """

    @abstractmethod
    def apply(self, data: Any, state: State) -> Any:
        """Run the step on `data`, and return the result without modifying `data`.

        Parameters
        ----------
        data
            The part of a table that this kind of step works on: its measurements, its text or the whole table.
        state
            What `fit` returned.
        """

    def learn(self, table: Dataset) -> State:
        """Call `fit` on the part of `table` that this kind of step works on, and return the learned state."""
        return self.fit(table)

    def transform(self, table: Dataset, state: State) -> Dataset:
        """Call `apply` on the part of `table` that this kind of step works on, and return the whole changed table."""
        return self.apply(table, state)

    def train(self, table: Dataset, state: State) -> Dataset:
        """Run the step on the table that a machine-learning model trains on, and return the changed table.

        By default this is the same as `transform`. Only in this method may a step drop rows, add rows or read the
        target.
        """
        return self.transform(table, state)

    def operators(self, roles: Roles, state: State) -> list[Operator]:
        """Return the step's operators, each of which names the columns that it cleans and those that it only reads.

        The operators decide how a change of schema affects the step. A step that needs several columns together
        (`Category.MP`), or that works on whole rows (`Category.R`), has one operator for all its columns. Any other
        step has one for each column.

        Parameters
        ----------
        roles
            The names of the table's columns, grouped into measurements, text, key and time.
        state
            What `fit` returned.
        """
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
        """Return whether this step could do anything for a table with such columns. If not, the tuner skips it."""
        return True

    @classmethod
    def ranges(cls) -> dict[str, Range]:
        """Return the range that the tuner may search for each of the step's tunable settings, by the setting's name."""
        return {setting.name: setting.metadata["range"] for setting in fields(cls) if "range" in setting.metadata}

    def is_milder_than(self, other: "Primitive[Any]") -> bool:
        """Return whether this step is `other` with equal or milder settings, which are those that change fewer cells.

        Both steps must be of the same class. A setting may differ only in the direction that `tunable` was given as
        `milder`.
        """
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
    """The base class of steps that find or repair faults in measurements.

    A detector blanks a faulty value, which means setting it to NaN, or corrects it. A later step fills the gaps.

    A subclass declares its settings as dataclass fields, and overrides `fit` and `apply`. `fit` must not depend on the
    tunable settings, so that the tuner can fit once and try many settings. Each tunable setting is one number, or a
    tuple with one number for each column.

    Examples
    --------
    >>> @dataclass(frozen=True)
    ... class Negative(Step[None]):
    ...     tolerance: float = tunable(0.1, low=0, high=1)
    ...
    ...     def fit(self, series):
    ...         return None
    ...
    ...     def apply(self, series, state):
    ...         return np.where(series.values < -self.tolerance, np.nan, series.values)
    >>> table = Dataset(["pm25"], np.array([[3.0, -0.05, -8.0]]), measurements=1, texts={}, times=None)
    >>> Negative().apply(table.series, None).tolist()
    [[3.0, -0.05, nan]]
    """

    stage = Stage.REPAIR
    category = Category.PC
    reasons: ClassVar[tuple[str, ...]] = ()  # a step that overrides `explain` lists its several reasons here

    @abstractmethod
    def fit(self, series: Series) -> State:
        """Learn from a sample of measurements, and return the state that `apply` needs.

        Parameters
        ----------
        series
            The sample's readings, which are taken to be good.
        """

    @abstractmethod
    def apply(self, series: Series, state: State) -> Floats:
        """Return the cleaned values of a series, as a matrix of the same shape with NaN for what is blanked or missing.

        Parameters
        ----------
        series
            The readings to clean. They must not be modified.
        state
            What `fit` returned.
        """

    def explain(self, series: Series, state: State) -> tuple[Floats, Ints | None]:
        """Return the cleaned values that `apply` gives, together with the reason for each change.

        The second result is a matrix with an index for each cell into the step's `reasons`, which are the texts that
        say why a value was changed. It is None if the step has only one reason.
        """
        return self.apply(series, state), None

    def lookback(self, state: State) -> int:
        """Return how many readings of each sensor, from before a batch, the step needs in order to clean that batch."""
        return 3

    def learn(self, table: Dataset) -> State:
        """Call `fit` on the table's measurements, and return the learned state."""
        return self.fit(table.series)

    def transform(self, table: Dataset, state: State) -> Dataset:
        """Return the table with its measurements replaced by the values that `apply` gives."""
        measurements = self.apply(table.series, state)
        return replace(table, numbers=np.vstack([measurements, table.numbers[table.measurements :]]))

    def _works_on(self, roles: Roles) -> tuple[str, ...]:
        return roles.measurements

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        """Return whether the table has any measurements for the step to repair."""
        return table.measurements > 0


@dataclass(frozen=True)
class TextStep(Primitive[State]):
    """The base class of steps that repair columns of text.

    A subclass declares its settings as dataclass fields, and overrides `fit` and `apply`. It must allow for a batch
    that lacks some of the columns that it learned from.

    Examples
    --------
    >>> from cleanlane.steps.texts import Words
    >>> @dataclass(frozen=True)
    ... class UpperCase(TextStep[None]):
    ...     def fit(self, texts):
    ...         return None
    ...
    ...     def apply(self, texts, state):
    ...         return {name: column.respelled(str.upper) for name, column in texts.items()}
    >>> UpperCase().apply({"valve": Words.read(["open", None, "Shut"])}, None)["valve"].cells()
    ['OPEN', None, 'SHUT']
    """

    stage = Stage.TEXT
    category = Category.SP

    @abstractmethod
    def fit(self, texts: Texts) -> State:
        """Learn from a sample's columns of text, and return the state that `apply` needs.

        Parameters
        ----------
        texts
            The sample's columns of text, by name. They may have faults in them.
        """

    @abstractmethod
    def apply(self, texts: Texts, state: State) -> Texts:
        """Return the repaired columns of text by name. A column that the step does not change may be left out.

        Parameters
        ----------
        texts
            The columns to repair, by name. They must not be modified.
        state
            What `fit` returned.
        """

    def learn(self, table: Dataset) -> State:
        """Call `fit` on the table's columns of text, and return the learned state."""
        return self.fit(table.texts)

    def transform(self, table: Dataset, state: State) -> Dataset:
        """Return the table with the columns of text that `apply` repairs in place of the old ones."""
        return replace(table, texts=table.texts | self.apply(table.texts, state))

    def _works_on(self, roles: Roles) -> tuple[str, ...]:
        return roles.texts

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        """Return whether the table has any columns of text for the step to repair."""
        return bool(table.texts)


@dataclass(frozen=True)
class EncodingStep(Primitive[State]):
    """The base class of steps that turn a table into features for a machine-learning model.

    A subclass declares its settings as dataclass fields, and overrides `fit` and `apply`. Both take a whole `Dataset`,
    and `apply` returns one.

    Examples
    --------
    >>> @dataclass(frozen=True)
    ... class AddTotal(EncodingStep[None]):
    ...     def fit(self, table):
    ...         return None
    ...
    ...     def apply(self, table, state):
    ...         return table.extended(["total"], [table.numbers.sum(axis=0)], without=[])
    >>> table = Dataset(["a", "b"], np.array([[1.0, 2.0], [10.0, 20.0]]), measurements=2, texts={}, times=None)
    >>> encoded = AddTotal().transform(table, None)
    >>> encoded.names, encoded.numbers[-1].tolist()
    (['a', 'b', 'total'], [11.0, 22.0])
    """

    stage = Stage.ENCODING
    category = Category.SP
    for_streams = False


@dataclass(frozen=True)
class TrainingStep(Primitive[None]):
    """The base class of steps that change only the rows and labels that a machine-learning model trains on.

    A subclass declares its settings as dataclass fields, and overrides `train`. Rows that are to be predicted pass
    through the step unchanged.

    Examples
    --------
    >>> @dataclass(frozen=True)
    ... class DropIncomplete(TrainingStep):
    ...     def train(self, table, state):
    ...         return table.take(np.flatnonzero(~np.isnan(table.numbers).any(axis=0)))
    >>> table = Dataset(["celsius"], np.array([[20.0, np.nan, 22.0]]), measurements=1, texts={}, times=None)
    >>> DropIncomplete().train(table, None).numbers.tolist()
    [[20.0, 22.0]]
    >>> DropIncomplete().transform(table, None).numbers.tolist()
    [[20.0, nan, 22.0]]
    """

    stage = Stage.TRAINING
    category = Category.R
    for_streams = False

    def fit(self, table: Dataset) -> None:
        """Return None, since a step that acts only in training keeps no state."""

    def apply(self, table: Dataset, state: None) -> Dataset:
        """Return the table unchanged, since this step must not touch rows that are to be predicted."""
        return table

    @abstractmethod
    def train(self, table: Dataset, state: None) -> Dataset:
        """Return the table that the model is to train on, with rows dropped or added, or with labels edited.

        Parameters
        ----------
        table
            The training rows, with their target.
        state
            None, since such a step keeps no state.
        """
