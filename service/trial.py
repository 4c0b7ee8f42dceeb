"""Loading a service with spoiled batches, and reading back what it did with them."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from statistics import fmean

from cleanlane.tables.formats import Format
from routing.scenario import Scenario
from service.client import Client
from service.errors import QueuesFullError
from service.traffic import SpoiledBatch, poisson_ticks
from simulation.trace import Timing


@dataclass
class Errors:
    """The planted error and the error left, summed by lane."""

    planted: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    left: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, client: Client, id: str, batch: SpoiledBatch) -> None:
        """Score a batch by its change log, once it has finished."""
        lane = client.finished(id)["lane"] or ""
        planted, left = batch.errors(client.get(f"/v1/batches/{id}/changes"))
        self.planted[lane] += planted
        self.left[lane] += left

    def failure(self, lane: str | None = None) -> float | None:
        """The true F of one lane, or of all; None if nothing was planted in what it cleaned."""
        planted, left = (
            sum(v for name, v in sums.items() if lane in (None, name)) for sums in (self.planted, self.left)
        )
        return left / planted if planted else None


@dataclass(frozen=True)
class Trial:
    """One stretch of load."""

    sent: list[tuple[str, SpoiledBatch]]  # with their ids
    refused: int
    timings: list[Timing]
    scenario: Scenario  # the router's estimates at the end

    def score(self, client: Client, errors: Errors, most: int = 400) -> Errors:
        """Add some of the batches to the errors. This is done afterwards, so that it adds nothing to the load."""
        for id, batch in self.sent[:: len(self.sent) // most + 1]:
            errors.add(client, id, batch)
        return errors

    def mean_service(self, lane: str | None = None) -> float | None:
        """The workers' time for each batch, on one lane or on all; None if there was no such batch."""
        times = [t.service for t in self.timings if t.worker and not t.is_probe and lane in (None, t.lane)]
        return fmean(times) if times else None


def run_trial(
    client: Client, batches: Sequence[SpoiledBatch], rate_at: Callable[[float], float], seconds: float, seed: int
) -> Trial:
    """Send the batches over and over as Poisson arrivals, and wait for the last to finish."""
    started, sent, refused = time.time(), [], 0
    for _, batch in zip(poisson_ticks(rate_at, seconds, seed), cycle(batches), strict=False):
        try:
            sent.append((client.post(batch.stream.name, batch.body, Format.CSV)["id"], batch))
        except QueuesFullError:
            refused += 1
    scenario = read_scenario(client)
    while any(worker["queued"] for worker in client.get("/v1/routing?seconds=0.001")["workers"]):
        time.sleep(0.1)
    timings = [timing for timing in read_timings(client, time.time() - started + 1) if timing.enqueued >= started]
    return Trial(sent, refused, timings, scenario)


def read_timings(client: Client, seconds: float) -> list[Timing]:
    """The jobs that the service finished in the last seconds."""
    return [Timing(**timing) for timing in client.get(f"/v1/timings?seconds={seconds}")]


def read_scenario(client: Client) -> Scenario:
    """The router's current estimates."""
    return Scenario.model_validate(client.get("/v1/routing?seconds=0.001")["scenario"])
