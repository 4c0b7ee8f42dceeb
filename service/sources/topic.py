"""Consumes a stream's Kafka input topic, stays in its consumer group, and starts over after any failure."""

import logging
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

from kafka.errors import LogTruncationError, NoOffsetForPartitionError, OffsetOutOfRangeError

from service.errors import UnavailableError
from service.intake.owner import IntakeParts, Owner
from service.sources.lag import Lag
from service.sources.ownership import Ownership, OwnershipEndedError, TopicParts

log = logging.getLogger(__name__)

_POLL_MS = 100
_METADATA_MS = 2000  # how soon new partitions are seen, or a topic that was created again
# The consumer never moves by itself, which would skip messages in silence. An ownership says where it reads.
_READING: dict[str, Any] = {"auto_offset_reset": "none", "metadata_max_age_ms": _METADATA_MS}
_MISPLACED = (LogTruncationError, NoOffsetForPartitionError, OffsetOutOfRangeError)
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 15


class TopicSource:
    """Consumes one stream's Kafka input topic, and runs the intake on the partitions that the group assigns to it.

    Each stream has its own consumer, so that one stream's full queue cannot hold up a more urgent stream.
    """

    def __init__(self, parts: IntakeParts, kafka: TopicParts, stream: str) -> None:
        self.trouble: str | None = None
        self._stream = stream
        self._parts = parts
        self._kafka = kafka
        self._broker = kafka.cluster.broker
        self._topic = kafka.cluster.names.input(stream)
        self._pause = _FIRST_PAUSE_SECONDS  # the seconds to pause after the next failure

    def run(self, stopping: threading.Event) -> None:
        """Consume the input topic until `stopping` is set. After a failure, pause and then try again."""
        group = self._kafka.cluster.names.intake_group(self._stream)
        while not stopping.is_set():
            try:
                consumer = self._broker.consumer(group, [self._topic], **_READING)
                try:
                    self._stay_in_the_group(consumer, stopping)
                finally:
                    consumer.close(timeout_ms=5000)
            except Exception as error:
                stopping.wait(self._note_failure(error))

    def _stay_in_the_group(self, consumer: Any, stopping: threading.Event) -> None:
        """Run the intake on the consumer's partitions, and start it over after each rebalance or failure.

        The consumer keeps polling between two tries, so that it stays in its group. Leaving the group would cause a
        rebalance, which would interrupt the intake of every other `serve` too.
        """
        lag = Lag(self._stream, consumer, self._parts.dispatcher)
        batch_rows = self._parts.config.workspace.streams[self._stream].lanes["fast"].batch_rows
        not_before = 0.0
        while not stopping.is_set():
            with self._broker.reaching(), suppress(*_MISPLACED):
                consumer.pause(*consumer.assignment())
                consumer.poll(0 if consumer.assignment() and not self.trouble else _POLL_MS, 1)
            if time.monotonic() < not_before or consumer.group_metadata().generation_id < 0:
                continue
            try:
                self._own(consumer, lag, stopping)
            except OwnershipEndedError:
                log.info("the partitions of %s are taken up anew", self._topic)
            except Exception as error:
                not_before = time.monotonic() + self._note_failure(error)
                lag.note_stopped(batch_rows)
            if not consumer.assignment():
                lag.note(batch_rows, is_fetching=False)

    def _own(self, consumer: Any, lag: Lag, stopping: threading.Event) -> None:
        partitions = consumer.partitions_for_topic(self._topic) or ()
        if len(consumer.assignment()) < len(partitions):
            self._kafka.on_company(self._kafka.cluster.names.intake_group(self._stream))
        if consumer.assignment():
            with ExitStack() as stack:
                ownership = Ownership(
                    self._stream, self._parts, self._kafka, consumer, lag, stack, stopping, self._note_progress
                )
                Owner(ownership, self._parts).run()
        elif partitions:
            self._note_progress()  # other servers hold them all
        else:
            raise UnavailableError("it is missing, or hidden by an ACL. Create it, or see: cleanlane topics")

    def _note_progress(self) -> None:
        if self.trouble:
            log.info("%s is cleaned again", self._topic)
        self.trouble = None
        self._pause = _FIRST_PAUSE_SECONDS

    def _note_failure(self, error: Exception) -> float:
        """Record an error in `trouble`, log it if it is new, and return the seconds to pause before the next try.

        The pause doubles with each failure in a row, from half a second up to 15 seconds.
        """
        trouble = f"the topic {self._topic} is not being cleaned: {error}"
        if trouble != self.trouble:
            log.warning("%s", trouble, exc_info=None if isinstance(error, UnavailableError) else error)
        self.trouble = trouble
        pause = self._pause
        self._pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return pause
