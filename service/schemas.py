"""The streams' schemas in a running service: telling of their changes, and refitting for them in the background."""

import logging
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

from cleanlane.evolution.decisions import questions
from cleanlane.evolution.tracker import Tracker
from cleanlane.processes import ONE_THREAD
from cleanlane.tables.formats import Format, write_table
from cleanlane.tables.table import Table
from cleanlane.workspace.versions import Version
from service.config import LiveConfig
from service.metrics import Metrics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Running:
    process: subprocess.Popen[bytes]
    stream: str
    attempt: tuple[object, ...]


class Schemas:
    """A tracker for each stream. One refit runs at a time, in a process that yields to all others."""

    def __init__(self, config: LiveConfig, metrics: Metrics) -> None:
        self.config, self.metrics = config, metrics
        self._trackers: dict[str, Tracker] = {}
        self._lock = threading.Lock()
        self._running: _Running | None = None
        self._failed: set[tuple[object, ...]] = set()

    def tracker(self, name: str) -> Tracker:
        """The stream's, for the tuning and the settings that are in force."""
        stream = self.config.workspace.streams[name]
        with self._lock:
            if (tracker := self._trackers.get(name)) is None or tracker.ledger.stream is not stream:
                tracker = self._trackers[name] = Tracker(stream, partial(self._tell, name), gathers=True)
        return tracker

    def look_after(self) -> None:
        """Take up what has been stored by others, and keep the refits going. For one thread that lives on."""
        if self._running and (status := self._running.process.poll()) is not None:
            if status:
                log.error("%s: a refit ended with %d; its lanes stay as they were", self._running.stream, status)
                self.metrics.refits.labels(self._running.stream, "failed").inc()
                self._failed.add(self._running.attempt)
            self._running = None
        for name in self.config.workspace.streams:
            (tracker := self.tracker(name)).refresh()
            self.metrics.schema_version.labels(name).set(tracker.latest)
            self.metrics.questions.labels(name).set(len(questions(tracker.ledger.history)))
            for version in tracker.due_for_refit() if not tracker.ledger.trouble else ():
                if self._running is None and (attempt := (tracker.ledger.stream.version, version)) not in self._failed:
                    self._running = _Running(
                        self._refit(name, version, tracker.gathering.rows(version.number)), name, attempt
                    )

    def problems(self) -> list[str]:
        """What the user should see to."""
        found = []
        for name in self.config.workspace.streams:
            ledger = self.tracker(name).ledger
            found += [ledger.trouble] if ledger.trouble else []
            found += [self._question(name, str(change)) for change in questions(ledger.history)]
        return found

    def summary(self) -> list[dict[str, Any]]:
        """The versions since tuning, newest first."""
        trackers = {name: self.tracker(name) for name in self.config.workspace.streams}
        rows = [
            {
                "time": v.time,
                "stream": name,
                "version": v.number,
                "changes": [*map(str, v.changes)],
                "status": t.status(v),
            }
            for name, t in trackers.items()
            for v in t.ledger.history.versions[1:]
        ]
        return sorted(rows, key=lambda row: row["time"], reverse=True)

    def close(self) -> None:
        """End a refit. It is begun again after the next start, once there are rows."""
        if self._running:
            self._running.process.kill()
            self._running.process.wait()

    def _refit(self, name: str, version: Version, rows: Table) -> subprocess.Popen[bytes]:
        log.info("%s: refitting for schema version %d on %d rows", name, version.number, len(rows))
        command = [sys.executable, "-P", "-m", "service.refit", str(self.config.path), name, str(version.number)]
        with tempfile.TemporaryFile() as given:
            given.write(write_table(rows, Format.PARQUET))
            given.seek(0)
            return subprocess.Popen(command, stdin=given, env=os.environ | ONE_THREAD | {"LOKY_MAX_CPU_COUNT": "1"})

    def _question(self, name: str, change: str) -> str:
        place = shlex.join(["--using", str(self.config.path), "--stream", name])
        remedy = f"Settle it with: cleanlane schema confirm (or reject) {place}"
        return f"the stream {name} has a column that passes through uncleaned: {change}. {remedy}"

    def _tell(self, name: str, before: Version | None, version: Version) -> None:
        known = {str(change) for change in before.changes} if before else set()
        if news := [change for change in version.changes if str(change) not in known]:
            log.warning("%s: schema version %d: %s", name, version.number, "; ".join(map(str, news)))
        for change in news:
            self.metrics.schema_changes.labels(name, change.operation.lower()).inc()
            if change.is_doubtful:
                log.warning("%s", self._question(name, str(change)))
        if before and version.refitted_on > before.refitted_on:
            log.info("%s: schema version %d: %s", name, version.number, version.outcome)
            self.metrics.refits.labels(name, "adopted" if version.lanes != before.lanes else "no_gain").inc()
        if before and version.is_rolled_back != before.is_rolled_back:
            state = "rolled back" if version.is_rolled_back else "in force again"
            log.warning("%s: schema version %d is %s", name, version.number, state)
        if before is None and (trouble := self._trackers[name].ledger.trouble):
            log.error("%s", trouble)
