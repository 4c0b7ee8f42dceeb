"""Executes a dataflow once on given inputs, and defines the `FlowResult` that such a run returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cleanlane.arrays import Mask
from cleanlane.dataflow.graph import Node
from cleanlane.dataflow.handlers import HandlerOperator
from cleanlane.dataflow.lineage import HasNode, TracedRows
from cleanlane.dataflow.operators import Extractor, FlowOperator, Outputter
from cleanlane.dataflow.plan import FlowPlan
from cleanlane.dataflow.rows import FlowError, RuleError
from cleanlane.dataflow.table import OperatorTable
from cleanlane.errors import quoted, suggest


class FlowResult:
    """The result of one run of a `Flow`: its outputs, and a record of what each handler did.

    `Flow.run` returns the result. `result[name]` gives the rows of the output with that name, and iteration gives the
    outputs' names. To ask about a handler, pass the stream that `handle` returned.

    Parameters
    ----------
    operators
        The operator of each node, in its state at the end of the run. `Flow.run` supplies this.

    Examples
    --------
    The handler turns 220 into 22. Dividing 900 by ten does not help, so that row is dropped.

    >>> from cleanlane.dataflow import DROP, Flow, RowHandler
    >>> class TooHot(RowHandler):
    ...     def detect(self, rows):
    ...         return rows["celsius"] > 45
    ...
    ...     def correct(self, rows):
    ...         rows.edit({"celsius": rows["celsius"] / 10})
    ...
    ...     def eventually(self, rows):
    ...         return DROP
    >>> flow = Flow()
    >>> readings = flow.extract("readings")
    >>> checked = readings.handle(TooHot(), edits=readings)
    >>> checked.output("clean")
    >>> result = flow.run(readings={"celsius": [21.0, 220.0, 900.0]})
    >>> result["clean"]["celsius"].tolist()
    [21.0, 22.0]
    >>> result.read(readings)["celsius"].tolist()
    [21.0, 22.0, 90.0]
    >>> result.corrected(checked).ids.tolist(), result.dropped(checked).ids.tolist(), len(result.passed(checked))
    ([1], [2], 0)
    """

    def __init__(self, operators: Mapping[Node, FlowOperator]) -> None:
        self._operators = operators
        self._outputs = {
            node.name: operator.inputs[0] for node, operator in operators.items() if isinstance(operator, Outputter)
        }

    def __getitem__(self, name: str) -> TracedRows:
        if name not in self._outputs:
            raise FlowError(f"There is no output {quoted(name)}. {suggest(str(name), self._outputs)}")
        return TracedRows.everything(self._outputs[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def read(self, stream: HasNode) -> TracedRows:
        """Return the rows that a stream had at the end of the run, with all corrections applied.

        Parameters
        ----------
        stream
            Any stream of the flow that was built before the run. It need not be an output.
        """
        return TracedRows.everything(self._operator(stream))

    def dropped(self, handler: HasNode) -> TracedRows:
        """Return a handler's input rows that stayed in error, and that the handler left out of its output.

        Parameters
        ----------
        handler
            The stream that `handle` returned.
        """
        operator = self._handler(handler)
        return _inputs_of(operator, operator.dropped)

    def passed(self, handler: HasNode) -> TracedRows:
        """Return a handler's input rows that stayed in error, and that the handler let through anyway.

        Parameters
        ----------
        handler
            The stream that `handle` returned.
        """
        operator = self._handler(handler)
        return _inputs_of(operator, operator.wrong & ~operator.dropped)

    def corrected(self, handler: HasNode) -> TracedRows:
        """Return a handler's input rows that were given to its `correct` method, and are no longer in error.

        Parameters
        ----------
        handler
            The stream that `handle` returned.
        """
        operator = self._handler(handler)
        return _inputs_of(operator, operator.tried & ~operator.wrong)

    def _operator(self, stream: HasNode) -> FlowOperator:
        node = getattr(stream, "node", None)
        if node is None or node not in self._operators:
            raise FlowError(f"{stream!r} was no stream of this run. Pass one that was built before it, on its flow.")
        return self._operators[node]

    def _handler(self, handler: HasNode) -> HandlerOperator:
        operator = self._operator(handler)
        if not isinstance(operator, HandlerOperator):
            raise FlowError(f"{quoted(handler.node.name)} is not a handler. Pass the stream that `handle` returned.")
        return operator


def _inputs_of(operator: HandlerOperator, mask: Mask) -> TracedRows:
    source = operator.inputs[0]
    return TracedRows(source, source.table.ordered(mask.nonzero()[0]))


def execute(plan: FlowPlan, inputs: Mapping[str, Any]) -> FlowResult:
    """Run a planned dataflow on the inputs, and return the result.

    A stage is a group of operators that take turns. The plan's stages run in order, each until none of its operators
    has work left. All operator state is created here, so two runs share nothing.
    """
    operators = _started(plan, inputs)
    for nodes in plan.stages:
        # For each operator, the scans that it waits for.
        stage = {operators[node]: [operators[scan] for scan in plan.awaited[node]] for node in nodes}
        while ready := _next_to_run(stage):
            try:
                ready.turn()
            except RuleError as error:
                raise _located(error, ready.node) from None
    for operator in operators.values():
        if isinstance(operator, Outputter):
            operator.finish()
    return FlowResult(operators)


def _started(plan: FlowPlan, inputs: Mapping[str, Any]) -> dict[Node, FlowOperator]:
    """Create and return an operator for each node of the plan, with the flow's named inputs loaded.

    Each input goes into the extractor of the same name, which is the operator that holds that input's rows.
    """
    operators: dict[Node, FlowOperator] = {}
    for node in plan.nodes:
        table = OperatorTable(copy_key=f"copy {node.index}" if node in plan.appended_to else None)
        operator = node.start(node, [operators[source] for source in node.inputs], table)
        operators[node] = operator
        if isinstance(operator, Extractor):
            try:
                operator.load(inputs[node.name])
            except RuleError as error:
                raise _located(error, node) from None
    return operators


def _next_to_run(stage: Mapping[FlowOperator, Sequence[FlowOperator]]) -> FlowOperator | None:
    """Return the operator that should run next in a stage (a group of operators), or None if none has work left.

    That is the earliest operator that has changes to process and is not waiting for an unfinished scan. A scan is an
    operator that computes each row from the row before it, one batch at a time. If no operator is ready, the result is
    the first scan that still has rows left.
    """
    for operator, awaited in stage.items():
        if operator.is_due() and not (awaited and any(scan.unfinished for scan in awaited)):
            return operator
    return next((operator for operator in stage if operator.unfinished), None)


def _located(error: RuleError, node: Node) -> FlowError:
    return FlowError(f"{node.kind} {quoted(node.name)}: {error}")
