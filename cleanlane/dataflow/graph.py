"""The graph as it was built: operators, the labels of forward edges, and the backward edges of handlers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cleanlane.dataflow.operators import FlowOperator

SIGNS = {"edits": "+-", "appends": "+", "deletes": "-"}  # what each kind of correction does to its target


class Edge(Enum):
    """Which changes of an input an operator takes without starting over, and whether they keep their sign.

    In a label, `i` is incremental, `m` monotonic and `~` not. `+` stands for appends, and `-` for deletes.
    """

    NON_INCREMENTAL = "~i"
    MONOTONIC = "im+-"
    MONOTONIC_APPENDS = "im+"
    MONOTONIC_DELETES = "im-"
    NON_MONOTONIC = "i~m+-"
    NON_MONOTONIC_APPENDS = "i~m+"
    NON_MONOTONIC_DELETES = "i~m-"

    def __init__(self, label: str) -> None:
        self.appends = "+" in label
        self.deletes = "-" in label
        self.monotonic = label.startswith("im")

    def takes(self, sign: str) -> bool:
        """Whether appends ("+") or deletes ("-") pass incrementally."""
        return self.appends if sign == "+" else self.deletes


@dataclass(frozen=True, eq=False)
class Node:
    """One operator's settings. Its state lives in the `FlowOperator` that `start` makes for each run."""

    index: int  # a node is built after its inputs, so this is a topological order
    name: str
    kind: str
    inputs: tuple["Node", ...]
    edges: tuple[Edge, ...]
    start: Callable[..., "FlowOperator"]
    targets: Mapping["Node", frozenset[str]] = field(default_factory=dict)  # the corrections allowed on each

    @cached_property
    def upstream(self) -> frozenset["Node"]:
        """Every node that this one's rows can come from."""
        return frozenset(self.inputs).union(*(node.upstream for node in self.inputs))

    @cached_property
    def corrects_a_scan(self) -> bool:
        """Whether a correction of one row can change the rows after it on its way back here."""
        scans = [node for node in self.upstream if node.kind == "scan"]
        return any(target is scan or target in scan.upstream for scan in scans for target in self.targets)
