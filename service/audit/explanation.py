"""Explains the changes made to a retained batch, and checks that cleaning it again gives the same result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleanlane.errors import InputError, quoted
from cleanlane.io.table import Record, plain_numbers
from cleanlane.labels.label import Labels
from cleanlane.labels.periods import spelled
from cleanlane.pipeline.changelog.by_row import rows_that_differ
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.changelog.explanations import rule_behind
from cleanlane.pipeline.changelog.records import log_records
from cleanlane.pipeline.preparing import arrange
from cleanlane.schema.model import Schema
from cleanlane.workspace.folder import Workspace, kept_lanes
from cleanlane.workspace.state import TunedStream
from service.jobs.outcomes import Status
from service.jobs.records import Job
from service.sinks.messages import MISSING_MARK
from service.storage.retained import Retained, Revision
from service.workers.work import log_of, read_afresh

_NEIGHBOURS = 3  # how many readings are shown before a changed cell, and how many after it


@dataclass(frozen=True)
class RevisionCheck:
    """The outcome of cleaning a batch again and comparing the new change log with a stored result of that batch.

    A batch has several results, called revisions, if the service has cleaned it more than once.
    """

    revision: int
    status: Status
    lane: str | None
    model: str | None
    is_same: bool | None  # None if the batch could not be cleaned again
    remark: str


@dataclass(frozen=True)
class Explanation:
    """An account of how one batch, or one Kafka message within a batch, was cleaned.

    The account has the change log. For each revision (each result that the service has stored for the batch), it also
    says whether cleaning again gave the same result.
    """

    id: str
    batch: str
    stream: str
    rows: int
    revisions: list[RevisionCheck]  # oldest first, so the current revision is last
    # The change log. Each entry also has the `rule` behind the change, and the readings `before` and `after` the cell.
    changes: list[Record]

    @property
    def is_reproduced(self) -> bool:
        """True if cleaning the batch again reproduced every result (revision) that the service has stored for it."""
        return all(check.is_same for check in self.revisions)


class Auditor:
    """Explains the batches retained in a service's result stores, and cleans them again as a check."""

    def __init__(self, workspace: Workspace, stores: Sequence[Retained]) -> None:
        self._workspace = workspace
        self._stores = stores
        self._lanes: dict[str, TunedStream | None] = {}  # by version

    def explain(self, id: str) -> Explanation:
        """Return the explanation of one retained batch or Kafka message.

        `id` is a batch's id, or a message's identity (TOPIC:PARTITION:OFFSET). Raises `InputError` if no store has
        retained a result for that id.
        """
        source = id.partition(MISSING_MARK)[0]
        batch, revisions = self._find(source)
        latest = revisions[-1].result
        job = self._as_it_was_cleaned(latest.job, latest.changes)
        lanes = self._lanes_of(job, latest.changes)
        schema = job.schema or (lanes or self._workspace.stream(job.ticket.stream)).schema
        log = _with_readings(log_records(latest.changes, job.table, schema), job, schema)
        lane = lanes.lanes.get(revisions[-1].lane or "") if lanes else None
        log = [entry | {"rule": rule_behind(entry["step"], entry["reason"], lane)} for entry in log]
        rows = len(job.table)
        if job.ticket.is_gathered and job.messages:
            row = [message.source for message in job.messages].index(source)
            log = [entry | {"row": 0} for entry in log if entry["row"] == row]
            rows = 1
        return Explanation(id, batch, job.ticket.stream, rows, list(map(self.check, revisions)), log)

    def check(self, revision: Revision) -> RevisionCheck:
        """Clean the job of one stored result again, and return a record of whether the change log comes out the same.

        The record's `is_same` is None if the batch's job failed or could not be read, or if its tuning is no longer
        kept. A batch that was passed on raw under overload is not cleaned, and counts as the same if its change log is
        empty.
        """
        stored = revision.result.changes
        job = self._as_it_was_cleaned(revision.result.job, stored)

        def outcome(is_same: bool | None, remark: str) -> RevisionCheck:
            return RevisionCheck(revision.number, revision.status, revision.lane, stored.model or None, is_same, remark)

        if revision.status is Status.DISCARDED:
            return outcome(not len(stored), "passed on raw, under overload")
        if revision.status is Status.FAILED or revision.lane is None or job.readings is None:
            return outcome(None, "it was not cleaned. See: cleanlane dead list")
        lanes = self._lanes_of(job, stored)
        if lanes is None:
            return outcome(None, "its tuning is no longer kept. Raise keep_tunings, to keep later ones for longer")
        differing = rows_that_differ(stored, log_of(job, lanes, lanes.lane(revision.lane)), len(job.table))
        if differing:
            return outcome(False, f"cleaned again, {len(differing):,} rows differ. The first is row {min(differing)}")
        return outcome(True, "cleaned again, it is the same")

    def _find(self, id: str) -> tuple[str, list[Revision]]:
        for store in self._stores:
            if revisions := store.revisions(id):
                return id, revisions
        for store in self._stores:
            if ":" in id and (batch := store.id_with(id)) and (revisions := store.revisions(batch)):
                return batch, revisions
        raise InputError(
            f"no result of {quoted(id)} is retained here. It may be queued, have expired, or be another server's. "
            "Give a batch's id or the header cleanlane-source, and that server's data folder as --data."
        )

    def _lanes_of(self, job: Job, changes: Changes) -> TunedStream | None:
        version = changes.model or job.ticket.stream_version
        if version not in self._lanes:
            self._lanes[version] = kept_lanes(self._workspace, job.ticket.stream, version)
        lanes = self._lanes[version]
        return lanes and lanes.with_aliases(job.ticket.aliases)

    def _as_it_was_cleaned(self, job: Job, changes: Changes) -> Job:
        """Return a stored job in the form that the worker really cleaned.

        If a job's tuning was gone by the time the job ran, the worker parsed the job's table again with another tuning,
        which the stored change log `changes` names. This method parses the table in the same way. Any other job is
        returned unchanged.
        """
        if changes.model in ("", job.ticket.stream_version) or not (lanes := self._lanes_of(job, changes)):
            return job
        return read_afresh(job, lanes, Labels(job.context.labels if job.context else ()))


def _with_readings(log: list[Record], job: Job, schema: Schema) -> list[Record]:
    """Return the change log with each entry's neighbouring readings added as `before` and `after`.

    The neighbours are up to three values on each side, from the same sensor and column, as the lane was given them.
    """
    readings = job.readings
    if readings is None or not log or not schema.numbers:
        return [entry | {"before": [], "after": []} for entry in log]
    series, places = arrange(readings, schema.interval, job.context)
    key_of_row = series.timeline.key_of_row
    lines = {sent: schema.lines[ours] for ours, sent in schema.locate(job.table).items() if ours in schema.lines}

    def neighbours(entry: Record, first: int, last: int) -> list[Any]:
        row = entry["row"]
        if entry["column"] is None:
            return []
        line = lines.get(entry["column"], -1) if readings.sources is None else readings.sources.line[row]
        if line < 0:
            return []
        place = int(places[readings.row_of_table_row[row]])
        near = np.arange(max(place + first, 0), min(place + last + 1, len(series)))
        return plain_numbers(series.values[line, near[key_of_row[near] == key_of_row[place]]])

    def explained(entry: Record) -> Record:
        """Return a change log entry with its neighbouring readings, and with its key and time filled in.

        An entry can lack the key and the time if they came as a Kafka message's metadata, and not in its body.
        """
        entry = entry | {"before": neighbours(entry, -_NEIGHBOURS, -1), "after": neighbours(entry, 1, _NEIGHBOURS)}
        if entry["column"] is not None:
            row = int(readings.row_of_table_row[entry["row"]])
            entry["key"] = entry["key"] or readings.keys[readings.key_of_row[row]] or None
            entry["time"] = entry["time"] or (None if readings.times is None else spelled(readings.times[row]))
        return entry

    return list(map(explained, log))
