"""The dataflow's scan operator, in which each row depends on the row before it, as in a recursive filter."""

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
    """A record of how far a scan, which computes each row from the row before it, has got through one group of rows.

    `ids` lists the group's input rows in order. The first `done` of those rows have an output that is still valid.
    """

    ids: Ints = field(default_factory=NO_IDS.copy)
    done: int = 0

    @property
    def is_finished(self) -> bool:
        """True if the scan has a valid output for every row of the group."""
        return self.done >= len(self.ids)


class Scan(Grouped):
    """The dataflow operator that runs a user's function through each group in order, for `Groups.scan`.

    Each time it runs, the operator processes only one batch of each group. So a handler downstream can correct a row
    before much has been computed from that row.
    """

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
        """Rewind the scan after a handler has edited its output rows `ids`.

        Each affected group is scanned again from the row after its first edited row.
        """
        units = self.table.unit[ids]
        self._edited = np.concatenate([self._edited, units])
        for group in np.unique(self.group_of[0][units]).tolist():
            progress = self._progress[group]
            first_edited = int(among(progress.ids, units).argmax())
            self._rewind(progress, first_edited + 1)
        self.has_own_work = True

    def update(self, *changed: Ints) -> None:
        """Discard each group's output from its first changed input row on, and compute the next batch of each group.

        Each row depends on the row before it, so a change invalidates the rest of its group. Groups that are complete
        are skipped. Afterwards `unfinished` says whether any group has rows left.
        """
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
        """Mark the output of each affected group for computing again, from its first changed or moved input row on."""
        groups = self.regroup([changed])
        for group, ids in zip(groups.tolist(), self.each_group(groups), strict=True):
            progress = self._progress.setdefault(group, GroupProgress())
            shared = min(len(ids), progress.done)
            differs = (ids[:shared] != progress.ids[:shared]) | among(ids[:shared], changed)
            self._rewind(progress, int(differs.argmax()) if differs.any() else shared)
            progress.ids = ids

    def _rewind(self, progress: GroupProgress, done: int) -> None:
        """Keep the output of at most the first `done` rows of a group, and mark the rest for computing again."""
        self._stale.append(progress.ids[done : progress.done])
        progress.done = min(done, progress.done)

    def _advance(self, progress: GroupProgress) -> tuple[Ints, Columns]:
        """Call the user's function on a group's next batch of rows, and advance the group's progress.

        Return the ids of the batch's input rows, and the columns that the function adds.
        """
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
