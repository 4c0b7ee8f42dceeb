"""Defines `Objective` and `Score`, through which the search scores pipelines, and helpers for objectives.

The search sees only the `Objective` protocol. To tune for another goal, write another class that implements it.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from cleanlane.steps import Primitive

Pipeline: TypeAlias = tuple[Primitive[Any], ...]
Data = TypeVar("Data")

# F alone hardly notices a real event being shaved, so a lane's search also pays this for each good cell it changes.
HARM = 0.15
EPSILON = 1e-9  # the lower limit for an error that is used as a divisor
_CACHED_BYTES = 200 * 2**20


@dataclass(frozen=True)
class Score:
    """The result of evaluating one pipeline: the loss that the search minimises, its F, and its run time.

    F (`failure`) is the share of the error that the pipeline leaves, as it is reported to users. The loss may differ
    from it, for example by a penalty for changing good cells.
    """

    loss: float  # what the search minimises
    failure: float  # F, the share of the error that is left, as it is reported to users
    seconds: float  # processor time for the whole evaluation, comparable between pipelines
    loss_by_column: tuple[float, ...] = ()  # each column's part of the loss, if the loss is a sum over columns
    idle: tuple[int, ...] = ()  # the places of the steps that are known to have changed nothing


class Objective(Protocol):
    """The protocol for an object that scores pipelines for the search.

    The object is sent once to each process of the search.
    """

    def score(self, pipeline: Pipeline) -> Score:
        """Fit the pipeline, and return its score on data that it was not fitted on."""
        ...


class PrefixCache(Generic[Data]):
    """A cache of the data after each prefix of recent pipelines, so that those with equal first steps share work.

    When the cached results exceed `most_bytes`, the least recently used ones are dropped.
    """

    def __init__(self, start: Data, most_bytes: int = _CACHED_BYTES) -> None:
        self._start = start
        self._free_bytes = most_bytes
        self._results: OrderedDict[Pipeline, tuple[Data, int]] = OrderedDict()  # each result with its size in bytes

    def run(self, pipeline: Pipeline, apply: Callable[[Data, Any], tuple[Data, int]]) -> Data:
        """Return the data after all steps of the pipeline, computing only the steps after its longest cached prefix.

        `apply(data, step)` must apply one step, and return the new data together with its size in bytes.
        """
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
    """Return whether all the steps of a pipeline have different names."""
    return len({step.name for step in pipeline}) == len(pipeline)


def describe(pipeline: Pipeline) -> str:
    """Return a pipeline as Python source text, which is a list of calls that would create its steps.

    A setting is shown if it is tunable, or if it differs from its default.
    """
    calls = []
    for step in pipeline:
        arguments = [
            f"{field.name}={getattr(step, field.name)!r}"
            for field in fields(step)
            if field.name in step.ranges() or getattr(step, field.name) != field.default
        ]
        calls.append(f"{type(step).__name__}({', '.join(arguments)})")
    return f"[{', '.join(calls)}]"
