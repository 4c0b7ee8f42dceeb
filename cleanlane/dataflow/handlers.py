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
from cleanlane.dataflow.rows import Misfit, Rows, checked_mask


class Verdict(IntEnum):
    """What becomes of a row that is still in error after its correction."""

    DROP = 0
    PASS = 1


DROP, PASS = Verdict.DROP, Verdict.PASS


class Handler:
    """What the two kinds of handler share. One object serves every run, so it should keep no state."""

    def correct(self, rows: TracedRows) -> None:
        """Edit, append or delete ancestors of the doubted rows. By default nothing is corrected."""

    def eventually(self, rows: Rows) -> Verdict | ArrayLike:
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


class Guard(Grouped):
    """Runs a handler. It passes nothing on while a correction is under way, and its masks are over its input's rows."""

    def __init__(self, *base: Any, by: tuple[str, ...], handler: RowHandler | RowSetHandler) -> None:
        super().__init__(*base, by=by)
        self.handler, self._by_set = handler, isinstance(handler, RowSetHandler)
        self.wrong = self.tried = self.dropped = self._held = NO_FLAGS

    def update(self, *changed: Ints) -> None:
        source = self.inputs[0].table
        if len(self.wrong) < source.size:
            masks = self.wrong, self.tried, self.dropped, self._held
            self.wrong, self.tried, self.dropped, self._held = (padded(mask, source.size) for mask in masks)
        self._detect(changed[0])
        doubted = source.ordered((self.wrong & self._held).nonzero()[0])
        if len(doubted):
            if self.node.targets and self._correct(doubted):
                self.called = True
                return
            for ids in self._cases(doubted):
                self.dropped[ids] = self.call(partial(self._to_drop, ids), ids, "eventually")
        units = self._held.nonzero()[0]
        self._held.fill(False)
        kept = units[~self.dropped[units]] if len(doubted) else units
        self.table.replace(units, source.passed_on(source.ordered(kept), {}))

    def _detect(self, changed: Ints) -> None:
        self.wrong[changed], self.dropped[changed], self._held[changed] = False, False, True
        if self._by_set:
            for ids in self.each_group(self.regroup([changed])):
                if len(ids):
                    self.wrong[ids] = self.call(partial(self._detect_set, ids), ids, "detect")
                    self.dropped[ids], self._held[ids] = False, True
        elif len(ids := self.inputs[0].table.ordered(changed)):
            detect = self.handler.detect
            self.wrong[ids] = self.call_by_row(lambda rows: checked_mask(detect(rows), len(rows)), ids, "detect")

    def _detect_set(self, ids: Ints) -> bool:
        answer = self.handler.detect(self.inputs[0].table.rows(ids))
        if not isinstance(answer, bool | np.bool_):
            raise Misfit(f"got {type(answer).__name__} for a group. Return True or False, or use a RowHandler.")
        return bool(answer)

    def _cases(self, doubted: Ints) -> list[Ints]:
        """What the handler is given in one call: all the rows, or each group."""
        if not self._by_set or not len(doubted):
            return [doubted] if len(doubted) else []
        groups, first = np.unique(self.group_of[0][doubted], return_index=True)
        cases = self.each_group(groups)
        return [cases[n] for n in first.argsort()]

    def _correct(self, doubted: Ints) -> bool:
        """Give the handler the rows that it has not had its try at, if there are any."""
        spent = self._spent(doubted)
        if np.count_nonzero(spent) == len(spent):
            return False
        if self._by_set:
            group = self.group_of[0][doubted]
            spent = np.isin(group, group[spent])
        cases = self._cases(doubted[~spent])
        if cases and self.node.corrects_a_scan:
            # The later errors may be mere echoes of the first, and must not use up their try.
            cases = [cases[0] if self._by_set else cases[0][:1]]
        corrections = [Correction(self, ids) for ids in cases]
        for correction in corrections:
            ids = correction.doubted
            self.tried[ids] = True
            self.call(partial(self.handler.correct, TracedRows(self.inputs[0], ids, correction)), ids, "correct")
            correction.open = False
        for correction in corrections:
            correction.apply()
        return bool(cases)

    def _spent(self, doubted: Ints) -> Mask:
        """The rows that were tried, or that descend from a row which this handler changed.

        This is why every loop ends. A handler can change a row in one turn only, and a copy inherits the marks of its
        original along with a new one. So the first table changes finitely often, and by induction so does each later.
        """
        spent = self.tried[doubted]
        if np.count_nonzero(self.tried) and not spent.all():
            for target in self.node.targets:
                operator, which, ids = trace(self.inputs[0], doubted, target)
                if (marks := operator.table.changed_by.get(self.node.index)) is not None:
                    spent[which[marks[ids]]] = True
        return spent

    def _to_drop(self, ids: Ints) -> Mask:
        answer = self.handler.eventually(self.inputs[0].table.rows(ids))
        if isinstance(answer, Verdict):
            return np.full(len(ids), answer is DROP)
        verdicts = np.asarray(answer)
        if verdicts.shape != ids.shape or verdicts.dtype.kind != "i" or not np.isin(verdicts, (DROP, PASS)).all():
            raise Misfit("the answer is not a verdict. Return PASS or DROP, or an array with one of them for each row.")
        return verdicts == DROP
