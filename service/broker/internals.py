"""Holds every use of kafka-python's private names, which is why its version is pinned below 3.1.

`send_batch` is here for speed, and `python -m benchmarks.public_api` measures what the public `send` would cost.
The other functions work around faults of version 3.0 for which kafka-python has no setting.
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
    """Queue encoded records in a Kafka producer as one batch, which is sent with the producer's next flush.

    Returns the batch, which `errors_of` can wait for. Raises `MessageSizeTooLargeError` if the records exceed
    `LARGEST_REQUEST` bytes.
    """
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
    """Wait for a batch from `send_batch`, and return one error for each of its records if it has failed.

    The list is empty if the batch was delivered. Raises `KafkaTimeoutError` if no answer comes in time.
    """
    if not batch.produce_future.wait(_ANSWER_SECONDS):
        raise KafkaTimeoutError("a batch was not answered")
    if batch.final_state is FinalState.ABORTED:  # it was never sent, and has the error of another batch
        return [TransactionAbortedError()] * batch.record_count
    _, _, error_at = batch.produce_future.value
    return [error_at(number) for number in range(batch.record_count)] if error_at else []


def filled_builder(records: Sequence[Record], compression: int) -> Any:
    """Return a kafka-python `MemoryRecordsBuilder` that already holds these encoded records.

    The builder is in the state that appending each record would have left it in. A record without a timestamp gets the
    current time.
    """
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
    """Make a producer fail a batch that is too large as a whole, instead of splitting it and retrying.

    After a split, the later half could be delivered while the earlier half is not.
    """
    producer._sender._can_split = lambda *_: False


def end_sender(producer: Any) -> None:
    """Stop a Kafka producer's sender thread, which the producer's `close` leaves running if its flush fails."""
    producer._sender.force_close()


def never_create_topics(client: Any) -> None:
    """Keep a Kafka producer or consumer from automatically creating a topic again after it was deleted.

    kafka-python ignores `allow_auto_create_topics` as an argument, so it is set on the client's metadata.
    """
    metadata = client._metadata if hasattr(client, "_metadata") else client._cluster
    metadata.config["allow_auto_create_topics"] = False


def see_joins_through(consumer: Any) -> None:
    """Make a Kafka consumer's `poll` finish any rebalance that it has begun, however short its timeout is.

    A consumer that abandons a rebalance may be left with no partitions for good.
    """
    join = consumer._coordinator.ensure_active_group
    consumer._coordinator.ensure_active_group = lambda timeout_ms=None: join(timeout_ms=_JOIN_MS)


def known_topic_id(consumer: Any, topic: str) -> str | None:
    """Return a topic's id from a consumer's latest metadata, or None if the metadata has no id for it.

    Brokers before Kafka 2.8 give no topic ids.
    """
    id = consumer._cluster.topic_id(topic)
    return id and str(id)


def tolerate_any_header_name() -> None:
    """Patch kafka-python so that every consumer can read a record whose header name is not UTF-8.

    Without the patch, such a record fails the whole fetch, on every attempt.
    """
    DefaultRecordBatch._read_msg = _read_leniently


def _read_leniently(batch: Any) -> Any:
    try:
        return _read_strictly(batch)
    except UnicodeDecodeError:
        batch._buffer = _Lenient(batch._buffer)
        return _read_strictly(batch)


class _Lenient(bytearray):
    r"""A byte buffer whose slices decode invalid UTF-8 as backslash escapes, such as `\xff`, without an error.

    It lets kafka-python read a record whose header name is not UTF-8.
    """

    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        return _Lenient(found) if isinstance(place, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "backslashreplace") -> str:
        return super().decode(encoding, errors)
