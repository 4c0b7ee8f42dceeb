"""A worker's turn: take a job, do it, and deliver its result."""

import logging
from collections.abc import Mapping
from typing import Any

from service.jobs.outcomes import DamagedJob, FinishedJob, Outcome
from service.jobs.records import Destination
from service.queues import JobConsumer, TakenJob
from service.settings.live import LiveConfig
from service.sinks import Sink
from service.sinks.delivery import Delivery
from service.workers.heartbeat import Heartbeat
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

    def take_turn(self, timeout: float) -> TakenJob | None:
        """Do the next job, if one comes within the time, and return it. Raises `UnavailableError`, losing nothing."""
        patience = self._config.settings.service.job_timeout_seconds + self._queue.longest_wait
        self._heartbeat.announce(patience)
        if not self._queue.can_defer():
            self.flush()
        taken = self._queue.take(timeout)
        if taken is None:
            return None
        if isinstance(taken, DamagedJob):
            self.flush()
            self._delivery.set_aside(taken, self._queue.mark_done)
            return None

        job, frame, stopwatch = taken
        outcome = self._outcome_of(taken)
        self._heartbeat.announce(patience, job.ticket.attempt)
        self._delivery.add(FinishedJob(job, frame, outcome, self._name, stopwatch))
        self._queue.mark_done()
        if job.ticket.destination is Destination.TOPIC and self._queue.can_defer():
            stopwatch.stop()
        else:
            self.flush()
        return taken

    def flush(self) -> None:
        """Deliver the results that wait."""
        self._delivery.flush(is_idle=self._queue.is_idle())

    def _outcome_of(self, taken: TakenJob) -> Outcome:
        ticket = taken.job.ticket
        self._config.refresh(at_once=True)  # the job may be the first of a new tuning
        settings = self._config.settings.service
        crashes = self._crashes.get(ticket.attempt, [])
        if len(crashes) >= (settings.max_attempts if ticket.is_batch else 1):
            remedy = "Mend the cause, or raise service.job_timeout_seconds; then: cleanlane dead replay"
            reason = f"after {len(crashes)} attempts, its worker still {crashes[-1]}. {remedy}"
            log.error("batch %s is given up: %s", ticket.id, reason)
            return Outcome.failure(ticket.lane, reason)
        self._heartbeat.announce(settings.timeout_for(ticket.rows), ticket.attempt, is_cleaning=True)
        return perform(taken.job, self._config, taken.stopwatch.started - ticket.enqueued)
