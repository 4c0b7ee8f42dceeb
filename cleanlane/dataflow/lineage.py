"""Traces dataflow rows back to the upstream rows that they came from, and lets handlers correct those."""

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
    """The protocol for an object that has a graph node. It stands for `Stream`, which this module cannot import."""

    @property
    def node(self) -> Node:
        """The node that stands for this stream in the flow's graph."""
        ...


class Ancestry(NamedTuple):
    """The result of tracing lineage: parallel arrays that pair each traced row with each of its ancestors.

    An ancestor is a row of an upstream operator that the traced row was computed from.
    """

    operator: FlowOperator  # the operator that the ancestors belong to
    descendants: Ints  # for each pair, the position of its row among the traced rows
    ids: Ints


def trace(start: FlowOperator, ids: Ints, target: Node) -> Ancestry:
    """Follow the rows `ids` of the operator `start` upstream, and return their ancestors in the node `target`.

    The pairs of a row and an ancestor are sorted by row, and then by the ancestors' order in their stream. Operators
    are visited from the last to the first, so that all paths to an operator are known before it is visited.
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
    """Merge the (row, ancestor) pairs that reached one operator along several paths, and drop duplicates."""
    descendants, ids = unpacked(np.unique(np.concatenate([packed(path.descendants, path.ids) for path in paths])))
    return Ancestry(paths[0].operator, descendants, ids)


def _in_order(pairs: Ancestry) -> Ancestry:
    order = sort_order({"descendant": pairs.descendants} | gathered(pairs.operator.table.sort_keys, pairs.ids))
    return Ancestry(pairs.operator, pairs.descendants[order], pairs.ids[order])


class _RequestedEdit(NamedTuple):
    """A record of one edit, append or deletion that a handler has asked for, and that is not yet applied."""

    action: str  # "edits", "appends" or "deletes"
    target: FlowOperator
    ids: Ints
    values: Columns


class Correction:
    """Collects the changes that one call of a handler's `correct` asks for.

    No row changes until `correct` has returned and `apply` is called.
    """

    def __init__(self, handler: FlowOperator, doubted: Ints) -> None:
        self.handler = handler
        self.doubted = doubted
        self.is_open = True  # until `correct` returns
        self._requests: list[_RequestedEdit] = []

    def ask(self, action: str, target: FlowOperator, ids: Ints, given: Mapping[str, Any]) -> None:
        """Validate a change to the rows `ids` of the operator `target`, and queue it for `apply`.

        `action` is "edits", "appends" or "deletes", and `given` has the new column values. Raises `RuleError` if the
        handler has not declared that action for the target, or if a row is not an ancestor of the rows in error.
        """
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
        """Make the queued changes in their operators' tables, and record that this handler changed those rows."""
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
    """Rows of one stream that can be traced back to their ancestors, the upstream rows that they came from.

    A handler's `correct` is given such rows, and so is the reader of a `FlowResult`. There is no need to construct
    them. Only inside `correct` can they be changed, with `edit`, `append` and `delete`. The rows that are changed must
    be the rows in error or their ancestors.

    Attributes
    ----------
    ids
        Each row's number in its stream, which stays the same for the whole run. In a stream from `Flow.extract`, it is
        the row's position in the input.
    of
        For rows that `ancestors` or `sources` returned, the position of each one's descendant among the rows that were
        traced.

    Examples
    --------
    >>> from cleanlane.dataflow import Flow
    >>> flow = Flow()
    >>> readings = flow.extract("readings")
    >>> readings.group_by("sensor").aggregate(top=("celsius", "max")).output("tops")
    >>> tops = flow.run(readings={"sensor": ["a", "b", "a"], "celsius": [20, 10, 23]})["tops"]
    >>> ancestors = tops.ancestors(readings)
    >>> ancestors["celsius"].tolist(), ancestors.positions.tolist(), ancestors.of.tolist()
    ([20, 23, 10], [0, 2, 1], [0, 0, 1])
    >>> tops.take(tops["sensor"] == "b").sources()["readings"].ids.tolist()
    [1]
    >>> tops.read(readings)["celsius"].tolist()
    [20, 10, 23]

    A handler can change the rows that it is given:

    >>> from cleanlane.dataflow import RowHandler
    >>> class Mend(RowHandler):
    ...     def detect(self, rows):
    ...         return (rows["rain"] < 0) | (rows["rain"] > 10)
    ...
    ...     def correct(self, rows):
    ...         rows.take(rows["rain"] < 0).delete()
    ...         two_in_one = rows.take(rows["rain"] > 10)
    ...         two_in_one.edit({"rain": two_in_one["rain"] - 10})
    ...         two_in_one.append({"rain": 10})
    >>> flow = Flow()
    >>> readings = flow.extract("readings")
    >>> readings.handle(Mend(), edits=readings, appends=readings, deletes=readings).output("mended")
    >>> flow.run(readings={"rain": [-999, 12, 3]})["mended"]["rain"].tolist()
    [2, 10, 3]
    """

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
        """Return all the current rows of an operator, in their stream's order.

        The engine calls this method. In a handler or on a result, use `read`.

        Parameters
        ----------
        operator
            The operator whose rows are wanted.
        correction
            The collector of the changes that the running call of `correct` asks for. With None, the rows cannot be
            changed.
        """
        table = operator.table
        rows = cls(operator, table.all_ordered(), correction)
        rows._index = table.index(rows.ids)
        return rows

    @cached_property
    def positions(self) -> Ints:
        """Each row's position among all the rows of its stream, in the order in which `read` returns them."""
        table = self._operator.table
        ordered = table.all_ordered()
        position = np.full(table.size, -1)
        position[ordered] = np.arange(len(ordered))
        return position[self.ids]

    def take(self, which: Choice) -> "TracedRows":
        """Return some of the rows, as `TracedRows` that can still be traced to the upstream rows that they came from.

        Parameters
        ----------
        which
            A boolean mask, a position, a list of positions or a slice.
        """
        chosen = positions(which, self._length)
        return TracedRows(self._operator, self.ids[chosen], self._correction, of=self.of[chosen])

    def ancestors(self, stream: HasNode) -> "TracedRows":
        """Return the rows of an upstream stream that these rows were computed from.

        The ancestors of the first row come first, then those of the second row, and so on. The result's attribute `of`
        says which row each ancestor belongs to.

        Parameters
        ----------
        stream
            The stream to look in. It must be these rows' own stream, or one upstream of it.
        """
        return self._ancestors_in(stream.node)

    def sources(self) -> dict[str, "TracedRows"]:
        """Return the input rows that these rows were computed from, keyed by the names given to `Flow.extract`."""
        here = self._operator.node
        extractors = sorted((node for node in (here, *here.upstream) if not node.inputs), key=lambda node: node.index)
        return {node.name: self._ancestors_in(node) for node in extractors}

    def read(self, stream: HasNode) -> "TracedRows":
        """Return all the rows of a stream, whether or not they are ancestors of these rows.

        A handler can use this to look at the neighbours of a row in error.

        Parameters
        ----------
        stream
            The stream to read. It must be these rows' own stream, or one upstream of it.
        """
        operator = trace(self._operator, self.ids[:0], stream.node).operator
        return self.everything(operator, self._correction)

    def edit(self, values: Mapping[str, Any]) -> None:
        """Set columns of these rows to new values, once the handler's `correct` has returned.

        Call this only inside `correct`, on a stream that `handle` was given as `edits`. An edit holds until the
        stream's operator computes a new value for that cell.

        Parameters
        ----------
        values
            A mapping from the names of existing columns to their new values: one for each row, or one for all.
        """
        self._ask("edits", values)

    def append(self, values: Mapping[str, Any]) -> None:
        """Insert an altered copy after each of these rows, once the handler's `correct` has returned.

        Call this only inside `correct`, on a stream that `handle` was given as `appends`. A copy has the same upstream
        ancestors as its original. It is removed if the stream's operator is run again and no longer gives the original.

        Parameters
        ----------
        values
            A mapping from the names of existing columns to their values in the copies: one for each row, or one for
            all. The other columns keep the originals' values.
        """
        self._ask("appends", values)

    def delete(self) -> None:
        """Remove these rows from their stream for the rest of the run, once the handler's `correct` has returned.

        Call this only inside `correct`, on a stream that `handle` was given as `deletes`.
        """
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
