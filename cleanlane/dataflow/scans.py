"""The operator with a memory: each row depends on the one before, as in a tracker or a recursive filter."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.dataflow.columns import NO_IDS, among, gathered, stacked
from cleanlane.dataflow.groups import Grouped
from cleanlane.dataflow.rows import Columns, Rows, checked, view
from cleanlane.dataflow.table import ComputedRows


@dataclass
class GroupProgress:
    """A group's input rows in order, and how many of them have an output that stands."""

    ids: Ints = field(default_factory=NO_IDS.copy)
    done: int = 0

    @property
    def is_finished(self) -> bool:
        return self.done >= len(self.ids)


class Scan(Grouped):
    """Works a batch a turn, so that a handler can correct a row before much has been built on it."""

    def __init__(
        self, *base: Any, by: tuple[str, ...], function: Callable[[Rows, Rows | None], Any], batch: int
    ) -> None:
        super().__init__(*base, by=by)
        self.function = function
        self.batch = batch
        self._progress: dict[int, GroupProgress] = {}
        self._stale: list[Ints] = []  # input rows whose output is to be taken back
        self._edited = NO_IDS  # input rows whose output a handler has edited

    def edited(self, ids: Ints) -> None:
        """Go back, in each group, to the row after the first edited one."""
        units = self.table.unit[ids]
        self._edited = np.concatenate([self._edited, units])
        for group in np.unique(self.group_of[0][units]).tolist():
            progress = self._progress[group]
            first_edited = int(among(progress.ids, units).argmax())
            self._rewind(progress, first_edited + 1)
        self.has_own_work = True

    def update(self, *changed: Ints) -> None:
        if len(changed[0]):
            self._rewind_to_changes(changed[0])
        batches = [self._advance(progress) for progress in self._progress.values() if not progress.is_finished]
        source = self.inputs[0].table
        unit = np.concatenate([NO_IDS, *(ids for ids, _ in batches)])
        made = ComputedRows(
            columns=gathered(source.columns, unit) | stacked([added for _, added in batches]),
            sort_keys=gathered(source.sort_keys, unit),
            unit=unit,
            in_order=False,
        )
        self.table.replace(np.concatenate([NO_IDS, *self._stale]), made)
        self._stale = []
        self.unfinished = not all(progress.is_finished for progress in self._progress.values())

    def _rewind_to_changes(self, changed: Ints) -> None:
        """Go back, in each group, to the first row that has changed or moved."""
        groups = self.regroup([changed])
        for group, ids in zip(groups.tolist(), self.each_group(groups), strict=True):
            progress = self._progress.setdefault(group, GroupProgress())
            shared = min(len(ids), progress.done)
            differs = (ids[:shared] != progress.ids[:shared]) | among(ids[:shared], changed)
            self._rewind(progress, int(differs.argmax()) if differs.any() else shared)
            progress.ids = ids

    def _rewind(self, progress: GroupProgress, done: int) -> None:
        """Keep the output of only the first `done` rows."""
        self._stale.append(progress.ids[done : progress.done])
        progress.done = min(done, progress.done)

    def _advance(self, progress: GroupProgress) -> tuple[Ints, Columns]:
        """Scan a group's next batch. Returns its input rows, and the columns that the function adds."""
        done = progress.done
        ids = progress.ids[done : done + self.batch]
        # The row after an edited one must start from the edit, so a batch ends there.
        edited = among(ids, self._edited)
        if edited.any():
            ids = ids[: edited.argmax() + 1]
        previous = None
        if done:
            previous = view(self.table.columns, self.table.find(progress.ids[done - 1 : done]), length=1)
        progress.done += len(ids)
        return ids, self.call(partial(self._scan, ids, previous), ids)

    def _scan(self, ids: Ints, previous: Rows | None) -> Columns:
        return checked(self.function(self.inputs[0].table.rows(ids), previous), len(ids)).columns
