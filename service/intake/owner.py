"""The loop that takes each batch from its input to a worker.

An input is a stream's journal of HTTP batches, or its Kafka topic. One thread owns each input, and runs `Owner.run` on
it.
"""

import logging
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

from cleanlane.pipeline.history.last_readings import Context
from cleanlane.sequencer import Sequencer, no_room_for
from routing.router import Route
from service.control.dispatch import Dispatcher
from service.errors import QueuesFullError
from service.events import Events
from service.intake.decode import Decoded, decode
from service.intake.offers import Admitted, Input, Offer
from service.intake.schemas import Schemas
from service.jobs import wire
from service.jobs.records import Destination, Job, JobKind, Ticket
from service.settings.labels import LiveLabels
from service.settings.live import LiveConfig
from service.sinks.delivery import OpenJob
from service.workers.crew import Crew

log = logging.getLogger(__name__)

FULL = "every worker's queue is full. Send the batch again in a second, or add workers."
_WARNING_SECONDS = 600
_MOST_BYTES_WRITTEN_AHEAD = 2**18  # Up to this size, a worker encodes a batch's rows before they are asked for.


@dataclass(frozen=True)
class IntakeParts:
    """The objects that all the threads which take in batches share, such as the settings and the dispatcher.

    A `serve` process has one such thread for each input, which is a stream's journal of HTTP batches or its Kafka
    topic.
    """

    config: LiveConfig
    labels: LiveLabels
    schemas: Schemas
    dispatcher: Dispatcher
    crew: Crew
    events: Events
    origin: str  # marks this server's jobs, and stays the same when it is restarted

    def has_room(self, stream: str) -> bool:
        """Return True if the service can accept another batch of this stream.

        That needs room both in the workers' queues and in the memory for pending jobs.
        """
        return self.dispatcher.has_room(stream) and self.crew.has_room(stream)


class Owner:
    """Turns the batches of one input, a journal of HTTP batches or a Kafka topic, into jobs for the workers.

    For each batch, the owner parses it, chooses its worker, updates its sensors' health and recent readings, and sends
    the job. An owner does only the work that needs the input's batches in order. Workers do the cleaning, and the
    watchers that follow the log of results do the rest.
    """

    def __init__(self, source: Input, parts: IntakeParts) -> None:
        self._source = source
        self._parts = parts
        self._next_warning = 0.0
        # By stream, the digest of the labels that health used for the latest batch.
        self._labels_digests: dict[str, str] = {}

    def run(self) -> None:
        """Turn the input's batches into jobs and send them to workers, until the input ends.

        `sinks/delivery.py` handles the workers' replies.
        """
        for offers in self._source.groups():  # 1. Read the next batches, as the bytes that came.
            self._take_in(offers)  # a call of its own, so that no large batch is held while the next is awaited

    def _take_in(self, offers: Iterable[Offer]) -> None:
        admitted: list[Admitted] = []
        for offer in offers:
            try:
                if offer.is_finished:
                    for piece in self._decode(offer):
                        self._advance(piece)
                    continue
                started = time.perf_counter()
                pieces = self._decode(offer)  # 2. Parse the batch, and sort its rows by kind of device.
                routes = list(map(self._draw, pieces))  # 3. Draw each piece's worker by p*. Most batches are one piece.
                contexts = list(map(self._advance, pieces))  # 4. Advance the sensors' health and history.
                self._parts.dispatcher.note_intake(time.perf_counter() - started)
                admitted += map(self._job_for, pieces, contexts, routes)  # 5. Make the jobs.
            except Exception as error:  # all that is the sender's fault is found before step 4
                self._source.refuse(offer, error)
        # 6. Make the batches durable. No sender is answered before this.
        for recorded in self._source.record(admitted):
            for job in (recorded.open_job, *recorded.probes):
                self._parts.crew.send(job)  # 7. Send each job to its worker.

    def _decode(self, offer: Offer) -> list[Decoded]:
        parts = self._parts
        parts.config.workspace.stream(offer.stream)  # refuses a stream that has been removed
        if not (offer.is_finished or parts.has_room(offer.stream)):
            raise QueuesFullError(FULL)
        return decode(offer, parts.schemas, parts.config.settings.limits)

    def _draw(self, batch: Decoded) -> tuple[Route, list[Route]]:
        route, probe_routes = self._parts.dispatcher.route(batch.offer.stream, len(batch.table))
        if route is None:
            raise QueuesFullError(FULL)
        return route, probe_routes

    def _advance(self, batch: Decoded) -> Context:
        offer, adaptation = batch.offer, batch.adaptation
        labels = self._parts.labels.of(offer.stream)
        self._labels_digests[offer.stream] = labels.digest
        if adaptation.lanes.is_untuned:  # nothing is remembered of its sensors
            return Sequencer().advance(adaptation.lanes, batch.readings, adaptation.lanes.schema)
        context = self._source.state.advance(
            adaptation.lanes, batch.readings, adaptation.stream.schema, offer.partitions, labels
        )
        if context.forgotten and time.monotonic() > self._next_warning:
            log.warning("%s: %s", offer.stream, no_room_for(context.forgotten))
            self._next_warning = time.monotonic() + _WARNING_SECONDS
        return replace(context, repeated=None) if offer.is_replay else context

    def _job_for(self, batch: Decoded, context: Context, routes: tuple[Route, list[Route]]) -> Admitted:
        offer, (route, probes) = batch.offer, routes
        stream = batch.adaptation.stream
        first_time, last_time = context.period_with(batch.readings)
        ticket = Ticket(
            id=offer.id,
            stream=offer.stream,
            rows=len(batch.table),
            worker=route.worker,
            lane=route.lane,
            priority=route.priority,
            received=offer.received,
            enqueued=time.time(),
            destination=offer.destination,
            is_gathered=offer.is_gathered,
            downgrades=route.downgrades,
            digest=offer.digest,
            labels=self._labels_digests[offer.stream],
            first_time=first_time,
            last_time=last_time,
            origin=self._parts.origin,
            stream_version=stream.version,
            schema_version=batch.adaptation.version.number,
            aliases=stream.schema.aliases,
            places=offer.places if offer.destination is Destination.STORE else (),
            whole_rows=offer.whole_rows,
            rows_as=offer.rows_as if len(batch.encoded.body) <= _MOST_BYTES_WRITTEN_AHEAD else None,
        )
        # A job carries the history that its lane uses. One that may get a second pass carries all there is.
        lane = stream.lanes.get(route.lane)
        has_better_lane = (lane is None or not stream.lanes["fast"].is_copy) and not stream.is_untuned
        may_get_second_pass = self._parts.config.has_second_passes(offer.stream) and has_better_lane
        depth = context.times.shape[1]
        own_depth = depth if lane is None or may_get_second_pass else lane.history_for(stream.schema)
        job = Job(ticket, batch.table, batch.readings, context.last(own_depth), offer.messages, stream.schema)
        open_job = OpenJob(ticket, wire.encode_job(job, batch.encoded), may_get_second_pass=may_get_second_pass)
        seed = secrets.randbits(32) if probes else 0  # all lanes get the same faults
        probe_jobs = [_probe_of(ticket, batch, context.last(depth), probe, seed) for probe in probes]
        return Admitted(offer, batch.tuning, job, open_job, probe_jobs)


def _probe_of(ticket: Ticket, batch: Decoded, context: Context, route: Route, seed: int) -> OpenJob:
    ticket = replace(ticket.for_another_job(JobKind.PROBE, route), destination=Destination.NOWHERE, probe_seed=seed)
    return OpenJob(ticket, wire.encode_job(Job(ticket, batch.table, batch.readings, context), batch.encoded))
