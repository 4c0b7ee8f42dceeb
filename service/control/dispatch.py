"""The router, shared by all threads. Its lock is held only for a draw or a note, and never while a plan is solved."""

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
    """A worker's unfinished jobs, and the seconds of work in them."""

    jobs: int
    seconds: float


class Dispatcher:
    """Draws each batch's worker by the plan in force, and learns from what happens.

    The router knows only inputs. The batches of all kinds of device in one input count as those of one stream.
    """

    def __init__(self, router: Router) -> None:
        self.routers = 1  # how many `serve` share the workers, and so the allowance for probes
        self._router = router
        self._lock = threading.Lock()

    @contextmanager
    def router(self) -> Iterator[Router]:
        """The router itself, for planning to read or to give an assignment. Be quick."""
        with self._lock:
            yield self._router

    def reconfigure(self, policy: Policy, streams: list[StreamProfile], assignment: Assignment) -> None:
        """Change the objective or the streams, together with the plan for them."""
        with self._lock:
            router = self._router.successor(policy, streams)
            router.assignment = assignment
            router.scenario(router.demand(time.monotonic()))  # this sets the time for a job, which tells a full queue
            self._router = router

    def note_backlogs(self, backlogs: Mapping[str, Mapping[int, int]], remote: Collection[str]) -> None:
        """Take the workers that can be given jobs, with those that they have, and which are on other machines."""
        with self._lock:
            self._router.note_backlogs(backlogs, remote)

    def note_demand(self, stream: str) -> None:
        """A batch was offered for the first time."""
        with self._lock:
            self._router.note_demand(input_of(stream), time.monotonic())

    def note_lag(self, stream: str, batches: float) -> None:
        """This many batches wait in the stream's topic."""
        with self._lock:
            self._router.note_lag(stream, time.monotonic(), batches)

    def note_completion(self, done: Completion) -> None:
        """Learn from a finished job."""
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
        """The intake took so long over a batch, before it was enqueued."""
        with self._lock:
            self._router.intake.add(time.monotonic(), seconds)

    def has_room(self, stream: str) -> bool:
        """Whether any worker can take a job of this stream."""
        with self._lock:
            return self._router.has_room(input_of(stream))

    def route(self, stream: str, rows: int) -> tuple[Route | None, list[Route]]:
        """The batch's route, or None if all queues are full; and those of any probes of it."""
        with self._lock:
            now = time.monotonic()
            route = self._router.route(input_of(stream), now, rows)
            return route, self._router.route_probes(input_of(stream), now, self.routers) if route else []

    def route_to_idle(self, stream: str, lane: str, besides: Collection[str]) -> Route | None:
        """A route for work that can wait, if some other worker has time for it."""
        with self._lock:
            return self._router.route_to_idle(input_of(stream), lane, time.monotonic(), besides)

    def route_to_shortest(self, stream: str, lane: str, besides: Collection[str]) -> Route | None:
        """A route to the shortest queue of the other workers, if there are any."""
        with self._lock:
            return self._router.route_to_shortest(input_of(stream), lane, besides)

    def loads(self) -> dict[str, WorkerLoad]:
        """Of each worker that can be given jobs."""
        with self._lock:
            return {
                worker: WorkerLoad(sum(jobs), self._router.queued_seconds(worker, len(jobs)))
                for worker, jobs in self._router.backlogs.items()
            }

    def changeover(self) -> float:
        """The seconds that a worker takes from one job to the next that waits."""
        with self._lock:
            return self._router.changeover.seconds

    def delay(self, worker: str) -> float:
        """Return the seconds that a job and its reply spend on their way to and from this kind of worker."""
        with self._lock:
            return self._router.travel_of(worker).seconds

    def lags(self) -> dict[str, float]:
        """The batches of each stream that wait unread in Kafka."""
        with self._lock:
            return {stream: estimates.lag for stream, estimates in self._router.estimates.items()}
