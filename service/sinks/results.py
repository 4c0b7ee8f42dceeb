"""Turns a job's result into Kafka messages with the cleaned rows and the change logs. This module sends nothing."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from cleanlane.errors import InputError
from cleanlane.io.formats import Format, format_of_name, write_table
from cleanlane.io.json import strict_json
from cleanlane.io.json.connect_envelope import has_connect_envelope, with_schemas_amended, without_outer_flag
from cleanlane.io.table import Record
from cleanlane.pipeline.changelog.by_row import rows_that_differ
from cleanlane.pipeline.changelog.records import log_records
from cleanlane.pipeline.output.cleaned_table import cleaned_table
from cleanlane.pipeline.output.flags import with_flags
from cleanlane.schema.model import Schema
from service.broker.cluster import Cluster
from service.errors import UnavailableError
from service.jobs.envelopes import sensor_of
from service.jobs.outcomes import Completion, Outcome, Status
from service.jobs.records import Destination, Job, Message, Republishing
from service.jobs.replies import Reply
from service.registry import Encoded, Registry, is_framed_value
from service.sinks.encoding import to_record
from service.sinks.messages import (
    MISSING_MARK,
    Outgoing,
    dead_letter,
    dead_letters_of,
    original_of,
    readings_of,
    single_reading,
)


def reply_with_messages(cluster: Cluster, job: Job, outcome: Outcome, dropped: tuple[Job, Outcome] | None) -> Reply:
    """Return a job's reply with all the Kafka records that are to be published for it.

    A result that cannot be encoded becomes a dead letter. `dropped` is the job and the outcome of the rows that a
    user's check has dropped. Those rows become dead letters too, and come first.

    With `cluster` bound, this function can be passed to `reply_to` as `write_messages`.
    """
    try:
        messages = [*(_messages_for(*dropped, cluster) if dropped else ()), *_messages_for(job, outcome, cluster)]
    except UnavailableError:
        raise
    except Exception as error:
        outcome = Outcome.failure(outcome.lane, f"its result cannot be written: {type(error).__name__}: {error}")
        messages = _messages_for(job, outcome, cluster)
    if job.ticket.destination is Destination.TOPIC and job.ticket.republishing is not Republishing.BOTH:
        messages = [message for message in messages if message.topic == cluster.names.changes(job.ticket.stream)]
    position_of = {message.source: position for position, message in enumerate(job.messages)}
    sources = (message.answers.source for message in messages)
    answers = [position_of.get(source) or position_of.get(source.rpartition(MISSING_MARK)[0], 0) for source in sources]
    records = [to_record(message, cluster.names) for message in messages]
    return Reply(Completion.of(job.ticket, outcome), records, answers)


def _messages_for(job: Job, outcome: Outcome, cluster: Cluster) -> list[Outgoing]:
    ticket = job.ticket
    if outcome.status is Status.FAILED:
        return dead_letters_of(job, outcome.error or "", cluster.names)
    if ticket.destination is not Destination.TOPIC or ticket.republishing is Republishing.NEITHER:
        return []
    is_own_tuning = outcome.changes.model in ("", ticket.stream_version)
    schema = job.schema if job.schema and is_own_tuning else cluster.config.schema(ticket)
    messages = list(_results(job, outcome, schema, cluster))
    if job.earlier is None:
        return messages
    rows = rows_that_differ(job.earlier.changes, outcome.changes, ticket.rows)
    revised = {job.messages[row if ticket.is_gathered else 0].source for row in rows}
    return [message for message in messages if message.answers.source.partition(MISSING_MARK)[0] in revised]


def _results(job: Job, outcome: Outcome, schema: Schema, cluster: Cluster) -> Iterator[Outgoing]:
    """Yield the outgoing messages for each input message of a job: the cleaned value, and then any change log.

    Readings that were inserted into a gap come before the message that follows the gap. A value that cannot be encoded
    gives a dead letter instead.
    """
    ticket = job.ticket
    names = cluster.names
    format = job.messages[0].format
    table = job.table
    if ticket.revises and not schema.flags and format_of_name(Path(), table) is Format.LINE_PROTOCOL:
        schema = replace(schema, flags=True)  # InfluxDB merges a revision into its point, so an old flag would stay
    if outcome.status is Status.CLEANED:
        table = cleaned_table(table, outcome.changes, schema, format, job.readings_under(schema))
    elif schema.flags:
        table = with_flags(table, table, outcome.changes, schema)
        if has_connect_envelope(table):
            table = with_schemas_amended(table)
    contents: Iterator[Record | bytes] = iter(readings_of(table) if format is None else [write_table(table, format)])
    logs = _logs_by_message(log_records(outcome.changes, job.table, schema), ticket.is_gathered)
    dropped = set(outcome.changes.dropped) if ticket.is_gathered else set()
    inserted = defaultdict(list)
    for row, seconds, _ in outcome.changes.inserted if ticket.is_gathered else ():
        inserted[row].append(seconds)

    output_topic = names.output(ticket.stream)
    changes_topic = names.changes(ticket.stream)
    made_by: dict[str, object] = {"lane": outcome.lane or "none", "revision": ticket.revision}
    if outcome.changes.model:
        made_by["model"] = outcome.changes.model
    common = {"status": outcome.status, "schema": ticket.schema_version, **made_by}
    for position, message in enumerate(job.messages):
        log = logs.get(position, [])
        headers: dict[str, object] = {**common, "changes": len(log)}
        if outcome.changes.remarks and (flagged := _flagged_rows(log)):
            headers["flagged"] = flagged
        if cluster.registry and message.key and message.sensor is not None:
            for topic in (output_topic, changes_topic):
                cluster.registry.register_key(message.key.encode("latin-1"), topic)
        for number, seconds in enumerate(inserted.get(position, ()), start=1):
            timestamp = message.timestamp and max(message.timestamp - round(1000 * seconds), 1)
            missing = replace(message, source=f"{message.source}{MISSING_MARK}{number}", timestamp=timestamp)
            with suppress(InputError):  # the message itself then fails in the same way
                value, flags = _value_of(next(contents), message, schema, output_topic, cluster.registry)
                yield Outgoing(output_topic, value, missing, _with_flags_header(headers | {"changes": 0}, flags))
        if position not in dropped:
            try:
                value, flags = _value_of(next(contents), message, schema, output_topic, cluster.registry)
            except InputError as error:
                yield dead_letter(names, ticket.stream, message, original_of(message), str(error), Destination.TOPIC)
                continue
            yield Outgoing(output_topic, value, message, _with_flags_header(headers, flags))
        if log or ticket.revises:  # an empty log replaces the earlier one too
            about = Message(message.source, message.key, [], Format.JSON, message.partition, message.timestamp)
            _fill_in_places(log, message, schema)
            yield Outgoing(changes_topic, strict_json.dumps(log), about, made_by)


def _value_of(
    content: Record | bytes, message: Message, schema: Schema, topic: str, registry: Registry | None
) -> Encoded:
    """Return the encoded value of an output message, with any quality flags for which its format has no field.

    A whole batch is already bytes, and is returned unchanged. A single reading is encoded in the format in which it
    arrived.
    """
    if isinstance(content, bytes):
        return Encoded(content, {})
    original = original_of(message)
    if original is None or not is_framed_value(original):
        reading, flags = without_outer_flag(content)
        return Encoded(single_reading(reading), flags)
    if registry is None:
        raise InputError("its worker knows no schema registry. Set schema_registry under [kafka] there too.")
    return registry.encode(original, content, topic, _sent_names(schema), schema.flags)


def _with_flags_header(headers: dict[str, object], flags: dict[str, str | int]) -> dict[str, object]:
    """Return the headers with a JSON `flags` header added, for flags that the message's value could not carry.

    If there are no such flags, the headers are returned unchanged.
    """
    return headers | {"flags": strict_json.dumps(flags).decode()} if flags else headers


def _sent_names(schema: Schema) -> frozenset[str]:
    """Return the field names under which messages carry the numeric columns, which cleaning may set to null.

    The names include the aliases of renamed columns.
    """
    names = frozenset(column.name for column in schema.sent_numbers)
    return names | {theirs for ours, theirs in schema.aliases if ours in names}


def _logs_by_message(log: list[Record], is_gathered: bool) -> dict[int, list[Record]]:
    """Split a batch's change log by input message, and return each part under its message's index.

    A batch that was gathered from single readings is published as one message for each reading. So each of its entries
    is renumbered to row 0. Any other batch is one message, which gets the whole log.
    """
    if not is_gathered:
        return {0: log}
    logs = defaultdict(list)
    for entry in log:
        logs[entry["row"]].append(entry | {"row": 0})
    return logs


def _fill_in_places(log: list[Record], message: Message, schema: Schema) -> None:
    """Fill in the missing sensor and time of change log entries from the Kafka message's key and timestamp.

    The entries are changed in place. The timestamp is used only if the message holds a single reading.
    """
    for entry in log:
        if entry["key"] is None:
            entry["key"] = sensor_of(message) or None
        if entry["time"] is None and schema.time and message.format is None and message.timestamp:
            entry["time"] = datetime.fromtimestamp(message.timestamp / 1000, UTC).isoformat(timespec="milliseconds")


def _flagged_rows(log: list[Record]) -> int:
    return len({entry["row"] for entry in log if entry["column"] is None and not entry["applied"]})
