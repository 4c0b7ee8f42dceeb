"""The body of a message in Kafka's record format 2. A worker encodes it, and `serve` sends it on as it is."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from kafka.partitioner import murmur2
from kafka.record.util import decode_varint, encode_varint

BYTES_BESIDE_THE_BODY = 21  # at most, of a record in a batch
_NULL = -1  # as a length
_LONGEST_KEY_KEPT = 200  # bytes, in the cache of hashes

_hash = lru_cache(maxsize=2**15)(murmur2)  # it is in pure Python, and a fleet's keys come again and again


class RecordBody(NamedTuple):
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
    return b"".join([_sized(key), _sized(value), varint(len(headers)), *headers])


def decode_body(body: bytes) -> RecordBody:
    """The reverse of `encode_body`."""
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
    """Return a whole number as Kafka writes it."""
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)


def _sized(data: bytes | None) -> bytes:
    return varint(_NULL) if data is None else varint(len(data)) + data


def _take_sized(body: bytes, position: int) -> tuple[bytes | None, int]:
    size, position = decode_varint(body, position)
    return (None, position) if size == _NULL else (body[position : position + size], position + size)
