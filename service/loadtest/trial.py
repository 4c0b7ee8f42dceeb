"""Loading a service with spoiled batches, and reading back what it did with them."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import cycle
from statistics import fmean
from threading import Semaphore

from cleanlane.tables.formats import Format
from routing.scenario import Scenario
from service.errors import QueuesFullError
from service.loadtest.client import Client
from service.loadtest.traffic import SpoiledBatch
from simulation.trace import Timing

_CONNECTIONS = 8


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


def offer_load(
    client: Client,
    batches: Sequence[SpoiledBatch],
    ticks: Iterable[float],
    on_sent: Callable[[str, SpoiledBatch], None],
) -> int:
    """Post a batch at each tick, without waiting for the answer to the last. Returns how many were refused."""
    room, refused = Semaphore(_CONNECTIONS), 0

    def post(batch: SpoiledBatch) -> bool:
        try:
            on_sent(client.post(batch.stream.name, batch.body, Format.CSV)["id"], batch)
            return False
        except QueuesFullError:
            return True
        finally:
            room.release()

    posts: deque[Future[bool]] = deque()
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        for _, batch in zip(ticks, cycle(batches), strict=False):
            room.acquire()
            posts.append(pool.submit(post, batch))
            while posts and posts[0].done():
                refused += posts.popleft().result()
    return refused + sum(post.result() for post in posts)


def run_trial(client: Client, batches: Sequence[SpoiledBatch], ticks: Iterable[float]) -> Trial:
    """Send the batches over and over, one at each tick, and wait for the last to finish."""
    started = time.time()
    sent: list[tuple[str, SpoiledBatch]] = []
    refused = offer_load(client, batches, ticks, lambda id, batch: sent.append((id, batch)))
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
