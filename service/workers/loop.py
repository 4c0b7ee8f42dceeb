"""A worker's turn: take the most urgent job from the link, do it, and send the reply."""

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

_SECONDS_BETWEEN_LOOKS = 0.001  # for a more urgent job, under preemption
_KAFKA_SECONDS = 40  # for which the broker or the schema registry may keep a job waiting
_PAUSE_SECONDS = 0.5  # after one of them has failed


class _Waiting(NamedTuple):
    """A job that has come over the link. They sort by their urgency."""

    priority: int
    arrival: int
    frame: bytes


@dataclass
class _Stopwatch:
    """Times the work on one job, from the moment that it is made."""

    started: float = field(default_factory=time.time)
    processor_started: float = field(default_factory=time.process_time)

    def leave_out(self, other: "_Stopwatch") -> None:
        """Count the time since another stopwatch was made as waiting, and not as service."""
        self.started += time.time() - other.started
        self.processor_started += time.process_time() - other.processor_started


class Worker:
    """A worker does the jobs that come over its link, and keeps no sensor state from one job to the next."""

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
        self._margin = _KAFKA_SECONDS if write_messages else 1  # seconds beyond the job timeout, for all but cleaning

    def take_turn(self, seconds: float) -> None:
        """Do the next job, if one comes within so many seconds. Raises `EOFError` if the parent is gone."""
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
        """Read every job that the parent has sent, since the last may be the most urgent."""
        while self._link.wait(_PAUSE_SECONDS if self._link.is_within_a_frame else 0):
            self._receive()

    def _do_next(self) -> bool:
        """Do the most urgent job. Returns False, and keeps the job, if something that it needs does not answer."""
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
        if suspended and ticket.kind is JobKind.PROBE:  # it times only a part of its work, which may not have paused
            return replace(outcome, cleaning_seconds=0)
        return replace(outcome, cleaning_seconds=max(outcome.cleaning_seconds - suspended, 0))

    def _give_way(self, suspended: Job, stopwatch: _Stopwatch) -> bool:
        """Do the jobs that have come and are more urgent than this one. Returns whether to look again.

        This runs in the middle of the suspended job's code, which must not see an error that is not its own.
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
        except EOFError:  # the next turn finds the same
            return False
        except Exception as error:
            raise SystemExit(f"worker: {type(error).__name__}: {error}") from error
        return is_going_well
