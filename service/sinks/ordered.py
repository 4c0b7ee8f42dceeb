"""The sink that publishes the results of a Kafka input topic's batches, in input order.

1. A worker's reply is filed in the resequencer, which keeps a queue of input messages for each partition.
2. The results at the head of each queue are published, up to the first message that has no result yet.
3. Only then are the input offsets of those messages committed.

A crash before step 3 leaves the messages uncommitted, and the partition's next owner cleans them again. With
`exactly_once`, steps 2 and 3 are one transaction, so that each result appears once.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition

from service.broker.cluster import Cluster
from service.broker.offsets import OffsetCopies
from service.events import Events, Published
from service.jobs.outcomes import DeadLetter
from service.sinks.publisher import Commit, Publisher
from service.sinks.resequencer import Release, Resequencer
from service.storage.results import ResultStore

_STOP_SECONDS = 0.25  # how soon an idle publisher notices that it is to stop
_GATHER_SECONDS = 0.1
_NO_LEADER_EPOCH = -1


class OrderedOutput:
    """Publishes, in input order, the results of the input partitions that this `serve` holds.

    An instance lasts only as long as the consumer keeps those partitions.
    """

    def __init__(
        self, cluster: Cluster, events: Events, store: ResultStore, stream: str, origin: str, membership: Any
    ) -> None:
        """Set up the output of one stream, without connecting yet.

        `membership` is the input consumer's group metadata. Once a rebalance has made it out of date, the broker
        refuses this output's transactions. `origin` is the id of this `serve`.
        """
        self.failure: Exception | None = None  # the error that has ended the publishing, if any
        self.has_published = False
        self._cluster = cluster
        self._events = events
        self._store = store
        self._stream = stream
        self._membership = membership
        self._copies = OffsetCopies(cluster, stream)
        self._is_exactly_once = cluster.settings.kafka.delivery == "exactly_once"
        transactional_id = cluster.names.transactional_id(stream, origin) if self._is_exactly_once else None
        self._publisher = Publisher(cluster, transactional_id)
        self._uncommitted: dict[Any, Any] = {}
        self._publishing = threading.Lock()
        self._offsets_lock = threading.Lock()

    def open(self) -> None:
        """Connect the producer to Kafka.

        With `exactly_once`, this ends any transaction that an earlier run left open.
        """
        self._publisher.open()

    def close(self) -> None:
        """Close the producer's connections to Kafka."""
        self._publisher.close()

    def run(self, resequencer: Resequencer, is_behind: Callable[[], bool], stopping: threading.Event) -> None:
        """Publish results as they become ready in input order, until `stopping` is set or an error occurs.

        An error is kept in `failure`, and is not raised. While `is_behind()` says that the input has a backlog, the
        loop pauses briefly to let results accumulate. Publishing many results at once costs about as much as publishing
        one.
        """
        try:
            while not stopping.is_set():
                if not resequencer.has_news.wait(_STOP_SECONDS):
                    continue
                with self._publishing:
                    release = resequencer.release()
                    if release.offsets or release.jobs:
                        self._publish(release)
                if not release.is_cut_short and is_behind():
                    stopping.wait(_GATHER_SECONDS)
        except Exception as error:
            self.failure = error

    def wait_for_publishing(self) -> None:
        """Block until every result that has left the reorder buffer so far is published, or has failed to publish."""
        with self._publishing:
            pass

    def take_offsets(self) -> dict[Any, Any]:
        """Return the input offsets whose results were published since the last call, for the consumer to commit.

        With `exactly_once` there are none, because each transaction commits its own offsets.
        """
        with self._offsets_lock:
            offsets = self._uncommitted
            self._uncommitted = {}
        return offsets

    def _publish(self, release: Release) -> None:
        topic = self._cluster.names.input(self._stream)
        offsets = {
            TopicPartition(topic, partition): OffsetAndMetadata(offset, checkpoint, _NO_LEADER_EPOCH)
            for partition, (offset, checkpoint) in release.offsets.items()
        }
        if self._is_exactly_once:  # the copies of the offsets go into the same transaction
            records = release.messages + self._copies.as_records(release.offsets)
            refused = self._publisher.publish(records, release.inputs, self._stream, Commit(offsets, self._membership))
        else:
            refused = self._publisher.publish(release.messages, release.inputs, self._stream)
        if release.jobs:
            self._store.note_delivered(done.ticket.id for done in release.jobs)
        if not self._is_exactly_once:
            with self._offsets_lock:
                self._uncommitted |= offsets
        self.has_published = True
        now = time.time()
        for source, reason in refused:
            self._events.set_aside.publish(DeadLetter(now, self._stream, source, reason))
        for done in release.jobs:
            self._events.published.publish(Published(done, now))
