"""One run of a plan, and what it leaves."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cleanlane.arrays import Mask
from cleanlane.dataflow.graph import Node
from cleanlane.dataflow.handlers import Guard
from cleanlane.dataflow.lineage import HasNode, TracedRows
from cleanlane.dataflow.operators import Extractor, Operator, Outputter
from cleanlane.dataflow.plan import Plan
from cleanlane.dataflow.rows import FlowError, Misfit
from cleanlane.dataflow.table import Table
from cleanlane.errors import quoted, suggest


class Result:
    """The outputs by name, and what each handler did. A handler is named by the stream that `handle` returned."""

    def __init__(self, operators: Mapping[Node, Operator]) -> None:
        self._operators = operators
        self._outputs = {node.name: op.inputs[0] for node, op in operators.items() if isinstance(op, Outputter)}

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
        guard = self._guard(handler)
        return _inputs_of(guard, guard.dropped)

    def passed(self, handler: HasNode) -> TracedRows:
        """The rows that stayed in error, and that the handler let through."""
        guard = self._guard(handler)
        return _inputs_of(guard, guard.wrong & ~guard.dropped)

    def corrected(self, handler: HasNode) -> TracedRows:
        """The rows that were given to `correct`, and are no longer in error."""
        guard = self._guard(handler)
        return _inputs_of(guard, guard.tried & ~guard.wrong)

    def _operator(self, stream: HasNode) -> Operator:
        if (operator := self._operators.get(getattr(stream, "node", None))) is None:  # type: ignore[arg-type]
            raise FlowError(f"{stream!r} was no stream of this run. Pass one that was built before it, on its flow.")
        return operator

    def _guard(self, handler: HasNode) -> Guard:
        if not isinstance(guard := self._operator(handler), Guard):
            raise FlowError(f"{quoted(handler.node.name)} is not a handler. Pass the stream that `handle` returned.")
        return guard


def _inputs_of(guard: Guard, mask: Mask) -> TracedRows:
    return TracedRows(guard.inputs[0], guard.inputs[0].table.ordered(mask.nonzero()[0]))


def execute(plan: Plan, inputs: Mapping[str, Any]) -> Result:
    """Run each stage until it is quiet. All state is made here, so runs do not meet."""
    operators: dict[Node, Operator] = {}
    try:
        for node in plan.nodes:
            table = Table(f"copy {node.index}" if node in plan.appended_to else None)
            operator = operators[node] = node.start(node, [operators[source] for source in node.inputs], table)
            if isinstance(operator, Extractor):
                operator.load(inputs[node.name])
        for nodes in plan.stages:
            stage = [(operators[member], [operators[scan] for scan in plan.awaited[member]]) for member in nodes]
            while ready := _next(stage):
                node = ready.node
                ready.turn()
    except Misfit as error:
        raise FlowError(f"{node.kind} {quoted(node.name)}: {error}") from None
    for operator in operators.values():
        if isinstance(operator, Outputter):
            operator.finish()
    return Result(operators)


def _next(stage: Sequence[tuple[Operator, Sequence[Operator]]]) -> Operator | None:
    """There are no rounds. The earliest operator with news goes first, and a scan goes on only when none has any."""
    for operator, awaited in stage:
        if operator.due() and not (awaited and any(scan.unfinished for scan in awaited)):
            return operator
    return next((operator for operator, _ in stage if operator.unfinished), None)
