"""Reads the partitions of a Kafka input topic that one `serve` holds, from one rebalance to the next.

Each such period is called an ownership. An ownership starts from the committed offsets, and passes no state in memory
to the next one. So the recovery is the same after a rebalance, a failure and a crash.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import (
    CommitFailedError,
    LogTruncationError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
    RebalanceInProgressError,
)

from service.broker.clients import confirm, flush
from service.broker.cluster import Cluster
from service.broker.internals import known_topic_id
from service.broker.offsets import OffsetCopies
from service.broker.outputs import OutputTopics
from service.errors import UnavailableError
from service.events import InputLost
from service.intake.offers import Admitted, Offer
from service.intake.owner import IntakeParts
from service.intake.snapshots import Snapshots
from service.intake.state import InputState
from service.jobs.records import Destination
from service.sinks.ordered import OrderedOutput
from service.sinks.resequencer import Place, Resequencer
from service.sources.beginnings import find_beginnings, look_up_input
from service.sources.checkpoints import Checkpoints
from service.sources.lag import Lag
from service.sources.messages import looks_single, size_of
from service.sources.offering import Offering
from service.storage.results import ResultStore
from service.threads import in_background

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_PAUSED_POLL_SECONDS = 0.02
_COMMIT_SECONDS = 0.1  # between two commits
_COMMIT_TIMEOUT_MS = 10_000
_BATCHES_AT_ONCE = 16
_FULL_BATCHES_AT_ONCE = 4  # the limit on one poll if the messages are single readings
_REPLY_MARGIN_SECONDS = 60  # extra time for a reply, beyond what all of a job's attempts may take


class OwnershipEndedError(Exception):
    """Raised to stop reading a topic's partitions after a rebalance, after a change of the topic, or at shutdown.

    This exception signals no fault. Unless the service is stopping, reading starts again from the committed offsets.
    """


@dataclass(frozen=True)
class TopicParts:
    """The Kafka cluster, producer, result stores and callbacks that the readers of all input topics share."""

    cluster: Cluster
    producer: Any  # for the internal topics
    stores: Mapping[Destination, ResultStore]  # a replayed dead letter of an HTTP batch goes into the HTTP store
    waits_for_database: Callable[[str], bool]  # says whether a stream's database is behind
    on_company: Callable[[str], None]  # called with a consumer group's name if we hold only some of its partitions


class Ownership:
    """An `Input` that reads the Kafka partitions that are assigned to a consumer, until the next rebalance.

    A second thread publishes the results of those partitions in order.
    """

    def __init__(
        self,
        stream: str,
        parts: IntakeParts,
        kafka: TopicParts,
        consumer: Any,
        lag: Lag,
        stack: ExitStack,
        stopping: threading.Event,
        on_progress: Callable[[], None],
    ) -> None:
        """Restore the sensor state of the consumer's partitions, seek to their checkpoints, and start the publisher.

        Every connection and thread that is opened here is closed with `stack`. `on_progress` is called later, whenever
        the topic is seen to be working.
        """
        cluster = kafka.cluster
        self._stream = stream
        self._parts = parts
        self._cluster = cluster
        self._producer = kafka.producer
        self._stores = kafka.stores
        self._waits_for_database = partial(kafka.waits_for_database, stream)
        self._copies = OffsetCopies(cluster, stream)
        self._consumer = consumer
        self._lag = lag
        self._stopping = stopping
        self._on_progress = on_progress
        self._membership = consumer.group_metadata()
        self._read_ahead: list[Any] = []  # records that came while the topic was paused
        self._next_commit = 0.0
        partitions = consumer.assignment()

        self._forget_unfinished()
        self._output_topics = stack.enter_context(closing(OutputTopics(cluster, stream)))
        self._output_topics.check()
        self._topic = look_up_input(cluster, kafka.producer, stream)
        store = kafka.stores[Destination.TOPIC]
        self._output = OrderedOutput(cluster, parts.events, store, stream, parts.origin, self._membership)
        stack.enter_context(closing(self._output)).open()
        with cluster.broker.reaching():
            beginnings = find_beginnings(cluster, consumer, self._topic, self._copies)
        checkpoints = {number: beginning.checkpoint for number, beginning in beginnings.items()}
        self._first_unpublished = {number: beginning.offset for number, beginning in beginnings.items()}
        self._next_offsets = {number: checkpoint.offset for number, checkpoint in checkpoints.items()}
        texts = {number: checkpoint.to_text() for number, checkpoint in checkpoints.items()}
        self._commit_beginnings(texts)

        self.state = InputState(parts.config, parts.schemas.lanes_in_use)
        self._snapshots = Snapshots(self.state)
        self._checkpoints = Checkpoints(cluster, kafka.producer, stream, self._snapshots, checkpoints)
        self._checkpoints.restore()
        self._resequencer = Resequencer(texts, is_ordered=cluster.settings.kafka.ordered)
        self._offering = Offering(stream, parts, cluster, self._topic.label, self._resequencer)
        stack.callback(self._let_go)
        publish = partial(self._output.run, self._resequencer, lambda: lag.batches > _BATCHES_AT_ONCE)
        stack.enter_context(in_background(f"publish-{stream}", publish))
        stack.callback(self._drain)
        for partition in partitions:
            consumer.seek(partition, self._next_offsets[partition.partition])
        consumer.resume(*partitions)
        lag.begin_at(self._first_unpublished)

    @property
    def _batch_rows(self) -> int:
        return self._parts.config.workspace.streams[self._stream].lanes["fast"].batch_rows

    def groups(self) -> Iterator[Iterable[Offer]]:
        """Poll the topic and yield each raw batch in a list of its own, until the service stops.

        The intake takes batches in groups that are to be made durable together. Kafka has made these durable already,
        so each is a group by itself. Raises `OwnershipEndedError` at a rebalance.
        """
        while not self._stopping.is_set():
            records = self._gather()
            if not records:
                self._pass_gaps()
            yield from ([offer] for offer in self._offers(records))
            self._save_snapshots()
            if self._output.has_published or not (records or len(self._resequencer) or self._lag.messages):
                self._on_progress()

    def refuse(self, offer: Offer, error: Exception) -> None:
        self._offering.refuse(error)

    def record(self, batches: Sequence[Admitted]) -> Sequence[Admitted]:
        """Record each piece of an accepted batch in the log of results, and have the reorder buffer expect it.

        A batch has one piece for each kind of device in it. Return the pieces, whose jobs now say where their results
        go. The raw batch is not written, because the Kafka topic has already made it durable.
        """
        recorded = []
        places = self._offering.places if batches else []
        if len(batches) > 1 and batches[0].offer.is_gathered:
            places_of_pieces = [[places[row] for row in batch.offer.places] for batch in batches]
        elif len(batches) > 1:
            partition = batches[0].offer.partitions[0]
            places_of_pieces = [[place] for place in self._resequencer.divide(partition, places[0], len(batches))]
        else:
            places_of_pieces = [places] * len(batches)
        for batch, own_places in zip(batches, places_of_pieces, strict=True):
            ticket = batch.job.ticket
            store = self._stores[ticket.destination]
            number = store.add(ticket, is_delivered=ticket.destination is Destination.STORE)
            self._resequencer.expect(ticket.attempt, own_places)
            open_job = replace(batch.open_job, store=store, number=number, output=self._resequencer.settle)
            self._parts.events.admitted.publish(batch.job)
            recorded.append(batch._replace(open_job=open_job))
        return recorded

    def _gather(self) -> list[Any]:
        """Poll the topic, and return the next Kafka records, which may be none.

        If the records look like single readings, keep polling until they fill a batch or `kafka.linger_seconds` has
        passed.
        """
        batch_rows = self._batch_rows
        most = int(min(_BATCHES_AT_ONCE * self._lag.messages_per_batch, _FULL_BATCHES_AT_ONCE * batch_rows))
        records = self._read_ahead or self._poll(_POLL_SECONDS, most)
        self._read_ahead = []
        deadline = time.monotonic() + self._cluster.settings.kafka.linger_seconds
        while 0 < len(records) < batch_rows and looks_single(records[-1]) and time.monotonic() < deadline:
            records += self._poll(deadline - time.monotonic(), batch_rows - len(records))
        self._lag.note(batch_rows, is_fetching=bool(records))
        return records

    def _offers(self, records: list[Any]) -> Iterator[Offer]:
        published: list[Any] = []
        new: list[Any] = []
        for record in records:
            if record.offset < self._next_offsets[record.partition]:
                raise OwnershipEndedError  # the topic has been created again, or cut back
            self._next_offsets[record.partition] = record.offset + 1
            self._snapshots.note_input(record.partition, size_of(record))
            if record.offset < self._first_unpublished[record.partition]:
                published.append(record)
            else:
                new.append(record)
        if published:
            yield from self._offering.published(published, self._batch_rows)
        if new:
            if timestamps := [record.timestamp for record in new if record.timestamp > 0]:
                self._output_topics.keep_results_from(min(timestamps))
            yield from self._offering.new(new, self._batch_rows, self._wait_for_room)
            self._lag.note_batches(len(new), self._offering.batches_made)

    def _pass_gaps(self) -> None:
        """Queue a commit past the offsets that hold no message, such as deleted messages and transaction markers.

        Without that commit, the partition's next owner would report those offsets as lost messages. Every fetched
        record must already be queued in the resequencer.
        """
        for partition in self._consumer.assignment():
            number = partition.partition
            position = self._consumer.position(partition, timeout_ms=0) or 0
            if position > max(self._next_offsets[number], self._first_unpublished[number]):
                self._next_offsets[number] = position
                self._resequencer.line_up(number, Place(position - 1, size=0, messages=[]))

    def _save_snapshots(self) -> None:
        """Save a snapshot of the sensors' state for each partition that is due for one.

        The snapshot's checkpoint is queued in the resequencer, so that it is committed only after the results of all
        earlier messages are published.
        """
        for partition, offset in self._next_offsets.items():
            is_caught_up = offset >= max(self._first_unpublished[partition], 1)
            if is_caught_up and self._checkpoints.is_due(partition, offset, self._resequencer.checkpoints[partition]):
                checkpoint = self._checkpoints.save(partition, offset)
                place = Place(offset - 1, size=0, messages=[], checkpoint=checkpoint.to_text())
                self._resequencer.line_up(partition, place)

    def _wait_for_room(self, was_refused: bool) -> None:
        """Pause the topic until the workers' queues, the resequencer and the stream's database have room for a batch.

        The consumer keeps polling meanwhile, so that it stays in its group. If the last batch `was_refused`, pause for
        at least one poll.
        """
        if not was_refused and self._has_room():
            return
        self._consumer.pause(*self._consumer.assignment())
        while True:
            if self._stopping.is_set():
                raise OwnershipEndedError
            self._read_ahead += self._poll(_PAUSED_POLL_SECONDS, 1)
            if self._has_room():
                break
            self._lag.note(self._batch_rows, is_fetching=False)
        self._consumer.resume(*self._consumer.paused())

    def _has_room(self) -> bool:
        is_held_up = self._resequencer.is_full and self._resequencer.is_moving
        return self._parts.has_room(self._stream) and not (is_held_up or self._waits_for_database())

    def _poll(self, seconds: float, most: int) -> list[Any]:
        if time.monotonic() >= self._next_commit:
            self._commit()
        with self._cluster.broker.reaching():
            fetched = {}
            try:
                fetched = self._consumer.poll(max(1000 * seconds, 0), most)
            except OffsetOutOfRangeError as error:
                self._check()
                self._skip_deleted(error.args[0])
            except (LogTruncationError, NoOffsetForPartitionError):  # the latter is caused by a rebalance
                raise OwnershipEndedError from None
        self._check()
        return [record for records in fetched.values() for record in records]

    def _skip_deleted(self, positions: Mapping[Any, int]) -> None:
        """Seek to the oldest remaining message of each partition whose read position Kafka has already deleted.

        Messages that were deleted before they were cleaned are logged, and reported in an `InputLost` event.
        """
        for partition, start in self._consumer.beginning_offsets(list(positions)).items():
            if positions[partition] >= start:
                raise OwnershipEndedError  # the topic has been created again, or cut back
            first = max(positions[partition], self._first_unpublished[partition.partition])
            if first < start:
                log.error(
                    "%d messages of %s were deleted before they were cleaned: offsets %d to %d of partition %d. "
                    "Send them again if you can, and raise the topic's retention.",
                    start - first,
                    partition.topic,
                    first,
                    start - 1,
                    partition.partition,
                )
                self._parts.events.input_lost.publish(InputLost(self._stream, start - first))
            self._consumer.seek(partition, start)

    def _check(self) -> None:
        """Raise an exception if this consumer cannot go on reading its partitions.

        A rebalance, or a topic that was created again, raises `OwnershipEndedError`. A problem with the output topics,
        a failure of the publisher, and a job that has had no result for too long each raise their own error.
        """
        now = self._consumer.group_metadata()
        if (now.generation_id, now.member_id) != (self._membership.generation_id, self._membership.member_id):
            raise OwnershipEndedError
        if known_topic_id(self._consumer, self._cluster.names.input(self._stream)) not in (self._topic.id, None):
            raise OwnershipEndedError
        self._output_topics.check()
        if self._output.failure:
            raise self._output.failure
        settings = self._parts.config.settings
        attempts = settings.service.max_attempts
        patience = attempts * settings.service.timeout_for(settings.limits.max_rows) + _REPLY_MARGIN_SECONDS
        if self._resequencer.longest_wait > patience and not self._waits_for_database():
            raise UnavailableError(f"a batch has had no result for {patience:g} s. Check the workers, and their logs.")

    def _commit(self) -> None:
        self._next_commit = time.monotonic() + _COMMIT_SECONDS
        if offsets := self._output.take_offsets():
            self._commit_with_copies(offsets)

    def _commit_beginnings(self, checkpoints: Mapping[int, str]) -> None:
        """Commit each partition's starting offset with its checkpoint, before any message is read.

        A checkpoint points to the last snapshot of the sensors' state. This commit replaces a committed offset that is
        gone or lies past the partition's end. It cannot wait, because the partition might grow up to a wrong offset,
        which would then look valid.
        """
        topic = self._cluster.names.input(self._stream)
        offsets = {
            TopicPartition(topic, number): OffsetAndMetadata(offset, checkpoints[number], -1)
            for number, offset in self._first_unpublished.items()
        }
        sends = self._commit_with_copies(offsets)
        with self._cluster.broker.reaching():
            flush(self._producer)
            confirm(sends)

    def _commit_with_copies(self, offsets: Mapping[Any, Any]) -> list[Any]:
        """Commit input offsets outside a transaction, and send copies of them to cleanlane's own offsets topic.

        Return the futures of the copies, without waiting for them. If a rebalance prevents the commit, return an empty
        list.
        """
        with self._cluster.broker.reaching():
            try:
                self._consumer.commit(offsets, timeout_ms=_COMMIT_TIMEOUT_MS)
            except (CommitFailedError, RebalanceInProgressError):
                return []  # after the rebalance, the next owner publishes these messages again
            commits = {one.partition: (commit.offset, commit.metadata) for one, commit in offsets.items()}
            return self._copies.send(self._producer, commits)

    def _drain(self) -> None:
        """Wait up to `drain_seconds` for the pending jobs' results to be published, and commit their offsets.

        Do nothing unless the service is stopping.
        """
        if not self._stopping.is_set():
            return
        deadline = time.monotonic() + self._parts.config.settings.service.drain_seconds
        while self._resequencer.is_moving and not self._output.failure and time.monotonic() < deadline:
            time.sleep(_PAUSED_POLL_SECONDS)
        self._output.wait_for_publishing()
        self._commit()

    def _let_go(self) -> None:
        """Cancel the pending jobs of the consumer's partitions, and forget the batches that are not published yet.

        The partitions' next owner reads the messages of those batches again.
        """
        self._parts.crew.cancel(lambda job: job.output == self._resequencer.settle)
        with suppress(UnavailableError):  # then the next ownership of this server does it
            self._forget_unfinished()

    def _forget_unfinished(self) -> None:
        for store in self._stores.values():
            store.forget_unfinished(self._stream)
