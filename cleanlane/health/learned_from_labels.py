"""What users' verdicts have taught about health's alarms. It holds for every sensor, and at any time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.faults import Fault, Flag
from cleanlane.health.verdicts import Verdicts

NEVER = 0  # as a quorum
_FAULT_CODES = 256  # all that a byte can hold, so that a stored table also fits later faults


@dataclass(frozen=True)
class Lessons:
    """A lesson looks at one row alone, so it does not matter how a stream is cut into batches."""

    patience: Ints  # [column, fault]: the readings for which such an alarm is held back
    quorum: Ints  # for each column: so many of its sensor's other columns at fault make it suspect too

    @classmethod
    def none(cls, columns: int) -> Self:
        """Those that change no verdict."""
        return cls(np.zeros((columns, _FAULT_CODES), dtype=np.int64), np.full(columns, NEVER))

    def moved(self, lines: Ints, columns: int) -> Self:
        """For a changed schema of so many columns. `lines` has each column's new place; -1 if it is gone."""
        moved = self.none(columns)
        stays = lines >= 0
        moved.patience[lines[stays]] = self.patience[stays]
        moved.quorum[lines[stays]] = self.quorum[stays]
        return moved

    def applied(self, verdicts: Verdicts, values: Floats) -> Verdicts:
        """The verdicts on these values, as the users would have them."""
        is_alarm = verdicts.fault > Fault.MISSING
        if not is_alarm.any():
            return verdicts
        patience = np.take_along_axis(self.patience, verdicts.fault.astype(np.int64), axis=1)
        is_held_back = is_alarm & (verdicts.age <= patience)
        is_alarm &= ~is_held_back
        fault = np.where(is_held_back, Fault.NONE, verdicts.fault).astype(np.uint8)
        flag = np.where(is_held_back, Flag.GOOD, verdicts.flag).astype(np.uint8)
        age = np.where(is_held_back, 0, verdicts.age).astype(np.int32)

        quorum = self.quorum[:, None]
        joins = (quorum != NEVER) & (is_alarm.sum(axis=0) >= quorum) & (fault == Fault.NONE) & ~np.isnan(values)
        fault[joins] = Fault.PROBE
        flag[joins] = Flag.SUSPECT
        age = np.where(joins, np.where(is_alarm, age, 0).max(axis=0), age)
        since = verdicts.since
        if since is not None:
            since = np.where(joins, np.where(is_alarm, since, -np.inf).max(axis=0), since)
        return replace(verdicts, fault=fault, flag=flag, age=age, since=since)
