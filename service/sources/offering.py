"""Hands a Kafka topic's messages to the intake in order, until each is in a job or has become a dead letter."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cleanlane.errors import CleanlaneError
from cleanlane.evolution.foreign import foreign_error, is_foreign_reading
from service.broker.cluster import Cluster
from service.errors import QueuesFullError, UnavailableError
from service.intake.offers import Offer
from service.intake.owner import IntakeParts
from service.jobs.outcomes import DeadLetter
from service.settings.logs import LogThrottle
from service.sinks.encoding import to_record
from service.sinks.messages import Outgoing, dead_letter, tombstone
from service.sinks.resequencer import Place, Resequencer
from service.sources.messages import Incoming, chunks_of_batches, incoming_of, offer_of, size_of, unpacked

log = logging.getLogger(__name__)
log.addFilter(LogThrottle())


class Offering:
    """Hands a Kafka topic's messages to the intake one batch at a time, and retries or splits a refused batch.

    Only the topic's reader thread may call the methods.
    """

    def __init__(self, stream: str, parts: IntakeParts, cluster: Cluster, label: str, resequencer: Resequencer) -> None:
        """Set up the batching of one stream's input topic.

        `label` stands for the topic in its messages' identities, which have the form `label:partition:offset`.
        """
        self.batches_made = 0  # how many batches the last call of `new` has made
        self._stream = stream
        self._parts = parts
        self._cluster = cluster
        self._label = label
        self._resequencer = resequencer
        self._places: dict[tuple[int, int], Place] = {}  # the new messages' slots, by partition and offset
        self._waiting: deque[list[Incoming]] = deque()
        self._batch: list[Incoming] = []  # the messages of the last offer
        self._lacked_room = False  # True if the last offer was refused because the queues were full
        self._may_repeat = False  # a batch that failed in health has left its readings in the sensors' state

    @property
    def places(self) -> list[Place]:
        """The reorder buffer's entries for the messages of the batch yielded last, which await their output."""
        return [self._places[incoming.record.partition, incoming.record.offset] for incoming in self._batch]

    def new(self, records: Sequence[Any], batch_rows: int, wait_for_room: Callable[[bool], None]) -> Iterator[Offer]:
        """Reserve each new Kafka record's place in the output order, and yield the records as batches for the intake.

        `wait_for_room` is called before each batch, and blocks until the intake has room. Its argument is True if the
        previous batch was refused for lack of room.
        """
        self._places = {
            (record.partition, record.offset): self._resequencer.line_up(
                record.partition, Place(record.offset, size_of(record))
            )
            for record in records
        }
        self.batches_made = 0
        for batches in self._chunks(records, batch_rows):
            self.batches_made += len(batches)
            for _ in batches:
                self._parts.dispatcher.note_demand(self._stream)
            yield from self._offers(batches, wait_for_room)

    def published(self, records: Sequence[Any], batch_rows: int) -> Iterator[Offer]:
        """Yield batches of Kafka records whose results an earlier owner of the partition has already published.

        These batches only bring the sensors' state up to date, and produce no output.
        """
        self._places = {}
        for batches in self._chunks(records, batch_rows):
            yield from self._offers(batches, lambda _: None)

    def refuse(self, error: Exception) -> None:
        """Handle the intake's refusal of the batch that was yielded last.

        If the queues were full, the batch is offered again. Otherwise a batch of several messages is offered again in
        two halves, and a single message becomes a dead letter. An `UnavailableError` is raised again.
        """
        batch = self._batch
        if isinstance(error, UnavailableError):
            raise error
        if not isinstance(error, CleanlaneError):
            log.error("batch %s could not be taken in", batch[0].message.source, exc_info=error)
            self._may_repeat = True
        if isinstance(error, QueuesFullError):
            self._lacked_room = True
            self._waiting.appendleft(batch)
        elif middle := len(batch) // 2:  # one bad reading must not take the others with it
            self._waiting.extendleft([batch[middle:], batch[:middle]])
        else:
            self._set_aside(batch[0], error)

    def _offers(self, batches: list[list[Incoming]], wait_for_room: Callable[[bool], None]) -> Iterator[Offer]:
        self._waiting = deque(batches)
        self._may_repeat = False
        while self._waiting:
            wait_for_room(self._lacked_room)
            self._lacked_room = False
            self._batch = self._waiting.popleft()
            yield offer_of(self._batch, self._stream, is_finished=not self._places, is_replay=self._may_repeat)

    def _chunks(self, records: Sequence[Any], batch_rows: int) -> Iterator[list[list[Incoming]]]:
        max_bytes = self._parts.config.settings.limits.max_body_bytes / 2
        return chunks_of_batches(self._unpacked(records), batch_rows, max_bytes)

    def _unpacked(self, records: Sequence[Any]) -> Iterator[Incoming]:
        """Yield each Kafka record that can be cleaned, with its value unpacked.

        A tombstone is passed straight on to the output. An unreadable message becomes a dead letter, and so does a
        reading that has neither a known field nor any number. None of these is yielded.
        """
        limits = self._parts.config.settings.limits
        tracker = self._parts.schemas.tracker(self._stream)
        names = self._parts.schemas.sorter(self._stream).names
        known_names = {name.partition(".")[0].partition("[")[0] for name in names}.union(names)
        for record in records:
            incoming = incoming_of(record, self._label)
            if self._places:
                self._places[record.partition, record.offset].input = incoming.message
            if record.value is None:
                self._settle(incoming, tombstone(self._cluster.names, self._stream, incoming.message))
                continue
            try:
                incoming = unpacked(incoming, limits, self._cluster.registry)
                if incoming.reading is not None and is_foreign_reading(incoming.reading, known_names):
                    raise foreign_error(tracker.store.stream.schema, list(incoming.reading))
            except UnavailableError:
                raise
            except Exception as error:  # whatever one message does to a parser, the others must go on
                self._set_aside(incoming, error)
            else:
                yield incoming

    def _settle(self, incoming: Incoming, message: Outgoing) -> None:
        if self._places:
            place = self._places[incoming.record.partition, incoming.record.offset]
            self._resequencer.settle_alone(place, to_record(message, self._cluster.names))

    def _set_aside(self, incoming: Incoming, error: BaseException) -> None:
        if not self._places:  # the earlier owner has done so
            return
        record, message, destination, *_ = incoming
        self._settle(
            incoming, dead_letter(self._cluster.names, self._stream, message, record.value, str(error), destination)
        )
        self._parts.events.set_aside.publish(DeadLetter(time.time(), self._stream, message.source, str(error)))
