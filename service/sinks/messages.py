"""A message that is to be sent to Kafka, and the dead letters among such messages. Nothing is sent here."""

from typing import NamedTuple

from cleanlane.io.formats import Format, write_table
from cleanlane.io.json import strict_json
from cleanlane.io.record_table import ORIGIN, RecordTable
from cleanlane.io.table import Record, Table
from service.broker.names import TopicNames
from service.jobs.outcomes import Status
from service.jobs.records import Destination, Job, JobKind, Message

MISSING_MARK = ":missing:"  # in the identity of an inserted reading, after that of the message which it precedes
_LONGEST_REASON = 2000  # characters


class Outgoing(NamedTuple):
    """A message to be sent."""

    topic: str
    value: bytes | None
    answers: Message  # whose identity, key and headers it takes on
    headers: dict[str, object]  # our own, without their prefix


def bare(source: str, format: Format | None = None) -> Message:
    """Stands in for a message where there was none, or where its key and headers are not to go along."""
    return Message(source, None, [], format)


def dead_letter(
    names: TopicNames, stream: str, message: Message, value: bytes | None, reason: str, replay_to: Destination | None
) -> Outgoing:
    """`replay_to` is where the result of a replay would go; None if the value is nothing that could be cleaned."""
    headers: dict[str, object] = {"status": Status.FAILED, "stream": stream, "reason": reason[:_LONGEST_REASON]}
    if replay_to is not None:
        headers |= {"input": names.input(stream), "destination": replay_to}
        if message.timestamp:
            headers["timestamp"] = message.timestamp
    return Outgoing(names.dead, value, message, headers)


def tombstone(names: TopicNames, stream: str, message: Message) -> Outgoing:
    """A message without a value goes on as it is."""
    return Outgoing(names.output(stream), None, message, {"status": Status.DISCARDED, "lane": "none", "changes": 0})


def dead_letters_of(job: Job, reason: str, names: TopicNames) -> list[Outgoing]:
    """The dead letters of a job that has failed: one for each message, holding the message's value as it came.

    A batch from HTTP, and the rows that a check has dropped from a batch, have no such value. Their raw rows are kept.
    A redo gives no dead letter, because the earlier result stands.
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
    """With the line that each came as, if it has one."""
    return table.records if isinstance(table, RecordTable) else table.to_records()


def single_reading(reading: Record) -> bytes:
    return (
        write_table(RecordTable([reading]), Format.LINE_PROTOCOL) if ORIGIN in reading else strict_json.dumps(reading)
    )


def original_of(message: Message) -> bytes | None:
    """The value of a message as it came, or None if it is a tombstone or stands for no message."""
    return None if message.original is None else message.original.encode("latin-1")
