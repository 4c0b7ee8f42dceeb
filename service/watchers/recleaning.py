"""Finds the retained results that are to be cleaned again with a new tuning, and builds their jobs.

Two kinds of result are due. The first passed through uncleaned for lack of a tuning, and its kind of device now has
one. The second was cleaned with an older tuning, but was received within or after the sample from which `serve --learn`
has made a new one.

The results are walked through in order, with a sensor state that is separate from the live one. The log of results
shows which are due, so after a kill the walk goes on with those that are left.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace

from cleanlane.errors import CleanlaneError
from cleanlane.evolution.sorting import Sorter
from cleanlane.evolution.tracker import Tracker
from cleanlane.io.record_table import RecordTable
from cleanlane.sequencer import Sequencer
from cleanlane.stream_names import input_of, is_no_tuning
from cleanlane.workspace.folder import Workspace
from cleanlane.workspace.learned import Learned
from service.intake.owner import IntakeParts
from service.jobs.envelopes import read_with_envelopes, sensors_by_row
from service.jobs.records import Job
from service.storage.retained import Listed, Retained

log = logging.getLogger(__name__)


class Recleaning:
    """Walks through one input's retained results in order, and builds jobs to clean them with a new tuning.

    It covers one log of results. Only the thread that sends the redos may use it, except for `is_busy`.
    """

    def __init__(self, parts: IntakeParts, store: Retained, input: str) -> None:
        self._parts = parts
        self._store = store
        self._input = input
        self._is_caught_up = False
        self._versions: list[str] = []  # the versions of the tunings that the walk began under
        self._last_number = 0  # the number of the last result that the walk has passed
        self._begin(parts.config.workspace)

    @property
    def is_busy(self) -> bool:
        """True if any of the input's results may still have to be cleaned again with a new tuning.

        Any thread may read this property.
        """
        return not self._is_caught_up or self._versions != self._versions_in(self._parts.config.workspace)

    def next_jobs(self) -> Iterator[tuple[str, Job]]:
        """Yield the id of each result that is now due to be cleaned with a new tuning, with the job that does so.

        The walk continues where the last call stopped, and starts again if the input's tunings have changed. It pauses
        at a batch that is still unfinished or unpublished.
        """
        if self._versions != self._versions_in(workspace := self._parts.config.workspace):
            self._is_caught_up = False
            self._begin(workspace)
        while listed := self._store.after(self._input, self._last_number):
            for result in listed:
                if not result.is_settled:  # it will come under a tuning that is in force, or be listed again
                    self._is_caught_up = not self._is_due(result)
                    return
                self._last_number = result.number
                if self._is_due(result) and (job := self._job_for(result)):
                    self._is_caught_up = False
                    yield result.id, job
        self._is_caught_up = True

    def _versions_in(self, workspace: Workspace) -> list[str]:
        return [stream.version for stream in workspace.tuned_streams_of(self._input).values()]

    def _begin(self, workspace: Workspace) -> None:
        streams = workspace.tuned_streams_of(self._input)
        self._sorter = Sorter({name: Tracker(one, stores=False) for name, one in streams.items()}, is_learning=True)
        self._sequencers = {name: Sequencer(self._parts.config.settings.limits.max_state_bytes) for name in streams}
        self._holds_from = {name: one.holds_from for name in streams if (one := Learned.read(streams[name].folder))}
        self._last_number = 0
        self._versions = self._versions_in(workspace)

    def _is_due(self, result: Listed) -> bool:
        if is_no_tuning(result.model):
            return bool(self._versions)
        is_learned_from = result.received >= self._holds_from.get(result.stream, float("inf"))
        return is_learned_from and result.model not in (None, *self._parts.schemas.lanes_in_use(result.stream))

    def _job_for(self, listed: Listed) -> Job | None:
        """Return the job that cleans a listed batch again with its stream's new tuning.

        Returns None if the result has expired, if its rows do not all belong to one tuned kind of device, or if they
        cannot be read under the new tuning.
        """
        try:
            result = self._store.results.result(listed.id)
            return self._under_its_tuning(result.job) if result else None
        except CleanlaneError as error:
            log.warning("%s is not cleaned with the new tuning, and its result stands: %s", listed.id, error)
            return None

    def _under_its_tuning(self, job: Job) -> Job | None:
        ticket = job.ticket
        table = RecordTable(job.table.records) if isinstance(job.table, RecordTable) else job.table
        name: str | None = ticket.stream
        if is_no_tuning(ticket.stream_version):
            (name, table, _), *others = self._sorter.pieces(table, lambda: sensors_by_row(job.messages, ticket.rows))
            name = None if others else name
        if name is None or input_of(name) != self._input:
            return None
        adaptation, table = self._sorter.trackers[name].adapt(
            table, is_gathered=ticket.is_gathered, may_be_foreign=False
        )
        table.skipped = job.table.skipped
        stream = adaptation.stream
        readings = read_with_envelopes(table, stream.schema, job.messages)
        most_bytes = self._parts.config.settings.service.max_history_bytes
        labels = self._parts.labels.of(name)
        context = self._sequencers[name].advance(adaptation.lanes, readings, stream.schema, most_bytes, labels)
        first_time, last_time = context.period_with(readings)
        ticket = replace(
            ticket,
            stream=name,
            stream_version=stream.version,
            schema_version=adaptation.version.number,
            aliases=stream.schema.aliases,
            first_time=first_time,
            last_time=last_time,
        )
        return Job(
            ticket,
            table,
            readings,
            context.last(stream.lanes["thorough"].history_for(stream.schema)),
            job.messages,
            stream.schema,
        )
