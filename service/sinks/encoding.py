"""From a message to be sent to its record, with all its headers; and back, if a topic refuses it."""

import random
from functools import lru_cache

from service.broker import headers
from service.broker.names import TopicNames
from service.broker.records import Record, decode_body, encode_body, encode_header, spread_of
from service.jobs.records import Message
from service.sinks.messages import Outgoing


def to_record(message: Outgoing, names: TopicNames) -> Record:
    """One without a key keeps the number of its input partition."""
    topic, value, original, own = message
    encoded = [
        encode_header(name, text.encode("latin-1"))
        for name, text in original.headers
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


def from_record(record: Record) -> Outgoing:
    """The reverse of `to_record`."""
    key, value, sent = decode_body(record.body)
    users = [(name, text.decode("latin-1")) for name, text in sent if not name.startswith(headers.PREFIX)]
    ours = {name: text.decode() for name, text in sent if name.startswith(headers.PREFIX)}
    source = ours.pop(headers.SOURCE)
    if key is None:
        original = Message(source, None, users, None, record.spread, record.timestamp)
    else:
        original = Message(source, key.decode("latin-1"), users, None, None, record.timestamp)
    own: dict[str, object] = {name.removeprefix(headers.PREFIX): text for name, text in ours.items()}
    return Outgoing(record.topic, value, original, own)


@lru_cache(maxsize=256)
def _own_header(name: str, text: str) -> bytes:
    return encode_header(headers.PREFIX + name, text.encode())
