"""Error handlers: what a user writes, and the operator that runs it."""

from abc import ABC, abstractmethod
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cleanlane.arrays import Ints, Mask
from cleanlane.dataflow.columns import NO_FLAGS, padded
from cleanlane.dataflow.groups import Grouped
from cleanlane.dataflow.lineage import Correction, TracedRows, trace
from cleanlane.dataflow.rows import Rows, RuleError, checked_mask


class RowFate(IntEnum):
    """What becomes of a row that is still in error after its correction."""

    DROP = 0
    PASS = 1


DROP = RowFate.DROP
PASS = RowFate.PASS


class Handler:
    """What the two kinds of handler share. One object serves every run, so it should keep no state."""

    def correct(self, rows: TracedRows) -> None:
        """Edit, append or delete ancestors of the doubted rows. By default nothing is corrected."""

    def eventually(self, rows: Rows) -> RowFate | ArrayLike:
        """PASS or DROP for rows that are still in error: one for all, or one for each."""
        return PASS


class RowHandler(Handler, ABC):
    """Judges each row alone, though it is given many at once."""

    @abstractmethod
    def detect(self, rows: Rows) -> ArrayLike:
        """True for each row that is in error."""


class RowSetHandler(Handler, ABC):
    """Judges a group as a whole. Each of its methods is given one group at a time."""

    @abstractmethod
    def detect(self, rows: Rows) -> bool | np.bool_:
        """Whether the group is in error."""


class HandlerOperator(Grouped):
    """Runs a handler. It passes nothing on while a correction is under way."""

    def __init__(self, *base: Any, by: tuple[str, ...], handler: RowHandler | RowSetHandler) -> None:
        super().__init__(*base, by=by)
        self.handler = handler
        self._judges_groups = isinstance(handler, RowSetHandler)
        # These masks are over the rows of the input.
        self.wrong = NO_FLAGS  # in error, when it was last checked
        self.tried = NO_FLAGS  # has been given to `correct`
        self.dropped = NO_FLAGS
        self._held = NO_FLAGS  # has changed, and is not passed on yet

    def update(self, *changed: Ints) -> None:
        source = self.inputs[0].table
        if len(self.wrong) < source.size:
            self._grow_masks(source.size)
        self._detect(changed[0])
        doubted = source.ordered((self.wrong & self._held).nonzero()[0])
        if len(doubted):
            if self.node.targets and self._correct(doubted):
                self.has_own_work = True  # to pass the held rows on, even if the correction changes nothing
                return
            for ids in self._calls(doubted):
                self.dropped[ids] = self.call(partial(self._to_drop, ids), ids, "eventually")
        held = self._held.nonzero()[0]
        self._held.fill(False)
        kept = held[~self.dropped[held]] if len(doubted) else held
        self.table.replace(held, source.passed_on(source.ordered(kept), {}))

    def _grow_masks(self, size: int) -> None:
        self.wrong = padded(self.wrong, size)
        self.tried = padded(self.tried, size)
        self.dropped = padded(self.dropped, size)
        self._held = padded(self._held, size)

    def _detect(self, changed: Ints) -> None:
        """Check the changed rows, or the groups that they touch, and hold them."""
        self.wrong[changed] = False
        self._hold(changed)
        if self._judges_groups:
            for ids in self.each_group(self.regroup([changed])):
                if len(ids):
                    self.wrong[ids] = self.call(partial(self._detect_group, ids), ids, "detect")
                    self._hold(ids)
        else:
            ids = self.inputs[0].table.ordered(changed)
            if len(ids):
                self.wrong[ids] = self.call_by_row(self._detect_rows, ids, "detect")

    def _hold(self, ids: Ints) -> None:
        self.dropped[ids] = False
        self._held[ids] = True

    def _detect_rows(self, rows: Rows) -> Mask:
        return checked_mask(self.handler.detect(rows), len(rows))

    def _detect_group(self, ids: Ints) -> bool:
        answer = self.handler.detect(self.inputs[0].table.rows(ids))
        if not isinstance(answer, bool | np.bool_):
            raise RuleError(f"got {type(answer).__name__} for a group. Return True or False, or use a RowHandler.")
        return bool(answer)

    def _calls(self, doubted: Ints) -> list[Ints]:
        """The rows for each call of the handler: all at once, or else each group, in the order of their first rows."""
        if not len(doubted):
            return []
        if not self._judges_groups:
            return [doubted]
        groups, first_rows = np.unique(self.group_of[0][doubted], return_index=True)
        members = self.each_group(groups)
        return [members[position] for position in first_rows.argsort()]

    def _correct(self, doubted: Ints) -> bool:
        """Give `correct` the doubted rows that have not had their try. Returns whether there were any."""
        has_had_try = self._has_had_try(doubted)
        if np.count_nonzero(has_had_try) == len(doubted):
            return False
        if self._judges_groups:
            group = self.group_of[0][doubted]
            has_had_try = np.isin(group, group[has_had_try])
        calls = self._calls(doubted[~has_had_try])
        if calls and self.node.corrects_a_scan:
            # The later errors may only follow from the first, and must not use up their try.
            calls = [calls[0] if self._judges_groups else calls[0][:1]]

        corrections = [Correction(self, ids) for ids in calls]
        for correction in corrections:
            ids = correction.doubted
            self.tried[ids] = True
            rows = TracedRows(self.inputs[0], ids, correction)
            self.call(partial(self.handler.correct, rows), ids, "correct")
            correction.is_open = False
        for correction in corrections:
            correction.apply()
        return bool(corrections)

    def _has_had_try(self, doubted: Ints) -> Mask:
        """Which rows were given to `correct` before, or descend from a row that this handler changed.

        This is why every loop ends. A handler can change a row in one turn only, and a copy inherits the marks of its
        original along with a new one. So the first table changes finitely often, and by induction so does each later.
        """
        has_had_try = self.tried[doubted]
        if np.count_nonzero(self.tried) and not has_had_try.all():
            for target in self.node.targets:
                ancestry = trace(self.inputs[0], doubted, target)
                is_corrected = ancestry.operator.table.changed_by.get(self.node.index)
                if is_corrected is not None:
                    has_had_try[ancestry.descendants[is_corrected[ancestry.ids]]] = True
        return has_had_try

    def _to_drop(self, ids: Ints) -> Mask:
        answer = self.handler.eventually(self.inputs[0].table.rows(ids))
        if isinstance(answer, RowFate):
            return np.full(len(ids), answer is DROP)
        verdicts = np.asarray(answer)
        if verdicts.shape != ids.shape or verdicts.dtype.kind != "i" or not np.isin(verdicts, (DROP, PASS)).all():
            raise RuleError(
                "the answer is not a verdict. Return PASS or DROP, or an array with one of them for each row."
            )
        return verdicts == DROP
