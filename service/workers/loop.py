"""A worker's main loop, which takes the most urgent job from its socket, runs the job, and sends the reply."""

import heapq
import logging
import math
import time
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import NamedTuple

from service.errors import UnavailableError
from service.jobs import wire
from service.jobs.outcomes import Outcome
from service.jobs.records import Job, JobKind
from service.jobs.replies import encode_reply
from service.settings.live import LiveConfig
from service.settings.logs import LogThrottle
from service.sinks.writing import MessageWriter, reply_to
from service.workers.heartbeat import Heartbeat
from service.workers.interrupts import looking_up
from service.workers.link import Link
from service.workers.work import perform

log = logging.getLogger(__name__)
log.addFilter(LogThrottle())

_SECONDS_BETWEEN_LOOKS = 0.001  # under preemption, how often a running job checks for a more urgent one
_KAFKA_SECONDS = 40  # how long the broker or the schema registry may keep a job waiting
_PAUSE_SECONDS = 0.5  # the pause after the broker or the schema registry has failed


class _Waiting(NamedTuple):
    """An encoded job in a worker's queue. Jobs sort by priority, the most urgent first, and then by arrival."""

    priority: int
    arrival: int
    frame: bytes


@dataclass
class _Stopwatch:
    """Holds the wall-clock and CPU times at which work on a job started, which is when the stopwatch is created."""

    started: float = field(default_factory=time.time)
    processor_started: float = field(default_factory=time.process_time)

    def leave_out(self, other: "_Stopwatch") -> None:
        """Move this stopwatch's start forward by the time that has passed since `other` was created.

        The time spent on a more urgent job thus counts as waiting time of the interrupted job, and not as its service
        time.
        """
        self.started += time.time() - other.started
        self.processor_started += time.process_time() - other.processor_started


class Worker:
    """Runs the jobs that arrive over a worker process's socket, the most urgent first, and sends the replies.

    A worker keeps no sensor state from one job to the next.
    """

    def __init__(
        self, name: str, config: LiveConfig, link: Link, heartbeat: Heartbeat, write_messages: MessageWriter | None
    ) -> None:
        self._name = name
        self._config = config
        self._link = link
        self._heartbeat = heartbeat
        self._write_messages = write_messages
        self._waiting: list[_Waiting] = []  # a heap
        self._arrivals = count()
        self._last_finished: float | None = None  # None while a job is in hand
        # The seconds that are added to the job timeout for every activity other than cleaning, such as encoding the
        # reply.
        self._margin = _KAFKA_SECONDS if write_messages else 1

    def take_turn(self, seconds: float) -> None:
        """Run the most urgent queued job. If none is queued, wait up to `seconds` for one to arrive.

        Raises `EOFError` if the parent process is gone.
        """
        self._heartbeat.announce(self._patience)
        if not self._waiting and self._link.wait(seconds):
            self._receive()
        if self._config.settings.routing.discipline != "fifo":
            self._receive_all()
        if self._waiting and not self._do_next():
            time.sleep(_PAUSE_SECONDS)

    @property
    def _patience(self) -> float:
        return self._config.settings.service.job_timeout_seconds + self._margin

    def _receive(self) -> None:
        for priority, frame in self._link.receive():
            heapq.heappush(self._waiting, _Waiting(priority, next(self._arrivals), frame))

    def _receive_all(self) -> None:
        """Queue every job that the parent has sent so far, because the last one may be the most urgent."""
        while self._link.wait(_PAUSE_SECONDS if self._link.is_within_a_frame else 0):
            self._receive()

    def _do_next(self) -> bool:
        """Run the most urgent queued job, send its reply, and return True.

        If the broker or the schema registry does not answer, put the job back into the queue and return False.
        """
        stopwatch = _Stopwatch()
        waiting = heapq.heappop(self._waiting)
        last_finished, self._last_finished = self._last_finished, None
        gap = None if last_finished is None else max(stopwatch.started - last_finished, 0.0)
        self._config.refresh(at_once=True)  # the job may be the first of a new tuning
        job = wire.decode_job(waiting.frame)
        ticket = job.ticket
        try:
            outcome = self._outcome_of(job, stopwatch)
            self._heartbeat.announce(self._patience, ticket.attempt)
            reply = reply_to(job, outcome, self._write_messages)
        except UnavailableError as error:
            log.warning("%s keeps the batch %s, and tries again: %s", self._name, ticket.id, error)
            heapq.heappush(self._waiting, waiting)
            return False
        done = replace(
            reply.done,
            worker=self._name,
            started=stopwatch.started,
            finished=time.time(),
            processor_seconds=time.process_time() - stopwatch.processor_started,
            found_idle=(math.inf if last_finished is None else last_finished) <= ticket.enqueued,
            gap=gap,
        )
        self._link.send_now(encode_reply(reply._replace(done=done)))
        self._last_finished = done.finished
        return True

    def _outcome_of(self, job: Job, stopwatch: _Stopwatch) -> Outcome:
        ticket = job.ticket
        settings = self._config.settings
        self._heartbeat.announce(settings.service.timeout_for(ticket.rows), ticket.attempt, is_cleaning=True)
        started = stopwatch.started
        if not (settings.routing.discipline == "preemptive" and ticket.priority):
            return perform(job, self._config, started - ticket.enqueued)
        interruptible = partial(looking_up, _SECONDS_BETWEEN_LOOKS, partial(self._give_way, job, stopwatch))
        outcome = perform(job, self._config, started - ticket.enqueued, interruptible)
        suspended = stopwatch.started - started
        # A probe times only a part of its work, and the pause may have fallen outside that part.
        if suspended and ticket.kind is JobKind.PROBE:
            return replace(outcome, cleaning_seconds=0)
        return replace(outcome, cleaning_seconds=max(outcome.cleaning_seconds - suspended, 0))

    def _give_way(self, suspended: Job, stopwatch: _Stopwatch) -> bool:
        """Run the newly arrived jobs that are more urgent than the `suspended` job, from a timer signal's handler.

        Return True if the timer should keep checking for urgent jobs. This method runs in the middle of the suspended
        job's code, which must not see another job's exception. So an unexpected error exits the worker process.
        """
        seconds_left = self._heartbeat.activity().deadline - time.monotonic()
        is_going_well = True
        try:
            self._receive_all()
            while is_going_well and self._waiting and self._waiting[0].priority < suspended.ticket.priority:
                pause = _Stopwatch()
                is_going_well = self._do_next()
                self._last_finished = None
                stopwatch.leave_out(pause)
                self._heartbeat.announce(seconds_left, suspended.ticket.attempt, is_cleaning=True)
                self._receive_all()
        except EOFError:  # the parent is gone, which the next turn will find too
            return False
        except Exception as error:
            raise SystemExit(f"worker: {type(error).__name__}: {error}") from error
        return is_going_well
