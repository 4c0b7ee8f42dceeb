"""Exchanges the sensors' states with other `serve` processes through Kafka.

Each process publishes its changes of state, and reads those of the others. When several processes run, they also share
their sightings, which say when each sensor last reported.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any

import orjson
from kafka import TopicPartition

from cleanlane.errors import WorkspaceError
from service.broker.clients import confirm, discard, flush
from service.broker.cluster import Cluster
from service.broker.pieces import fitted, whole
from service.errors import UnavailableError
from service.fleet.fleet import Fleet
from service.fleet.sightings import Sightings
from service.fleet.states import StateChange
from service.jobs import frames

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.5
_CHANGES_IN_A_ROUND = 1000
_PAUSE_SECONDS = 2  # after a failure


class FleetSharing:
    """Publishes this process's changes of sensor state to Kafka, and applies those of other `serve` processes.

    A change stays in the data folder's outbox until Kafka has it, so each change is published at least once.
    """

    def __init__(self, fleet: Fleet, cluster: Cluster, origin: str) -> None:
        self._fleet = fleet
        self._cluster = cluster
        self._origin = origin.encode()
        self._sightings_topic = cluster.names.own("sightings")

    def run(self, stopping: threading.Event) -> None:
        """Exchange sensor states through Kafka until `stopping` is set, reconnecting after any failure.

        While the exchange is failing, the reason is kept in `Fleet.trouble`.
        """
        while not stopping.is_set():
            try:
                with self._cluster.broker.reaching(), ExitStack() as stack:
                    producer = self._cluster.broker.producer(max_in_flight_requests_per_connection=1)
                    stack.callback(discard, producer)
                    self._exchange(producer, stack.enter_context(closing(self._cluster.broker.reader())), stopping)
            except Exception as error:
                trouble = f"the sensors' states are not being published: {error}"
                if self._fleet.trouble is None:
                    log.warning("%s", trouble)
                self._fleet.trouble = trouble
                stopping.wait(_PAUSE_SECONDS)

    def _exchange(self, producer: Any, consumer: Any, stopping: threading.Event) -> None:
        """Publish this process's sensor states and read those of other `serve` processes, in rounds of half a second.

        Return after a last send once `stopping` is set. Also return when an input is added, or when the Kafka topics
        that connect several processes appear, so that the caller can subscribe afresh.
        """
        streams = {self._cluster.names.health(name): name for name in self._cluster.config.workspace.inputs}
        is_shared = self._cluster.is_shared
        has_sightings = is_shared and bool(consumer.partitions_for_topic(self._sightings_topic))
        self._assign(consumer, [*streams, self._sightings_topic] if has_sightings else list(streams))
        while (len(streams), is_shared) == (len(self._cluster.config.workspace.inputs), self._cluster.is_shared):
            is_last_round = stopping.is_set()
            self._send(producer, has_sightings)
            self._fleet.trouble = None
            if is_last_round:
                return
            deadline = time.monotonic() + _ROUND_SECONDS
            while (left := deadline - time.monotonic()) > 0:
                for partition, records in consumer.poll(1000 * left).items():
                    if partition.topic == self._sightings_topic:
                        self._hear_sightings(records)
                    else:
                        self._fleet.hear_changes(streams[partition.topic], list(_changes_in(records)))
                        self._fleet.store.note_position(partition.topic, partition.partition, records[-1].offset + 1)

    def _assign(self, consumer: Any, topics: list[str]) -> None:
        partitions = []
        for topic in topics:
            if not (numbers := consumer.partitions_for_topic(topic)):
                raise UnavailableError(f"the topic {topic} is missing, or hidden by an ACL. See: cleanlane topics")
            partitions += [TopicPartition(topic, number) for number in numbers]
        consumer.assign(partitions)
        for place, offset in self._fleet.store.positions().items():
            if place in partitions:
                consumer.seek(TopicPartition(*place), offset)

    def _send(self, producer: Any, with_sightings: bool) -> None:
        changes = self._fleet.store.unsent(_CHANGES_IN_A_ROUND)
        sends = []
        for text in changes.values():
            change = orjson.loads(text)
            key = orjson.dumps([change["key"], change["column"]])
            sends.append(producer.send(self._cluster.names.health(change["stream"]), text, key))
        for sightings in self._fleet.take_unshared() if with_sightings else ():
            value = fitted(self._cluster, producer, self._sightings_topic, sightings.to_frame())
            sends.append(producer.send(self._sightings_topic, value, self._origin))
        if sends:
            flush(producer)
            confirm(sends)
        if changes:
            self._fleet.store.note_sent(max(changes))

    def _hear_sightings(self, records: list[Any]) -> None:
        for record in records:
            if record.key != self._origin:
                try:
                    self._fleet.hear_sightings(Sightings.from_frame(whole(self._cluster, record.value)))
                except (WorkspaceError, *frames.DAMAGE) as error:
                    log.error("passing over offset %d of %s: %s", record.offset, record.topic, error)


def _changes_in(records: list[Any]) -> Iterator[StateChange]:
    """Yield the changes of sensor state in these Kafka records, skipping any record that is not one.

    The records come from the health topic, on which those changes are announced. That topic belongs to the user, so it
    may hold other messages too.
    """
    for record in records:
        with suppress(ValueError, LookupError, TypeError):
            yield StateChange.from_json(record.value)
