"""The static description of a dataflow graph: its nodes, and the labels on the edges between them.

A handler's node also lists the upstream nodes that the handler may correct, which are the graph's backward edges.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cleanlane.dataflow.operators import FlowOperator

# The changes that each kind of correction makes in its target: "+" for appended rows, and "-" for deleted rows.
SIGNS = {"edits": "+-", "appends": "+", "deletes": "-"}


class Edge(Enum):
    """A label on an operator's input, which says which changes of that input it can process incrementally.

    A handler's correction appends rows or deletes rows, and an edit counts as both. If the label does not cover a
    change, the operator computes all its rows again.

    An edge is monotonic if an append to the input gives only appends to the output, and a delete gives only deletes. In
    a member's value, `i` means incremental, `m` monotonic and `~` not. `+` stands for appends, and `-` for deletes.

    Attributes
    ----------
    appends
        True if the operator processes appended rows incrementally.
    deletes
        True if the operator processes deleted rows incrementally.
    monotonic
        True if the edge is incremental and monotonic.

    Examples
    --------
    >>> edge = Edge.MONOTONIC_DELETES
    >>> edge.value, edge.monotonic, edge.takes("+"), edge.takes("-")
    ('im-', True, False, True)

    A function that looks across rows must see all of them again after a correction:

    >>> from cleanlane.dataflow import Flow
    >>> flow = Flow()
    >>> def shares(rows):
    ...     return {"share": rows["rain"] / rows["rain"].sum()}
    >>> flow.extract("readings").map(shares, edge=Edge.NON_INCREMENTAL).output("shares")
    >>> flow.run(readings={"rain": [1, 3]})["shares"]["share"].tolist()
    [0.25, 0.75]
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
        """Return whether an operator with this label processes one kind of change incrementally.

        Parameters
        ----------
        sign
            The kind of change: "+" for appended rows, or "-" for deleted rows.
        """
        return self.appends if sign == "+" else self.deletes


@dataclass(frozen=True, eq=False)
class Node:
    """The fixed description of one operator in a dataflow graph: its name, its kind and its inputs.

    A node holds no rows. The operator's state lives in the `FlowOperator` that `start` creates for each run.
    """

    index: int  # a node is built after its inputs, so this is a topological order
    name: str
    kind: str
    inputs: tuple["Node", ...]
    edges: tuple[Edge, ...]
    start: Callable[..., "FlowOperator"]
    # A handler's targets are the upstream nodes that it may correct, each with the kinds of correction that are
    # allowed.
    targets: Mapping["Node", frozenset[str]] = field(default_factory=dict)

    @cached_property
    def upstream(self) -> frozenset["Node"]:
        """The set of all nodes that feed rows to this node, directly or through other nodes."""
        return frozenset(self.inputs).union(*(node.upstream for node in self.inputs))

    @cached_property
    def corrects_a_scan(self) -> bool:
        """True if this node is a handler that may correct an upstream scan, or a node that feeds such a scan.

        A scan is an operator that computes each row from the row before it. So a correction of one row can then change
        the later rows that reach the handler.
        """
        scans = [node for node in self.upstream if node.kind == "scan"]
        return any(target is scan or target in scan.upstream for scan in scans for target in self.targets)
