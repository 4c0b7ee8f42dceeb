"""Sends internal Kafka messages of any size.

A message that is too large for its topic is compressed. If it is still too large, it is sent in pieces.
"""

import secrets
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import orjson
import zstandard
from kafka import TopicPartition

from cleanlane.errors import WorkspaceError
from service.broker.clients import Broker, confirm, flush, records_up_to
from service.broker.cluster import Cluster

# A frame starts with its format number, which is never this large.
_COMPRESSED = b"\xff\xfe"
_IN_PIECES = b"\xff\xff"
_ENVELOPE_BYTES = 4096  # kept free for a message's key, and the header of its batch
_ALWAYS_FITS = 2**16


@dataclass(frozen=True)
class Pieces:
    """The location in Kafka of some compressed bytes that were split over several messages, or pieces.

    All the pieces are in one partition, between the offsets `first` and `last`. Their keys begin with `key`.
    """

    topic: str
    key: str
    partition: int
    first: int  # the offset of the first piece
    last: int
    count: int
    size: int  # the total size of the pieces, in bytes


def fitted(cluster: Cluster, producer: Any, topic: str, frame: bytes) -> bytes:
    """Return a Kafka message value that stands for the bytes `frame`, and that is small enough for `topic`.

    The value is `frame` itself if that fits, or else `frame` compressed. If even that is too large, the compressed
    bytes are sent now, split over several messages on the topic `<prefix>.pieces`, and the value says where those
    messages lie. The function `whole` gets the original bytes back.
    """
    if len(frame) <= _ALWAYS_FITS or len(frame) <= _room(cluster, topic):
        return frame
    compressed = compress(frame)
    if len(compressed) <= _room(cluster, topic):
        return _COMPRESSED + compressed
    pieces = send_pieces(cluster, producer, compressed)
    return _IN_PIECES + orjson.dumps(asdict(pieces))


def whole(cluster: Cluster, value: bytes) -> bytes:
    """Return the original bytes that a Kafka message value from `fitted` stands for.

    The value may be the bytes themselves, a compressed copy, or the location of a compressed copy that was split over
    other messages. Raises `WorkspaceError` if the value is damaged, or if those other messages have expired.
    """
    try:
        if value.startswith(_COMPRESSED):
            return zstandard.decompress(value.removeprefix(_COMPRESSED))
        if value.startswith(_IN_PIECES):
            return fetch_pieces(cluster.broker, Pieces(**orjson.loads(value.removeprefix(_IN_PIECES))))
    except (zstandard.ZstdError, ValueError, TypeError) as error:
        raise WorkspaceError(f"a large message is damaged ({type(error).__name__}). Send its batch again.") from None
    return value


def compress(data: bytes) -> bytes:
    """Return the data compressed with Zstandard, which is the form that `send_pieces` takes."""
    return zstandard.compress(data, level=1)


def send_pieces(cluster: Cluster, producer: Any, compressed: bytes) -> Pieces:
    """Send compressed bytes to Kafka in as many messages as they need, and return where those pieces lie.

    Kafka keeps the pieces for the time in the setting `dead_retention_seconds`, as it does dead letters.
    """
    key = secrets.token_hex(8)
    return _send(cluster, producer, compressed, cluster.names.own("pieces"), key, None)


def keep_pieces(cluster: Cluster, producer: Any, compressed: bytes, name: str) -> Pieces:
    """Store compressed bytes in pieces on a compacted Kafka topic, and return where the pieces lie.

    The pieces stay until other bytes are stored under the same `name`.
    """
    return _send(cluster, producer, compressed, cluster.names.own("offsets"), name, 0)


def _send(cluster: Cluster, producer: Any, compressed: bytes, topic: str, key: str, partition: int | None) -> Pieces:
    size = _room(cluster, topic)
    places = []
    with cluster.broker.reaching():
        for number, start in enumerate(range(0, len(compressed), size)):
            piece = compressed[start : start + size]
            sent = producer.send(topic, piece, f"{key} {number}".encode(), [("piece", b"%d" % number)], partition)
            flush(producer)
            places += confirm([sent])
            partition = places[0].partition
    return Pieces(topic, key, places[0].partition, places[0].offset, places[-1].offset, len(places), len(compressed))


def fetch_pieces(broker: Broker, pieces: Pieces) -> bytes:
    """Fetch bytes that were sent to Kafka in pieces, and return them joined and decompressed.

    Raises `WorkspaceError` if the topic no longer has all the pieces.
    """
    return zstandard.decompress(fetch_compressed(broker, pieces))


def fetch_compressed(broker: Broker, pieces: Pieces) -> bytes:
    """Fetch bytes that were sent to Kafka in pieces, and return them joined but still compressed.

    Raises `WorkspaceError` if the topic no longer has all the pieces.
    """
    partition = TopicPartition(pieces.topic, pieces.partition)
    found = {}  # the pieces by number, because a retry may have sent a piece twice
    # Pieces are in no transaction, and must not wait behind one that is open on their topic.
    with closing(broker.reader(isolation_level="read_uncommitted")) as consumer, broker.reaching():
        if not consumer.partitions_for_topic(pieces.topic):
            raise WorkspaceError(f"a large message was in {pieces.topic}, which is missing.")
        consumer.assign([partition])
        end = min(consumer.end_offsets([partition])[partition], pieces.last + 1)
        consumer.seek(partition, pieces.first)
        for record in records_up_to(consumer, {partition: end}):
            if record.key.startswith(pieces.key.encode()):
                found[int(dict(record.headers)["piece"])] = record.value
    if len(found) < pieces.count:
        raise WorkspaceError(f"a large message has expired from {pieces.topic}. Raise that topic's retention.ms.")
    return b"".join(found[number] for number in range(pieces.count))


def _room(cluster: Cluster, topic: str) -> int:
    return cluster.message_limit(topic) - _ENVELOPE_BYTES
