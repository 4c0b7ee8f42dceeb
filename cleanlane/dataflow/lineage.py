"""Following rows back to those they came from, and correcting them there."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.dataflow.columns import among, common_type, gathered, sort_order
from cleanlane.dataflow.graph import Node
from cleanlane.dataflow.operators import Operator
from cleanlane.dataflow.rows import Choice, Columns, Misfit, Rows, checked, positions, required
from cleanlane.errors import quoted


class HasNode(Protocol):
    """A stream."""

    @property
    def node(self) -> Node: ...


def trace(start: Operator, ids: Ints, target: Node) -> tuple[Operator, Ints, Ints]:
    """The target's operator, and each pair of a position in `ids` and an ancestor there, in order."""
    if target is start.node:
        return start, np.arange(len(ids)), ids
    if target not in start.node.upstream:
        raise Misfit(f"{quoted(target.name)} is not upstream of {quoted(start.node.name)}. Name a stream that is.")
    paths, one_each = {start: [(np.arange(len(ids)), ids)]}, True
    while True:
        operator = max(paths, key=lambda reached: reached.node.index)
        (which, ids), *others = found = paths.pop(operator)
        if others or not one_each:
            pairs = np.unique(np.concatenate([child << 32 | parent for child, parent in found]))
            which, ids, one_each = pairs >> 32, pairs & 0xFFFFFFFF, False
        if operator.node is target:
            break
        for side, source in enumerate(operator.inputs):
            if source.node is target or target in source.node.upstream:
                child, parents = operator.parents(side, ids)
                one_each = one_each and child is None
                paths.setdefault(source, []).append((which if child is None else which[child], parents))
    if not one_each:
        order = sort_order({"child": which} | gathered(operator.table.place, ids))
        which, ids = which[order], ids[order]
    return operator, which, ids


class Correction:
    """What one call of `correct` asks for. Nothing changes until it has returned."""

    def __init__(self, handler: Operator, doubted: Ints) -> None:
        self.handler, self.doubted = handler, doubted
        self.open = True
        self._changes: list[tuple[str, Operator, Ints, Columns]] = []

    def ask(self, action: str, target: Operator, ids: Ints, given: Mapping[str, Any]) -> None:
        """Check a change and keep it for later."""
        if action not in self.handler.node.targets.get(target.node, ()):
            raise Misfit(
                f"it {action} {target.name_rows(ids)}, which it has not declared. "
                f"Pass that stream to `handle` as `{action}`."
            )
        ancestors = trace(self.handler.inputs[0], self.doubted, target.node)[2]
        if ids is not ancestors and len(strangers := ids[~among(ids, ancestors)]):
            raise Misfit(
                f"it {action} {target.name_rows(strangers)}, from which no doubted row descends. "
                "Change only the rows that `ancestors` gives."
            )
        values = checked(given, len(ids))[0]
        if len(ids):
            for name, new in values.items():
                column = required(target.table.columns, name)
                common_type(name, column, new)
                # A copy, because the handler may fill the same array again.
                values[name] = new.astype(column.dtype if column.dtype.kind == new.dtype.kind == "f" else new.dtype)
            self._changes.append((action, target, ids, values))

    def apply(self) -> None:
        """Make the changes, and mark the rows as corrected by this handler."""
        for action, target, ids, values in self._changes:
            table = target.table
            table.changed_by.setdefault(self.handler.node.index, np.zeros(table.size, dtype=bool))[ids] = True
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
        self, operator: Operator, ids: Ints, correction: Correction | None = None, of: Ints | None = None
    ) -> None:
        ids.setflags(write=False)
        self._columns, self._index, self._length = operator.table.columns, ids, len(ids)
        self._operator, self._correction = operator, correction
        self.ids = ids  # a row's number for the whole run; in an extractor, its position in the input
        self.of = np.arange(len(ids)) if of is None else of  # for ancestors, the position of the descendant

    @classmethod
    def everything(cls, operator: Operator, correction: Correction | None = None) -> "TracedRows":
        """All the rows of an operator, in order."""
        table = operator.table
        rows = cls(operator, table.ordered(np.arange(table.size)), correction)
        rows._index = table.index(rows.ids)
        return rows

    @cached_property
    def positions(self) -> Ints:
        """Where these rows are among all the rows of their stream, as `read` gives them."""
        table = self._operator.table
        ordered, position = table.ordered(np.arange(table.size)), np.full(table.size, -1)
        position[ordered] = np.arange(len(ordered))
        return position[self.ids]

    def take(self, which: Choice) -> "TracedRows":
        chosen = positions(which, self._length)
        return TracedRows(self._operator, self.ids[chosen], self._correction, self.of[chosen])

    def ancestors(self, stream: HasNode) -> "TracedRows":
        """The rows of that stream which the first of these came from, then those of the second, and so on."""
        operator, which, ids = trace(self._operator, self.ids, stream.node)
        return TracedRows(operator, ids, self._correction, which)

    def sources(self) -> dict[str, "TracedRows"]:
        """The ancestors in each extractor upstream, by its name."""
        here = self._operator.node
        extractors = sorted((node for node in (here, *here.upstream) if not node.inputs), key=lambda node: node.index)
        found = (trace(self._operator, self.ids, node) for node in extractors)
        return {op.node.name: TracedRows(op, ids, self._correction, which) for op, which, ids in found}

    def read(self, stream: HasNode) -> "TracedRows":
        """All the rows of this stream or one upstream, ancestors or not."""
        return self.everything(trace(self._operator, self.ids[:0], stream.node)[0], self._correction)

    def edit(self, values: Mapping[str, Any]) -> None:
        """Set these columns of these rows."""
        self._ask("edits", values)

    def append(self, values: Mapping[str, Any]) -> None:
        """Add a copy after each of these rows, with these columns set."""
        self._ask("appends", values)

    def delete(self) -> None:
        """Remove these rows."""
        self._ask("deletes", {})

    def _ask(self, action: str, values: Mapping[str, Any]) -> None:
        if self._correction is None or not self._correction.open:
            raise Misfit(f"{self._operator.name_rows(self.ids)} cannot be changed now. Change rows inside `correct`.")
        self._correction.ask(action, self._operator, self.ids, values)
