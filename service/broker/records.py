"""Messages that are encoded once, by a worker, and sent many at a time.

kafka-python's `send` takes about 30 µs for a message, which would be half of all that `serve` spends on a reading.
So this module makes whole batches in Kafka's record format 2, and leaves all else to the producer.
"""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from kafka.errors import KafkaError, KafkaTimeoutError, MessageSizeTooLargeError, TransactionAbortedError
from kafka.partitioner import murmur2
from kafka.producer.producer_batch import FinalState, ProducerBatch
from kafka.record.memory_records import MemoryRecordsBuilder
from kafka.record.util import decode_varint, encode_varint

from service.broker.clients import DELIVERY_SECONDS, LARGEST_REQUEST

BYTES_BESIDE_THE_BODY = 21  # at most, of a record in a batch
_RECORD_FORMAT = 2
_NO_ATTRIBUTES = b"\0"
_NULL = -1  # as a length
_LONGEST_KEY_KEPT = 200  # bytes, in the cache of hashes

_hash = lru_cache(maxsize=2**15)(murmur2)  # it is in pure Python, and a fleet's keys come again and again


class Record(NamedTuple):
    """A message that is ready to be sent."""

    topic: str
    spread: int  # its partition is this, modulo the topic's number of them
    timestamp: int | None  # None for the time at which it is sent
    body: bytes  # its key, its value and its headers


class Body(NamedTuple):
    """What a record holds."""

    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes]]


def spread_of(key: bytes) -> int:
    """As the Java client has it."""
    hashed: int = _hash(key) if len(key) <= _LONGEST_KEY_KEPT else murmur2(key)
    return hashed & 0x7FFFFFFF


def encode_header(name: str, value: bytes) -> bytes:
    """For `encode_body`."""
    return _sized(name.encode()) + _sized(value)


def encode_body(key: bytes | None, value: bytes | None, headers: Sequence[bytes]) -> bytes:
    """The headers are from `encode_header`."""
    return b"".join([_sized(key), _sized(value), _varint(len(headers)), *headers])


def decode_body(body: bytes) -> Body:
    """The reverse of `encode_body`."""
    key, position = _take_sized(body, 0)
    value, position = _take_sized(body, position)
    count, position = decode_varint(body, position)
    headers = []
    for _ in range(count):
        name, position = _take_sized(body, position)
        text, position = _take_sized(body, position)
        headers.append(((name or b"").decode(), text or b""))
    return Body(key, value, headers)


def send_batch(producer: Any, partition: Any, records: Sequence[Record]) -> Any:
    """Give the producer these records as one batch, to go with its next flush. Returns what `errors_of` takes."""
    size = sum(len(record.body) for record in records)
    if size > LARGEST_REQUEST:
        raise MessageSizeTooLargeError(f"{size} bytes")
    accumulator = producer._accumulator
    batch = ProducerBatch(partition, _filled_builder(records, accumulator.config["compression_attrs"]))
    transactions = producer._transaction_manager
    if transactions and transactions.is_transactional():
        transactions.maybe_add_partition_to_transaction(partition)
    with accumulator._tp_lock(partition):
        accumulator._batches[partition].append(batch)
        accumulator._incomplete.add(batch)
    return batch


def errors_of(batch: Any) -> list[KafkaError]:
    """Wait for a batch. If it has failed, returns the error of each of its records."""
    if not batch.produce_future.wait(2 * DELIVERY_SECONDS):
        raise KafkaTimeoutError("a batch was not answered")
    if batch.final_state is FinalState.ABORTED:  # it was never sent, and has the error of another batch
        return [TransactionAbortedError()] * batch.record_count
    _, _, error_at = batch.produce_future.value
    return [error_at(number) for number in range(batch.record_count)] if error_at else []


def _filled_builder(records: Sequence[Record], compression: int) -> Any:
    now = int(1000 * time.time())
    timestamps = [record.timestamp or now for record in records]
    parts: list[bytes] = []
    for number, (timestamp, record) in enumerate(zip(timestamps, records, strict=True)):
        head = _NO_ATTRIBUTES + _varint(timestamp - timestamps[0]) + _varint(number)
        parts += _varint(len(head) + len(record.body)), head, record.body
    builder = MemoryRecordsBuilder(_RECORD_FORMAT, compression, LARGEST_REQUEST)
    builder.skip(len(records))
    batch = builder._builder
    batch._buffer += b"".join(parts)
    batch._first_timestamp = timestamps[0]
    batch._max_timestamp = max(timestamps)
    batch._num_records = len(records)
    batch._last_offset = len(records) - 1
    return builder


@lru_cache(maxsize=2**14)
def _varint(number: int) -> bytes:
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)


def _sized(data: bytes | None) -> bytes:
    return _varint(_NULL) if data is None else _varint(len(data)) + data


def _take_sized(body: bytes, position: int) -> tuple[bytes | None, int]:
    size, position = decode_varint(body, position)
    return (None, position) if size == _NULL else (body[position : position + size], position + size)
