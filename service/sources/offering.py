"""Handing an input topic's messages to the intake, in order, until each is in a job or is set aside."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from cleanlane.evolution.foreign import foreign_error, is_foreign_reading
from service.broker.cluster import Cluster
from service.errors import QueuesFullError, UnavailableError
from service.intake.offers import FromTopic, Offer
from service.intake.partitions import PartitionState
from service.jobs.outcomes import DeadLetter
from service.jobs.records import Destination
from service.sinks.encoding import to_record
from service.sinks.messages import Outgoing, dead_letter, tombstone
from service.sinks.resequencer import Place, Resequencer
from service.sources import SourceParts
from service.sources.messages import Incoming, chunks_of_batches, incoming_of, offer_of, size_of, unpacked


class Offering:
    """Hands a topic's messages to the intake in batches. Only the topic's reader thread may call it."""

    def __init__(
        self,
        stream: str,
        parts: SourceParts,
        cluster: Cluster,
        label: str,
        state: PartitionState,
        resequencer: Resequencer,
        reply_partition: int,
    ) -> None:
        """`label` is what the identities of the topic's messages start with."""
        self._stream = stream
        self._parts = parts
        self._cluster = cluster
        self._label = label
        self._state = state
        self._resequencer = resequencer
        self._reply_partition = reply_partition
        self._places: dict[tuple[int, int], Place] = {}  # of the messages in hand, by partition and offset
        self._is_halving = False  # a batch that was refused late has left its readings in the sensors' state

    def take_in(self, records: Sequence[Any], batch_rows: int, wait_for_room: Callable[[bool], None]) -> int:
        """Line the messages up and queue them. Returns how many batches they made.

        `wait_for_room` is called before each try, and is told whether the last one was refused whole.
        """
        self._places = {
            (record.partition, record.offset): self._resequencer.line_up(
                record.partition, Place(record.offset, size_of(record))
            )
            for record in records
        }
        count = 0
        for batches in self._chunks(records, batch_rows):
            count += len(batches)
            for _ in batches:
                self._parts.dispatcher.note_demand(self._stream)
            self._offer_all(batches, wait_for_room)
        return count

    def catch_up(self, records: Sequence[Any], batch_rows: int) -> None:
        """Advance the sensors' state by messages that an earlier owner has published."""
        self._places = {}
        for batches in self._chunks(records, batch_rows):
            self._offer_all(batches, lambda _: None)

    def _chunks(self, records: Sequence[Any], batch_rows: int) -> Iterator[list[list[Incoming]]]:
        max_bytes = self._parts.config.settings.limits.max_body_bytes / 2
        return chunks_of_batches(self._unpacked(records), batch_rows, max_bytes)

    def _unpacked(self, records: Sequence[Any]) -> Iterator[Incoming]:
        """Unpack each message. A tombstone, or a message that cannot be read, is dealt with here and left out."""
        limits = self._parts.config.settings.limits
        tracker = self._parts.schemas.tracker(self._stream)
        known_names = {name.partition(".")[0] for name in tracker.names}.union(tracker.names)
        for record in records:
            incoming = incoming_of(record, self._label)
            if self._places:
                self._places[record.partition, record.offset].input = incoming.message
            if record.value is None:
                self._settle(incoming, [tombstone(self._cluster.names, self._stream, incoming.message)])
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

    def _offer_all(self, batches: list[list[Incoming]], wait_for_room: Callable[[bool], None]) -> None:
        was_refused = False
        self._is_halving = False
        while batches:
            wait_for_room(was_refused)
            left = self._offer(batches)
            was_refused = bool(left) and left[0] is batches[0]
            batches = left

    def _offer(self, batches: list[list[Incoming]]) -> list[list[Incoming]]:
        """Returns those that are to be offered again. After a refusal, that is all that follow it."""
        offers: list[Offer] = []
        for batch in batches:
            offers.append(self._offer_of(batch, offers[-1] if offers else None))
            self._parts.intake.submit(offers[-1])
        errors = [offer.answer.exception() for offer in offers]

        again = []
        for batch, offer, error in zip(batches, offers, errors, strict=True):
            assert offer.from_topic
            if error is None:
                if not offer.from_topic.is_ordered:  # the job is durable, and its worker delivers it
                    self._pass_over(batch)
                continue
            self._resequencer.cancel(offer.from_topic.reply_token)
            if isinstance(error, UnavailableError):
                raise error
            if isinstance(error, QueuesFullError):
                again.append(batch)
            elif len(batch) > 1:
                # One bad reading must not take the others with it: halve until it stands alone.
                middle = len(batch) // 2
                again += [batch[:middle], batch[middle:]]
                self._is_halving = True
            else:
                for incoming in batch:
                    self._set_aside(incoming, error)
        return again

    def _offer_of(self, batch: list[Incoming], previous: Offer | None) -> Offer:
        offer = offer_of(batch, self._stream)
        is_catching_up = not self._places
        is_for_a_topic = offer.destination is Destination.TOPIC
        from_topic = FromTopic(
            state=self._state,
            partitions=[incoming.record.partition for incoming in batch],
            follows=previous.answer if previous else None,
            is_catching_up=is_catching_up,
            is_ordered=is_for_a_topic and self._cluster.settings.kafka.ordered and not is_catching_up,
            reply_partition=self._reply_partition if is_for_a_topic else None,
            reply_token=secrets.token_hex(8),
        )
        if from_topic.is_ordered:
            places = [self._places[incoming.record.partition, incoming.record.offset] for incoming in batch]
            self._resequencer.expect(from_topic.reply_token, places)
        return replace(offer, from_topic=from_topic, is_replay=offer.is_replay or self._is_halving)

    def _pass_over(self, batch: list[Incoming]) -> None:
        if self._places:
            for incoming in batch:
                self._places[incoming.record.partition, incoming.record.offset].messages = []

    def _settle(self, incoming: Incoming, messages: list[Outgoing]) -> None:
        if self._places:
            records = [to_record(message, self._cluster.names) for message in messages]
            self._places[incoming.record.partition, incoming.record.offset].messages = records

    def _set_aside(self, incoming: Incoming, error: BaseException) -> None:
        if not self._places:  # the earlier owner has done so
            return
        record, message, destination, *_ = incoming
        letter = dead_letter(self._cluster.names, self._stream, message, record.value, str(error), destination)
        self._settle(incoming, [letter])
        self._parts.events.set_aside.publish(DeadLetter(time.time(), self._stream, message.source, str(error)))
