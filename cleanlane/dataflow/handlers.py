"""The base classes for users' error handlers, and the dataflow operator that runs a handler."""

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
    """A handler's decision on a row that is still in error after any correction: drop it, or pass it on.

    A handler's `eventually` method returns a fate. The members can also be imported as `DROP` and `PASS`.

    Attributes
    ----------
    DROP
        The row is left out of the handler's output.
    PASS
        The row goes on downstream, although it is in error.

    Examples
    --------
    >>> from cleanlane.dataflow import DROP, PASS, Flow, RowHandler
    >>> class TooHot(RowHandler):
    ...     def detect(self, rows):
    ...         return rows["celsius"] > 45
    ...
    ...     def eventually(self, rows):
    ...         return np.where(rows["celsius"] > 100, DROP, PASS)
    >>> flow = Flow()
    >>> flow.extract("readings").handle(TooHot()).output("clean")
    >>> flow.run(readings={"celsius": [21, 50, 220]})["clean"]["celsius"].tolist()
    [21, 50]
    """

    DROP = 0
    PASS = 1


DROP = RowFate.DROP
PASS = RowFate.PASS


class Handler:
    """The common base class of the error handlers, which by default corrects nothing and lets every row pass.

    Users subclass `RowHandler` or `RowSetHandler`. One handler object serves every run of its flow, so it should keep
    no state.
    """

    def correct(self, rows: TracedRows) -> None:
        """Correct the rows that `detect` found in error, by editing, appending to or deleting their ancestors.

        A row's ancestors are the upstream rows that it was computed from. By default nothing is corrected, so override
        this method. It is called only if `handle` was told which streams the handler may correct. The changes take
        effect after the method returns, and the affected rows are then computed and checked again. A handler gets only
        one try at each row.

        Parameters
        ----------
        rows
            The rows in error, or one group in error for a `RowSetHandler`. Use `rows.ancestors(stream)` to reach the
            upstream rows that they came from.
        """

    def eventually(self, rows: Rows) -> RowFate | ArrayLike:
        """Return `PASS` or `DROP` for the rows that are still in error after any correction.

        Return either one fate for all the rows, or an array with a fate for each. By default all rows pass.

        Parameters
        ----------
        rows
            The rows that are still in error, or one such group for a `RowSetHandler`.
        """
        return PASS


class RowHandler(Handler, ABC):
    """The base class for an error handler that judges each row on its own.

    Implement `detect`, and override `correct` and `eventually` as needed. The methods are given many rows at once, but
    the answer for one row must not depend on the others. Attach the handler with `Stream.handle`.

    Examples
    --------
    A reading has lost its decimal point. The handler notices the high mean, and corrects the reading upstream.

    >>> from cleanlane.dataflow import Flow, RowHandler
    >>> class TooHot(RowHandler):
    ...     def detect(self, means):
    ...         return means["mean"] > 45
    ...
    ...     def correct(self, means):
    ...         ancestors = means.ancestors(readings)
    ...         tenfold = ancestors.take(ancestors["celsius"] > 100)
    ...         tenfold.edit({"celsius": tenfold["celsius"] / 10})
    >>> flow = Flow()
    >>> readings = flow.extract("readings")
    >>> readings.group_by().aggregate(mean=("celsius", "mean")).handle(TooHot(), edits=readings).output("means")
    >>> flow.run(readings={"celsius": [21.0, 220.0, 23.0]})["means"]["mean"].tolist()
    [22.0]
    """

    @abstractmethod
    def detect(self, rows: Rows) -> ArrayLike:
        """Return a boolean array that is true for each row that is in error.

        Parameters
        ----------
        rows
            The rows to check. They may be any part of the stream, so judge each row on its own.
        """


class RowSetHandler(Handler, ABC):
    """The base class for an error handler that judges each group of rows as a whole.

    Implement `detect`, and override `correct` and `eventually` as needed. Each method is given one group at a time.
    Attach the handler with `Groups.handle`.

    Examples
    --------
    >>> from cleanlane.dataflow import DROP, Flow, RowSetHandler
    >>> class Frozen(RowSetHandler):
    ...     def detect(self, group):
    ...         return group["celsius"].min() == group["celsius"].max()
    ...
    ...     def eventually(self, group):
    ...         return DROP
    >>> flow = Flow()
    >>> flow.extract("readings").group_by("sensor").handle(Frozen()).output("lively")
    >>> result = flow.run(readings={"sensor": ["a", "a", "b", "b"], "celsius": [20, 21, 5, 5]})
    >>> result["lively"]["sensor"].tolist()
    ['a', 'a']
    """

    @abstractmethod
    def detect(self, rows: Rows) -> bool | np.bool_:
        """Return True if the group as a whole is in error, and False if it is not.

        Parameters
        ----------
        rows
            All the rows of one group, in the stream's order.
        """


class HandlerOperator(Grouped):
    """The dataflow operator that runs a user's handler: it detects errors, corrects them, and drops rows.

    While a correction is under way, the operator holds back its changed rows and passes nothing downstream.
    """

    def __init__(self, *base: Any, by: tuple[str, ...], handler: RowHandler | RowSetHandler) -> None:
        super().__init__(*base, by=by)
        self.handler = handler
        self._judges_groups = isinstance(handler, RowSetHandler)
        # These masks are over the rows of the input.
        self.wrong = NO_FLAGS  # The row was in error when it was last checked.
        self.tried = NO_FLAGS  # The row has been given to `correct`.
        self.dropped = NO_FLAGS
        self._held = NO_FLAGS  # The row has changed, and has not been passed on yet.

    def update(self, *changed: Ints) -> None:
        """Check the changed input rows with the handler, and then either correct rows or pass them on.

        The handler gets one try at correcting each row. If it may correct rows, and some rows in error have not had
        that try, its `correct` is called. The checked rows are then held back from the output until the operator runs
        again. Otherwise the handler's `eventually` decides which rows in error to drop, and all other checked rows go
        to the output.
        """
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
        """Run the handler's `detect` on the changed input rows, and record in `wrong` which rows are in error.

        A `RowSetHandler` checks each whole group that a changed row has left or joined. All checked rows are held back
        from the output until `update` passes them on.
        """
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
        """Split the ids of the rows in error into one array for each call of the handler.

        A `RowHandler` gets all the rows in one call. A `RowSetHandler` gets one whole group in each call, and the
        groups come in the order of their first rows.
        """
        if not len(doubted):
            return []
        if not self._judges_groups:
            return [doubted]
        groups, first_rows = np.unique(self.group_of[0][doubted], return_index=True)
        members = self.each_group(groups)
        return [members[position] for position in first_rows.argsort()]

    def _correct(self, doubted: Ints) -> bool:
        """Call the handler's `correct` on the rows in error that it has not yet tried, and apply its changes.

        Return whether there were any such rows.
        """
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
        """Return a mask of the rows in `doubted` on which the handler has already used its one try at correction.

        `doubted` has the ids of the input rows that are in error. A row has had its try if it was given to `correct`
        before, or descends from a row that this handler changed.

        This rule is why every correction loop ends. A handler can change a row during only one of its operator's turns
        to run. A copy of a row that a handler appends inherits its original's record of which handlers changed it, and
        is itself recorded as changed. So the first operator's table changes finitely often, and by induction so does
        each later table.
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
        fates = np.asarray(answer)
        if fates.shape != ids.shape or fates.dtype.kind != "i" or not np.isin(fates, (DROP, PASS)).all():
            raise RuleError(
                "the answer cannot be used. Return PASS or DROP, or an array with one of them for each row."
            )
        return fates == DROP
