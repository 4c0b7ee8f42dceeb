"""Measures the unread backlog of a Kafka input topic, which the router counts as demand."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from kafka.errors import KafkaError

from service.control.dispatch import Dispatcher

_SMOOTHING = 0.3  # the weight of the newest value in the running mean of messages per batch
_SINGLE_READINGS = 1.5  # with more messages than this in a batch, they are single readings
_ASKING_SECONDS = 1
_TIMEOUT_MS = 2000


class Lag:
    """Measures a Kafka consumer's unread backlog in messages and in batches, and reports it to the router.

    Only the thread that owns the consumer may call the methods.
    """

    def __init__(self, stream: str, consumer: Any, dispatcher: Dispatcher) -> None:
        self.messages = 0
        self.batches = 0.0
        self.messages_per_batch = 1.0
        self._stream = stream
        self._consumer = consumer
        self._dispatcher = dispatcher
        self._beginnings: Mapping[int, int] = {}
        self._next_asking = 0.0

    def begin_at(self, offsets: Mapping[int, int]) -> None:
        """Set the offset in each partition from which messages count as backlog.

        Earlier messages are read again only to restore the sensors' state.
        """
        self._beginnings = offsets

    def note_batches(self, messages: int, batches: int) -> None:
        """Update the running mean of messages per batch, given that `messages` messages made `batches` batches."""
        self.messages_per_batch += _SMOOTHING * (messages / max(batches, 1) - self.messages_per_batch)

    def note(self, batch_rows: int, *, is_fetching: bool) -> None:
        """Measure the consumer's backlog, and report it to the router.

        While `is_fetching`, the partitions' end offsets are known from the latest fetch. Otherwise the broker is asked
        for them, at most once a second. `batch_rows` is the number of one-reading messages that are gathered into a
        full batch.
        """
        partitions = self._consumer.assignment()
        if is_fetching:
            self._tell({partition: self._consumer.highwater(partition) for partition in partitions}, batch_rows)
        elif time.monotonic() > self._next_asking:
            # Unlike the high watermark, this end leaves out open transactions.
            with suppress(KafkaError, KeyError):  # the latter for a partition that has been deleted
                self._tell(self._consumer.end_offsets(list(partitions), _TIMEOUT_MS) if partitions else {}, batch_rows)
            self._next_asking = time.monotonic() + _ASKING_SECONDS

    def note_stopped(self, batch_rows: int) -> None:
        """Report the backlog to the router after reading has failed, counting every message since the last commit.

        To measure that backlog, the consumer is moved back to its committed offsets.
        """
        with suppress(KafkaError):
            for partition in self._consumer.assignment():
                self._consumer.seek(partition, self._consumer.committed(partition, timeout_ms=_TIMEOUT_MS) or 0)
        self.note(batch_rows, is_fetching=False)

    def _tell(self, ends: Mapping[Any, int | None], batch_rows: int) -> None:
        self.messages = 0
        for partition, end in ends.items():
            if end and (position := self._consumer.position(partition, timeout_ms=0)) is not None:
                self.messages += max(end - max(position, self._beginnings.get(partition.partition, 0)), 0)
        # A backlog of single readings will be read in full batches, however small the batches are now.
        per_batch = batch_rows if self.messages_per_batch > _SINGLE_READINGS else 1
        self.batches = self.messages / per_batch
        self._dispatcher.note_lag(self._stream, self.batches)
