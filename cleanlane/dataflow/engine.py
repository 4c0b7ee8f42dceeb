"""One run of a plan, and its result."""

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
    """The outputs by name, and what each handler did. A handler is named by the stream that `handle` returned."""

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
        """The final rows of any stream, corrections included."""
        return TracedRows.everything(self._operator(stream))

    def dropped(self, handler: HasNode) -> TracedRows:
        """The rows that stayed in error, and that the handler left out."""
        operator = self._handler(handler)
        return _inputs_of(operator, operator.dropped)

    def passed(self, handler: HasNode) -> TracedRows:
        """The rows that stayed in error, and that the handler let through."""
        operator = self._handler(handler)
        return _inputs_of(operator, operator.wrong & ~operator.dropped)

    def corrected(self, handler: HasNode) -> TracedRows:
        """The rows that were given to `correct`, and are no longer in error."""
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
    """Run each stage until no operator has work left. All state is made here, so runs share nothing."""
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
    """A new operator for each node, with the inputs loaded into the extractors."""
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
    """The earliest operator that has changes to take in, and waits for no scan. Failing that, an unfinished scan."""
    for operator, awaited in stage.items():
        if operator.is_due() and not (awaited and any(scan.unfinished for scan in awaited)):
            return operator
    return next((operator for operator in stage if operator.unfinished), None)


def _located(error: RuleError, node: Node) -> FlowError:
    return FlowError(f"{node.kind} {quoted(node.name)}: {error}")
