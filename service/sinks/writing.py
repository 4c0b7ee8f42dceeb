"""Giving a job's outcome the forms that its sinks need. A worker does this, and `serve` only passes them on."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from cleanlane.io.formats import Format, write_table
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.output.cleaned_table import cleaned_table
from cleanlane.schema.model import Schema
from service.jobs import wire
from service.jobs.outcomes import Completion, Outcome, dropped_by_checks
from service.jobs.records import Destination, Job, JobKind
from service.jobs.replies import Reply

# It gets a job, its outcome, and its dropped rows with theirs. It gives the reply with the messages to publish.
MessageWriter: TypeAlias = Callable[[Job, Outcome, tuple[Job, Outcome] | None], Reply]


def reply_to(job: Job, outcome: Outcome, write_messages: MessageWriter | None) -> Reply:
    """Return a job's reply. `write_messages` is None unless the service runs on Kafka.

    Raises `UnavailableError` if a schema registry that the messages need does not answer.
    """
    dropped = _dropped_rows(job, outcome)
    if write_messages:
        reply = write_messages(job, outcome, dropped)
    else:
        reply = Reply(Completion.of(job.ticket, outcome))
        if dropped:
            rows, failure = dropped
            frame = wire.encode_completion(Completion.of(rows.ticket, failure), wire.encode_job(rows))
            reply = reply._replace(dropped=frame)
    if job.ticket.rows_as and job.schema and job.ticket.destination is Destination.STORE:
        with suppress(Exception):  # the request for the rows then writes them itself, and gets this error
            reply = reply._replace(rows=write_rows(job, outcome.changes, job.schema, job.ticket.rows_as))
    return reply


def write_rows(job: Job, changes: Changes, schema: Schema, format: Format) -> bytes:
    """Return a batch with its change log applied, in a format."""
    return write_table(cleaned_table(job.table, changes, schema, format, job.readings_under(schema)), format)


def _dropped_rows(job: Job, outcome: Outcome) -> tuple[Job, Outcome] | None:
    """Return the rows that a check has dropped, as they came. They are a failed batch of their own."""
    remarks = dropped_by_checks(outcome.changes)
    rows = sorted({remark.row for remark in remarks})
    if not rows or job.revises_some_rows:  # such a redo drops only what was dropped before
        return None
    if job.ticket.is_gathered and job.messages:
        messages = tuple(job.messages[row] for row in rows)
    else:
        messages = tuple(replace(one, source=f"{one.source}:dropped", original=None) for one in job.messages)
    batch = job.ticket.revises or job.ticket.id
    ticket = replace(
        job.ticket,
        id=hashlib.sha256(f"dropped from {batch}".encode()).hexdigest()[:32],
        kind=JobKind.DROPPED_ROWS,
        rows=len(rows),
        digest=None,
        revises="",
        reason=None,
        revision=1,
    )
    checks = "; ".join(dict.fromkeys(remark.reason for remark in remarks))
    reason = f"dropped from {batch}: {checks}. Mend the cause or the check; then: cleanlane dead replay"
    part = Job(ticket, job.table.take(np.array(rows)), messages=messages, schema=job.schema)
    return part, Outcome.failure(ticket.lane, reason)
