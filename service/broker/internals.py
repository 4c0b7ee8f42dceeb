"""Every use of kafka-python's private names. This file is why its version is pinned below 3.1.

`send_batch` is here for speed, and `python -m benchmarks.public_api` measures what the public `send` would cost.
The other functions mend faults of version 3.0 for which it has no setting.
"""

import time
from collections.abc import Sequence
from typing import Any

from kafka.errors import KafkaError, KafkaTimeoutError, MessageSizeTooLargeError, TransactionAbortedError
from kafka.producer.producer_batch import FinalState, ProducerBatch
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.memory_records import MemoryRecordsBuilder

from service.broker.records import varint
from service.jobs.replies import Record

LARGEST_REQUEST = 80 * 2**20  # counted before compression. The topic's own limit is the one that matters
_ANSWER_SECONDS = 40
_JOIN_MS = 330_000  # longer than the broker lets a rebalance last
_RECORD_FORMAT = 2
_NO_ATTRIBUTES = b"\0"
_read_strictly = DefaultRecordBatch._read_msg


def send_batch(producer: Any, partition: Any, records: Sequence[Record]) -> Any:
    """Give the producer these records as one batch, to go with its next flush. Returns what `errors_of` takes."""
    size = sum(len(record.body) for record in records)
    if size > LARGEST_REQUEST:
        raise MessageSizeTooLargeError(f"{size} bytes")
    accumulator = producer._accumulator
    batch = ProducerBatch(partition, filled_builder(records, accumulator.config["compression_attrs"]))
    transactions = producer._transaction_manager
    if transactions and transactions.is_transactional():
        transactions.maybe_add_partition_to_transaction(partition)
    with accumulator._tp_lock(partition):
        accumulator._batches[partition].append(batch)
        accumulator._incomplete.add(batch)
    return batch


def errors_of(batch: Any) -> list[KafkaError]:
    """Wait for a batch. If it has failed, return the error of each of its records."""
    if not batch.produce_future.wait(_ANSWER_SECONDS):
        raise KafkaTimeoutError("a batch was not answered")
    if batch.final_state is FinalState.ABORTED:  # it was never sent, and has the error of another batch
        return [TransactionAbortedError()] * batch.record_count
    _, _, error_at = batch.produce_future.value
    return [error_at(number) for number in range(batch.record_count)] if error_at else []


def filled_builder(records: Sequence[Record], compression: int) -> Any:
    """Return kafka-python's builder of a batch, as it would be after each of these records was appended."""
    now = int(1000 * time.time())
    timestamps = [record.timestamp or now for record in records]
    parts: list[bytes] = []
    for number, (timestamp, record) in enumerate(zip(timestamps, records, strict=True)):
        head = _NO_ATTRIBUTES + varint(timestamp - timestamps[0]) + varint(number)
        parts += varint(len(head) + len(record.body)), head, record.body
    builder = MemoryRecordsBuilder(_RECORD_FORMAT, compression, LARGEST_REQUEST)
    builder.skip(len(records))
    batch = builder._builder
    batch._buffer += b"".join(parts)
    batch._first_timestamp = timestamps[0]
    batch._max_timestamp = max(timestamps)
    batch._num_records = len(records)
    batch._last_offset = len(records) - 1
    return builder


def never_split_batches(producer: Any) -> None:
    """Make a batch that is too large fail whole. Of its halves, the later could get through and the earlier not."""
    producer._sender._can_split = lambda *_: False


def end_sender(producer: Any) -> None:
    """End a producer's thread, which `close` leaves running if its flush fails."""
    producer._sender.force_close()


def never_create_topics(client: Any) -> None:
    """Keep a producer or a consumer from creating a deleted topic again. It ignores this setting as an argument."""
    metadata = client._metadata if hasattr(client, "_metadata") else client._cluster
    metadata.config["allow_auto_create_topics"] = False


def see_joins_through(consumer: Any) -> None:
    """Make a brief poll wait for a rebalance that it has begun. Else it may be left with no partitions for good."""
    join = consumer._coordinator.ensure_active_group
    consumer._coordinator.ensure_active_group = lambda timeout_ms=None: join(timeout_ms=_JOIN_MS)


def known_topic_id(consumer: Any, topic: str) -> str | None:
    """Return the topic's id in a consumer's latest metadata. A broker before Kafka 2.8 gives none."""
    id = consumer._cluster.topic_id(topic)
    return id and str(id)


def tolerate_any_header_name() -> None:
    """Let every consumer read a record whose header name is not UTF-8. It would fail the whole fetch, for ever."""
    DefaultRecordBatch._read_msg = _read_leniently


def _read_leniently(batch: Any) -> Any:
    try:
        return _read_strictly(batch)
    except UnicodeDecodeError:
        batch._buffer = _Lenient(batch._buffer)
        return _read_strictly(batch)


class _Lenient(bytearray):
    """Bytes whose slices decode with backslash escapes, such as `\\xff`, in place of an error."""

    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        return _Lenient(found) if isinstance(place, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "backslashreplace") -> str:
        return super().decode(encoding, errors)
