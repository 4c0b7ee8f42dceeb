"""Stores what the dashboard shows: the sensors' readings, and counts of what the service did in each second."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from cleanlane.faults import FLAG_WORDS
from service.dashboard.archive import Archive
from service.dashboard.recorder import Recorder
from service.dashboard.refusals import Refusals
from service.dashboard.results import ShownBatch
from service.dashboard.totals import RunningTotals
from service.events import Events
from service.intake.schemas import Schemas
from service.jobs.outcomes import Status
from service.storage.database import Database
from service.storage.unwatched import Watched
from service.watchers.metrics import Metrics
from service.watchers.status import ServiceStatus


class Keeper:
    """Reads the results of finished batches, and stores the readings, flag counts and repair counts for the dashboard.

    The keeper also counts the service's events, such as finished and refused batches, and stores those counts once a
    second.
    """

    def __init__(
        self, status: ServiceStatus, schemas: Schemas, database: Database, metrics: Metrics, events: Events
    ) -> None:
        self.totals = RunningTotals(database)
        self.archive = Archive(database)
        self.refusals = Refusals(events)
        self._config = status.config
        self._schemas = schemas
        self.database = database
        self._metrics = metrics
        self._recorder = Recorder(self.totals, status.dispatcher, status.planning, events)

    def note(self, stream: str, results: Sequence[Watched], store_position: Callable[[], None]) -> None:
        """Store the readings of a stream's next finished batches, and count their flags and repairs.

        A batch that has been cleaned again is not counted a second time. `store_position` is called in the same
        transaction, to record how far the service's log of finished batches has been read.
        """
        charted = [(int(watched.logged.finished), result) for watched in results if (result := ShownBatch.of(watched))]
        flags: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by the second in which they finished
        for second, result in charted:
            if result.is_first:
                flags[second].update(dict(zip(FLAG_WORDS, result.flag_counts().tolist(), strict=True)))
        for logged, job, _, is_new in results:
            _, passed_through = self._schemas.changed_columns(job)
            if is_new and passed_through and logged.status is not Status.FAILED:
                flags[int(logged.finished)]["unchecked"] += len(passed_through) * job.ticket.rows
        with self.database.write():
            for second, counts in flags.items():
                self.totals.add(second, {f"flag:{flag}": count for flag, count in counts.items()})
            self.archive.count_repairs([result for _, result in charted if result.is_first])
            if self._config.settings.service.max_trace_bytes:
                self.archive.add([result for _, result in charted])
            store_position()
        for counts in flags.values():
            for flag, count in counts.items():
                self._metrics.count_values(stream, flag, count)

    def tick(self) -> None:
        """Store the counts of the second that has just ended, and delete expired readings.

        Stored readings expire when they pass the retention time, or when they exceed `max_trace_bytes`.
        """
        settings = self._config.settings.service
        self._recorder.tick()
        self.archive.expire(time.time() - settings.sensor_retention_seconds, settings.max_trace_bytes)
        self.database.checkpoint()
