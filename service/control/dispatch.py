"""Wraps the router in a lock, so that all the service's threads can share one router.

The lock is held only to pick a worker or to record a measurement, and never while a plan is solved.
"""

import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from cleanlane.stream_names import input_of
from routing.assignment import Assignment
from routing.planner import Policy
from routing.router import Route, Router, StreamProfile
from service.jobs.outcomes import Completion, Status
from service.jobs.records import JobKind


class WorkerLoad(NamedTuple):
    """A worker's backlog: the number of its unfinished jobs, and the estimated seconds of work in those jobs."""

    jobs: int
    seconds: float


class Dispatcher:
    """A thread-safe front for the router, which picks each batch's worker and learns from finished jobs.

    The router knows only inputs, such as a topic or an HTTP route. So the batches of all kinds of device in one input
    count as the batches of one stream.
    """

    def __init__(self, router: Router) -> None:
        self.routers = 1  # The number of `serve` processes that share the workers, and so the time for probes.
        self._router = router
        self._lock = threading.Lock()

    @contextmanager
    def router(self) -> Iterator[Router]:
        """Hold the dispatcher's lock and yield the underlying router, as a context manager.

        The planner uses this to read the router's estimates, or to set the workers' lanes and shares of the batches.
        Keep the block short, because no batch can be routed until the block ends.
        """
        with self._lock:
            yield self._router

    def reconfigure(self, policy: Policy, streams: list[StreamProfile], assignment: Assignment) -> None:
        """Replace the router with one for new routing settings (`policy`) or new streams.

        The new router uses `assignment`, which gives each worker's lane and share of the batches. The settings and the
        assignment change in one step. The new router keeps the estimates that still apply.
        """
        with self._lock:
            router = self._router.successor(policy, streams)
            router.assignment = assignment
            # This call sets the job times, which the router needs to tell whether a queue is full.
            router.scenario(router.demand(time.monotonic()))
            self._router = router

    def note_backlogs(self, backlogs: Mapping[str, Mapping[int, int]], remote: Collection[str]) -> None:
        """Tell the router which workers can be given jobs, and how many unfinished jobs each worker has.

        `backlogs[worker][priority]` is a number of jobs. `remote` names the workers that run on other machines.
        """
        with self._lock:
            self._router.note_backlogs(backlogs, remote)

    def note_demand(self, stream: str) -> None:
        """Count one batch toward the stream's arrival rate.

        Call this only when the batch first arrives, and not again if the batch has to wait for room and is retried.
        """
        with self._lock:
            self._router.note_demand(input_of(stream), time.monotonic())

    def note_lag(self, stream: str, batches: float) -> None:
        """Tell the router how many batches wait unread in the stream's Kafka topic."""
        with self._lock:
            self._router.note_lag(stream, time.monotonic(), batches)

    def note_completion(self, done: Completion) -> None:
        """Take a finished job off its worker's backlog, and update the router's estimates from the job's timings.

        The job may update the times in transit to and from its worker, the worker's pause between two jobs, and the
        worker's time for cleaning and for the rest of a job. A probe, which cleans a copy of a batch with planted
        faults, also updates the share of the error that its lane leaves. A job of a stream that the router does not
        know is ignored.
        """
        ticket = done.ticket
        stream = input_of(ticket.stream)
        now = time.monotonic()
        with self._lock:
            estimates = self._router.estimates.get(stream)
            if estimates is None:
                return
            self._router.note_finished(stream, done.worker or "", now)
            travel = self._router.travel_of(done.worker or "")
            if done.found_idle:
                travel.there.add(now, max(done.started - ticket.enqueued, 0))
            elif done.gap is not None and ticket.enqueued + travel.there.seconds < done.started - done.gap:
                self._router.changeover.add(now, done.gap)
            if done.worker:
                travel.back.add(now, done.way_back)
            if ticket.is_batch:
                self._router.note_outsize_finished(stream, ticket.worker, ticket.rows)
            if done.status is not Status.CLEANED or done.lane not in estimates.cleaning or ticket.is_partial:
                return
            if done.cleaning_seconds:
                estimates.add_cleaning(now, done.lane, ticket.rows, done.cleaning_seconds)
            if ticket.kind is JobKind.PROBE:
                estimates.failures[done.lane].add(now, done.planted, done.left)
            else:
                estimates.handling.add(now, ticket.rows, max(done.finished - done.started - done.cleaning_seconds, 0))

    def note_intake(self, seconds: float) -> None:
        """Record the seconds that `serve` spent on preparing one batch before it could queue the batch for a worker."""
        with self._lock:
            self._router.intake.add(time.monotonic(), seconds)

    def has_room(self, stream: str) -> bool:
        """Return whether at least one worker has room in its queue for a job of this stream."""
        with self._lock:
            return self._router.has_room(input_of(stream))

    def route(self, stream: str, rows: int) -> tuple[Route | None, list[Route]]:
        """Pick a worker for a batch of `rows` rows, and return the batch's route with the routes of any probes.

        A route names a worker and a lane. The batch's route is None if all queues are full. A probe is an extra job
        that cleans a copy of the batch with planted faults, to measure how much error a lane leaves. The list of
        probes' routes is empty unless probes are due.
        """
        with self._lock:
            now = time.monotonic()
            route = self._router.route(input_of(stream), now, rows)
            return route, self._router.route_probes(input_of(stream), now, self.routers) if route else []

    def route_to_idle(self, stream: str, lane: str, besides: Collection[str]) -> Route | None:
        """Return a route on `lane` to an idle worker, for work that can wait, or None if no worker is idle.

        Workers in `besides` are skipped.
        """
        with self._lock:
            return self._router.route_to_idle(input_of(stream), lane, time.monotonic(), besides)

    def route_to_shortest(self, stream: str, lane: str, besides: Collection[str]) -> Route | None:
        """Return a route on `lane` to the worker with the fewest unfinished jobs, even if its queue is full.

        Workers in `besides` are skipped, and the result is None if no worker is left.
        """
        with self._lock:
            return self._router.route_to_shortest(input_of(stream), lane, besides)

    def loads(self) -> dict[str, WorkerLoad]:
        """Return the number of unfinished jobs and their seconds of work, for each worker that can be given jobs."""
        with self._lock:
            return {
                worker: WorkerLoad(sum(jobs), self._router.queued_seconds(worker, len(jobs)))
                for worker, jobs in self._router.backlogs.items()
            }

    def changeover(self) -> float:
        """Return the mean seconds that a worker takes from the end of one job to the start of a waiting job."""
        with self._lock:
            return self._router.changeover.seconds

    def delay(self, worker: str) -> float:
        """Return the mean seconds that a job and its reply spend in transit to and from a worker.

        There is one estimate for all local workers, and one for all remote workers.
        """
        with self._lock:
            return self._router.travel_of(worker).seconds

    def lags(self) -> dict[str, float]:
        """Return the number of batches that wait unread in Kafka, by stream."""
        with self._lock:
            return {stream: estimates.lag for stream, estimates in self._router.estimates.items()}
