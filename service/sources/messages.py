"""Turns a Kafka topic's messages into batches for the intake.

Each message is unpacked, and messages that hold single readings are gathered into batches.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from cleanlane.errors import InputError
from cleanlane.io.formats import Format, format_of_media_type, open_body, plain_reading, read_body, read_json
from cleanlane.io.limits import Limits
from cleanlane.io.record_table import ORIGIN, RecordTable
from cleanlane.io.table import Record
from service.broker import headers
from service.broker.internals import tolerate_any_header_name
from service.intake.offers import Body, Content, Offer
from service.jobs.records import Destination, Message
from service.registry import Registry, is_framed
from service.registry.framing import is_framed_value

tolerate_any_header_name()

_RECORD_BYTES = 32
_BEFORE_TEXT = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"  # byte order marks, the zeros of UTF-16, and spaces


class Incoming(NamedTuple):
    """A message from a Kafka input topic, with what its headers say and, once unpacked, its body or its reading."""

    record: Any  # as kafka-python gives it
    message: Message
    destination: Destination
    declared: Format | None  # the format that the content-type header names
    body: bytes = b""  # set by `unpacked`: the value, taken out of any gzip or workbook
    reading: Record | None = None  # set by `unpacked`: the parsed value, if it is a single reading


def size_of(record: Any) -> int:
    """Return the approximate number of bytes that a Kafka record takes at the broker."""
    return len(record.value or b"") + _RECORD_BYTES


def incoming_of(record: Any, label: str) -> Incoming:
    """Return a consumed Kafka record as an `Incoming`, with its key and headers read and its value still unparsed.

    The message's identity is `label:partition:offset`, where `label` stands for the topic. A replayed dead letter keeps
    its original identity.
    """
    source = f"{label}:{record.partition}:{record.offset}"
    key = None if record.key is None else record.key.decode("latin-1")
    timestamp = record.timestamp if record.timestamp > 0 else None
    value = None if record.value is None else record.value.decode("latin-1")
    given = [(name, (text or b"").decode("latin-1")) for name, text in record.headers]
    by_name = {name.lower(): text for name, text in given}
    source = by_name.get(headers.REPLAY) or source
    message = Message(source, key, given, None, record.partition, timestamp, original=value)
    if not given:
        return Incoming(record, message, Destination.TOPIC, None)
    declared = format_of_media_type(by_name.get("content-type", ""))
    return Incoming(record, message, headers.destination_of(by_name), declared)


def unpacked(incoming: Incoming, limits: Limits, registry: Registry | None) -> Incoming:
    """Return a copy of a Kafka message with its value unpacked from any gzip, workbook or schema registry format.

    If the value is a single reading, the copy has the parsed `reading`. Otherwise the value is a batch, and the copy
    has its unparsed `body` and its format.

    Raises `InputError` if the value is unreadable, and `UnavailableError` if the schema registry does not answer.
    """
    record, message, destination, declared, *_ = incoming
    if registry and record.key and is_framed(record.key):
        with suppress(InputError):  # a key that is a binary number starts in the same way
            message = replace(message, sensor=registry.decode_key(record.key))
    if is_framed_value(record.value):
        if registry is None:
            raise InputError("the message is in a schema registry's format. Set schema_registry under [kafka].")
        limits.check("max_body_bytes", len(record.value))
        return Incoming(record, message, destination, declared, record.value, registry.decode(record.value).reading)
    if declared in (None, Format.JSON) and (reading := plain_reading(record.value, limits)) is not None:
        return Incoming(record, message, destination, declared, record.value, reading)
    body, format = open_body(record.value, declared, limits)
    if body is not record.value:  # it leaves as what was inside
        message = replace(message, unpacked_to=format)
    if format is Format.LINE_PROTOCOL and b"\n" not in body.strip():
        table = read_body(body, format, (), limits)
        if isinstance(table, RecordTable) and table.records:
            return incoming._replace(message=message, body=body, reading=table.records[0])
    if format is not Format.JSON or not body[:256].lstrip(_BEFORE_TEXT).startswith(b"{"):
        return incoming._replace(message=replace(message, format=format), body=body)
    content = read_json(body, format, limits)
    assert isinstance(content, dict)
    return incoming._replace(message=message, body=body, reading=content)


def looks_single(record: Any) -> bool:
    """Return True if a Kafka record seems to hold a single reading, judging by its bytes without parsing them.

    After such a record, it is worth waiting for more records to fill a batch.
    """
    value = record.value
    if value is None:
        return False
    if value.startswith(b"{"):
        return b"}\n{" not in value
    return is_framed(value) or (b"=" in value and b"\n" not in value[:-1])


def chunks_of_batches(
    messages: Iterable[Incoming], batch_rows: int, max_bytes: float
) -> Iterator[list[list[Incoming]]]:
    """Group unpacked Kafka messages into batches, and yield the batches in lists of about `max_bytes` each.

    A message that holds a whole batch stays alone. Single readings are gathered into batches of up to `batch_rows`.
    Readings share a batch only if their results go to the same place (the output topic, or the store for HTTP clients),
    and either all or none of them are line protocol.
    """
    chunk: list[list[Incoming]] = []
    open_batches: dict[tuple[Destination, bool], list[Incoming]] = {}
    size = 0
    for incoming in messages:
        if incoming.reading is None:
            chunk.append([incoming])
        else:
            kind = incoming.destination, ORIGIN in incoming.reading
            if kind not in open_batches or len(open_batches[kind]) >= batch_rows:
                open_batches[kind] = []
                chunk.append(open_batches[kind])
            open_batches[kind].append(incoming)
        size += len(incoming.body)
        if size > max_bytes:
            yield chunk
            chunk = []
            open_batches = {}
            size = 0
    yield chunk


def offer_of(batch: list[Incoming], stream: str, *, is_finished: bool, is_replay: bool) -> Offer:
    """Return unpacked Kafka messages as one raw batch, an `Offer`, from which the intake will make a job.

    The batch counts as received at the earliest timestamp among its messages.
    """
    first = batch[0]
    sent = min(incoming.record.timestamp for incoming in batch) / 1000
    is_gathered = first.reading is not None
    content: Content = Body(first.body, first.message.format)
    if is_gathered:
        content = [incoming.reading or {} for incoming in batch]
    has_replay = any(name == headers.REPLAY for incoming in batch for name, _ in incoming.message.headers)
    return Offer(
        id=first.message.source,
        stream=stream,
        content=content,
        received=min(sent, time.time()) if sent > 0 else time.time(),
        destination=first.destination,
        partitions=[incoming.record.partition for incoming in batch],
        is_from_topic=True,
        is_gathered=is_gathered,
        is_finished=is_finished,
        is_replay=is_replay or has_replay,
        messages=tuple(incoming.message for incoming in batch) if first.destination is Destination.TOPIC else (),
    )
