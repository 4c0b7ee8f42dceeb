"""From edge labels to the auxiliary graph, its pipelines, and the stages that a run follows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from cleanlane.dataflow.graph import SIGNS, Node

T = TypeVar("T")


class Vertex(NamedTuple):
    """A vertex of the auxiliary graph: an operator as the source of its appends ("+") or of its deletes ("-")."""

    node: Node
    sign: str

    def __str__(self) -> str:
        return f"{self.node.name}{self.sign}"


class AuxiliaryEdge(NamedTuple):
    """An edge of the auxiliary graph: a change at its tail can cause one at its head."""

    tail: Vertex
    head: Vertex
    blocking: bool = False  # the head's operator starts over


@dataclass(frozen=True)
class FlowPlan:
    """All that can be known before there are data."""

    nodes: tuple[Node, ...]
    edges: tuple[AuxiliaryEdge, ...]  # without those from vertices that nothing can reach
    stages: tuple[tuple[Node, ...], ...]
    awaited: dict[Node, frozenset[Node]]  # the scans that must have finished before the node may take a turn
    appended_to: frozenset[Node]  # by some handler

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "FlowPlan":
        """Plan a graph whose nodes are in topological order."""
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
        """The graph, the auxiliary graph and the stages as text."""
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
    """Such as "too_hot: handler of hourly [im+-]; edits readings"."""
    text = f"{node.name}: {node.kind}"
    if node.inputs:
        inputs = zip(node.inputs, node.edges, strict=True)
        text += " of " + ", ".join(f"{source.name} [{label.value}]" for source, label in inputs)
    for target, allowed in node.targets.items():
        text += f"; {' and '.join(sorted(allowed))} {target.name}"
    return text


def _auxiliary_edges(node: Node) -> Iterator[AuxiliaryEdge]:
    """The edges from a node's inputs to it, and those from a handler back to its targets."""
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
    """The starts, and all that can be reached from them along arrows from tail to head."""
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
    """Operators on the same pipelines share a stage, and stages that depend on each other become one."""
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
    """The pipelines that each node lies on, by their starts: the extractors, and the heads of blocking edges."""
    starts = {node for node in nodes if not node.inputs} | {edge.head.node for edge in edges if edge.blocking}
    pipelined = [(edge.tail, edge.head) for edge in edges if not edge.blocking]
    vertices = {start: _reached([Vertex(start, "+"), Vertex(start, "-")], pipelined) for start in starts}
    return {node: frozenset(start for start in starts if Vertex(node, "+") in vertices[start]) for node in nodes}


def _awaited(nodes: Sequence[Node], edges: Sequence[AuxiliaryEdge]) -> dict[Node, frozenset[Node]]:
    """The scans that each node waits for.

    Rows stream on from an unfinished scan only along monotonic edges, so that no handler judges half a group.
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
