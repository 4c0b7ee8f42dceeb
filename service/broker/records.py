"""Encodes and decodes a message's body, which is its key, value and headers, in Kafka's record format 2.

A worker encodes the body of each output message, and `serve` sends those bytes to Kafka unchanged.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from kafka.partitioner import murmur2
from kafka.record.util import decode_varint, encode_varint

BYTES_BESIDE_THE_BODY = 21  # the most bytes that a record takes in a batch, in addition to its body
_NULL = -1  # the length that stands for a null key or value
_LONGEST_KEY_KEPT = 200  # in bytes; the hash of a longer key is not cached

# murmur2 is cached because it is in pure Python, and a fleet's keys come again and again.
_hash = lru_cache(maxsize=2**15)(murmur2)


class RecordBody(NamedTuple):
    """The decoded key, value and headers of one Kafka message."""

    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes]]


def spread_of(key: bytes) -> int:
    """Return the non-negative murmur2 hash of a message's key, from which its partition is chosen.

    Kafka's Java client computes the same hash.
    """
    hashed: int = _hash(key) if len(key) <= _LONGEST_KEY_KEPT else murmur2(key)
    return hashed & 0x7FFFFFFF


def encode_header(name: str, value: bytes) -> bytes:
    """Return one message header in Kafka's record format, ready to be passed to `encode_body`."""
    return _sized(name.encode()) + _sized(value)


def encode_body(key: bytes | None, value: bytes | None, headers: Sequence[bytes]) -> bytes:
    """Return a message's key, value and headers as bytes in Kafka's record format 2.

    Each of the `headers` must already have been encoded by `encode_header`.
    """
    return b"".join([_sized(key), _sized(value), varint(len(headers)), *headers])


def decode_body(body: bytes) -> RecordBody:
    """Return the key, value and headers of a Kafka message body that `encode_body` made."""
    key, position = _take_sized(body, 0)
    value, position = _take_sized(body, position)
    count, position = decode_varint(body, position)
    headers = []
    for _ in range(count):
        name, position = _take_sized(body, position)
        text, position = _take_sized(body, position)
        headers.append(((name or b"").decode(), text or b""))
    return RecordBody(key, value, headers)


@lru_cache(maxsize=2**14)
def varint(number: int) -> bytes:
    """Return an integer in the variable-length zigzag encoding that Kafka's records use."""
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)


def _sized(data: bytes | None) -> bytes:
    return varint(_NULL) if data is None else varint(len(data)) + data


def _take_sized(body: bytes, position: int) -> tuple[bytes | None, int]:
    size, position = decode_varint(body, position)
    return (None, position) if size == _NULL else (body[position : position + size], position + size)
