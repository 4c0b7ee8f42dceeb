"""A worker's turn: take a job, do it, and deliver its result."""

import logging
import math
import time
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from service.jobs.outcomes import DamagedJob, FinishedJob, Outcome, Stopwatch
from service.jobs.records import Destination, JobKind
from service.queues import JobConsumer, TakenJob
from service.settings.live import LiveConfig
from service.sinks import Sink
from service.sinks.delivery import Delivery
from service.workers.heartbeat import Heartbeat
from service.workers.interrupts import looking_up
from service.workers.work import perform

log = logging.getLogger(__name__)


class Worker:
    """It keeps nothing from one job to the next, but results that wait to be delivered together."""

    def __init__(
        self,
        name: str,
        config: LiveConfig,
        queue: JobConsumer,
        sink: Sink[Any],
        heartbeat: Heartbeat,
        crashes: Mapping[str, list[str]],
    ) -> None:
        """`crashes` is as `Briefing` has it."""
        self._name = name
        self._config = config
        self._queue = queue
        self._delivery = Delivery(sink, queue.acknowledging)
        self._heartbeat = heartbeat
        self._crashes = crashes
        self._idle_since = math.inf
        self._last_stopwatch: Stopwatch | None = None  # None while a job is in hand
        self._failure: Exception | None = None  # of the queue, while a job was suspended

    def take_turn(self, timeout: float) -> TakenJob | None:
        """Do the next job, if one comes within the time, and return it. Raises `UnavailableError`, losing nothing."""
        self._heartbeat.announce(self._patience)
        if not self._queue.can_defer():
            self.flush()
        taken = self._queue.take(timeout)
        if taken is not None:
            self._config.refresh(at_once=True)  # the job may be the first of a new tuning
            self._do(taken)
        return taken if isinstance(taken, TakenJob) else None

    def flush(self) -> None:
        """Deliver the results that wait."""
        self._delivery.flush(is_idle=self._queue.is_idle())

    @property
    def _patience(self) -> float:
        return self._config.settings.service.job_timeout_seconds + self._queue.longest_wait

    def _do(self, taken: TakenJob | DamagedJob) -> None:
        if isinstance(taken, DamagedJob):
            self.flush()
            self._delivery.set_aside(taken, self._queue.mark_done)
            return
        job, frame, stopwatch = taken
        found_idle = self._idle_since <= job.ticket.enqueued
        self._idle_since = math.inf
        gap = max(stopwatch.started - self._last_stopwatch.ended, 0.0) if self._last_stopwatch else None
        self._last_stopwatch = None
        outcome = replace(self._outcome_of(taken), found_idle=found_idle, gap=gap)
        if failure := self._failure:
            self._failure = None
            raise failure
        self._heartbeat.announce(self._patience, job.ticket.attempt)
        self._delivery.add(FinishedJob(job, frame, outcome, self._name, stopwatch))
        self._queue.mark_done()
        if job.ticket.destination is Destination.TOPIC and self._queue.can_defer():
            stopwatch.stop()
        else:
            self.flush()
        self._idle_since = time.time()
        self._last_stopwatch = stopwatch

    def _outcome_of(self, taken: TakenJob) -> Outcome:
        ticket = taken.job.ticket
        settings = self._config.settings
        crashes = self._crashes.get(ticket.attempt, [])
        if len(crashes) >= (settings.service.max_attempts if ticket.is_batch else 1):
            remedy = "Mend the cause, or raise service.job_timeout_seconds; then: cleanlane dead replay"
            reason = f"after {len(crashes)} attempts, its worker still {crashes[-1]}. {remedy}"
            log.error("batch %s is given up: %s", ticket.id, reason)
            return Outcome.failure(ticket.lane, reason)
        self._heartbeat.announce(settings.service.timeout_for(ticket.rows), ticket.attempt, is_cleaning=True)
        started = taken.stopwatch.started
        if settings.routing.discipline == "preemptive" and ticket.priority:
            look = partial(self._give_way, taken, ticket.priority)
        elif settings.routing.discipline == "non_preemptive" and self._queue.may_miss_urgent:
            look = partial(self._give_way, taken, 0)  # to none, but the next job is then chosen from all that have come
        else:
            return perform(taken.job, self._config, started - ticket.enqueued)
        interruptible = partial(looking_up, self._queue.seconds_between_looks, look)
        outcome = perform(taken.job, self._config, started - ticket.enqueued, interruptible)
        suspended = taken.stopwatch.started - started
        if suspended and ticket.kind is JobKind.PROBE:  # it times only a part of its work, which may not have paused
            return replace(outcome, cleaning_seconds=0)
        return replace(outcome, cleaning_seconds=max(outcome.cleaning_seconds - suspended, 0))

    def _give_way(self, suspended: TakenJob, priority: int) -> bool:
        """Do the jobs that have come and are more urgent than this. Returns whether to look again.

        This runs in the middle of the suspended job's code, which must not see an error that is not its own.
        """
        ticket = suspended.job.ticket
        seconds_left = self._heartbeat.activity().deadline - time.monotonic()
        try:
            while urgent := self._queue.take_urgent(priority):
                began = copy(urgent.stopwatch) if isinstance(urgent, TakenJob) else Stopwatch()
                self._config.refresh(at_once=True)
                self._do(urgent)
                self._idle_since = math.inf
                self._last_stopwatch = None
                suspended.stopwatch.leave_out(began.read())
                self._heartbeat.announce(seconds_left, ticket.attempt, is_cleaning=True)
        except Exception as error:
            self._failure = error
        return self._failure is None
