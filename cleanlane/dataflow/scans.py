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
from cleanlane.dataflow.table import Made


@dataclass
class Progress:
    """A group's input rows in order, and how many of them have an output that stands."""

    ids: Ints = field(default_factory=NO_IDS.copy)
    done: int = 0


class Scan(Grouped):
    """Works a batch a turn, so that a handler can correct a row before much has been built on it."""

    def __init__(
        self, *base: Any, by: tuple[str, ...], function: Callable[[Rows, Rows | None], Any], batch: int
    ) -> None:
        super().__init__(*base, by=by)
        self.function, self.batch = function, batch
        self._progress: dict[int, Progress] = {}
        self._stale: list[Ints] = []  # input rows whose output is to be taken back
        self._edited = NO_IDS  # input rows whose output a handler has edited

    def edited(self, ids: Ints) -> None:
        units = self.table.unit[ids]
        self._edited = np.concatenate([self._edited, units])
        for group in np.unique(self.group_of[0][units]).tolist():
            progress = self._progress[group]
            self._rewind(progress, int(among(progress.ids, units).argmax()) + 1)
        self.called = True

    def update(self, *changed: Ints) -> None:
        if len(changed[0]):
            groups = self.regroup(changed)
            for group, ids in zip(groups.tolist(), self.each_group(groups), strict=True):
                progress = self._progress.setdefault(group, Progress())
                shared = min(len(ids), progress.done)
                unlike = (ids[:shared] != progress.ids[:shared]) | among(ids[:shared], changed[0])
                self._rewind(progress, int(unlike.argmax()) if unlike.any() else shared)
                progress.ids = ids
        batches = [self._advance(progress) for progress in self._progress.values() if progress.done < len(progress.ids)]
        source, unit = self.inputs[0].table, np.concatenate([NO_IDS, *(ids for ids, _ in batches)])
        columns = gathered(source.columns, unit) | stacked([added for _, added in batches])
        made = Made(columns, gathered(source.place, unit), unit, in_order=False)
        self.table.replace(np.concatenate([NO_IDS, *self._stale]), made)
        self._stale = []
        self.unfinished = any(progress.done < len(progress.ids) for progress in self._progress.values())

    def _rewind(self, progress: Progress, done: int) -> None:
        self._stale.append(progress.ids[done : progress.done])
        progress.done = min(done, progress.done)

    def _advance(self, progress: Progress) -> tuple[Ints, Columns]:
        done, previous = progress.done, None
        ids = progress.ids[done : done + self.batch]
        # The row after an edited one must start from the edit, so a batch ends there.
        if (edited := among(ids, self._edited)).any():
            ids = ids[: edited.argmax() + 1]
        if done:
            previous = view(self.table.columns, self.table.find(progress.ids[done - 1 : done]), 1)
        progress.done += len(ids)
        return ids, self.call(partial(self._scan, ids, previous), ids)

    def _scan(self, ids: Ints, previous: Rows | None) -> Columns:
        return checked(self.function(self.inputs[0].table.rows(ids), previous), len(ids))[0]
