"""Adjusts the plan of one `serve` process when several such processes share the same remote workers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from routing.assignment import Assignment
from routing.scenario import DISCARD

_LEAST_PART = 0.01  # Lets a `serve` with no traffic and no local workers still draw a remote worker.


@dataclass(frozen=True)
class Sharing:
    """The share of the remote workers' time that one `serve` process may use, and the load that it plans for.

    Several `serve` processes can send jobs to the same remote workers. Each may use a `part` of every remote worker's
    time, which equals its share of all batches. A process plans as if it alone used its local workers and the remote
    workers. To allow for the others, its `demand` (batches per second, by stream) includes a share of their load. It
    then sends fewer batches to each remote worker than that plan says.
    """

    part: float
    demand: dict[str, float]  # The batches per second to plan for, by stream.

    @classmethod
    def of(cls, own: Mapping[str, float], others: Sequence[Mapping[str, float]], local: int, remote: int) -> Self:
        """Return one `serve` process's part of the remote workers, and the demand that the process should plan for.

        `own` is this process's demand in batches per second, by stream, and `others` has the demand of each other
        process. `local` and `remote` are the numbers of workers of each kind that this process reaches.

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
        """Return the routing table with each `remote` worker's share of the batches multiplied by `part`.

        `part` is the share of those workers' time that this `serve` process may use. All workers' shares are then
        scaled up together, so that the share of batches that is passed on uncleaned stays the same.
        """
        if self.part == 1:
            return assignment
        return replace(assignment, shares={stream: self._cut(row, remote) for stream, row in assignment.shares.items()})

    def _cut(self, shares: Mapping[str, float], remote: Collection[str]) -> dict[str, float]:
        cut = {name: share * (self.part if name in remote else 1) for name, share in shares.items() if name != DISCARD}
        scale = (1 - shares[DISCARD]) / (sum(cut.values()) or 1)
        return {name: scale * share for name, share in cut.items()} | {DISCARD: shares[DISCARD]}
