"""What the dashboard keeps, and the work of each second that keeps it."""

import time

import numpy as np

from cleanlane.faults import FLAG_WORDS
from service.dashboard.archive import Archive
from service.dashboard.recorder import Recorder
from service.dashboard.refusals import Refusals
from service.dashboard.results import Results
from service.dashboard.totals import Totals
from service.events import Events
from service.storage.database import Database
from service.watchers.metrics import Metrics
from service.watchers.status import ServiceStatus


class Keeper:
    """Batches only leave a note with it. The work is done in `tick`, for many at once."""

    def __init__(self, status: ServiceStatus, database: Database, metrics: Metrics, events: Events) -> None:
        self.totals = Totals(database)
        self.archive = Archive(database)
        self.refusals = Refusals(events)
        self._config = status.config
        self._database = database
        self._metrics = metrics
        self._recorder = Recorder(self.totals, status.dispatcher, status.planning, events)
        self._results = Results(events)

    def tick(self) -> None:
        """Once a second, and at the end."""
        settings = self._config.settings.service
        results = self._results.take()
        counted = [result for result in results if result.is_first]
        for stream in {result.stream for result in counted}:
            counts = np.sum([result.flag_counts() for result in counted if result.stream == stream], axis=0)
            for flag, count in zip(FLAG_WORDS, counts.tolist(), strict=True):
                self._recorder.count(f"flag:{flag}", count)
                self._metrics.count_values(stream, flag, count)
        self._recorder.tick()
        if counted:
            self.archive.count_repairs(counted)
        if results and settings.max_trace_bytes:
            self.archive.add(results)
        self.archive.expire(time.time() - settings.sensor_retention_seconds, settings.max_trace_bytes)
        self._database.checkpoint()
