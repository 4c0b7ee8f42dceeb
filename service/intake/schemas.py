"""Follows the streams' schemas in a running service, reports their changes, and refits lanes in the background."""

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

from cleanlane.errors import quoted
from cleanlane.evolution.decisions import questions
from cleanlane.evolution.sorting import Sorter
from cleanlane.evolution.tracker import Tracker
from cleanlane.evolution.untuned import Untuned
from cleanlane.io.formats import Format, write_table
from cleanlane.io.table import Table
from cleanlane.processes import ONE_THREAD
from cleanlane.workspace.folder import Workspace
from cleanlane.workspace.versions import Version
from service.events import Events, RefitEnd, SchemaChange
from service.jobs.records import Job
from service.settings.live import LiveConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Refit:
    """A running refit: its subprocess, its stream, and the tuning and schema version that it is for."""

    process: subprocess.Popen[bytes]
    stream: str
    subject: tuple[str, Version]  # the tuning, and the schema version


class Schemas:
    """Follows the changes in each stream's columns, and has the stream's lanes fitted again when a change needs that.

    Each stream has a `Tracker`, which matches every batch to a schema version (one set of column names). Fitting the
    lanes again is called a refit. Only one refit runs at a time, in a subprocess with the lowest CPU priority.
    """

    def __init__(self, config: LiveConfig, events: Events) -> None:
        self._config = config
        self._events = events
        self._trackers: dict[str, Tracker] = {}
        self._earlier: dict[str, Tracker | None] = {}  # by tuning; None for one that is no longer kept
        # By input, the sorter and the reader of untuned rows, with the workspace that they were made from.
        self._sorters: dict[str, tuple[Workspace, Sorter, Untuned]] = {}
        self._lock = threading.Lock()
        self._running: _Refit | None = None
        self._failed: set[tuple[str, Version]] = set()

    def tracker(self, name: str, tuning: str = "") -> Tracker:
        """Return the named stream's `Tracker`, which matches each batch to a schema version (one set of column names).

        The tracker is normally for the current tuning and settings. A batch that is read again may name the earlier
        `tuning` that first accepted it. If that tuning is still kept, return a tracker for that tuning instead.
        """
        stream = self._config.workspace.stream(name)
        with self._lock:
            if tuning not in ("", stream.version):
                if tuning not in self._earlier:
                    kept = self._config.lanes(name, tuning)
                    self._earlier[tuning] = Tracker(kept, stores=False) if kept.version == tuning else None
                if earlier := self._earlier[tuning]:
                    return earlier
            tracker = self._trackers.get(name)
            if tracker is None or tracker.store.stream is not stream:
                tracker = Tracker(stream, partial(self._announce, name), gathers=True)
                self._trackers[name] = tracker
        return tracker

    def sorter(self, input: str) -> Sorter:
        """Return the `Sorter` that splits an input's rows by kind of device, among the streams that are tuned now."""
        return self._of_input(input)[1]

    def untuned(self, input: str) -> Untuned:
        """Return the object that guesses a schema for those of an input's rows that belong to no tuned stream.

        Under a guessed schema, values can be flagged but are not repaired.
        """
        return self._of_input(input)[2]

    def _of_input(self, input: str) -> tuple[Workspace, Sorter, Untuned]:
        workspace = self._config.workspace
        if input not in self._sorters or self._sorters[input][0] is not workspace:
            trackers = {name: self.tracker(name) for name in workspace.tuned_streams_of(input)}
            sorter = Sorter(trackers, is_learning=self._config.settings.service.learn)
            self._sorters[input] = workspace, sorter, Untuned(workspace.stream(input))
        return self._sorters[input]

    def lanes_in_use(self, name: str) -> set[str]:
        """Return the version ids of all the sets of fitted lanes that a stream's new batches can be cleaned with.

        One set is that of the current tuning. The others were fitted again after the stream's columns changed, and are
        each named by a schema version (one set of column names) of the stream.
        """
        store = self.tracker(name).store
        return {store.stream.version, *(version.lanes for version in store.history.versions if version.lanes)}

    def changed_columns(self, job: Job) -> tuple[set[str], set[str]]:
        """Return the columns that a job's lanes know but that are no longer sent, and those sent but unknown to them.

        Both results are sets of names. Both are empty if the job has the stream's first schema version (its original
        set of columns), or if the job's lanes are no longer in use.
        """
        ticket = job.ticket
        is_in_use = ticket.schema_version > 1 and ticket.stream_version in self.lanes_in_use(ticket.stream)
        version = self.tracker(ticket.stream).store.history.get(ticket.schema_version) if is_in_use else None
        if version is None or job.schema is None:
            return set(), set()
        sent, known = set(version.columns.values()), set(job.schema.names)
        return known - sent, sent - known

    def refresh(self) -> None:
        """Load the schema versions that other processes have stored, and start the next refit if none is running.

        Call this method from a single long-lived thread.
        """
        if self._running and self._running.process.poll() is not None:
            self._note_end(self._running)
            self._running = None
        for name in self._config.workspace.streams:
            tracker = self.tracker(name)
            tracker.refresh()
            if self._running is None and not tracker.store.trouble:
                self._running = self._start_refit(name, tracker)

    def problems(self) -> list[str]:
        """Return a message for each schema problem that the user should act on.

        The problems are trouble with the stored schema versions, columns that may have been renamed and that the user
        must confirm or reject, and columns that pass through uncleaned.
        """
        found = []
        for name in self._config.workspace.streams:
            tracker = self.tracker(name)
            store = tracker.store
            if store.trouble:
                found.append(store.trouble)
            found += [self._question(name, str(change)) for change in questions(store.history)]
            latest = store.history.get(tracker.latest)
            if latest and (uncleaned := tracker.uncleaned(latest)):
                is_due = tracker.awaits_first_refit(latest)
                remedy = "A refit will learn from the next rows." if is_due else "To have that cleaned, tune again."
                found.append(
                    f"the stream {name} passes {', '.join(map(quoted, uncleaned))} through uncleaned. {remedy}"
                )
        return found

    def summary(self) -> list[dict[str, Any]]:
        """Return a dictionary for each change of columns that any stream has had after it was tuned, newest first.

        Each dictionary describes one schema version, and has the keys `time`, `stream`, `version`, `changes` and
        `status`.
        """
        trackers = {name: self.tracker(name) for name in self._config.workspace.streams}
        rows: list[dict[str, Any]] = [
            {
                "time": version.time,
                "stream": name,
                "version": version.number,
                "changes": [str(change) for change in version.changes],
                "status": tracker.status(version),
            }
            for name, tracker in trackers.items()
            for version in tracker.store.history.versions[1:]
        ]
        return sorted(rows, key=lambda row: row["time"], reverse=True)

    def close(self) -> None:
        """Kill the refit that is running, if any.

        The refit begins again after the service's next start, once enough rows have arrived.
        """
        if self._running:
            self._running.process.kill()
            self._running.process.wait()

    def _start_refit(self, name: str, tracker: Tracker) -> _Refit | None:
        """Start and return a refit for the stream's first schema version that needs one, or return None.

        A schema version whose refit has already failed under the current tuning is skipped.
        """
        for version in tracker.due_for_refit():
            subject = tracker.store.stream.version, version
            if subject not in self._failed:
                return _Refit(self._launch(name, version, tracker.gathering.rows(version.number)), name, subject)
        return None

    def _launch(self, name: str, version: Version, rows: Table) -> subprocess.Popen[bytes]:
        log.info("%s: refitting for schema version %d on %d rows", name, version.number, len(rows))
        arguments = [str(self._config.path), name, str(version.number)]
        command = [sys.executable, "-P", "-m", "service.intake.refit", *arguments]
        with tempfile.TemporaryFile() as given:
            given.write(write_table(rows, Format.PARQUET))
            given.seek(0)
            return subprocess.Popen(command, stdin=given, env=os.environ | ONE_THREAD | {"LOKY_MAX_CPU_COUNT": "1"})

    def _note_end(self, refit: _Refit) -> None:
        """Report a refit whose process has failed, and remember not to try it again.

        A successful refit needs nothing here. Its process has stored the result in the workspace, where the tracker
        finds it.
        """
        if status := refit.process.returncode:
            log.error("%s: a refit ended with %d; its lanes stay as they were", refit.stream, status)
            self._events.refit_ended.publish(RefitEnd(refit.stream, "failed"))
            self._failed.add(refit.subject)

    def _question(self, name: str, change: str) -> str:
        place = shlex.join(["--using", str(self._config.path), "--stream", name])
        remedy = f"Settle it with: cleanlane schema confirm (or reject) {place}"
        return f"the stream {name} has a column that passes through uncleaned: {change}. {remedy}"

    def _announce(self, name: str, before: Version | None, version: Version) -> None:
        known = {str(change) for change in before.changes} if before else set()
        if news := [change for change in version.changes if str(change) not in known]:
            log.warning("%s: schema version %d: %s", name, version.number, "; ".join(map(str, news)))
        for change in news:
            self._events.schema_changed.publish(SchemaChange(name, change))
            if change.is_doubtful:
                log.warning("%s", self._question(name, str(change)))
        if before and version.refitted_on > before.refitted_on:
            log.info("%s: schema version %d: %s", name, version.number, version.outcome)
            self._events.refit_ended.publish(RefitEnd(name, "adopted" if version.lanes != before.lanes else "no_gain"))
        if before and version.is_rolled_back != before.is_rolled_back:
            state = "rolled back" if version.is_rolled_back else "in force again"
            log.warning("%s: schema version %d is %s", name, version.number, state)
        if before is None and (trouble := self._trackers[name].store.trouble):
            log.error("%s", trouble)
