"""What every operator does in a run, and the operators that work row by row."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.dataflow.columns import NO_IDS, gathered, sort_order
from cleanlane.dataflow.graph import Node
from cleanlane.dataflow.rows import Columns, FlowError, Misfit, Rows, checked, checked_mask, required
from cleanlane.dataflow.table import NOTHING, Made, Table
from cleanlane.errors import quoted

T = TypeVar("T")
Parents: TypeAlias = tuple[Ints | None, Ints]  # for each parent, its child's position (None if one each) and its id


class Operator:
    """A node's state in one run. By default a row has one parent, which is its unit."""

    def __init__(self, node: Node, inputs: Sequence["Operator"], table: Table) -> None:
        self.node, self.inputs, self.table = node, inputs, table
        self.called = True  # has work besides the changes of its inputs
        self.unfinished = False  # has rows left that can wait for what is downstream
        self._seen = [-1] * len(inputs)

    def due(self) -> bool:
        """Whether there is something to react to."""
        return self.called or self._seen != [source.table.clock for source in self.inputs]

    def turn(self) -> None:
        """Take in the changes. If an edge's label does not cover one of them, every row counts as changed."""
        since, self._seen, self.called = self._seen, [], False
        for side, edge in enumerate(self.node.edges):
            table, seen = self.inputs[side].table, since[side]
            self._seen.append(table.clock)
            if (not edge.appends and table.appended_at > seen) or (not edge.deletes and table.deleted_at > seen):
                since = [-1] * len(since)
        self.update(*[source.table.changed_since(since[side]) for side, source in enumerate(self.inputs)])

    def update(self, *changed: Ints) -> None:
        """Bring the table up to date with these rows of each input."""

    def edited(self, ids: Ints) -> None:
        """A handler has edited these rows of the table."""

    def parents(self, side: int, ids: Ints) -> Parents:
        """The rows of one input that these rows came from."""
        return None, self.table.unit[ids]

    def name_rows(self, ids: Ints) -> str:
        """Some of this operator's rows, for a message."""
        more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
        return f"row{'s' * (len(ids) != 1)} {', '.join(map(str, ids[:3]))}{more} of {quoted(self.node.name)}"

    def call(self, function: Callable[[], T], ids: Ints, what: str = "its function", side: int = 0) -> T:
        """Run a user's code on these rows of an input, and name operator and rows if that fails."""
        try:
            return function()
        except Exception as error:
            place = f"{self.node.kind} {quoted(self.node.name)}, {self.inputs[side].name_rows(ids)}"
            if isinstance(error, Misfit):
                raise FlowError(f"{place}: in {what}, {error}") from None
            cause = f"{what} raised {type(error).__name__}: {str(error).rstrip('.')}"
            raise FlowError(f"{place}: {cause}. Make it cope with such rows, or filter them out before it.") from error

    def call_by_row(self, function: Callable[[Rows], T], ids: Ints, what: str = "its function") -> T:
        """Likewise for code that treats each row alone. Halving the rows then finds the one that makes it raise."""
        try:
            return self.call(lambda: function(self.inputs[0].table.rows(ids)), ids, what)
        except FlowError as error:
            failure = error
        if failure.__cause__ and len(ids) > 1:
            for half in np.array_split(ids, 2):
                self.call_by_row(function, half, what)
        raise failure


class Extractor(Operator):
    """Holds one input of the run. A row's id is its position there."""

    def load(self, given: Any) -> None:
        """Take a mapping of arrays or a DataFrame."""
        columns, length = checked(given)
        ids = np.arange(length)
        self.table.replace(NO_IDS, Made(columns, {"position": ids}, ids))
        self.called = False


class Processor(Operator):
    """Gives any number of rows for each input row, whatever the other rows are."""

    def __init__(self, *base: Any, function: Callable[[Rows], Any]) -> None:
        super().__init__(*base)
        self.function = function

    def update(self, *changed: Ints) -> None:
        source = self.inputs[0].table
        made, ids = NOTHING, source.ordered(changed[0])
        if len(ids):
            made = self.make(source, ids)
        elif not self.table.columns:
            # Only to learn the names of the columns, which an empty result or a left join should still have.
            with suppress(FlowError):
                made = self.make(source, ids)
        self.table.replace(changed[0], made)

    def make(self, source: Table, ids: Ints) -> Made:
        """The output for these input rows."""
        index, columns = self.call_by_row(self._expand, ids)
        order = index.argsort(kind="stable")
        index = index[order]
        unit, part = ids[index], np.arange(len(index)) - index.searchsorted(index)
        place = gathered(source.place, unit) | {f"part {self.node.index}": part}
        return Made(gathered(source.columns, unit) | gathered(columns, order), place, unit, part)

    def _expand(self, rows: Rows) -> tuple[Ints, Columns]:
        answer = self.function(rows)
        if isinstance(answer, tuple) and len(answer) == 2 and (index := np.asarray(answer[0])).ndim == 1:
            fits = not len(index) or (index.dtype.kind in "iu" and index.min() >= 0 and index.max() < len(rows))
            if fits:
                return index.astype(np.int64), checked(answer[1], len(index))[0]
        raise Misfit("the answer does not say where its rows come from. Return positions in the input, and columns.")


class Map(Processor):
    """Adds or replaces columns."""

    def make(self, source: Table, ids: Ints) -> Made:
        return source.passed_on(ids, self.call_by_row(lambda rows: checked(self.function(rows), len(rows))[0], ids))


class Select(Processor):
    """Keeps only the columns that its function returns."""

    def make(self, source: Table, ids: Ints) -> Made:
        columns = self.call(lambda: self.function(source.rows(ids)), ids)
        return Made(columns, gathered(source.place, source.index(ids)), ids)


class Filter(Processor):
    """Keeps the rows for which a condition holds."""

    def make(self, source: Table, ids: Ints) -> Made:
        if len(ids):
            ids = ids[self.call_by_row(lambda rows: checked_mask(self.function(rows), len(rows)), ids)]
        return source.passed_on(ids, {})


class OrderBy(Operator):
    """Puts the keys in front of each row's place, so that the rows which did not move are not changes."""

    def __init__(self, *base: Any, keys: tuple[str, ...], descending: bool, rank: str | None) -> None:
        super().__init__(*base)
        self.keys, self.descending, self.rank = keys, descending, rank

    def update(self, *changed: Ints) -> None:
        source = self.inputs[0].table
        ids, prefix = source.ordered(changed[0]), f"{'-' * self.descending}order {self.node.index}"
        made = source.passed_on(ids, {} if self.rank is None else {self.rank: ids})
        if len(ids):
            place = {f"{prefix} {key}": required(source.columns, key)[ids] for key in self.keys} | made.place
            order = sort_order(place)
            rank = {} if self.rank is None else {self.rank: np.arange(len(ids))}
            made = Made(gathered(made.columns, order) | rank, gathered(place, order), ids[order])
        self.table.replace(changed[0], made)


class Outputter(Operator):
    """Hands its input to a sink when the run is over, since until then any row may be taken back."""

    def __init__(self, *base: Any, write: Callable[[Rows], object] | None) -> None:
        super().__init__(*base)
        self.write = write

    def due(self) -> bool:
        return False

    def finish(self) -> None:
        """Call the sink, if there is one."""
        if (write := self.write) is not None:
            source = self.inputs[0].table
            ids = source.ordered(np.arange(source.size))
            self.call(lambda: write(source.rows(ids)), ids, "its sink")
