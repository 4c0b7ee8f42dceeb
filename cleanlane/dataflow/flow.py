"""Building a graph. Each method adds one operator and returns the stream of its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cleanlane.dataflow.engine import FlowResult, execute
from cleanlane.dataflow.formulas import STATISTICS, WINDOW, windows
from cleanlane.dataflow.graph import Edge, Node
from cleanlane.dataflow.handlers import HandlerOperator, RowHandler, RowSetHandler
from cleanlane.dataflow.joins import Join
from cleanlane.dataflow.operators import Extractor, Filter, FlowOperator, Map, OrderBy, Outputter, Processor, Select
from cleanlane.dataflow.plan import FlowPlan
from cleanlane.dataflow.reducers import Aggregate, Reducer, Transform
from cleanlane.dataflow.rows import FlowError, Rows
from cleanlane.dataflow.scans import Scan
from cleanlane.errors import quoted, suggest

Function: TypeAlias = Callable[[Rows], Any]
Names: TypeAlias = str | Sequence[str]
Span: TypeAlias = float | timedelta | np.timedelta64
Targets: TypeAlias = "Stream | Sequence[Stream]"


class Flow:
    """A graph of operators and error handlers. It is built once, and keeps nothing from one run to the next."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._plan: FlowPlan | None = None

    def extract(self, name: str) -> "Stream":
        """The rows that `run` is given under this name."""
        return self._add("extractor", name, Extractor)

    def run(self, /, **inputs: Any) -> FlowResult:
        """Run on a mapping of arrays or a DataFrame for each extractor."""
        wanted = [node.name for node in self._nodes if not node.inputs]
        if inputs.keys() != set(wanted):
            raise FlowError(
                f"The run was given {list(inputs)} and its extractors are {wanted}. Pass an input for each."
            )
        return execute(self._planned(), inputs)

    def explain(self) -> str:
        """The graph with its labels, the auxiliary graph, and the stages."""
        return self._planned().explain()

    def _planned(self) -> FlowPlan:
        if self._plan is None:
            self._plan = FlowPlan.of(self._nodes)
        return self._plan

    def _add(
        self,
        kind: str,
        name: str | None,
        start: Callable[..., FlowOperator],
        *inputs: tuple["Stream", Edge],
        targets: Mapping[Node, frozenset[str]] | None = None,
    ) -> "Stream":
        """Add a node, and return its stream. `start` makes its operator for each run."""
        name = name or f"{kind}_{len(self._nodes)}"
        if any(node.name == name for node in self._nodes):
            raise FlowError(f"There is already an operator {quoted(name)}. Give this {kind} another name.")
        for stream, edge in inputs:
            if not isinstance(stream, Stream) or stream.flow is not self:
                raise FlowError(f"{kind} {quoted(name)}: {stream!r} is no stream of this flow. Build both on one Flow.")
            if not isinstance(edge, Edge):
                raise FlowError(f"{kind} {quoted(name)}: {edge!r} is no label. Pass a member of Edge.")
        node = Node(
            index=len(self._nodes),
            name=name,
            kind=kind,
            inputs=tuple(stream.node for stream, _ in inputs),
            edges=tuple(edge for _, edge in inputs),
            start=start,
            targets=targets or {},
        )
        upstream = node.upstream  # cached from here on, so that a long chain is never walked by recursion
        for target in node.targets:
            if target not in upstream:
                raise FlowError(
                    f"handler {quoted(name)}: {quoted(target.name)} is not upstream. Name a stream that is."
                )
        self._nodes.append(node)
        self._plan = None
        return Stream(self, node)


@dataclass(frozen=True, repr=False)
class Stream:
    """The output of one operator."""

    flow: Flow
    node: Node

    def __repr__(self) -> str:
        return f"<{self.node.kind} {quoted(self.node.name)}>"

    def map(self, function: Function, *, edge: Edge = Edge.MONOTONIC, name: str | None = None) -> "Stream":
        """Add or replace the columns that the function returns. If it looks across rows, `edge` must say so."""
        return self.flow._add("map", name, partial(Map, function=function), (self, edge))

    def filter(self, condition: Callable[[Rows], ArrayLike], *, name: str | None = None) -> "Stream":
        """Keep the rows for which the condition is true."""
        return self.flow._add("filter", name, partial(Filter, function=condition), (self, Edge.MONOTONIC))

    def select(self, *columns: str, name: str | None = None) -> "Stream":
        """Keep these columns."""
        start = partial(Select, function=lambda rows: {column: rows[column] for column in columns})
        return self.flow._add("select", name, start, (self, Edge.MONOTONIC))

    def process(self, function: Function, *, edge: Edge = Edge.MONOTONIC, name: str | None = None) -> "Stream":
        """Any number of rows for each row. The function returns the position of each one's parent, and new columns."""
        return self.flow._add("processor", name, partial(Processor, function=function), (self, edge))

    def order_by(
        self, *keys: str, descending: bool = False, rank: str | None = None, name: str | None = None
    ) -> "Stream":
        """Sort, with ties in their old order and gaps last. `rank` names a column for each row's position."""
        edge = Edge.MONOTONIC_DELETES if rank is None else Edge.NON_INCREMENTAL
        start = partial(OrderBy, keys=keys, descending=descending, rank=rank)
        return self.flow._add("order", name, start, (self, edge))

    def join(
        self, right: "Stream", on: Names, *, how: Literal["inner", "left"] = "inner", name: str | None = None
    ) -> "Stream":
        """Pair the rows with equal keys. A gap in a key matches nothing."""
        if how not in ("inner", "left") or not on:
            raise FlowError(f'There is no {how} join on {on!r}. Pass at least one key, and "inner" or "left" as `how`.')
        start = partial(Join, on=_names(on), keep_unmatched=how == "left")
        edge = Edge.NON_MONOTONIC_DELETES if how == "left" else Edge.MONOTONIC_DELETES
        return self.flow._add("join", name, start, (self, Edge.MONOTONIC), (right, edge))

    def group_by(self, *keys: str) -> "Groups":
        """The rows with equal keys as groups. Without keys, the whole input is one."""
        return Groups(self, keys)

    def window(self, time: str, size: Span, step: Span | None = None, *, by: Names = ()) -> "Groups":
        """Groups by `by` and by a new column "window", its start. They tumble, or slide if there is a step."""
        size = _as_numpy(size)
        step = size if step is None else _as_numpy(step)
        are_of_one_kind = isinstance(size, np.timedelta64) == isinstance(step, np.timedelta64)
        if not (are_of_one_kind and _is_positive(size) and _is_positive(step)):
            raise FlowError(f"There is no window of {size} every {step}. Pass two positive numbers or timedeltas.")
        start = partial(Processor, function=partial(windows, time=time, size=size, step=step))
        return Groups(self.flow._add("window", None, start, (self, Edge.MONOTONIC)), (*_names(by), WINDOW))

    def handle(
        self,
        handler: RowHandler,
        *,
        edits: Targets = (),
        appends: Targets = (),
        deletes: Targets = (),
        name: str | None = None,
    ) -> "Stream":
        """Check each row. The handler may correct the streams named here: this one, or any upstream."""
        if not isinstance(handler, RowHandler):
            raise FlowError(f"{handler!r} is not a RowHandler. Pass an instance of one, or group the rows first.")
        start = partial(HandlerOperator, by=(), handler=handler)
        targets = _targets(edits=edits, appends=appends, deletes=deletes)
        return self.flow._add("handler", name, start, (self, Edge.MONOTONIC), targets=targets)

    def output(self, name: str, write: Callable[[Rows], object] | None = None) -> None:
        """Put the final rows in the result under this name, and give them to `write` when the run is over."""
        self.flow._add("outputter", name, partial(Outputter, write=write), (self, Edge.MONOTONIC))


@dataclass(frozen=True)
class Groups:
    """A stream in groups, each in the stream's order."""

    stream: Stream
    by: tuple[str, ...]

    def aggregate(self, *, name: str | None = None, **statistics: tuple[str, str]) -> Stream:
        """A row for each group, with columns such as `top=("value", "max")`."""
        for column, wanted in statistics.items():
            if not isinstance(wanted, tuple) or len(wanted) != 2 or wanted[1] not in STATISTICS:
                raise FlowError(f"{column}={wanted!r} is not a column and a statistic. {suggest('', STATISTICS)}")
        return self._add("aggregate", name, partial(Aggregate, statistics=statistics))

    def reduce(self, function: Function, *, edge: Edge | None = None, name: str | None = None) -> Stream:
        """Any number of rows for each group: its keys, and the columns that the function returns."""
        start = partial(Reducer, by=self.by, function=function)
        return self.stream.flow._add("reducer", name, start, (self.stream, edge or self._edge))

    def transform(self, function: Function, *, name: str | None = None) -> Stream:
        """Like `map`, but the function sees a whole group. Each row still descends from its own input row alone."""
        return self._add("transform", name, partial(Transform, function=function))

    def scan(self, function: Callable[[Rows, Rows | None], Any], *, batch: int = 64, name: str | None = None) -> Stream:
        """Like `map`, but the function is given a group batch by batch, each with the output row before it."""
        if not isinstance(batch, int) or batch < 1:
            raise FlowError(f"A scan cannot take {batch!r} rows at a time. Pass a whole number from 1 as `batch`.")
        start = partial(Scan, by=self.by, function=function, batch=batch)
        return self.stream.flow._add("scan", name, start, (self.stream, Edge.NON_MONOTONIC))

    def combine(self, right: Stream, function: Callable[[Rows, Rows], Any], *, name: str | None = None) -> Stream:
        """Like `reduce`, but the function is also given the rows of `right` with the same keys."""
        start = partial(Reducer, by=self.by, function=function)
        return self.stream.flow._add("combiner", name, start, (self.stream, self._edge), (right, self._edge))

    def handle(
        self,
        handler: RowSetHandler,
        *,
        edits: Targets = (),
        appends: Targets = (),
        deletes: Targets = (),
        name: str | None = None,
    ) -> Stream:
        """Check each group. The handler may correct the streams named here."""
        if not isinstance(handler, RowSetHandler):
            raise FlowError(f"{handler!r} is not a RowSetHandler. Pass an instance of one, or leave out the grouping.")
        targets = _targets(edits=edits, appends=appends, deletes=deletes)
        start = partial(HandlerOperator, by=self.by, handler=handler)
        return self.stream.flow._add("handler", name, start, (self.stream, self._edge), targets=targets)

    @property
    def _edge(self) -> Edge:
        return Edge.NON_MONOTONIC if self.by else Edge.NON_INCREMENTAL

    def _add(self, kind: str, name: str | None, start: Callable[..., FlowOperator]) -> Stream:
        return self.stream.flow._add(kind, name, partial(start, by=self.by), (self.stream, self._edge))


def _as_numpy(span: Span) -> float | np.timedelta64:
    return np.timedelta64(span) if isinstance(span, timedelta) else span


def _is_positive(span: Any) -> bool:
    # To NumPy a timedelta is a number too. Multiplying gives a zero of the same type.
    return isinstance(span, int | float | np.number) and bool(span > span * 0)


def _names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _targets(**allowed: Targets) -> dict[Node, frozenset[str]]:
    """The corrections that are allowed on each node, from the streams that each kind of correction was given."""
    targets: dict[Node, frozenset[str]] = {}
    for action, streams in allowed.items():
        for stream in streams if isinstance(streams, list | tuple) else [streams]:
            if not isinstance(stream, Stream):
                raise FlowError(f"`{action}` was given {stream!r}. Pass the stream itself, or a list of streams.")
            targets[stream.node] = targets.get(stream.node, frozenset()) | {action}
    return targets
