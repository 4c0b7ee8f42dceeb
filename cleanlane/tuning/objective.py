"""What the search minimises. It sees only `Objective`, so another goal is another class."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from cleanlane.steps import Primitive

Pipeline: TypeAlias = tuple[Primitive[Any], ...]
Result = TypeVar("Result")

# F alone hardly notices a real event being shaved, so a lane's search also pays this for each good cell it changes.
HARM = 0.15
_CACHED_BYTES = 200 * 2**20


@dataclass(frozen=True)
class Score:
    """How a pipeline did."""

    loss: float  # what the search minimises
    failure: float  # F, as users are told it
    seconds: float  # processor time for the whole evaluation, comparable between pipelines
    loss_by_column: tuple[float, ...] = ()  # given where the loss is a sum over columns
    idle: tuple[int, ...] = ()  # the places of the steps that are known to have changed nothing


class Objective(Protocol):
    """Scores pipelines. It is sent once to each process of the search."""

    def score(self, pipeline: Pipeline) -> Score:
        """Fit the pipeline and score it on data that it did not fit."""
        ...


class Prefixes(Generic[Result]):
    """What the first steps of recent pipelines made of the data, so that those that start alike share the work."""

    def __init__(self, start: Result, most_bytes: int = _CACHED_BYTES) -> None:
        self._start, self._room = start, most_bytes
        self._results: OrderedDict[Pipeline, tuple[Result, int]] = OrderedDict()

    def run(self, pipeline: Pipeline, advance: Callable[[Result, Any], tuple[Result, int]]) -> Result:
        """The result of a pipeline. `advance` applies one more step, and also returns the bytes of its result."""
        if not pipeline:
            return self._start
        if pipeline not in self._results:
            self._results[pipeline] = advance(self.run(pipeline[:-1], advance), pipeline[-1])
            self._room -= self._results[pipeline][1]
        self._results.move_to_end(pipeline)
        result = self._results[pipeline][0]
        while self._room < 0:
            self._room += self._results.popitem(last=False)[1][1]
        return result


def describe(pipeline: Pipeline) -> str:
    """The steps as the Python that makes them, with the settings that are tuned or are not the defaults."""

    def call(step: Primitive[Any]) -> str:
        shown = (f for f in fields(step) if f.name in step.ranges() or getattr(step, f.name) != f.default)
        return f"{type(step).__name__}({', '.join(f'{f.name}={getattr(step, f.name)!r}' for f in shown)})"

    return f"[{', '.join(map(call, pipeline))}]"
