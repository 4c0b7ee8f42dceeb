"""Plans a dataflow run: works out which operators run together, and in what order.

Each input of an operator has an `Edge` label, which says which changes the operator can process incrementally. The
labels give the auxiliary graph, which shows how appends and deletes spread between operators. That graph is cut
wherever a change forces an operator to compute all its rows again, and the pieces are called pipelines. Operators on
the same pipelines form a stage, and a run executes the stages in order.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from cleanlane.dataflow.graph import SIGNS, Node

T = TypeVar("T")


class Vertex(NamedTuple):
    """A vertex of the auxiliary graph, which stands for one operator's appends ("+") or its deletes ("-").

    The auxiliary graph shows how such changes spread between the operators of a flow.
    """

    node: Node
    sign: str

    def __str__(self) -> str:
        return f"{self.node.name}{self.sign}"


class AuxiliaryEdge(NamedTuple):
    """An edge of the auxiliary graph, which says that one operator's change can cause a change in another.

    The change at `tail` is the cause, and the change at `head` is the effect. Each is either an append or a delete.
    """

    tail: Vertex
    head: Vertex
    blocking: bool = False  # whether the change makes the head's operator compute all its rows again


@dataclass(frozen=True)
class FlowPlan:
    """The execution plan of a dataflow graph, which is worked out once and needs no data.

    Its main part is `stages`: the groups of operators that run together, in the order in which the groups run.
    """

    nodes: tuple[Node, ...]
    edges: tuple[AuxiliaryEdge, ...]  # the auxiliary graph, without the edges that no change can reach
    stages: tuple[tuple[Node, ...], ...]
    awaited: dict[Node, frozenset[Node]]  # the scans that must have finished before the node may take a turn
    appended_to: frozenset[Node]  # the nodes to which some handler may append rows

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "FlowPlan":
        """Return the execution plan for a graph. The `nodes` must be in topological order."""
        edges = [edge for node in nodes for edge in _auxiliary_edges(node)]
        inputs = [Vertex(node, "+") for node in nodes if not node.inputs]
        live = _reached(inputs, [(edge.tail, edge.head) for edge in edges])
        edges = [edge for edge in edges if edge.tail in live]
        appended_to = (target for node in nodes for target, allowed in node.targets.items() if "appends" in allowed)
        return cls(
            nodes=tuple(nodes),
            edges=tuple(edges),
            stages=_stages(nodes, edges),
            awaited=_awaited(nodes, edges),
            appended_to=frozenset(appended_to),
        )

    def explain(self) -> str:
        """Return a text that describes the dataflow and how it will run, for `Flow.explain`.

        The text lists the operators, then how appends and deletes spread between them (the auxiliary graph), and then
        the groups of operators that run together (the stages).
        """
        lines = ["graph"]
        lines += [f"  {_described(node)}" for node in self.nodes]

        lines.append("auxiliary graph (-> pipelined, => blocking)")
        heads: dict[str, list[str]] = {}
        for edge in sorted(self.edges, key=lambda edge: edge.tail.node.index):
            arrow = "=>" if edge.blocking else "->"
            heads.setdefault(f"{edge.tail} {arrow}", []).append(str(edge.head))
        lines += [f"  {tail} {', '.join(names)}" for tail, names in heads.items()]

        lines.append("stages")
        for number, stage in enumerate(self.stages, 1):
            loops = " (loops)" if any(node.targets for node in stage) else ""
            lines.append(f"  {number}{loops}: {', '.join(node.name for node in stage)}")
        return "\n".join(lines)


def _described(node: Node) -> str:
    """Return a node's line for `Flow.explain`, such as "too_hot: handler of hourly [im+-]; edits readings"."""
    text = f"{node.name}: {node.kind}"
    if node.inputs:
        inputs = zip(node.inputs, node.edges, strict=True)
        text += " of " + ", ".join(f"{source.name} [{label.value}]" for source, label in inputs)
    for target, allowed in node.targets.items():
        text += f"; {' and '.join(sorted(allowed))} {target.name}"
    return text


def _auxiliary_edges(node: Node) -> Iterator[AuxiliaryEdge]:
    """Yield a node's edges in the auxiliary graph, which shows how appends and deletes spread.

    Edges lead from each of the node's inputs to the node. If the node is a handler, edges also lead back to the nodes
    that it may correct.
    """
    for source, label in zip(node.inputs, node.edges, strict=True):
        for sign in "+-":
            keeps_sign = label.monotonic and label.takes(sign)
            for effect in sign if keeps_sign else "+-":
                yield AuxiliaryEdge(
                    tail=Vertex(source, sign), head=Vertex(node, effect), blocking=not label.takes(sign)
                )
    for target, allowed in node.targets.items():
        for effect in sorted({sign for action in allowed for sign in SIGNS[action]}):
            yield AuxiliaryEdge(tail=Vertex(node, "+"), head=Vertex(target, effect))


def _reached(starts: Iterable[T], arrows: Iterable[tuple[T, T]]) -> set[T]:
    """Return the `starts` and every vertex that can be reached from them along the (tail, head) `arrows`."""
    heads: dict[T, list[T]] = {}
    for tail, head in arrows:
        heads.setdefault(tail, []).append(head)
    reached: set[T] = set()
    todo = list(starts)
    while todo:
        tail = todo.pop()
        if tail not in reached:
            reached.add(tail)
            todo += heads.get(tail, [])
    return reached


def _stages(nodes: Sequence[Node], edges: Sequence[AuxiliaryEdge]) -> tuple[tuple[Node, ...], ...]:
    """Return the stages, which are the groups of nodes that run together, in the order in which they must run.

    Nodes share a stage if they lie on the same set of pipelines. A pipeline is a part of the graph through which
    changes flow without forcing an operator to compute all its rows again. Stages that depend on each other are merged
    into one.
    """
    pipelines_of = _pipelines_of(nodes, edges)
    needs = {(pipelines_of[edge.head.node], pipelines_of[edge.tail.node]) for edge in edges}
    # Each set of pipelines with all that it needs. Sets that need each other get the same answer.
    needed_by = {pipelines: frozenset(_reached([pipelines], needs)) for pipelines in set(pipelines_of.values())}
    stages: dict[frozenset[frozenset[Node]], list[Node]] = {}
    for node in nodes:
        stages.setdefault(needed_by[pipelines_of[node]], []).append(node)
    # A stage needs all that an earlier one needs, and that one too.
    return tuple(tuple(stages[needed]) for needed in sorted(stages, key=len))


def _pipelines_of(nodes: Sequence[Node], edges: Sequence[AuxiliaryEdge]) -> dict[Node, frozenset[Node]]:
    """Return the set of pipelines that each node lies on. A pipeline is identified by its first node.

    A pipeline is a part of the graph through which changes flow incrementally. One begins at each input of the flow,
    and at each operator that a change can force to compute all its rows again.
    """
    starts = {node for node in nodes if not node.inputs} | {edge.head.node for edge in edges if edge.blocking}
    pipelined = [(edge.tail, edge.head) for edge in edges if not edge.blocking]
    vertices = {start: _reached([Vertex(start, "+"), Vertex(start, "-")], pipelined) for start in starts}
    return {node: frozenset(start for start in starts if Vertex(node, "+") in vertices[start]) for node in nodes}


def _awaited(nodes: Sequence[Node], edges: Sequence[AuxiliaryEdge]) -> dict[Node, frozenset[Node]]:
    """Return, for each node, the upstream scans that must finish before the node may run.

    A scan is an operator that computes each row from the row before it, and gives its rows batch by batch. Until the
    scan has finished, its rows flow on only along monotonic edges, where more input can only add output rows. So no
    handler judges half a group.
    """
    blocked = {(edge.tail.node, edge.head.node) for edge in edges if edge.blocking}
    awaited: dict[Node, frozenset[Node]] = {}
    for node in nodes:
        awaited[node] = frozenset()
        for source, label in zip(node.inputs, node.edges, strict=True):
            if label.monotonic and (source, node) not in blocked:
                awaited[node] |= awaited[source]
            else:
                awaited[node] |= {earlier for earlier in (source, *source.upstream) if earlier.kind == "scan"}
    return awaited
