"""Following rows back to those they came from, and correcting them there."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.dataflow.columns import among, common_type, gathered, packed, sort_order, unpacked
from cleanlane.dataflow.graph import Node
from cleanlane.dataflow.operators import FlowOperator
from cleanlane.dataflow.rows import Choice, Columns, Rows, RuleError, checked, positions, required
from cleanlane.errors import quoted


class HasNode(Protocol):
    """A `Stream`, which this module cannot import."""

    @property
    def node(self) -> Node: ...


class Ancestry(NamedTuple):
    """Each pair of a traced row and one of its ancestors, in order."""

    operator: FlowOperator  # whose rows the ancestors are
    descendants: Ints  # positions among the traced rows
    ids: Ints


def trace(start: FlowOperator, ids: Ints, target: Node) -> Ancestry:
    """The ancestors in `target` of these rows of `start`.

    Operators are visited from the last to the first, so all paths to one are known when it has its turn.
    """
    origin = Ancestry(start, descendants=np.arange(len(ids)), ids=ids)
    if target is start.node:
        return origin
    if target not in start.node.upstream:
        raise RuleError(f"{quoted(target.name)} is not upstream of {quoted(start.node.name)}. Name a stream that is.")
    paths_to = {start: [origin]}
    is_one_to_one = True  # then no pair comes twice, and the pairs are in order
    while True:
        operator = max(paths_to, key=lambda reached: reached.node.index)
        paths = paths_to.pop(operator)
        is_one_to_one = is_one_to_one and len(paths) == 1
        here = paths[0] if is_one_to_one else _merged(paths)
        if operator.node is target:
            return here if is_one_to_one else _in_order(here)
        for side, source in enumerate(operator.inputs):
            if source.node is target or target in source.node.upstream:
                parents = operator.parents(side, here.ids)
                descendants = here.descendants
                if parents.children is not None:
                    descendants = descendants[parents.children]
                    is_one_to_one = False
                paths_to.setdefault(source, []).append(Ancestry(source, descendants, parents.ids))


def _merged(paths: list[Ancestry]) -> Ancestry:
    """The pairs of several paths to one operator, each once."""
    descendants, ids = unpacked(np.unique(np.concatenate([packed(path.descendants, path.ids) for path in paths])))
    return Ancestry(paths[0].operator, descendants, ids)


def _in_order(pairs: Ancestry) -> Ancestry:
    order = sort_order({"descendant": pairs.descendants} | gathered(pairs.operator.table.sort_keys, pairs.ids))
    return Ancestry(pairs.operator, pairs.descendants[order], pairs.ids[order])


class _RequestedEdit(NamedTuple):
    """One change that a handler has asked for."""

    action: str  # "edits", "appends" or "deletes"
    target: FlowOperator
    ids: Ints
    values: Columns


class Correction:
    """What one call of `correct` asks for. Nothing changes until it has returned."""

    def __init__(self, handler: FlowOperator, doubted: Ints) -> None:
        self.handler = handler
        self.doubted = doubted
        self.is_open = True  # until `correct` returns
        self._requests: list[_RequestedEdit] = []

    def ask(self, action: str, target: FlowOperator, ids: Ints, given: Mapping[str, Any]) -> None:
        """Check a change and keep it for later."""
        if action not in self.handler.node.targets.get(target.node, ()):
            raise RuleError(
                f"it {action} {target.name_rows(ids)}, which it has not declared. "
                f"Pass that stream to `handle` as `{action}`."
            )
        ancestors = trace(self.handler.inputs[0], self.doubted, target.node).ids
        unrelated = ids[:0] if ids is ancestors else ids[~among(ids, ancestors)]
        if len(unrelated):
            raise RuleError(
                f"it {action} {target.name_rows(unrelated)}, from which no doubted row descends. "
                "Change only the rows that `ancestors` gives."
            )
        values, _ = checked(given, len(ids))
        if len(ids):
            for name, new in values.items():
                column = required(target.table.columns, name)
                common_type(name, column, new)
                # A copy, because the handler may fill the same array again. Floats take the column's precision.
                are_floats = column.dtype.kind == new.dtype.kind == "f"
                values[name] = new.astype(column.dtype if are_floats else new.dtype)
            self._requests.append(_RequestedEdit(action=action, target=target, ids=ids, values=values))

    def apply(self) -> None:
        """Make the changes, and mark the rows as corrected by this handler."""
        for action, target, ids, values in self._requests:
            table = target.table
            is_corrected = table.changed_by.setdefault(self.handler.node.index, np.zeros(table.size, dtype=bool))
            is_corrected[ids] = True
            if action == "edits":
                table.edit(ids, values)
                target.edited(ids)
            elif action == "appends":
                table.append(ids, values)
            else:
                table.delete(ids)


class TracedRows(Rows):
    """Rows of one stream that know their lineage. Inside a handler's `correct` they can be changed."""

    def __init__(
        self, operator: FlowOperator, ids: Ints, correction: Correction | None = None, of: Ints | None = None
    ) -> None:
        ids.setflags(write=False)
        self._columns = operator.table.columns
        self._index = ids
        self._length = len(ids)
        self._operator = operator
        self._correction = correction
        self.ids = ids  # a row's number for the whole run; in an extractor, its position in the input
        self.of = np.arange(len(ids)) if of is None else of  # for ancestors, the position of the descendant

    @classmethod
    def everything(cls, operator: FlowOperator, correction: Correction | None = None) -> "TracedRows":
        """All the rows of an operator, in order."""
        table = operator.table
        rows = cls(operator, table.all_ordered(), correction)
        rows._index = table.index(rows.ids)
        return rows

    @cached_property
    def positions(self) -> Ints:
        """Where these rows are among all the rows of their stream, as `read` gives them."""
        table = self._operator.table
        ordered = table.all_ordered()
        position = np.full(table.size, -1)
        position[ordered] = np.arange(len(ordered))
        return position[self.ids]

    def take(self, which: Choice) -> "TracedRows":
        chosen = positions(which, self._length)
        return TracedRows(self._operator, self.ids[chosen], self._correction, of=self.of[chosen])

    def ancestors(self, stream: HasNode) -> "TracedRows":
        """The rows of that stream which the first of these came from, then those of the second, and so on."""
        return self._ancestors_in(stream.node)

    def sources(self) -> dict[str, "TracedRows"]:
        """The ancestors in each extractor upstream, by its name."""
        here = self._operator.node
        extractors = sorted((node for node in (here, *here.upstream) if not node.inputs), key=lambda node: node.index)
        return {node.name: self._ancestors_in(node) for node in extractors}

    def read(self, stream: HasNode) -> "TracedRows":
        """All the rows of this stream or one upstream, ancestors or not."""
        operator = trace(self._operator, self.ids[:0], stream.node).operator
        return self.everything(operator, self._correction)

    def edit(self, values: Mapping[str, Any]) -> None:
        """Set these columns of these rows."""
        self._ask("edits", values)

    def append(self, values: Mapping[str, Any]) -> None:
        """Add a copy after each of these rows, with these columns set."""
        self._ask("appends", values)

    def delete(self) -> None:
        """Remove these rows."""
        self._ask("deletes", {})

    def _ancestors_in(self, node: Node) -> "TracedRows":
        ancestry = trace(self._operator, self.ids, node)
        return TracedRows(ancestry.operator, ancestry.ids, self._correction, of=ancestry.descendants)

    def _ask(self, action: str, values: Mapping[str, Any]) -> None:
        if self._correction is None or not self._correction.is_open:
            raise RuleError(
                f"{self._operator.name_rows(self.ids)} cannot be changed now. Change rows inside `correct`."
            )
        self._correction.ask(action, self._operator, self.ids, values)
