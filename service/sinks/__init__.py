"""Where results go: the result store, or Kafka topics. `delivery.py` has the rule that holds for all of them."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from service.jobs.outcomes import DamagedJob, FinishedJob

Parcel = TypeVar("Parcel")


class Sink(Protocol[Parcel]):
    """Several threads may share it."""

    def prepare(self, finished: FinishedJob) -> Parcel:
        """Give a result its written form. Nothing is written yet. Raises only `UnavailableError`."""
        ...

    def write(self, parcels: Sequence[Parcel]) -> list[FinishedJob]:
        """Make results durable. Returns them, with any that had to become a dead letter as failed."""
        ...

    def write_damaged(self, damaged: DamagedJob) -> None:
        """Make a dead letter of something that is no job."""
        ...

    def report(self, written: Sequence[FinishedJob], *, is_idle: bool) -> None:
        """Tell `serve` of them. Unless the worker `is_idle`, a report may wait a moment for others."""
        ...
