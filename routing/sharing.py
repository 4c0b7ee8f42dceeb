"""Planning for one of several servers, which have workers of their own and share the remote ones."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from routing.assignment import Assignment
from routing.scenario import DISCARD

_LEAST_PART = 0.01  # so that a server with no traffic and no workers of its own can still draw one


@dataclass(frozen=True)
class Sharing:
    """Each `serve` may use a part of every remote worker's time, which equals its part of all batches.

    A `serve` plans as if it alone used its local workers and the remote ones. To allow for the others' load, it adds
    a share of their demand to its own. It then draws a remote worker less often than that plan says.
    """

    part: float
    demand: dict[str, float]  # to plan for, by stream

    @classmethod
    def of(cls, own: Mapping[str, float], others: Sequence[Mapping[str, float]], local: int, remote: int) -> Self:
        """Return one server's sharing, given each server's batches a second and the workers that this one reaches.

        >>> Sharing.of({"plant": 30}, [{"plant": 30}], local=1, remote=1)
        Sharing(part=0.5, demand={'plant': 40.0})
        """
        theirs = {stream: sum(other.get(stream, 0.0) for other in others) for stream in own}
        if not (remote and any(theirs.values())):
            return cls(1.0, dict(own))
        part = max(sum(own.values()) / (sum(own.values()) + sum(theirs.values())), _LEAST_PART)
        remote_share = part * remote / (local + part * remote)
        return cls(part, {stream: own[stream] + remote_share * theirs[stream] for stream in own})

    def applied_to(self, assignment: Assignment, remote: Collection[str]) -> Assignment:
        """Return the assignment with the shares of the remote workers cut to this server's part."""
        if self.part == 1:
            return assignment
        return replace(assignment, shares={stream: self._cut(row, remote) for stream, row in assignment.shares.items()})

    def _cut(self, shares: Mapping[str, float], remote: Collection[str]) -> dict[str, float]:
        cut = {name: share * (self.part if name in remote else 1) for name, share in shares.items() if name != DISCARD}
        scale = (1 - shares[DISCARD]) / (sum(cut.values()) or 1)
        return {name: scale * share for name, share in cut.items()} | {DISCARD: shares[DISCARD]}
