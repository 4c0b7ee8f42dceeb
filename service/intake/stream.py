"""One stream's intake. Its thread takes each offer through these steps, and so needs no lock:

1. Decode it, and find its schema version.
2. Draw its worker.
3. Sequence it: advance the sensors' history and health, and attach them.
4. Commit its job and its journal entry, together with those of the other offers that were waiting.
5. Only then answer the source, which may now acknowledge the batch.
"""

import logging
import secrets
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from cleanlane.errors import CleanlaneError, TooLargeError
from cleanlane.evolution.adaptation import Adaptation
from cleanlane.evolution.foreign import is_foreign_table
from cleanlane.io.skipped_lines import read_skipping
from cleanlane.io.table import Table
from cleanlane.labels.label import Labels
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.schema.readings import Readings
from cleanlane.sequencer import no_room_for
from cleanlane.workspace.state import TunedStream
from routing.router import Route
from routing.scenario import DISCARD
from service.control.dispatch import Dispatcher
from service.errors import KeyReusedError, QueuesFullError
from service.events import Events, Sequenced
from service.intake.decode import decode_readings, decode_table
from service.intake.offers import Offer
from service.intake.schemas import Schemas
from service.intake.sequence import DurableSequencer
from service.jobs import wire
from service.jobs.outcomes import FinishedJob, Outcome, Status, Stopwatch
from service.jobs.records import Destination, Job, JobKind, Ticket
from service.queues import FramedJob, JobQueue
from service.settings.labels import LiveLabels
from service.settings.live import LiveConfig
from service.settings.logs import RateLimit
from service.storage.results import ResultStore
from service.storage.state import StateStore

log = logging.getLogger(__name__)
log.addFilter(RateLimit())

MAX_JOB_BYTES = 60 * 2**20
_MAX_WAITING = 1024  # offers
_OFFERS_IN_A_COMMIT = 16
_BYTES_IN_A_COMMIT = 8 * 2**20
_WARNING_SECONDS = 600
_FULL = "every worker's queue is full. Send the batch again in a second, or add workers."


@dataclass(frozen=True)
class IntakeParts:
    """What the intakes of all streams share."""

    config: LiveConfig
    labels: LiveLabels
    schemas: Schemas
    dispatcher: Dispatcher
    queue: JobQueue
    store: ResultStore
    events: Events
    origin: str  # marks this server's jobs, and stays the same when it is restarted


class _Admitted(NamedTuple):
    offer: Offer
    batch: FramedJob
    probes: list[FramedJob]
    event: Sequenced


class StreamIntake:
    """Turns one stream's offers into queued jobs."""

    def __init__(self, name: str, parts: IntakeParts) -> None:
        self._name = name
        self._parts = parts
        self._sequencer = DurableSequencer(
            StateStore(parts.store.database, name),
            parts.config,
            partial(parts.schemas.lanes_in_use, name),
            partial(parts.labels.of, name),
        )
        self._waiting: SimpleQueue[Offer | None] = SimpleQueue()  # None stops the thread
        self._uncommitted: list[_Admitted] = []
        self._next_warning = 0.0
        self._thread = threading.Thread(target=self._run, name=f"intake-{name}", daemon=True)
        self._thread.start()

    def submit(self, offer: Offer) -> None:
        """From any thread. The offer's answer tells what became of it."""
        offer.answer.set_running_or_notify_cancel()
        if self._waiting.qsize() >= _MAX_WAITING:
            offer.answer.set_exception(QueuesFullError(_FULL))
        else:
            self._waiting.put(offer)

    def close(self) -> None:
        """Answer the offers that wait, then stop."""
        self._waiting.put(None)
        self._thread.join()

    def _run(self) -> None:
        try:
            self._sequencer.open(self._parts.config.workspace.streams[self._name])
        except Exception as error:  # the first batch tries again
            log.warning("%s: cannot load its sensors' state yet: %s", self._name, error)
        while self._take_next():
            if self._waiting.empty() or self._is_commit_due():
                self._commit()
        self._commit()

    def _take_next(self) -> bool:
        """Wait for an offer, and admit or refuse it. Returns False when told to stop."""
        offer = self._waiting.get()
        if offer is None:
            return False
        try:
            _check_turn(offer)
            if offer.from_topic and offer.from_topic.is_catching_up:
                self._catch_up(offer)
            elif not self._answered_as_repeat(offer):
                self._uncommitted.append(self._admit(offer))
        except Exception as error:
            _refuse(offer, error)
        return True

    def _is_commit_due(self) -> bool:
        size = sum(len(admitted.batch.frame) for admitted in self._uncommitted)
        return len(self._uncommitted) >= _OFFERS_IN_A_COMMIT or size >= _BYTES_IN_A_COMMIT

    def _answered_as_repeat(self, offer: Offer) -> bool:
        """Whether its idempotency key has been seen. It then gets the answer of the first."""
        if offer.digest is None:
            return False
        first = next((admitted.offer for admitted in self._uncommitted if admitted.offer.id == offer.id), None)
        earlier = first.digest if first else self._parts.store.digest(offer.id)
        if earlier is None:
            return False
        if earlier != offer.digest:
            raise KeyReusedError("this Idempotency-Key was used for another body. Give each batch a key of its own.")
        if first:
            first.answer.add_done_callback(partial(_answer_repeat, offer))
        else:
            offer.answer.set_result(False)
        return True

    def _admit(self, offer: Offer) -> _Admitted:
        """Steps 1 to 3. All that can refuse a batch comes before the sensors' state is touched."""
        parts = self._parts
        if not parts.dispatcher.has_room(self._name):
            raise QueuesFullError(_FULL)

        started = time.perf_counter()
        adaptation, table, readings = self._decode(offer)
        stream = adaptation.stream
        encoded = wire.encode_table(table)
        _check_size(len(encoded.body) + readings.as_sent.nbytes)

        route, probe_routes = parts.dispatcher.route(self._name, len(table))
        if route is None:
            raise QueuesFullError(_FULL)

        labels = parts.labels.of(self._name)
        context = self._advance(offer, adaptation, readings, labels)
        try:
            first_time, last_time = context.period_with(readings)
            parts.dispatcher.note_intake(time.perf_counter() - started)
            ticket = self._ticket(offer, adaptation, route, len(table))
            job = Job(
                ticket=replace(ticket, labels=labels.digest, first_time=first_time, last_time=last_time),
                table=table,
                readings=readings,
                context=context.last(context.times.shape[1]),
                messages=offer.messages,
                schema=stream.schema,
            )
            batch = _framed(_for_its_lane(job, stream), encoded)
            seed = secrets.randbits(32)  # all lanes get the same faults
            probes = [_framed(_probe_of(job, probe_route, seed), encoded) for probe_route in probe_routes]
        except Exception:
            if not offer.from_topic:
                self._sequencer.take_back_last()
            raise
        event = Sequenced(job, stream, batch.frame)
        parts.events.sequenced.publish(event)
        return _Admitted(offer, batch, probes, event)

    def _catch_up(self, offer: Offer) -> None:
        adaptation, _, readings = self._decode(offer)
        self._advance(offer, adaptation, readings, self._parts.labels.of(self._name))
        offer.answer.set_result(False)

    def _decode(self, offer: Offer) -> tuple[Adaptation, Table, Readings]:
        limits = self._parts.config.settings.limits
        tracker = self._parts.schemas.tracker(self._name)
        skips = tracker.store.stream.settings.bad_rows == "skip"
        sent = decode_table(offer.content, tracker.names, limits, skips_bad_rows=skips, sent=offer.received)
        limits.check_shape(len(sent), len(tracker.store.stream.schema.numbers))

        # A topic's message must not be refused today and taken tomorrow, only because others have brought its fields.
        may_be_foreign = not offer.from_topic or (not offer.is_gathered and is_foreign_table(sent, tracker.names))

        def read(rows: Table) -> tuple[Adaptation, Table, Readings]:
            adaptation, table = tracker.adapt(rows, is_gathered=offer.is_gathered, may_be_foreign=may_be_foreign)
            return adaptation, table, decode_readings(table, adaptation.stream.schema, offer.messages, limits)

        # A single reading that cannot be read becomes a dead letter.
        return read(sent) if offer.is_gathered else read_skipping(sent, read, skips_bad_rows=skips)[1]

    def _advance(self, offer: Offer, adaptation: Adaptation, readings: Readings, labels: Labels) -> Context:
        lanes = adaptation.lanes
        schema = adaptation.stream.schema
        if topic := offer.from_topic:
            context = topic.state.advance(lanes, readings, schema, topic.partitions, labels)
        else:
            batch = offer.id if offer.has_idempotency_key else None
            context = self._sequencer.advance(lanes, readings, schema, batch, labels)
        if context.forgotten and time.monotonic() > self._next_warning:
            log.warning("%s: %s", self._name, no_room_for(context.forgotten))
            self._next_warning = time.monotonic() + _WARNING_SECONDS
        return replace(context, repeated=None) if offer.is_replay else context

    def _ticket(self, offer: Offer, adaptation: Adaptation, route: Route, rows: int) -> Ticket:
        ticket = Ticket(
            id=offer.id,
            stream=self._name,
            rows=rows,
            worker=route.worker,
            lane=route.lane,
            priority=route.priority,
            received=offer.received,
            enqueued=time.time(),
            destination=offer.destination,
            is_gathered=offer.is_gathered,
            downgrades=route.downgrades,
            digest=offer.digest,
            origin=self._parts.origin,
            stream_version=adaptation.stream.version,
            schema_version=adaptation.version.number,
            aliases=adaptation.stream.schema.aliases,
        )
        if topic := offer.from_topic:
            return replace(
                ticket,
                reply_partition=topic.reply_partition,
                reply_token=topic.reply_token,
                is_ordered=topic.is_ordered,
            )
        return ticket

    def _commit(self) -> None:
        """Steps 4 and 5."""
        group = self._uncommitted
        self._uncommitted = []
        if not group:
            return
        try:
            self._make_durable([job for admitted in group for job in (admitted.batch, *admitted.probes)])
            self._sequencer.settle()
        except Exception as error:
            self._sequencer.roll_back()
            for admitted in group:
                _refuse(admitted.offer, error)
        else:
            self._parts.events.accepted.publish([admitted.event for admitted in group])
            for admitted in group:
                admitted.offer.answer.set_result(True)

    def _make_durable(self, jobs: list[FramedJob]) -> None:
        queue = self._parts.queue
        queued = []
        for job, frame in jobs:
            if job.ticket.worker == DISCARD:
                raw = Outcome(Status.DISCARDED, None, Changes.none())
                queue.pass_on(FinishedJob(job, frame, raw, None, Stopwatch()))
            else:
                queued.append(FramedJob(job, frame))
        for version in {job.ticket.stream_version for job, _ in queued}:
            queue.share(self._parts.config.workspace.streams[self._name], version)
        queue.put(queued, along=self._sequencer.save if self._sequencer.has_unsaved else None)
        self._parts.events.queued.publish([job.ticket for job, _ in queued])


def _check_turn(offer: Offer) -> None:
    """A topic's batches reach the sensors' state in order, so none may pass one that is to be offered again."""
    before = offer.from_topic.follows if offer.from_topic else None
    if before and before.done() and before.exception():
        raise QueuesFullError("an earlier batch was refused.")


def _for_its_lane(job: Job, stream: TunedStream) -> Job:
    """The job without what its worker has no use for."""
    if job.ticket.lane == DISCARD or job.context is None:
        return replace(job, readings=None, context=None)
    lane = stream.lanes.get(job.ticket.lane, stream.lanes["thorough"])
    return replace(job, context=job.context.last(lane.history_for(stream.schema)))


def _probe_of(job: Job, route: Route, seed: int) -> Job:
    ticket = replace(
        job.ticket,
        id=secrets.token_hex(16),
        kind=JobKind.PROBE,
        destination=Destination.NOWHERE,
        worker=route.worker,
        lane=route.lane,
        downgrades=(),
        digest=None,
        probe_seed=seed,
        is_ordered=False,
    )
    return Job(ticket, job.table, job.readings, job.context)


def _framed(job: Job, table: wire.EncodedTable) -> FramedJob:
    frame = wire.encode_job(job, table)
    _check_size(len(frame))
    return FramedJob(job, frame)


def _check_size(size: int) -> None:
    if size > MAX_JOB_BYTES:
        raise TooLargeError(
            f"the batch takes over {MAX_JOB_BYTES >> 20} MiB once it is parsed. Send it in smaller batches."
        )


def _answer_repeat(offer: Offer, first: Future[bool]) -> None:
    if error := first.exception():
        offer.answer.set_exception(error)
    else:
        offer.answer.set_result(False)


def _refuse(offer: Offer, error: Exception) -> None:
    if not isinstance(error, CleanlaneError):
        log.error("batch %s could not be taken in", offer.id, exc_info=error)
    offer.answer.set_exception(error)
