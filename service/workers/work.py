"""The functions with which a worker cleans a job's batch or measures a lane. They keep no state between jobs."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from cleanlane.io.csv.delimited import read_delimited
from cleanlane.labels.label import Labels
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.revision.revising import revise_batch
from cleanlane.sequencer import Sequencer
from cleanlane.tuning.probe import probe
from cleanlane.workspace.folder import Workspace
from cleanlane.workspace.state import TunedStream
from routing.assignment import lane_after_wait
from service.errors import UnavailableError
from service.jobs.envelopes import read_with_envelopes
from service.jobs.outcomes import Outcome, Status
from service.jobs.records import Job, JobKind
from service.settings.live import LiveConfig
from service.settings.logs import LogThrottle

log = logging.getLogger(__name__)
log.addFilter(LogThrottle())


def perform(
    job: Job,
    config: LiveConfig,
    waited: float,
    interruptible: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Outcome:
    """Run a job, which cleans a batch or measures a lane's quality on planted faults, and return the outcome.

    `waited` is the seconds that the job has been queued. After a long wait, a faster lane may run in place of the one
    that the job was routed to. An exception becomes a failed outcome with its reason, so that one bad job affects no
    other. Only `UnavailableError` is raised, so that the worker can try again.

    The part that only computes, and so holds no connection, runs inside the context manager `interruptible()`.
    """
    ticket = job.ticket
    started = time.perf_counter()
    name = lane_after_wait(ticket.lane, ticket.downgrades, waited)
    try:
        stream = config.stream(ticket)
        # A job can outlast the tuning that it was queued under: its lane may be gone, and its numbers misshapen.
        lane = stream.lanes.get(name, stream.lanes["thorough"])
        if ticket.stream_version != stream.version and ticket.revises:
            return Outcome.failure(name, f"its tuning {ticket.stream_version} is no longer kept")
        if job.readings is None or ticket.stream_version != stream.version:  # as after an upgrade, or many tunings
            job = read_afresh(job, stream, Labels(job.context.labels if job.context else ()))
        assert job.readings is not None
        with interruptible():
            if ticket.kind is not JobKind.PROBE:
                return Outcome(Status.CLEANED, lane.name, log_of(job, stream, lane), time.perf_counter() - started)
            found = probe(stream, lane, job.readings, job.context, ticket.probe_seed)
        return Outcome(Status.CLEANED, lane.name, Changes.none(), found.seconds, planted=found.planted, left=found.left)
    except UnavailableError:
        raise  # the broker that holds the job's lanes does not answer; the worker tries again
    except Exception as error:
        log.exception("batch %s failed", ticket.id)
        return Outcome.failure(name, f"{type(error).__name__}: {error}")


def log_of(job: Job, stream: TunedStream, lane: Lane) -> Changes:
    """Clean a job's batch with a lane, and return the change log.

    The job must have its parsed readings. The result depends only on the job and the tuned lanes.
    """
    assert job.readings is not None
    schema = job.schema or stream.schema
    if job.revises_some_rows and job.earlier and job.context:
        return revise_batch(lane, job.table, job.readings, schema, job.context, job.earlier)
    return clean_batch(lane, job.table, job.readings, schema, job.context, stream.version)


def read_afresh(job: Job, stream: TunedStream, labels: Labels) -> Job:
    """Return a copy of the job whose table is parsed again with this stream's schema, without any sensor history.

    Health then judges the batch by the batch's own readings alone.
    """
    readings = read_with_envelopes(job.table, stream.schema, job.messages)
    context = Sequencer().advance(stream, readings, stream.schema, labels=labels)
    return replace(job, readings=readings, context=context, schema=stream.schema)


def warm_up(workspace: Workspace) -> None:
    """Run every lane of every tuned stream on a small batch, before the first real job.

    Otherwise the first job would pay for the imports, and its time would mislead the router's estimates.
    """
    for stream in workspace.streams.values():
        warm_up_lanes(stream)


def warm_up_lanes(stream: TunedStream, *, cleans: bool = True) -> None:
    """Parse up to 100 rows of a stream's tuning sample, so that the code is loaded before the first real batch.

    If `cleans` is True, also run every lane on those rows. An untuned stream is skipped.
    """
    if stream.is_untuned:
        return
    table = read_delimited(stream.excerpt, stream.schema.names)
    table = table.take(np.arange(min(len(table), 100)))
    readings = stream.schema.read(table)
    readings.values[:1, -1] = np.nan
    if cleans:
        for lane in stream.lanes.values():
            clean_batch(lane, table, readings, stream.schema)
