"""Revising the retained results when the labels change.

Each result is stored with the digest of the labels that it agrees with. So nothing is missed: not a batch that was
queued when a verdict came, nor a verdict that came while `serve` was down.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from cleanlane.errors import CleanlaneError
from cleanlane.labels.label import FOREVER, NO_LABELS, Labels
from cleanlane.labels.marks import Marks
from cleanlane.pipeline.revision.affected_rows import affected_rows
from cleanlane.pipeline.revision.revising import Earlier
from service.events import Requeued
from service.intake.stream import IntakeParts
from service.jobs import wire
from service.jobs.outcomes import Completion, Status
from service.jobs.records import Destination, Job, JobKind
from service.queues import FramedJob
from service.storage.retained import Retained, Revision
from service.workers.work import read_afresh

log = logging.getLogger(__name__)

_PAUSE = 0.5
_PAUSE_AFTER_FAILURE = 5
_PAUSE_FOR_A_WORKER = 0.01
_PAUSE_AFTER_A_LOOK = 0.001  # so that a long search leaves the interpreter to the batches
_SETS_OF_LABELS_KEPT = 16


class _UnderWay(NamedTuple):
    worker: str
    deadline: float  # after which it is taken for lost


class Revisions:
    """Each worker gets one revision at a time, so a new batch waits behind one at most."""

    def __init__(
        self, parts: IntakeParts, stores: Sequence[Retained], is_busy: Callable[[str], bool], *, has_peers: bool
    ) -> None:
        """`is_busy` tells whether something else is still to replace a batch's result."""
        self._has_peers = has_peers
        self._parts = parts
        self._stores = stores
        self._is_busy = is_busy
        self._known: dict[str, Labels] = {}  # by digest, the latest last
        self._settled: dict[str, str] = {}  # by stream: the digest that all its results agree with
        self._under_way: dict[str, _UnderWay] = {}  # by the batch's id
        parts.events.completed.subscribe(self._note_completion)
        parts.events.published.subscribe(lambda event: self._note_completion(event.done))

    def run(self, stopping: threading.Event) -> None:
        """Follow the labels until told to stop."""
        while not stopping.wait(_PAUSE):
            try:
                for stream in self._parts.config.workspace.streams:
                    self._catch_up(stream, stopping)
            except CleanlaneError as error:
                log.warning("cannot revise results for the changed labels, and trying again: %s", error)
                stopping.wait(_PAUSE_AFTER_FAILURE)

    def _note_completion(self, done: Completion) -> None:
        ticket = done.ticket
        if ticket.kind is JobKind.REVISION and ticket.revises in self._under_way:
            self._under_way.pop(ticket.revises, None)
            if done.error:
                log.error("%s is not revised for the changed labels: %s", ticket.revises, done.error)
        if ticket.labels != self._settled.get(ticket.stream, ticket.labels):
            self._settled.pop(ticket.stream, None)

    def _catch_up(self, stream: str, stopping: threading.Event) -> None:
        labels = self._parts.labels.of(stream)
        if self._settled.get(stream) == labels.digest:
            return
        self._known = dict([*self._known.items(), (labels.digest, labels)][-_SETS_OF_LABELS_KEPT:])
        self._settled[stream] = labels.digest  # first, since a batch may finish during the search
        try:
            for store in self._stores:
                for id in self._outdated(store, stream, labels):
                    self._settled.pop(stream, None)
                    if stopping.wait(_PAUSE_AFTER_A_LOOK) or self._parts.labels.of(stream).digest != labels.digest:
                        return
                    if not (self._is_busy(id) or id in self._live_revisions()):
                        self._revise(store, id, labels, stopping)
        except CleanlaneError:
            self._settled.pop(stream, None)
            raise

    def _outdated(self, store: Retained, stream: str, labels: Labels) -> list[str]:
        """Where the earlier labels are known, the times in which they differ rule most results out."""
        outdated = store.under_other_labels(stream, labels.digest)
        for digest in {digest for _, digest in outdated}:
            earlier = self._known.get(digest) if digest else NO_LABELS
            if earlier is not None:
                changed = set(earlier) ^ set(labels)
                first = min(label.start for label in changed)
                last = max(FOREVER if label.verdict.ends_at_a_new_level else label.end for label in changed)
                store.agree_outside(stream, digest, labels.digest, first, last)
        return [id for id, _ in store.under_other_labels(stream, labels.digest)] if outdated else []

    def _revise(self, store: Retained, id: str, labels: Labels, stopping: threading.Event) -> None:
        for latest in store.revisions(id)[-1:]:  # none, if it has just expired
            try:
                job = self._job_for(latest, labels)
            except Exception as error:
                log.error("%s is not revised for the changed labels: %s", id, error)
                job = None
            if job is None:
                store.agree([id], labels.digest)
            else:
                self._queue(job, latest, labels, stopping)

    def _job_for(self, latest: Revision, labels: Labels) -> Job | None:
        """None if the labels change nothing in it, or if the batch is another server's."""
        job = latest.result.job
        is_in_every_store = self._has_peers and job.ticket.destination is Destination.STORE
        if is_in_every_store and job.ticket.origin != self._parts.origin:
            return None
        if latest.status is Status.DISCARDED:
            job = read_afresh(job, self._parts.config.stream(job.ticket), labels)
            assert job.readings is not None and job.schema
            marks = Marks.among(labels, job.readings, job.schema)
            return job if marks and (marks.is_rejected | marks.is_corrected).any() else None
        if job.readings is None or job.context is None:
            return None
        schema = job.schema or self._parts.config.schema(job.ticket)
        context = job.context.labelled(labels, job.readings)
        # A cell of the history counts for the rows that follow it.
        if not affected_rows(job.readings, schema, context, job.context.labels, context.times.shape[1]).any():
            return None
        return replace(job, context=context, schema=schema, earlier=Earlier(latest.result.changes, job.context.labels))

    def _queue(self, job: Job, latest: Revision, labels: Labels, stopping: threading.Event) -> None:
        parts = self._parts
        route = None
        while route is None:
            busy = [entry.worker for entry in self._live_revisions().values()]
            route = parts.dispatcher.route_to_shortest(job.ticket.stream, latest.lane or "thorough", busy)
            if route is None and stopping.wait(_PAUSE_FOR_A_WORKER):
                return
        job = job.again(JobKind.REVISION, route, latest.number + 1)
        # Its completion goes to all servers, since this one may no longer read the replies of that partition.
        job = replace(job, ticket=replace(job.ticket, labels=labels.digest, reply_partition=None))
        frame = wire.encode_job(job)
        deadline = time.monotonic() + parts.config.settings.service.timeout_for(job.ticket.rows)
        self._under_way[job.ticket.revises] = _UnderWay(route.worker, deadline)
        parts.events.requeued.publish(Requeued(job, frame))
        parts.queue.put([FramedJob(job, frame)])

    def _live_revisions(self) -> dict[str, _UnderWay]:
        now = time.monotonic()
        return {id: entry for id, entry in self._under_way.copy().items() if entry.deadline > now}
