"""Encodes an outgoing message as a Kafka record, with all its headers."""

import random
from functools import lru_cache

from service.broker import headers
from service.broker.names import TopicNames
from service.broker.records import decode_body, encode_body, encode_header, spread_of
from service.jobs.records import Message
from service.jobs.replies import Record
from service.sinks.messages import Outgoing

_OF_THE_PACKING = ("content-type", "content-encoding")


def to_record(message: Outgoing, names: TopicNames) -> Record:
    """Encode an outgoing message as a Kafka record, with its input message's key and headers plus cleanlane's own.

    The key decides the partition. A message without a key keeps the number of its input partition, or gets a random
    partition if it had none.
    """
    topic, value, original, own = message
    encoded = [
        encode_header(name, text.encode("latin-1"))
        for name, text in (original.headers if topic == names.dead else _headers_of_the_result(original))
        if not name.startswith(headers.PREFIX)
    ]
    encoded.append(encode_header(headers.SOURCE, original.source.encode()))
    encoded += [_own_header(name, str(text)) for name, text in own.items()]
    key = None if original.key is None else original.key.encode("latin-1")
    if key is not None:
        spread = spread_of(key)
    else:
        spread = random.getrandbits(31) if original.partition is None else original.partition
    timestamp = None if topic == names.dead else original.timestamp
    return Record(topic, spread, timestamp, encode_body(key, value, encoded))


def own_headers(record: Record) -> dict[str, str]:
    """Return the headers that cleanlane has added to a Kafka record, by their names without cleanlane's prefix."""
    ours = ((name, text) for name, text in decode_body(record.body).headers if name.startswith(headers.PREFIX))
    return {name.removeprefix(headers.PREFIX): text.decode() for name, text in ours}


def _headers_of_the_result(message: Message) -> list[tuple[str, str]]:
    """Return the headers of an input message that are to be copied to its result.

    A message that arrived in gzip or as an Excel workbook is published in the format that it was unpacked to. So its
    content-encoding is removed, and its content-type is replaced.
    """
    if message.unpacked_to is None:
        return message.headers
    kept = [(name, text) for name, text in message.headers if name.lower() not in _OF_THE_PACKING]
    return [*kept, ("content-type", message.unpacked_to.value)]


@lru_cache(maxsize=256)
def _own_header(name: str, text: str) -> bytes:
    return encode_header(headers.PREFIX + name, text.encode())
