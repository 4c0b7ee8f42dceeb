"""How much of an input topic waits unread, which the router counts as demand."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from kafka.errors import KafkaError

from service.control.dispatch import Dispatcher

_SMOOTHING = 0.3  # of the running mean of messages in a batch
_SINGLE_READINGS = 1.5  # with more messages than this in a batch, they are single readings
_ASKING_SECONDS = 1
_TIMEOUT_MS = 2000


class Lag:
    """For the thread that has the consumer."""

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
        """What lies before these is read only for the sensors' state, and is no lag."""
        self._beginnings = offsets

    def note_batches(self, messages: int, batches: int) -> None:
        """So many messages made so many batches."""
        self.messages_per_batch += _SMOOTHING * (messages / max(batches, 1) - self.messages_per_batch)

    def note(self, batch_rows: int, *, is_fetching: bool) -> None:
        """Tell the router. While messages come, their fetches say where the partitions end."""
        partitions = self._consumer.assignment()
        if is_fetching:
            self._tell({partition: self._consumer.highwater(partition) for partition in partitions}, batch_rows)
        elif time.monotonic() > self._next_asking:
            # Unlike the high watermark, this end leaves out open transactions.
            with suppress(KafkaError, KeyError):  # the latter for a partition that has been deleted
                self._tell(self._consumer.end_offsets(list(partitions), _TIMEOUT_MS) if partitions else {}, batch_rows)
            self._next_asking = time.monotonic() + _ASKING_SECONDS

    def note_stopped(self, batch_rows: int) -> None:
        """Nothing is being read, so all since the last commit waits."""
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
