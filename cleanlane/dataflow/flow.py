"""The classes with which users build a dataflow graph: `Flow`, `Stream` and `Groups`.

Most of their methods add one operator to the graph, and return the stream of that operator's rows.
"""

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
    """A dataflow graph of operators and error handlers.

    Build the graph once, starting with `extract`, and run it any number of times. A flow keeps no data from one run to
    the next.

    Examples
    --------
    >>> flow = Flow()
    >>> readings = flow.extract("readings")
    >>> readings.filter(lambda rows: rows["celsius"] < 45, name="plausible").output("clean")
    >>> flow.run(readings={"celsius": [21, 220, 23]})["clean"]["celsius"].tolist()
    [21, 23]
    >>> print(flow.explain())
    graph
      readings: extractor
      plausible: filter of readings [im+-]
      clean: outputter of plausible [im+-]
    auxiliary graph (-> pipelined, => blocking)
      readings+ -> plausible+
      plausible+ -> clean+
    stages
      1: readings, plausible, clean
    """

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._plan: FlowPlan | None = None

    def extract(self, name: str) -> "Stream":
        """Add an input to the flow, and return the stream of its rows.

        The operator that holds an input is called an extractor.

        Parameters
        ----------
        name
            The keyword under which `run` is given this input. No other operator of the flow may have this name.
        """
        return self._add("extractor", name, Extractor)

    def run(self, /, **inputs: Any) -> FlowResult:
        """Run the flow on the given inputs, and return its outputs as a `FlowResult`.

        Parameters
        ----------
        **inputs
            A DataFrame, or a mapping of column names to arrays, for each name that was given to `extract`. The inputs
            are not modified.

        Raises
        ------
        FlowError
            If the inputs' names are not those given to `extract`, or if a function or a handler raises an exception or
            breaks a rule.
        """
        wanted = [node.name for node in self._nodes if not node.inputs]
        if inputs.keys() != set(wanted):
            raise FlowError(
                f"The run was given {list(inputs)} and its extractors are {wanted}. Pass an input for each."
            )
        return execute(self._planned(), inputs)

    def explain(self) -> str:
        """Return a text that describes the flow's graph and how a run will execute it.

        The text has three parts. The first lists the operators, with the `Edge` label of each input. The second is the
        auxiliary graph, which shows how appends (+) and deletes (-) spread between operators. The third lists the
        stages, which are the groups of operators that run together.
        """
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
        """Add an operator's node to the graph, and return the stream of the operator's rows.

        `start` creates the operator anew for each run. Each of the `inputs` is a stream with its `Edge` label, which
        says which of the stream's changes the operator can process incrementally. For a handler, `targets` has the
        kinds of correction (edits, appends, deletes) that are allowed on each upstream node.
        """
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
    """A handle on the rows that one operator of a `Flow` gives, to which further operators can be attached.

    A stream holds no data. Get the first stream from `Flow.extract`. Functions that you pass to a stream's methods are
    given `Rows`. They may be called on any part of their input, and more than once.

    Attributes
    ----------
    flow
        The flow that the stream belongs to.
    node
        The graph's node for the operator that gives the stream's rows.

    Examples
    --------
    >>> flow = Flow()
    >>> readings = flow.extract("readings")
    >>> plausible = readings.filter(lambda rows: rows["celsius"] < 45)
    >>> converted = plausible.map(lambda rows: {"kelvin": rows["celsius"] + 273})
    >>> located = converted.join(flow.extract("sites"), on="sensor")
    >>> located.order_by("kelvin").select("site", "kelvin").output("coldest_first")
    >>> result = flow.run(
    ...     readings={"sensor": [1, 1, 2], "celsius": [20, 220, 10]},
    ...     sites={"sensor": [1, 2], "site": ["roof", "cellar"]},
    ... )
    >>> result["coldest_first"].to_pandas()
         site  kelvin
    0  cellar     283
    1    roof     293
    """

    flow: Flow
    node: Node

    def __repr__(self) -> str:
        return f"<{self.node.kind} {quoted(self.node.name)}>"

    def map(self, function: Function, *, edge: Edge = Edge.MONOTONIC, name: str | None = None) -> "Stream":
        """Return a stream of the same rows, with the columns that `function` returns added or replaced.

        Parameters
        ----------
        function
            A function that takes `Rows` and returns a mapping of column names to arrays, with one value for each row. A
            single value stands for every row.
        edge
            The label that says which changes of the input can be processed incrementally. Pass `Edge.NON_INCREMENTAL`
            if the function looks across rows.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.
        """
        return self.flow._add("map", name, partial(Map, function=function), (self, edge))

    def filter(self, condition: Callable[[Rows], ArrayLike], *, name: str | None = None) -> "Stream":
        """Return a stream of only the rows for which `condition` is true.

        Parameters
        ----------
        condition
            A function that takes `Rows` and returns a boolean for each row.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.
        """
        return self.flow._add("filter", name, partial(Filter, function=condition), (self, Edge.MONOTONIC))

    def select(self, *columns: str, name: str | None = None) -> "Stream":
        """Return a stream of the same rows with only the named columns.

        Parameters
        ----------
        *columns
            The names of the columns to keep.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.
        """
        start = partial(Select, function=lambda rows: {column: rows[column] for column in columns})
        return self.flow._add("select", name, start, (self, Edge.MONOTONIC))

    def process(self, function: Function, *, edge: Edge = Edge.MONOTONIC, name: str | None = None) -> "Stream":
        """Return a stream in which `function` has turned each row into any number of rows, as a flat map does.

        Each output row has the columns of its parent, which is the input row that it came from.

        Parameters
        ----------
        function
            A function that takes `Rows` and returns a tuple of two items. The first has, for each output row, the
            position of its parent among the given rows. The second is a mapping of the columns to add or replace.
        edge
            The label that says which changes of the input can be processed incrementally. Pass `Edge.NON_INCREMENTAL`
            if the function looks across rows.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.

        Examples
        --------
        >>> flow = Flow()
        >>> flow.extract("readings").process(lambda rows: (np.arange(len(rows)).repeat(2), {})).output("twice")
        >>> flow.run(readings={"celsius": [20, 21]})["twice"]["celsius"].tolist()
        [20, 20, 21, 21]
        """
        return self.flow._add("processor", name, partial(Processor, function=function), (self, edge))

    def order_by(
        self, *keys: str, descending: bool = False, rank: str | None = None, name: str | None = None
    ) -> "Stream":
        """Return a stream of the same rows, sorted by the key columns.

        Rows that tie keep their order, and missing values come last.

        Parameters
        ----------
        *keys
            The names of the columns to sort by, the most significant first.
        descending
            If true, all keys are sorted from the largest value to the smallest.
        rank
            The name of a column to add, which holds each row's position in the sorted order, from 0.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.
        """
        edge = Edge.MONOTONIC_DELETES if rank is None else Edge.NON_INCREMENTAL
        start = partial(OrderBy, keys=keys, descending=descending, rank=rank)
        return self.flow._add("order", name, start, (self, edge))

    def join(
        self, right: "Stream", on: Names, *, how: Literal["inner", "left"] = "inner", name: str | None = None
    ) -> "Stream":
        """Return a stream that pairs each row of this stream with each row of `right` that has equal keys.

        A missing value in a key matches nothing. If both sides have a column of one name that is not a key, the right
        one gets the suffix `_right`.

        Parameters
        ----------
        right
            The other stream, which must belong to the same flow.
        on
            The name or names of the key columns, which both streams must have.
        how
            With "inner", a row without a partner is left out. With "left", such a row of this stream is kept, and has
            missing values in the columns of `right`.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.
        """
        if how not in ("inner", "left") or not on:
            raise FlowError(f'There is no {how} join on {on!r}. Pass at least one key, and "inner" or "left" as `how`.')
        start = partial(Join, on=_names(on), keep_unmatched=how == "left")
        edge = Edge.NON_MONOTONIC_DELETES if how == "left" else Edge.MONOTONIC_DELETES
        return self.flow._add("join", name, start, (self, Edge.MONOTONIC), (right, edge))

    def group_by(self, *keys: str) -> "Groups":
        """Return the stream's rows as `Groups`, in which rows with equal keys form one group.

        `Groups` has an example.

        Parameters
        ----------
        *keys
            The names of the key columns. With no keys, the whole stream is one group.
        """
        return Groups(self, keys)

    def window(self, time: str, size: Span, step: Span | None = None, *, by: Names = ()) -> "Groups":
        """Return the stream's rows as `Groups`, with one group for each time window.

        Each row gets a new column "window", which holds the start of its window. The windows are aligned to zero, or to
        1970 for dates. A row without a time is in no window.

        Parameters
        ----------
        time
            The name of the column that holds the times.
        size
            The length of a window. Give a timedelta if the column holds dates, and a number in the column's unit if it
            holds numbers.
        step
            The distance between the starts of two windows, of the same type as `size`. With a step the windows slide,
            and a row can be in several. By default the step is `size`, which gives tumbling windows.
        by
            The name or names of further columns to group by, such as the sensor's key.

        Examples
        --------
        >>> flow = Flow()
        >>> flow.extract("readings").window("second", 60).aggregate(mean=("celsius", "mean")).output("minutes")
        >>> flow.run(readings={"second": [0, 30, 60], "celsius": [20, 22, 25]})["minutes"].to_pandas()
           window  mean
        0       0  21.0
        1      60  25.0
        """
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
        """Check each row with a handler, and return the stream of the rows that the handler lets through.

        The handler may correct only the streams that are named here. Each must be this stream or one upstream of it. If
        none is named, the handler's `correct` is never called. `RowHandler` has an example.

        Parameters
        ----------
        handler
            The `RowHandler` that detects and corrects the errors.
        edits
            The stream or streams whose rows the handler may edit.
        appends
            The stream or streams to which the handler may append rows.
        deletes
            The stream or streams from which the handler may delete rows.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.
        """
        if not isinstance(handler, RowHandler):
            raise FlowError(f"{handler!r} is not a RowHandler. Pass an instance of one, or group the rows first.")
        start = partial(HandlerOperator, by=(), handler=handler)
        targets = _targets(edits=edits, appends=appends, deletes=deletes)
        return self.flow._add("handler", name, start, (self, Edge.MONOTONIC), targets=targets)

    def output(self, name: str, write: Callable[[Rows], object] | None = None) -> None:
        """Make this stream an output of the flow, so that its final rows are in the run's result.

        Parameters
        ----------
        name
            The key of the rows in the `FlowResult`. No other operator of the flow may have this name.
        write
            A function that is called once with the final `Rows`, when the run is over.
        """
        self.flow._add("outputter", name, partial(Outputter, write=write), (self, Edge.MONOTONIC))


@dataclass(frozen=True)
class Groups:
    """A stream whose rows are divided into groups by key, to which operators on groups can be attached.

    Get one from `Stream.group_by` or `Stream.window`. Within a group, the rows keep the stream's order.

    Attributes
    ----------
    stream
        The stream whose rows are grouped.
    by
        The names of the key columns. With no keys, the whole stream is one group.

    Examples
    --------
    >>> flow = Flow()
    >>> sensors = flow.extract("readings").group_by("sensor")
    >>> sensors.aggregate(top=("celsius", "max")).output("tops")
    >>> sensors.reduce(lambda group: {"span": np.ptp(group["celsius"])}).output("spans")
    >>> sensors.transform(lambda group: {"rise": group["celsius"] - group["celsius"][0]}).output("rises")
    >>> result = flow.run(readings={"sensor": ["a", "b", "a"], "celsius": [20, 10, 23]})
    >>> result["tops"].to_pandas()
      sensor  top
    0      a   23
    1      b   10
    >>> result["spans"]["span"].tolist()
    [3, 0]
    >>> result["rises"]["rise"].tolist()
    [0, 0, 3]
    """

    stream: Stream
    by: tuple[str, ...]

    def aggregate(self, *, name: str | None = None, **statistics: tuple[str, str]) -> Stream:
        """Return a stream with one row for each group, which holds the group's keys and statistics.

        Parameters
        ----------
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.
        **statistics
            For each output column, a pair of an input column and a statistic, such as `top=("value", "max")`. The
            statistics are "count", "sum", "mean", "min" and "max". They ignore missing values.
        """
        for column, wanted in statistics.items():
            if not isinstance(wanted, tuple) or len(wanted) != 2 or wanted[1] not in STATISTICS:
                raise FlowError(f"{column}={wanted!r} is not a column and a statistic. {suggest('', STATISTICS)}")
        return self._add("aggregate", name, partial(Aggregate, statistics=statistics))

    def reduce(self, function: Function, *, edge: Edge | None = None, name: str | None = None) -> Stream:
        """Return a stream of the rows that `function` computes from each group, with the group's keys added.

        When a handler traces an output row upstream, all the rows of its group count as its ancestors.

        Parameters
        ----------
        function
            A function that takes one group as `Rows`, and returns a mapping of column names to arrays. It may return
            any number of rows. Single values alone make one row.
        edge
            The label that says which changes of the input can be processed incrementally. The default is
            `Edge.NON_MONOTONIC`, or `Edge.NON_INCREMENTAL` if there are no keys.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.
        """
        start = partial(Reducer, by=self.by, function=function)
        return self.stream.flow._add("reducer", name, start, (self.stream, edge or self._edge))

    def transform(self, function: Function, *, name: str | None = None) -> Stream:
        """Return a stream of the same rows, with the columns that `function` computes from each whole group.

        The columns are added or replaced, as in `Stream.map`. When a handler traces an output row upstream, only the
        row's own input row counts as its ancestor, and not the rest of its group.

        Parameters
        ----------
        function
            A function that takes one group as `Rows`, and returns a mapping of column names to arrays, with one value
            for each row. A single value stands for every row.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.
        """
        return self._add("transform", name, partial(Transform, function=function))

    def scan(self, function: Callable[[Rows, Rows | None], Any], *, batch: int = 64, name: str | None = None) -> Stream:
        """Return a stream of the same rows, with columns that `function` computes from the rows before them.

        Use a scan for a recursive calculation, such as a running total or a filter. Each group is processed in order,
        one batch at a time. So a handler downstream can correct a row before much has been computed from it.

        Parameters
        ----------
        function
            A function that takes a batch of one group's `Rows`, and the output row before that batch. The second
            argument includes any handler's edits, and is None for a group's first batch. The function returns the
            columns to add or replace, with one value for each row.
        batch
            The largest number of rows that the function is given at a time.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.

        Examples
        --------
        >>> def running_total(rows, previous):
        ...     return {"total": rows["rain"].cumsum() + (0 if previous is None else previous["total"][0])}
        >>> flow = Flow()
        >>> flow.extract("readings").group_by().scan(running_total, batch=2).output("totals")
        >>> flow.run(readings={"rain": [1, 2, 3]})["totals"]["total"].tolist()
        [1, 3, 6]
        """
        if not isinstance(batch, int) or batch < 1:
            raise FlowError(f"A scan cannot take {batch!r} rows at a time. Pass a whole number from 1 as `batch`.")
        start = partial(Scan, by=self.by, function=function, batch=batch)
        return self.stream.flow._add("scan", name, start, (self.stream, Edge.NON_MONOTONIC))

    def combine(self, right: Stream, function: Callable[[Rows, Rows], Any], *, name: str | None = None) -> Stream:
        """Return a stream of the rows that `function` computes from each group and the matching rows of `right`.

        The function is called for each key that occurs in either stream, and sees the rows of both at once. Each output
        row also gets the group's keys.

        Parameters
        ----------
        right
            The other stream, which must have the same key columns.
        function
            A function that takes two `Rows` with the same keys: those of this stream, and those of `right`. One of the
            two may be empty. The function returns a mapping of columns, with any number of rows.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.

        Examples
        --------
        >>> flow = Flow()
        >>> sent = flow.extract("sent").group_by("sensor")
        >>> sent.combine(flow.extract("got"), lambda left, right: {"lost": len(left) - len(right)}).output("losses")
        >>> flow.run(sent={"sensor": ["a", "a", "b"]}, got={"sensor": ["a", "b"]})["losses"].to_pandas()
          sensor  lost
        0      a     1
        1      b     0
        """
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
        """Check each group with a handler, and return the stream of the rows that the handler lets through.

        The handler may correct only the streams that are named here. Each must be the grouped stream or one upstream of
        it. If none is named, the handler's `correct` is never called. `RowSetHandler` has an example.

        Parameters
        ----------
        handler
            The `RowSetHandler` that detects and corrects the errors.
        edits
            The stream or streams whose rows the handler may edit.
        appends
            The stream or streams to which the handler may append rows.
        deletes
            The stream or streams from which the handler may delete rows.
        name
            The operator's name, for error messages and `Flow.explain`. By default one is generated.
        """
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
    """Return, for each node that a handler may correct, the kinds of correction that are allowed there.

    Each keyword is a kind of correction ("edits", "appends" or "deletes"). Its value is the stream or streams that
    `handle` was given for that kind.
    """
    targets: dict[Node, frozenset[str]] = {}
    for action, streams in allowed.items():
        for stream in streams if isinstance(streams, list | tuple) else [streams]:
            if not isinstance(stream, Stream):
                raise FlowError(f"`{action}` was given {stream!r}. Pass the stream itself, or a list of streams.")
            targets[stream.node] = targets.get(stream.node, frozenset()) | {action}
    return targets
