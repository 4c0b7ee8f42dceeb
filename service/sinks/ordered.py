"""The far end of the sink for input topics: `serve` gets the workers' replies, and publishes them in input order.

1. A reply settles its messages' places in the resequencer.
2. The settled places at the head of each partition's line are published.
3. Only then are their input offsets committed.

A crash before step 3 leaves the messages in the input topic, and the next owner cleans them again.
With `exactly_once`, steps 2 and 3 are one transaction, so that a result comes once.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition

from cleanlane.errors import WorkspaceError
from service.broker.cluster import Cluster
from service.broker.pieces import whole
from service.errors import UnavailableError
from service.events import Events, Published
from service.jobs import frames
from service.jobs.outcomes import DeadLetter
from service.sinks.publisher import Commit, Publisher
from service.sinks.replies import decode_reply
from service.sinks.resequencer import Release, Resequencer

log = logging.getLogger(__name__)

_POLL_MS = 100
_GATHER_SECONDS = 0.1
_FETCH_BYTES = 4 * 2**20
_PLENTY_BYTES = _FETCH_BYTES // 2
_NO_LEADER_EPOCH = -1


class OrderedOutput:
    """The output of the input partitions that one `serve` holds, for as long as it holds them."""

    def __init__(self, cluster: Cluster, events: Events, stream: str, origin: str, membership: Any) -> None:
        """`membership` is the input consumer's. The broker refuses our transactions once it is out of date."""
        self.failure: Exception | None = None  # that has ended the publishing
        self.has_published = False
        self._cluster = cluster
        self._events = events
        self._stream = stream
        self._membership = membership
        self._is_exactly_once = cluster.settings.kafka.delivery == "exactly_once"
        transactional_id = cluster.names.transactional_id(stream, origin) if self._is_exactly_once else None
        self._publisher = Publisher(cluster, transactional_id)
        self._replies: Any = None
        self._uncommitted: dict[Any, Any] = {}
        self._publishing = threading.Lock()
        self._offsets_lock = threading.Lock()

    def open(self, partitions: Collection[int], stack: ExitStack) -> int:
        """Get ready for replies, and return the partition that they are to be sent to."""
        stack.enter_context(closing(self._publisher))
        self._publisher.open()
        self._replies = self._cluster.broker.reader(max_partition_fetch_bytes=_FETCH_BYTES)
        stack.callback(self._replies.close, timeout_ms=1000)
        topic = self._cluster.names.results(self._stream)
        with self._cluster.broker.reaching():
            if not (numbers := self._replies.partitions_for_topic(topic)):
                raise UnavailableError(f"the topic {topic} is missing. Create it, or restart serve.")
            # No other owner has our lowest input partition, so no other reads our replies.
            own = TopicPartition(topic, min(partitions) % len(numbers))
            self._replies.assign([own])
            self._replies.seek(own, self._replies.end_offsets([own])[own])
        return own.partition

    def run(self, resequencer: Resequencer, is_behind: Callable[[], bool], stopping: threading.Event) -> None:
        """Publish until told to stop, or until a failure.

        While the input `is_behind`, replies are left to gather. A round costs about the same for many as for one.
        """
        is_busy = False
        try:
            while not stopping.is_set():
                size = self._take_replies(resequencer, 0 if is_busy else _POLL_MS)
                with self._publishing:
                    release = resequencer.release()
                    is_busy = bool(release.offsets)
                    if is_busy:
                        self._publish(release)
                if size < _PLENTY_BYTES and not release.is_cut_short and is_behind():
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

    def _take_replies(self, resequencer: Resequencer, wait_ms: int) -> int:
        """Returns how many bytes there were."""
        with self._cluster.broker.reaching():
            fetched = self._replies.poll(wait_ms)
        for record in (record for records in fetched.values() for record in records):
            try:
                reply = decode_reply(whole(self._cluster, record.value))
            except (WorkspaceError, *frames.DAMAGE) as error:
                log.error("passing over offset %d of %s: %s", record.offset, record.topic, error)
                continue
            if not reply.done.ticket.is_ordered or resequencer.settle(reply):
                self._events.completed.publish(reply.done)
        return sum(len(record.value) for records in fetched.values() for record in records)

    def _publish(self, release: Release) -> None:
        topic = self._cluster.names.input(self._stream)
        offsets = {
            TopicPartition(topic, partition): OffsetAndMetadata(offset, checkpoint, _NO_LEADER_EPOCH)
            for partition, (offset, checkpoint) in release.offsets.items()
        }
        commit = Commit(offsets, self._membership) if self._is_exactly_once else None
        refused = self._publisher.publish(release.messages, release.inputs, self._stream, commit)
        if commit is None:
            with self._offsets_lock:
                self._uncommitted |= offsets
        self.has_published = True
        now = time.time()
        for source, reason in refused:
            self._events.set_aside.publish(DeadLetter(now, self._stream, source, reason))
        for done in release.jobs:
            self._events.published.publish(Published(done, now))
