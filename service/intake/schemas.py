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
    process: subprocess.Popen[bytes]
    stream: str
    subject: tuple[str, Version]  # the tuning, and the schema version


class Schemas:
    """A tracker for each stream. One refit runs at a time, in a process that yields to all others."""

    def __init__(self, config: LiveConfig, events: Events) -> None:
        self._config = config
        self._events = events
        self._trackers: dict[str, Tracker] = {}
        self._earlier: dict[str, Tracker | None] = {}  # by tuning; None for one that is no longer kept
        self._sorters: dict[
            str, tuple[Workspace, Sorter, Untuned]
        ] = {}  # by input, with the workspace that they are of
        self._lock = threading.Lock()
        self._running: _Refit | None = None
        self._failed: set[tuple[str, Version]] = set()

    def tracker(self, name: str, tuning: str = "") -> Tracker:
        """Return the stream's tracker, for the tuning and the settings that are in force.

        A batch that is read again may name an earlier `tuning`. If that is still kept, a tracker for it is returned.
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
        """Return what sorts an input's rows among its streams, as they are tuned now."""
        return self._of_input(input)[1]

    def untuned(self, input: str) -> Untuned:
        """Return what reads those of an input's rows that are of no tuned stream."""
        return self._of_input(input)[2]

    def _of_input(self, input: str) -> tuple[Workspace, Sorter, Untuned]:
        workspace = self._config.workspace
        if input not in self._sorters or self._sorters[input][0] is not workspace:
            trackers = {name: self.tracker(name) for name in workspace.tuned_streams_of(input)}
            sorter = Sorter(trackers, is_learning=self._config.settings.service.learn)
            self._sorters[input] = workspace, sorter, Untuned(workspace.stream(input))
        return self._sorters[input]

    def lanes_in_use(self, name: str) -> set[str]:
        """The versions of the stream's tuning, and of the refits that its schema versions name."""
        store = self.tracker(name).store
        return {store.stream.version, *(version.lanes for version in store.history.versions if version.lanes)}

    def changed_columns(self, job: Job) -> tuple[set[str], set[str]]:
        """Return the columns of a job's lanes that its schema version has deleted, and those that the lanes lack."""
        ticket = job.ticket
        is_in_use = ticket.schema_version > 1 and ticket.stream_version in self.lanes_in_use(ticket.stream)
        version = self.tracker(ticket.stream).store.history.get(ticket.schema_version) if is_in_use else None
        if version is None or job.schema is None:
            return set(), set()
        sent, known = set(version.columns.values()), set(job.schema.names)
        return known - sent, sent - known

    def refresh(self) -> None:
        """Take up what has been stored by others, and keep the refits going. For one thread that lives on."""
        if self._running and self._running.process.poll() is not None:
            self._note_end(self._running)
            self._running = None
        for name in self._config.workspace.streams:
            tracker = self.tracker(name)
            tracker.refresh()
            if self._running is None and not tracker.store.trouble:
                self._running = self._start_refit(name, tracker)

    def problems(self) -> list[str]:
        """What the user should see to."""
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
        """The versions since tuning, newest first."""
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
        """End a refit. It is begun again after the next start, once there are rows."""
        if self._running:
            self._running.process.kill()
            self._running.process.wait()

    def _start_refit(self, name: str, tracker: Tracker) -> _Refit | None:
        """For the first version that is due, unless a refit for it has failed."""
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
        """One that ended well has stored its result, which the tracker finds."""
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
