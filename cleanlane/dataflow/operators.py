"""What every operator does in a run, and the operators that work row by row."""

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
_ROWS_NAMED = 3  # in a message


class Parents(NamedTuple):
    """The rows of an input that some rows came from."""

    children: Ints | None  # for each parent, the position of its child; None if each child has one parent
    ids: Ints


class FlowOperator:
    """A node's state in one run. By default a row has one parent, which is its unit."""

    def __init__(self, node: Node, inputs: Sequence["FlowOperator"], table: OperatorTable) -> None:
        self.node = node
        self.inputs = inputs
        self.table = table
        self.has_own_work = True  # besides the changes of its inputs
        self.unfinished = False  # has rows left that can wait for what is downstream
        self._seen = [BEFORE_ALL] * len(inputs)  # each input's clock at the last turn

    def is_due(self) -> bool:
        """Whether there is something to react to."""
        return self.has_own_work or self._seen != [source.table.clock for source in self.inputs]

    def turn(self) -> None:
        """Take in the changes. If an edge's label does not cover one of them, every row counts as changed."""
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
        """Bring the table up to date with these rows of each input."""

    def edited(self, ids: Ints) -> None:
        """A handler has edited these rows of the table."""

    def parents(self, side: int, ids: Ints) -> Parents:
        """The rows of one input that these rows came from."""
        return Parents(children=None, ids=self.table.unit[ids])

    def name_rows(self, ids: Ints) -> str:
        """Some of this operator's rows, for a message."""
        noun = "row" if len(ids) == 1 else "rows"
        named = ", ".join(map(str, ids[:_ROWS_NAMED]))
        more = f" and {len(ids) - _ROWS_NAMED} more" if len(ids) > _ROWS_NAMED else ""
        return f"{noun} {named}{more} of {quoted(self.node.name)}"

    def call(self, function: Callable[[], T], ids: Ints, what: str = "its function", side: int = 0) -> T:
        """Run a user's code on these rows of an input, and name operator and rows if that fails."""
        try:
            return function()
        except Exception as error:
            place = f"{self.node.kind} {quoted(self.node.name)}, {self.inputs[side].name_rows(ids)}"
            if isinstance(error, RuleError):
                raise FlowError(f"{place}: in {what}, {error}") from None
            cause = f"{what} raised {type(error).__name__}: {str(error).rstrip('.')}"
            raise FlowError(f"{place}: {cause}. Make it cope with such rows, or filter them out before it.") from error

    def call_by_row(self, function: Callable[[Rows], T], ids: Ints, what: str = "its function") -> T:
        """Like `call`, for code that treats each row alone. If it raises, bisection finds the row to name."""
        try:
            return self.call(lambda: function(self.inputs[0].table.rows(ids)), ids, what)
        except FlowError as error:
            failure = error
        if failure.__cause__ and len(ids) > 1:
            for half in np.array_split(ids, 2):
                self.call_by_row(function, half, what)
        raise failure


class Extractor(FlowOperator):
    """Holds one input of the run. A row's id is its position there."""

    def load(self, given: Any) -> None:
        """Take a mapping of arrays or a DataFrame."""
        columns, length = checked(given)
        ids = np.arange(length)
        self.table.replace(NO_IDS, ComputedRows(columns=columns, sort_keys={"position": ids}, unit=ids))
        self.has_own_work = False


class Processor(FlowOperator):
    """Gives any number of rows for each input row, whatever the other rows are."""

    def __init__(self, *base: Any, function: Callable[[Rows], Any]) -> None:
        super().__init__(*base)
        self.function = function

    def update(self, *changed: Ints) -> None:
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
        """The output for these input rows."""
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
        """The function's answer, checked: the position of each new row's parent, and the new columns."""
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
    """Adds or replaces columns."""

    def make(self, source: OperatorTable, ids: Ints) -> ComputedRows:
        added = self.call_by_row(lambda rows: checked(self.function(rows), len(rows)).columns, ids)
        return source.passed_on(ids, added)


class Select(Processor):
    """Keeps only the columns that its function returns."""

    def make(self, source: OperatorTable, ids: Ints) -> ComputedRows:
        columns = self.call(lambda: self.function(source.rows(ids)), ids)
        return ComputedRows(columns=columns, sort_keys=gathered(source.sort_keys, source.index(ids)), unit=ids)


class Filter(Processor):
    """Keeps the rows for which a condition holds."""

    def make(self, source: OperatorTable, ids: Ints) -> ComputedRows:
        if len(ids):
            ids = ids[self.call_by_row(lambda rows: checked_mask(self.function(rows), len(rows)), ids)]
        return source.passed_on(ids, {})


class OrderBy(FlowOperator):
    """Puts its keys in front of each row's sort keys, so that a row whose keys stay the same is no change."""

    def __init__(self, *base: Any, keys: tuple[str, ...], descending: bool, rank: str | None) -> None:
        super().__init__(*base)
        self.keys = keys
        self.descending = descending
        self.rank = rank

    def update(self, *changed: Ints) -> None:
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
    """Hands its input to a sink when the run is over, since until then any row may be taken back."""

    def __init__(self, *base: Any, write: Callable[[Rows], object] | None) -> None:
        super().__init__(*base)
        self.write = write

    def is_due(self) -> bool:
        return False

    def finish(self) -> None:
        """Call the sink, if there is one."""
        write = self.write
        if write is not None:
            source = self.inputs[0].table
            ids = source.all_ordered()
            self.call(lambda: write(source.rows(ids)), ids, "its sink")
