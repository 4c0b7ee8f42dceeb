"""What the search minimises. It sees only `Objective`, so another goal is another class."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from cleanlane.steps import Primitive

Pipeline: TypeAlias = tuple[Primitive[Any], ...]
Data = TypeVar("Data")

# F alone hardly notices a real event being shaved, so a lane's search also pays this for each good cell it changes.
HARM = 0.15
EPSILON = 1e-9  # the least that an error is taken for, where it is divided by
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


class PrefixCache(Generic[Data]):
    """What the first steps of recent pipelines made of the data, so that those that start alike share the work.

    Past `most_bytes`, the least recently used results are dropped.
    """

    def __init__(self, start: Data, most_bytes: int = _CACHED_BYTES) -> None:
        self._start = start
        self._free_bytes = most_bytes
        self._results: OrderedDict[Pipeline, tuple[Data, int]] = OrderedDict()  # each with its bytes

    def run(self, pipeline: Pipeline, apply: Callable[[Data, Any], tuple[Data, int]]) -> Data:
        """The result of a pipeline. `apply` applies one more step, and also returns the bytes of its result."""
        if not pipeline:
            return self._start
        if pipeline in self._results:
            result, _ = self._results[pipeline]
            self._results.move_to_end(pipeline)
            return result
        result, size = apply(self.run(pipeline[:-1], apply), pipeline[-1])
        self._results[pipeline] = result, size
        self._free_bytes -= size
        while self._free_bytes < 0:
            _, dropped_size = self._results.pop(next(iter(self._results)))
            self._free_bytes += dropped_size
        return result


def has_no_step_twice(pipeline: Pipeline) -> bool:
    """Whether its steps all have different names."""
    return len({step.name for step in pipeline}) == len(pipeline)


def describe(pipeline: Pipeline) -> str:
    """The steps as the Python that makes them, with the settings that are tuned or are not the defaults."""
    calls = []
    for step in pipeline:
        arguments = [
            f"{field.name}={getattr(step, field.name)!r}"
            for field in fields(step)
            if field.name in step.ranges() or getattr(step, field.name) != field.default
        ]
        calls.append(f"{type(step).__name__}({', '.join(arguments)})")
    return f"[{', '.join(calls)}]"
