"""Adjusts health's alarms by rules that were learned from users' verdicts.

The rules hold for every sensor and time.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.faults import Fault, Flag
from cleanlane.health.judgements import Judgements

NEVER = 0  # the quorum of a column that other columns never make suspect
_FAULT_CODES = 256  # all that a byte can hold, so that a stored table also fits later faults


@dataclass(frozen=True)
class Lessons:
    """Two rules, learned from users' verdicts, that adjust health's alarms.

    `patience` holds back an alarm until its fault has lasted long enough. `quorum` makes a column suspect when enough
    other columns of its sensor are faulty. Each rule looks at one row alone, so it does not matter how a stream is cut
    into batches.
    """

    patience: Ints  # [column, fault]: the readings for which such an alarm is held back
    quorum: Ints  # for each column, how many of its sensor's other columns must be faulty to make it suspect too

    @classmethod
    def none(cls, columns: int) -> Self:
        """Return rules that change none of health's judgements, for a stream with this many columns."""
        return cls(np.zeros((columns, _FAULT_CODES), dtype=np.int64), np.full(columns, NEVER))

    def moved(self, lines: Ints, columns: int) -> Self:
        """Return these learned rules rearranged for a changed schema, which has `columns` columns.

        `lines` has each old column's index in the new schema, or -1 if the column is gone. A new column gets no rule.
        """
        moved = self.none(columns)
        stays = lines >= 0
        moved.patience[lines[stays]] = self.patience[stays]
        moved.quorum[lines[stays]] = self.quorum[stays]
        return moved

    def applied(self, judgements: Judgements, values: Floats) -> Judgements:
        """Return health's judgements on a batch, adjusted by the rules that were learned from users' verdicts.

        An alarm is cleared until its fault has lasted for more readings than `patience` gives for that column and
        fault. A reading with no fault becomes suspect if at least `quorum` other columns of its row have an alarm. It
        gets the fault `probe`, which means that the whole instrument is failing. `values` has the batch's readings as
        [column, row].
        """
        is_alarm = judgements.fault > Fault.MISSING
        if not is_alarm.any():
            return judgements
        patience = np.take_along_axis(self.patience, judgements.fault.astype(np.int64), axis=1)
        is_held_back = is_alarm & (judgements.age <= patience)
        is_alarm &= ~is_held_back
        fault = np.where(is_held_back, Fault.NONE, judgements.fault).astype(np.uint8)
        flag = np.where(is_held_back, Flag.GOOD, judgements.flag).astype(np.uint8)
        age = np.where(is_held_back, 0, judgements.age).astype(np.int32)

        quorum = self.quorum[:, None]
        joins = (quorum != NEVER) & (is_alarm.sum(axis=0) >= quorum) & (fault == Fault.NONE) & ~np.isnan(values)
        fault[joins] = Fault.PROBE
        flag[joins] = Flag.SUSPECT
        age = np.where(joins, np.where(is_alarm, age, 0).max(axis=0), age)
        since = judgements.since
        if since is not None:
            since = np.where(joins, np.where(is_alarm, since, -np.inf).max(axis=0), since)
        return replace(judgements, fault=fault, flag=flag, age=age, since=since)
