"""The base class of all dataflow operators, and the operators that work row by row."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.dataflow.columns import NO_IDS, gathered, sort_order
from cleanlane.dataflow.graph import Node
from cleanlane.dataflow.rows import Array, Columns, FlowError, Rows, RuleError, checked, checked_mask, required
from cleanlane.dataflow.table import BEFORE_ALL, NO_ROWS, ComputedRows, OperatorTable
from cleanlane.errors import quoted

T = TypeVar("T")
_ROWS_NAMED = 3  # the most row ids that an error message lists


class Parents(NamedTuple):
    """The ids of the input rows (parents) from which some output rows of an operator (children) were computed.

    All the parents belong to one of the operator's inputs. `children` has the position of each parent's child among
    those output rows, and is None if each child has exactly one parent.
    """

    children: Ints | None  # for each parent, the position of its child; None if each child has one parent
    ids: Ints


class FlowOperator:
    """The base class of the dataflow operators. An instance holds one node's rows and state during one run.

    By default each output row has one parent, which is the input row that it came from. The parent's id is stored as
    the row's `unit` in the operator's table.
    """

    def __init__(self, node: Node, inputs: Sequence["FlowOperator"], table: OperatorTable) -> None:
        self.node = node
        self.inputs = inputs
        self.table = table
        self.has_own_work = True  # whether it must run even if no input has changed
        self.unfinished = False  # whether it has rows left, which can wait until downstream operators have run
        self._seen = [BEFORE_ALL] * len(inputs)  # each input's clock at the last turn

    def is_due(self) -> bool:
        """Return whether the operator needs to run, because an input has changed or it has work of its own.

        An operator has work of its own before it first runs, or after a correction that it has yet to follow up.
        """
        return self.has_own_work or self._seen != [source.table.clock for source in self.inputs]

    def turn(self) -> None:
        """Run the operator once, on the input rows that have changed since it last ran.

        Each input's `Edge` label says whether the operator can process appends and deletes incrementally. After a
        change that it cannot process in that way, every row of every input counts as changed.
        """
        changed = []
        starts_over = self._must_start_over()
        for side, source in enumerate(self.inputs):
            changed.append(source.table.changed_since(BEFORE_ALL if starts_over else self._seen[side]))
            self._seen[side] = source.table.clock
        self.has_own_work = False
        self.update(*changed)

    def _must_start_over(self) -> bool:
        for side, edge in enumerate(self.node.edges):
            table = self.inputs[side].table
            seen = self._seen[side]
            if (not edge.appends and table.appended_at > seen) or (not edge.deletes and table.deleted_at > seen):
                return True
        return False

    def update(self, *changed: Ints) -> None:
        """Recompute the output rows that depend on the changed input rows, and store them in the table.

        Subclasses override this. Each argument has the ids of the appended, edited or deleted rows of one input.
        """

    def edited(self, ids: Ints) -> None:
        """React to a handler's edit of the output rows `ids`. By default, do nothing."""

    def parents(self, side: int, ids: Ints) -> Parents:
        """Return the rows of the input with index `side` that the output rows `ids` were computed from."""
        return Parents(children=None, ids=self.table.unit[ids])

    def name_rows(self, ids: Ints) -> str:
        """Return a phrase that names some of this operator's rows in an error message: `rows 1, 2 of "hourly"`."""
        noun = "row" if len(ids) == 1 else "rows"
        named = ", ".join(map(str, ids[:_ROWS_NAMED]))
        more = f" and {len(ids) - _ROWS_NAMED} more" if len(ids) > _ROWS_NAMED else ""
        return f"{noun} {named}{more} of {quoted(self.node.name)}"

    def call(self, function: Callable[[], T], ids: Ints, what: str = "its function", side: int = 0) -> T:
        """Call `function`, which runs a user's code, and return its result.

        Any exception becomes a `FlowError` that names this operator and the rows that the code was given. Those are the
        rows `ids` of the input with index `side`. `what` is the message's name for the user's code.
        """
        try:
            return function()
        except Exception as error:
            place = f"{self.node.kind} {quoted(self.node.name)}, {self.inputs[side].name_rows(ids)}"
            if isinstance(error, RuleError):
                raise FlowError(f"{place}: in {what}, {error}") from None
            cause = f"{what} raised {type(error).__name__}: {str(error).rstrip('.')}"
            raise FlowError(f"{place}: {cause}. Make it cope with such rows, or filter them out before it.") from error

    def call_by_row(self, function: Callable[[Rows], T], ids: Ints, what: str = "its function") -> T:
        """Call a user's `function`, which treats each row on its own, on the input rows `ids`; return its result.

        If the function raises an exception, the rows are bisected to find one row that causes it. The `FlowError` then
        names that row.
        """
        try:
            return self.call(lambda: function(self.inputs[0].table.rows(ids)), ids, what)
        except FlowError as error:
            failure = error
        if failure.__cause__ and len(ids) > 1:
            for half in np.array_split(ids, 2):
                self.call_by_row(function, half, what)
        raise failure


class Extractor(FlowOperator):
    """The dataflow operator that holds one input of a run. A row's id is its position in that input."""

    def load(self, given: Any) -> None:
        """Fill the extractor's table with an input of the run, which is a DataFrame or a mapping of arrays."""
        columns, length = checked(given)
        ids = np.arange(length)
        self.table.replace(NO_IDS, ComputedRows(columns=columns, sort_keys={"position": ids}, unit=ids))
        self.has_own_work = False


class Processor(FlowOperator):
    """The dataflow operator that turns each input row into any number of rows, independently of other rows.

    It implements `Stream.process` and `Stream.window`, and is the base class of `Map`, `Select` and `Filter`.
    """

    def __init__(self, *base: Any, function: Callable[[Rows], Any]) -> None:
        super().__init__(*base)
        self.function = function

    def update(self, *changed: Ints) -> None:
        """Compute the output rows of the changed input rows again, and remove the output of deleted input rows."""
        source = self.inputs[0].table
        made = NO_ROWS
        ids = source.ordered(changed[0])
        if len(ids):
            made = self.make(source, ids)
        elif not self.table.columns:
            # Only to learn the names of the columns, which an empty result or a left join should still have.
            with suppress(FlowError):
                made = self.make(source, ids)
        self.table.replace(changed[0], made)

    def make(self, source: OperatorTable, ids: Ints) -> ComputedRows:
        """Call the user's function on the rows `ids` of the input table, and return the output rows."""
        index, columns = self.call_by_row(self._expand, ids)
        order = index.argsort(kind="stable")
        index = index[order]
        unit = ids[index]
        part = np.arange(len(index)) - index.searchsorted(index)  # counts the rows of each parent from 0
        return ComputedRows(
            columns=gathered(source.columns, unit) | gathered(columns, order),
            sort_keys=gathered(source.sort_keys, unit) | {f"part {self.node.index}": part},
            unit=unit,
            part=part,
        )

    def _expand(self, rows: Rows) -> tuple[Ints, Columns]:
        """Call the user's function on the rows, and return its answer after validating it.

        The answer has two items: for each new row the position of the input row that it came from, and the new columns.
        """
        answer = self.function(rows)
        if isinstance(answer, tuple) and len(answer) == 2:
            index = np.asarray(answer[0])
            if _are_positions(index, len(rows)):
                return index.astype(np.int64), checked(answer[1], len(index)).columns
        raise RuleError("the answer does not say where its rows come from. Return positions in the input, and columns.")


def _are_positions(index: Array, length: int) -> bool:
    if index.ndim != 1:
        return False
    return not len(index) or bool(index.dtype.kind in "iu" and index.min() >= 0 and index.max() < length)


class Map(Processor):
    """The dataflow operator that adds or replaces columns with those that a user's function returns."""

    def make(self, source: OperatorTable, ids: Ints) -> ComputedRows:
        """Return the rows `ids` of the input table, with the columns that the user's function adds or replaces."""
        added = self.call_by_row(lambda rows: checked(self.function(rows), len(rows)).columns, ids)
        return source.passed_on(ids, added)


class Select(Processor):
    """The dataflow operator that keeps every row, but only the columns that its function returns."""

    def make(self, source: OperatorTable, ids: Ints) -> ComputedRows:
        """Return the rows `ids` of the input table, with only the columns that the operator's function returns."""
        columns = self.call(lambda: self.function(source.rows(ids)), ids)
        return ComputedRows(columns=columns, sort_keys=gathered(source.sort_keys, source.index(ids)), unit=ids)


class Filter(Processor):
    """The dataflow operator that keeps the rows for which a user's condition is true."""

    def make(self, source: OperatorTable, ids: Ints) -> ComputedRows:
        """Return the rows among `ids` of the input table for which the user's condition is true."""
        if len(ids):
            ids = ids[self.call_by_row(lambda rows: checked_mask(self.function(rows), len(rows)), ids)]
        return source.passed_on(ids, {})


class OrderBy(FlowOperator):
    """The dataflow operator that sorts rows by key columns.

    Every row carries hidden sort keys that define its stream's order. This operator puts its own keys in front of
    those. So a row whose keys stay the same does not count as changed when other rows move.
    """

    def __init__(self, *base: Any, keys: tuple[str, ...], descending: bool, rank: str | None) -> None:
        super().__init__(*base)
        self.keys = keys
        self.descending = descending
        self.rank = rank

    def update(self, *changed: Ints) -> None:
        """Give the changed input rows their new sort keys, and store them as the operator's output.

        If `rank` names a column, that column gets each row's position in the new order, counted from 0.
        """
        source = self.inputs[0].table
        ids = source.ordered(changed[0])
        made = source.passed_on(ids, {})
        if len(ids):
            prefix = f"{'-' if self.descending else ''}order {self.node.index}"
            own_keys = {f"{prefix} {key}": required(source.columns, key)[ids] for key in self.keys}
            sort_keys = own_keys | made.sort_keys
            order = sort_order(sort_keys)
            made = ComputedRows(
                columns=gathered(made.columns, order), sort_keys=gathered(sort_keys, order), unit=ids[order]
            )
        if self.rank is not None:  # then the edge is non-incremental, and these are all the rows
            made = made._replace(columns=made.columns | {self.rank: np.arange(len(ids))})
        self.table.replace(changed[0], made)


class Outputter(FlowOperator):
    """The dataflow operator that marks a stream as an output, and passes its rows to the user's `write`.

    `write` is called only when the run is over, because until then a correction may retract any row.
    """

    def __init__(self, *base: Any, write: Callable[[Rows], object] | None) -> None:
        super().__init__(*base)
        self.write = write

    def is_due(self) -> bool:
        """Return False, because an output never has to run while rows still change. It reads them once, in `finish`."""
        return False

    def finish(self) -> None:
        """Call the user's `write` function, if there is one, with the final rows of the output."""
        write = self.write
        if write is not None:
            source = self.inputs[0].table
            ids = source.all_ordered()
            self.call(lambda: write(source.rows(ids)), ids, "its sink")
