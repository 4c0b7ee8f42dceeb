"""The sink of an input topic's batches, which publishes their results in input order.

1. A reply settles its messages' places in the resequencer.
2. The settled places at the head of each partition's line are published.
3. Only then are their input offsets committed.

A crash before step 3 leaves the messages in the input topic, and the next owner cleans them again.
With `exactly_once`, steps 2 and 3 are one transaction, so that a result comes once.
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
    """The output of the input partitions that one `serve` holds, for as long as it holds them."""

    def __init__(
        self, cluster: Cluster, events: Events, store: ResultStore, stream: str, origin: str, membership: Any
    ) -> None:
        """`membership` is the input consumer's. The broker refuses our transactions once it is out of date."""
        self.failure: Exception | None = None  # that has ended the publishing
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
        """Connect. This ends any transaction that an earlier run has left open."""
        self._publisher.open()

    def close(self) -> None:
        """Let go of connections."""
        self._publisher.close()

    def run(self, resequencer: Resequencer, is_behind: Callable[[], bool], stopping: threading.Event) -> None:
        """Publish until told to stop, or until a failure.

        While the input `is_behind`, results are left to gather. A round costs about the same for many as for one.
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
        """Return when all that the resequencer has released so far is published, or has failed."""
        with self._publishing:
            pass

    def take_offsets(self) -> dict[Any, Any]:
        """Those of the published messages that the input consumer is to commit. A transaction leaves none."""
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
