"""From edge labels to the auxiliary graph, its pipelines, and the stages that a run follows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from cleanlane.dataflow.graph import SIGNS, Node

T = TypeVar("T")
Half: TypeAlias = tuple[Node, str]  # an operator as the source of its appends ("+") or of its deletes ("-")


class Link(NamedTuple):
    """An edge of the auxiliary graph."""

    tail: Half
    head: Half
    blocking: bool = False


@dataclass(frozen=True)
class Plan:
    """All that can be known before there are data."""

    nodes: tuple[Node, ...]
    links: tuple[Link, ...]  # without those of halves that nothing can reach
    stages: tuple[tuple[Node, ...], ...]
    awaited: dict[Node, frozenset[Node]]  # the scans that must have finished before the node may take a turn
    appended_to: frozenset[Node]

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "Plan":
        """Plan a graph whose nodes are in topological order."""
        links = [link for node in nodes for link in _links_of(node)]
        live = _reached([(node, "+") for node in nodes if not node.inputs], [link[:2] for link in links])
        links = [link for link in links if link.tail in live]
        appended_to = (target for node in nodes for target, may in node.targets.items() if "appends" in may)
        return cls(tuple(nodes), tuple(links), _stages(nodes, links), _awaited(nodes, links), frozenset(appended_to))

    def explain(self) -> str:
        """The graph, the auxiliary graph and the stages as text."""
        lines = ["graph"]
        for node in self.nodes:
            inputs = ", ".join(
                f"{tail.name} [{edge.value}]" for tail, edge in zip(node.inputs, node.edges, strict=True)
            )
            back = "".join(f"; {' and '.join(sorted(may))} {target.name}" for target, may in node.targets.items())
            lines.append(f"  {node.name}: {node.kind}{' of ' if inputs else ''}{inputs}{back}")
        lines.append("auxiliary graph (-> pipelined, => blocking)")
        heads: dict[str, list[str]] = {}
        for (tail, sign), (head, effect), blocking in sorted(self.links, key=lambda link: link.tail[0].index):
            heads.setdefault(f"{tail.name}{sign} {'=>' if blocking else '->'}", []).append(head.name + effect)
        lines += [f"  {tail} {', '.join(names)}" for tail, names in heads.items()]
        lines.append("stages")
        for number, stage in enumerate(self.stages, 1):
            loops = " (loops)" if any(node.targets for node in stage) else ""
            lines.append(f"  {number}{loops}: {', '.join(node.name for node in stage)}")
        return "\n".join(lines)


def _links_of(node: Node) -> Iterator[Link]:
    for tail, edge in zip(node.inputs, node.edges, strict=True):
        for sign in "+-":
            for effect in sign if edge.monotonic and edge.takes(sign) else "+-":
                yield Link((tail, sign), (node, effect), blocking=not edge.takes(sign))
    for target, may in node.targets.items():
        for effect in sorted({sign for action in may for sign in SIGNS[action]}):
            yield Link((node, "+"), (target, effect))


def _reached(starts: Iterable[T], arrows: Iterable[tuple[T, T]]) -> set[T]:
    heads: dict[T, list[T]] = {}
    for tail, head in arrows:
        heads.setdefault(tail, []).append(head)
    reached: set[T] = set()
    todo = list(starts)
    while todo:
        if (tail := todo.pop()) not in reached:
            reached.add(tail)
            todo += heads.get(tail, [])
    return reached


def _stages(nodes: Sequence[Node], links: Sequence[Link]) -> tuple[tuple[Node, ...], ...]:
    """Operators on the same pipelines share a stage, and stages that depend on each other become one."""
    starts = {node for node in nodes if not node.inputs} | {link.head[0] for link in links if link.blocking}
    pipelined = [link[:2] for link in links if not link.blocking]
    pipelines = {start: _reached([(start, "+"), (start, "-")], pipelined) for start in starts}
    lies_on = {node: frozenset(start for start in starts if (node, "+") in pipelines[start]) for node in nodes}
    needs = {(lies_on[link.head[0]], lies_on[link.tail[0]]) for link in links}
    before = {key: frozenset(_reached([key], needs)) for key in set(lies_on.values())}
    stages: dict[frozenset[frozenset[Node]], list[Node]] = {}
    for node in nodes:
        stages.setdefault(before[lies_on[node]], []).append(node)
    # A stage needs all that an earlier one needs, and that one too.
    return tuple(tuple(stages[needed]) for needed in sorted(stages, key=len))


def _awaited(nodes: Sequence[Node], links: Sequence[Link]) -> dict[Node, frozenset[Node]]:
    """Rows stream on from an unfinished scan only along monotonic edges, so no handler judges half a group."""
    blocked = {(link.tail[0], link.head[0]) for link in links if link.blocking}
    awaited: dict[Node, frozenset[Node]] = {}
    for node in nodes:
        awaited[node] = frozenset()
        for tail, edge in zip(node.inputs, node.edges, strict=True):
            streams = edge.monotonic and (tail, node) not in blocked
            awaited[node] |= awaited[tail] if streams else {n for n in (tail, *tail.upstream) if n.kind == "scan"}
    return awaited
