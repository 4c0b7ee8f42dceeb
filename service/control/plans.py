"""A plan in force, and what `serve` processes on the same workers tell each other."""

from dataclasses import dataclass
from typing import Any, Protocol

from routing.assignment import Assignment


@dataclass(frozen=True)
class ActivePlan:
    """Its assignment, and its scenario and figures as `/v1/routing` shows them."""

    assignment: Assignment
    scenario: dict[str, Any]
    figures: dict[str, Any]


@dataclass(frozen=True)
class PeerReport:
    """What one `serve` tells the others. The one that has run longest plans for all."""

    name: str
    started: float
    demand: dict[str, float]
    plan: ActivePlan | None  # from the one that plans


class Peers(Protocol):
    """The other `serve` processes."""

    def exchange(self, own: PeerReport) -> list[PeerReport]:
        """Tell them of us, and return what each has said lately."""
        ...


class NoPeers:
    """The embedded service has its workers to itself."""

    def exchange(self, own: PeerReport) -> list[PeerReport]:
        return []
