"""Encodes a job's outcome into the forms that the sinks need, such as Kafka messages and cleaned rows.

A worker normally does this encoding, so that `serve` only has to pass bytes on.
"""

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

# A function that returns a job's reply with the Kafka messages to publish. Its arguments are the job, the job's
# outcome, and the job and outcome of any rows that a check has dropped.
MessageWriter: TypeAlias = Callable[[Job, Outcome, tuple[Job, Outcome] | None], Reply]


def reply_to(job: Job, outcome: Outcome, write_messages: MessageWriter | None) -> Reply:
    """Return the reply for a finished job, with its outcome encoded in every form that the sinks will need.

    `write_messages` encodes the Kafka messages, and is None unless the service runs on Kafka.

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
    """Apply a change log to a job's batch, and return the cleaned rows as bytes in the given format."""
    return write_table(cleaned_table(job.table, changes, schema, format, job.readings_under(schema)), format)


def _dropped_rows(job: Job, outcome: Outcome) -> tuple[Job, Outcome] | None:
    """Return a job and a failed outcome for the rows that a user's check has dropped, or None if there are none.

    The job holds the raw rows, so that they can be kept as a dead letter. The result is None too for a job that cleans
    only some rows of a finished batch again, because any rows that it drops were dropped before.
    """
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
