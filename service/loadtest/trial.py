"""Loading a service with spoiled batches, and reading back what it did with them."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import cycle
from statistics import fmean
from threading import Semaphore
from typing import NamedTuple

from cleanlane.io.formats import Format
from routing.scenario import Scenario
from service.errors import QueuesFullError
from service.loadtest.client import Client
from service.loadtest.traffic import SpoiledBatch
from simulation.trace import Timing

_CONNECTIONS = 8
ROUTING_NOW = "/v1/routing?seconds=0.001"  # a short window, since the observed figures are not wanted


class SentBatch(NamedTuple):
    """A batch that a service accepted."""

    id: str
    batch: SpoiledBatch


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

    def include(self, other: "Errors") -> None:
        """Add those of other batches."""
        for lane, planted in other.planted.items():
            self.planted[lane] += planted
            self.left[lane] += other.left[lane]

    def failure(self, lane: str | None = None) -> float | None:
        """The true F of one lane, or of all; None if nothing was planted in what it cleaned."""
        lanes = list(self.planted) if lane is None else [lane]
        planted = sum(self.planted.get(name, 0.0) for name in lanes)
        left = sum(self.left.get(name, 0.0) for name in lanes)
        return left / planted if planted else None


@dataclass(frozen=True)
class Trial:
    """One stretch of load."""

    sent: list[SentBatch]
    refused: int
    timings: list[Timing]
    scenario: Scenario  # the router's estimates at the end

    @property
    def batch_timings(self) -> list[Timing]:
        """The timings without those of probes."""
        return [timing for timing in self.timings if not timing.is_probe]

    def score(self, client: Client, errors: Errors, most: int = 400) -> Errors:
        """Add up to `most` evenly spaced batches to the errors. Done afterwards, it adds nothing to the load."""
        stride = len(self.sent) // most + 1
        for id, batch in self.sent[::stride]:
            errors.add(client, id, batch)
        return errors

    def mean_service(self, lane: str | None = None) -> float | None:
        """The workers' time for each batch, on one lane or on all; None if there was no such batch."""
        times = [timing.service for timing in self.batch_timings if timing.worker and lane in (None, timing.lane)]
        return fmean(times) if times else None


def offer_load(
    client: Client,
    batches: Iterable[SpoiledBatch],
    ticks: Iterable[float],
    on_sent: Callable[[SentBatch], None],
) -> int:
    """Post the next batch at each tick, without waiting for the answer to the last. Returns how many were refused."""
    free_connections = Semaphore(_CONNECTIONS)
    refused = 0

    def post(batch: SpoiledBatch) -> bool:
        """Returns whether it was refused."""
        try:
            answer = client.post(batch.stream.name, batch.body, Format.CSV)
            on_sent(SentBatch(answer["id"], batch))
            return False
        except QueuesFullError:
            return True
        finally:
            free_connections.release()

    posts: deque[Future[bool]] = deque()
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        for _, batch in zip(ticks, batches, strict=False):
            free_connections.acquire()
            posts.append(pool.submit(post, batch))
            while posts and posts[0].done():
                refused += posts.popleft().result()
    return refused + sum(post.result() for post in posts)


def run_trial(client: Client, batches: Sequence[SpoiledBatch], ticks: Iterable[float]) -> Trial:
    """Send the batches over and over, one at each tick, and wait for the last to finish."""
    started = time.time()
    sent: list[SentBatch] = []
    refused = offer_load(client, cycle(batches), ticks, sent.append)
    scenario = read_scenario(client)
    while any(worker["queued"] for worker in client.get(ROUTING_NOW)["workers"]):
        time.sleep(0.1)
    timings = [timing for timing in read_timings(client, time.time() - started + 1) if timing.enqueued >= started]
    return Trial(sent=sent, refused=refused, timings=timings, scenario=scenario)


def read_timings(client: Client, seconds: float) -> list[Timing]:
    """The jobs that the service finished in the last seconds."""
    return [Timing(**timing) for timing in client.get(f"/v1/timings?seconds={seconds}")]


def read_scenario(client: Client) -> Scenario:
    """The router's current estimates."""
    return Scenario.model_validate(client.get(ROUTING_NOW)["scenario"])
