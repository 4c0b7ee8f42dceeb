"""Builds outgoing Kafka messages, such as dead letters and tombstones. This module sends nothing."""

from typing import NamedTuple

from cleanlane.io.formats import Format, write_table
from cleanlane.io.json import strict_json
from cleanlane.io.record_table import ORIGIN, RecordTable
from cleanlane.io.table import Record, Table
from service.broker.names import TopicNames
from service.jobs.outcomes import Status
from service.jobs.records import Destination, Job, JobKind, Message

# An inserted reading's identity is that of the message which it precedes, then this mark, then a number.
MISSING_MARK = ":missing:"
_LONGEST_REASON = 2000  # characters


class Outgoing(NamedTuple):
    """A Kafka message that is to be published, before it is encoded.

    It has a topic, a value, cleanlane's own headers, and the input message that it was made for.
    """

    topic: str
    value: bytes | None
    answers: Message  # the input message whose identity, key and headers are copied
    headers: dict[str, object]  # cleanlane's own headers, without their prefix


def bare(source: str, format: Format | None = None) -> Message:
    """Return a placeholder input message that has an identity, but no key and no headers.

    `source` is the identity, such as `topic:partition:offset` or a batch's id. Use a placeholder when there was no
    Kafka message, or when the real message's key and headers must not be copied to the output.
    """
    return Message(source, None, [], format)


def dead_letter(
    names: TopicNames, stream: str, message: Message, value: bytes | None, reason: str, replay_to: Destination | None
) -> Outgoing:
    """Return a message for the dead-letter topic that holds `value`, with the reason for the failure in a header.

    `replay_to` is where the result should go if the letter is replayed. Pass None if `value` is not an input that could
    be cleaned, and so must never be replayed.
    """
    headers: dict[str, object] = {"status": Status.FAILED, "stream": stream, "reason": reason[:_LONGEST_REASON]}
    if replay_to is not None:
        headers |= {"input": names.input(stream), "destination": replay_to}
        if message.timestamp:
            headers["timestamp"] = message.timestamp
    return Outgoing(names.dead, value, message, headers)


def tombstone(names: TopicNames, stream: str, message: Message) -> Outgoing:
    """Return the output message for a tombstone (a Kafka message without a value), which is passed on uncleaned."""
    return Outgoing(names.output(stream), None, message, {"status": Status.DISCARDED, "lane": "none", "changes": 0})


def dead_letters_of(job: Job, reason: str, names: TopicNames) -> list[Outgoing]:
    """Return the dead letters for a failed job, one for each input message, with that message's original value.

    An HTTP batch has no original message, and neither have the rows that a check has dropped from a batch. Their
    letters hold the raw rows instead. A job that only measures a lane (a probe) gives no dead letter. Nor does one that
    cleans a batch again (a redo), because the earlier result stands.
    """
    ticket = job.ticket
    if ticket.kind not in (JobKind.BATCH, JobKind.DROPPED_ROWS):
        return []
    messages = job.messages or (bare(ticket.id, Format.JSON),)
    return [
        dead_letter(names, ticket.stream, message, _input_of(job, row, message), reason, ticket.destination)
        for row, message in enumerate(messages)
    ]


def _input_of(job: Job, row: int, message: Message) -> bytes:
    if (original := original_of(message)) is not None:
        return original
    return write_table(job.table, message.format) if message.format else single_reading(readings_of(job.table)[row])


def readings_of(table: Table) -> list[Record]:
    """Return a table's rows as dictionaries. A row that arrived as line protocol keeps its original line."""
    return table.records if isinstance(table, RecordTable) else table.to_records()


def single_reading(reading: Record) -> bytes:
    return (
        write_table(RecordTable([reading]), Format.LINE_PROTOCOL) if ORIGIN in reading else strict_json.dumps(reading)
    )


def original_of(message: Message) -> bytes | None:
    """Return the bytes of a Kafka message's value as it arrived, or None if the message holds no such bytes.

    A tombstone holds none, and neither does a placeholder that stands in for a message, such as that of an HTTP batch.
    """
    return None if message.original is None else message.original.encode("latin-1")
