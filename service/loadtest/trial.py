"""Runs a load trial: sends batches with planted faults to a service, and reads back timings and errors."""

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
    """A test batch that a service has accepted, with the id that the service gave to the batch."""

    id: str
    batch: SpoiledBatch


@dataclass
class Errors:
    """Running totals, by lane, of the error planted in test batches and of the error that cleaning left.

    The error left divided by the error planted is called F, and `failure` returns it.
    """

    planted: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    left: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, client: Client, id: str, batch: SpoiledBatch) -> None:
        """Wait for a sent batch to finish, and add its planted and remaining error to the totals of its lane.

        The remaining error is computed from the batch's change log, which is fetched from the service.
        """
        lane = client.finished(id)["lane"] or ""
        planted, left = batch.errors(client.get(f"/v1/batches/{id}/changes"))
        self.planted[lane] += planted
        self.left[lane] += left

    def include(self, other: "Errors") -> None:
        """Add the planted and the remaining error of `other` to these totals, lane by lane."""
        for lane, planted in other.planted.items():
            self.planted[lane] += planted
            self.left[lane] += other.left[lane]

    def failure(self, lane: str | None = None) -> float | None:
        """Return the share of the planted error that cleaning left (F), for one lane or by default for all lanes.

        The result is None if no error was planted in the batches concerned.
        """
        lanes = list(self.planted) if lane is None else [lane]
        planted = sum(self.planted.get(name, 0.0) for name in lanes)
        left = sum(self.left.get(name, 0.0) for name in lanes)
        return left / planted if planted else None


@dataclass(frozen=True)
class Trial:
    """The record of one period of test load on a service.

    The record holds the batches that were accepted, the number that were refused, the timings of the finished jobs, and
    the router's estimates at the end.
    """

    sent: list[SentBatch]
    refused: int
    timings: list[Timing]
    scenario: Scenario  # the router's estimates at the end

    @property
    def batch_timings(self) -> list[Timing]:
        """The timings of the trial's batches, without the extra jobs that the router added to measure the lanes."""
        return [timing for timing in self.timings if not timing.is_probe]

    def score(self, client: Client, errors: Errors, most: int = 400) -> Errors:
        """Add the planted and remaining error of up to `most` evenly spaced batches to `errors`, and return `errors`.

        The change logs are fetched from the service after the trial, so scoring adds nothing to the measured load.
        """
        stride = len(self.sent) // most + 1
        for id, batch in self.sent[::stride]:
            errors.add(client, id, batch)
        return errors

    def mean_service(self, lane: str | None = None) -> float | None:
        """Return the mean seconds that a worker spent on a batch of the trial, on one lane or by default on all.

        The result is None if no such batch ran.
        """
        times = [timing.service for timing in self.batch_timings if timing.worker and lane in (None, timing.lane)]
        return fmean(times) if times else None


def offer_load(
    client: Client,
    batches: Iterable[SpoiledBatch],
    ticks: Iterable[float],
    on_sent: Callable[[SentBatch], None],
) -> int:
    """Post one batch to the service at each of the `ticks`, and return how many were refused for full queues.

    `ticks` paces the posts: it is an iterable that sleeps until each post is due.

    A post does not wait for the answer to the previous post, unless eight posts are already under way. `on_sent` is
    called for each accepted batch, on the thread that posted it.
    """
    free_connections = Semaphore(_CONNECTIONS)
    refused = 0

    def post(batch: SpoiledBatch) -> bool:
        """Post one batch, and return whether the service refused the batch because its queues were full."""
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
    """Send one batch at each of the `ticks`, wait for the queues to empty, and return the trial's record.

    `ticks` paces the load: it is an iterable that sleeps until each batch is due. The `batches` are repeated as often
    as needed.
    """
    started = time.time()
    sent: list[SentBatch] = []
    refused = offer_load(client, cycle(batches), ticks, sent.append)
    scenario = read_scenario(client)
    while any(worker["queued"] for worker in client.get(ROUTING_NOW)["workers"]):
        time.sleep(0.1)
    timings = [timing for timing in read_timings(client, time.time() - started + 1) if timing.enqueued >= started]
    return Trial(sent=sent, refused=refused, timings=timings, scenario=scenario)


def read_timings(client: Client, seconds: float) -> list[Timing]:
    """Fetch the timings of the jobs that the service finished within the last `seconds` seconds."""
    return [Timing(**timing) for timing in client.get(f"/v1/timings?seconds={seconds}")]


def read_scenario(client: Client) -> Scenario:
    """Fetch a running service's current estimates of its load and of each lane's speed and quality.

    The result is a `Scenario`, which is the input of the routing planner.
    """
    return Scenario.model_validate(client.get(ROUTING_NOW)["scenario"])
