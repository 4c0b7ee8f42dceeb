"""Intake: parse a batch, attach its history and health, draw its worker, and make it durable.

A batch is parsed on the thread that brings it: two threads that both call Arrow and NumPy would spend much of their
time in handing the interpreter to and fro. One thread of its own commits all the jobs that are waiting, together.
"""

import hashlib
import logging
import queue
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from cleanlane.errors import CleanlaneError, TooLargeError
from cleanlane.evolution.adaptation import Adaptation
from cleanlane.lane.changes import Changes
from cleanlane.lane.flags import check_flag_names
from cleanlane.lane.history import Context
from cleanlane.sequencer import Sequencer
from cleanlane.tables.schema import Readings
from cleanlane.tables.table import Table
from routing.scenario import DISCARD
from service import wire
from service.control import Control
from service.dashboard.recent import Recent
from service.errors import KeyReusedError, QueuesFullError
from service.jobs import Job, Message, Outcome, Status, Ticket
from service.results import ResultStore
from service.schemas import Schemas
from service.second_passes import SecondPasses
from service.transports import JobQueue

log = logging.getLogger(__name__)

MAX_JOB_BYTES = 60 * 2**20
_MAX_WAITING = 1024
_SPARE_SEQUENCERS = 4
_FULL = "every worker's queue is full. Send the batch again in a second, or add workers."


@dataclass(frozen=True)
class Offer:
    """A batch at the door."""

    id: str
    stream: str
    read: Callable[[], Table]  # called only if there is room, so that a refusal is cheap
    received: float
    digest: str | None = None
    messages: tuple[Message, ...] = ()
    answer: Future[bool] = field(default_factory=Future)  # once the batch is durable: whether it is new


_Prepared = tuple[Offer, list[tuple[Job, bytes]]]


def batch_id(stream: str, idempotency_key: str | None) -> str:
    """A new id; or the one that follows from a key, so that a retry has the same one on any server."""
    if idempotency_key is None:
        return secrets.token_hex(16)
    return hashlib.sha256(f"{stream}\n{idempotency_key}".encode()).hexdigest()[:32]


class Intake:
    """Turns offers into queued jobs."""

    def __init__(
        self,
        schemas: Schemas,
        control: Control,
        jobs: JobQueue,
        store: ResultStore,
        again: SecondPasses,
        recent: Recent,
    ) -> None:
        self._schemas, self._config, self._metrics = schemas, schemas.config, schemas.metrics
        self._control, self._jobs, self._store = control, jobs, store
        self._second_passes, self._recent = again, recent
        self._sequencers: dict[str, Sequencer] = {}  # for each set of fitted lanes, least recently used first
        self._lock = threading.Lock()  # so that sequencers and queues see batches in one order
        self._uncommitted: dict[str, Offer] = {}  # those with an idempotency key
        self._waiting: queue.SimpleQueue[list[_Prepared] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="intake", daemon=True)
        self._thread.start()

    def submit(self, offer: Offer) -> Future[bool]:
        """Offer a batch, and parse it. The answer is an `InputError` or a `QueuesFullError` if it was not taken."""
        return self.submit_all([offer])[0]

    def submit_all(self, offers: Sequence[Offer]) -> list[Future[bool]]:
        """The same for several, which then share one commit."""
        self._waiting.put([prepared for offer in offers if (prepared := self._prepare(offer))])
        return [offer.answer for offer in offers]

    def _prepare(self, offer: Offer) -> _Prepared | None:
        offer.answer.set_running_or_notify_cancel()
        try:
            # A refusal is cheap, and a large body holds up no other while it is read.
            table = offer.read() if self._control.has_room(offer.stream) else None
            with self._lock:
                if self._answered_as_repeat(offer):
                    return None
                if table is None or self._waiting.qsize() >= _MAX_WAITING:
                    raise QueuesFullError(_FULL)
                jobs = [_framed(job) for job in self._jobs_for(offer, table)]
                if offer.digest:
                    self._uncommitted[offer.id] = offer
                return offer, jobs
        except Exception as error:
            _refuse(offer, error)
            return None

    def close(self) -> None:
        """Answer the offers that wait, then stop."""
        self._waiting.put(None)
        self._thread.join()

    def _run(self) -> None:
        while True:
            group = [self._waiting.get()]
            group += [self._waiting.get() for _ in range(self._waiting.qsize())]
            self._commit(prepared := [one for some in group for one in some or ()])
            for offer, _ in prepared:
                self._uncommitted.pop(offer.id, None)
            if None in group:
                return

    def _answered_as_repeat(self, offer: Offer) -> bool:
        if offer.digest is None:
            return False
        first = self._uncommitted.get(offer.id)
        if (earlier := first.digest if first else self._store.digest(offer.id)) is None:
            return False
        if earlier != offer.digest:
            raise KeyReusedError("this Idempotency-Key was used for another body. Give each batch a key of its own.")

        def follow(answer: Future[bool] | None) -> None:
            if answer and (error := answer.exception()):
                offer.answer.set_exception(error)
            else:
                offer.answer.set_result(False)

        if first:
            first.answer.add_done_callback(follow)
        else:
            follow(None)
        return True

    def _jobs_for(self, offer: Offer, table: Table) -> list[Job]:
        """The batch's job, and now and then probes of it."""
        tuned = self._config.workspace.streams[offer.stream]
        self._config.settings.limits.check_shape(len(table), len(tuned.schema.numbers))
        is_gathered = bool(offer.messages) and offer.messages[0].format is None
        adaptation, table = self._schemas.tracker(offer.stream).adapt(table, is_gathered=is_gathered)
        stream = adaptation.stream
        check_flag_names(table, stream.schema)
        readings = stream.schema.read(table)
        self._config.settings.limits.check("max_keys", len(readings.keys))
        if not (routes := self._control.route(offer.stream, len(table))):
            raise QueuesFullError(_FULL)
        context = self._context(adaptation, readings)

        route, seed = routes[0], secrets.randbits(32)
        own = Ticket(
            offer.id,
            stream.name,
            len(table),
            route.worker,
            route.lane,
            route.priority,
            offer.received,
            0,
            downgrades=route.downgrades,
            digest=offer.digest,
            origin=self._control.origin,
            stream_version=stream.version,
            schema_version=adaptation.version.number,
            aliases=stream.schema.aliases,
        )
        self._recent.note_batch(own, stream.schema, readings)
        tickets = (
            replace(
                own, id=secrets.token_hex(16), worker=r.worker, lane=r.lane, downgrades=(), digest=None, probe_seed=seed
            )
            for r in routes[1:]
        )
        probes = [Job(ticket, table, readings, context) for ticket in tickets]
        self._second_passes.hold(Job(own, table, readings, context, offer.messages), stream)
        if own.lane == DISCARD:
            return [Job(own, table, messages=offer.messages), *probes]
        lookback = stream.lanes.get(own.lane, stream.lanes["thorough"]).history_for(stream.schema)
        return [Job(own, table, readings, context.last(lookback), offer.messages), *probes]

    def _context(self, adaptation: Adaptation, readings: Readings) -> Context:
        stream = adaptation.stream
        if (sequencer := self._sequencers.pop(stream.version, None)) is None:
            sequencer = Sequencer(adaptation.lanes, self._config.settings.limits.max_keys)
            if len(self._sequencers) >= len(self._config.workspace.streams) + _SPARE_SEQUENCERS:
                del self._sequencers[next(iter(self._sequencers))]
        self._sequencers[stream.version] = sequencer
        context = sequencer.advance(readings, stream.schema)
        self._metrics.cold_starts.labels(stream.name).inc(context.cold_starts)
        # With many keys in a batch, each gets fewer earlier readings, so that the job stays small.
        return context.last(self._config.settings.service.max_history_bytes // max(context.values[:, :1].nbytes, 1))

    def _commit(self, group: list[_Prepared]) -> None:
        framed: list[tuple[Job, bytes]] = []
        accepted = []
        for offer, own in group:
            try:
                if own[0][0].ticket.worker == DISCARD:
                    self._jobs.pass_on(*own.pop(0), Outcome(Status.DISCARDED, None, Changes.none()))
                framed += own
                accepted.append(offer)
            except Exception as error:
                _refuse(offer, error)
        try:
            for stream, version in {(job.ticket.stream, job.ticket.stream_version) for job, _ in framed}:
                self._jobs.share(self._config.workspace.streams[stream], version)
            if framed:
                self._jobs.put(framed)
                self._control.note_queued([job.ticket for job, _ in framed])
        except Exception as error:
            for offer in accepted:
                _refuse(offer, error)
        else:
            for offer in accepted:
                offer.answer.set_result(True)


def _framed(job: Job) -> tuple[Job, bytes]:
    job = replace(job, ticket=replace(job.ticket, enqueued=time.time()))
    if len(frame := wire.encode_job(job)) > MAX_JOB_BYTES:
        raise TooLargeError(
            f"the batch takes over {MAX_JOB_BYTES >> 20} MiB once it is parsed. Send it in smaller batches."
        )
    return job, frame


def _refuse(offer: Offer, error: Exception) -> None:
    if not isinstance(error, CleanlaneError):
        log.error("batch %s could not be taken in", offer.id, exc_info=error)
    offer.answer.set_exception(error)
