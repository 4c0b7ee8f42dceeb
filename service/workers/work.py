"""What a worker does with a job. It keeps nothing from one job to the next."""

import logging
import time

import numpy as np

from cleanlane.lane.changes import Changes
from cleanlane.lane.cleaning import clean_batch
from cleanlane.tables.delimited import read_delimited
from cleanlane.tuning.probe import probe
from cleanlane.workspace.folder import Workspace
from routing.assignment import lane_after_wait
from service.errors import UnavailableError
from service.jobs.envelopes import read_with_envelopes
from service.jobs.outcomes import Outcome, Status
from service.jobs.records import Job, JobKind
from service.settings.live import LiveConfig

log = logging.getLogger(__name__)


def perform(job: Job, config: LiveConfig, waited: float) -> Outcome:
    """Clean the batch, or run the probe. A job that cannot be done fails alone, with its reason."""
    ticket = job.ticket
    started = time.perf_counter()
    name = lane_after_wait(ticket.lane, ticket.downgrades, waited)
    try:
        stream = config.stream(ticket)
        # A job can outlast the tuning that it was queued under: its lane may be gone, and its numbers misshapen.
        lane = stream.lanes.get(name, stream.lanes["thorough"])
        readings = job.readings
        context = job.context
        if readings is None or ticket.stream_version != stream.version:
            readings = read_with_envelopes(job.table, stream.schema, job.messages)
            context = None
        if ticket.kind is not JobKind.PROBE:
            changes = clean_batch(lane, job.table, readings, stream.schema, context, stream.version)
            return Outcome(Status.CLEANED, lane.name, changes, time.perf_counter() - started)
        found = probe(stream, lane, readings, context, ticket.probe_seed)
        return Outcome(Status.CLEANED, lane.name, Changes.none(), found.seconds, planted=found.planted, left=found.left)
    except UnavailableError:
        raise  # the broker, which has the job's lanes; it is taken again
    except Exception as error:
        log.exception("batch %s failed", ticket.id)
        return Outcome.failure(name, f"{type(error).__name__}: {error}")


def warm_up(workspace: Workspace, *, cleans: bool = True) -> None:
    """Read a batch and run every lane on it, so that no real job pays for imports, or misleads an estimate."""
    for stream in workspace.streams.values():
        table = read_delimited(stream.excerpt, stream.schema.names)
        table = table.take(np.arange(min(len(table), 100)))
        readings = stream.schema.read(table)
        readings.values[:1, -1] = np.nan
        if cleans:
            for lane in stream.lanes.values():
                clean_batch(lane, table, readings, stream.schema)
