"""Feeds the log of results to its readers, the watchers, in the background so that no batch waits for them.

The fleet view tracks the state of every sensor, and the charts are those of the dashboard. Each of these two watchers
writes its output and its position in the log in one transaction. So after a kill it goes on where it stopped, and
counts nothing twice. Callbacks get the results too, such as the one that finds the faults which began in earlier
batches.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

from cleanlane.errors import WorkspaceError
from service.errors import UnavailableError
from service.jobs import wire
from service.storage.database import Database
from service.storage.unwatched import Logged, Unwatched, Watched

log = logging.getLogger(__name__)

# The time between two writes of the charts, unless someone looks. One write costs the same for many batches as for one.
_CHART_SECONDS = 5
_MOST_BYTES_HELD = 16 * 2**20
_HELD_UP_SECONDS = 5


class Watcher(Protocol):
    """The interface of something that reads each finished batch in turn, and stores what it derives from them.

    The fleet view and the charts of the dashboard are such watchers.
    """

    @property
    def database(self) -> Database: ...

    def note(self, stream: str, results: Sequence[Watched], store_position: Callable[[], None]) -> None:
        """Process some results of one stream, which come in order, and store the watcher's output.

        Call `store_position` inside the transaction that stores the output, so that the watcher's position in the log
        is committed with it.
        """
        ...


class Followed(NamedTuple):
    """A log of results to follow, with the callbacks that are given each of its results at least once."""

    results: Unwatched
    on_read: Sequence[Callable[[Sequence[Watched]], None]]


class _Reader:
    """Hands the results of one log to one watcher, and tracks that watcher's position for each stream."""

    def __init__(self, watcher: Watcher, results: Unwatched) -> None:
        self._watcher = watcher
        self._prefix = f"{results.name}:"
        last = results.last_number()  # a position beyond this number belongs to a log that has since been deleted
        rows = watcher.database.query("SELECT topic, next FROM positions")
        self._next = {name: number if number <= last + 1 else 0 for name, number in rows}

    def tell(self, results: Sequence[Watched]) -> None:
        """Hand these results to the watcher, stream by stream, and advance the watcher's stored position.

        A result that the watcher has had before is handed over too, because it may have been revised, but with `is_new`
        off. An `UnavailableError` from the watcher is raised. Any other error is logged, and those results are skipped.
        """
        by_stream = defaultdict(list)
        for result in results:
            by_stream[result.logged.stream].append(result)
        for stream, own in by_stream.items():
            name = self._prefix + stream
            first_new = self._next.get(name, 0)
            after = max(first_new, *(result.logged.number + 1 for result in own))
            marked = [one._replace(is_new=one.is_new and one.logged.number >= first_new) for one in own]
            try:
                self._watcher.note(stream, marked, partial(self._store_position, name, after))
            except UnavailableError:
                raise
            except Exception:  # a failing watcher would otherwise hold up the log for ever
                log.exception("a watcher failed on some results of %s", stream)
            self._next[name] = after

    def _store_position(self, name: str, number: int) -> None:
        with self._watcher.database.write() as transaction:
            transaction.execute("REPLACE INTO positions VALUES (?, 0, ?)", (name, number))


class _Log:
    """Reads the new results of one log of results, and hands them to the fleet view and the charts.

    The fleet view, which tracks the state of every sensor, and the callbacks get each result at once. The dashboard's
    charts get theirs from a buffer, when `write_charts` is called or the buffer is full.
    """

    def __init__(self, followed: Followed, fleet: Watcher, charts: Watcher) -> None:
        results, self._on_read = followed
        self.waiting_since: dict[str, float] = {}
        self._results = results
        self._fleet = _Reader(fleet, results)
        self._charts = _Reader(charts, results)
        self._read: set[Logged] = set()
        self._held: list[Watched] = []
        self._bytes = 0

    def read(self) -> None:
        ready, self.waiting_since = self._results.find()
        fresh = []
        for logged in (one for one in ready if one not in self._read):
            fresh.append((logged, self._decoded(logged)))
            if self._bytes > _MOST_BYTES_HELD:
                self._tell_the_fleet(fresh)
                self.write_charts()
                fresh = []
        self._tell_the_fleet(fresh)

    def write_charts(self) -> None:
        if self._read:
            try:
                self._charts.tell(self._held)
                self._results.note_watched(self._read)
            finally:  # what could not be stored is read again
                self._read, self._held, self._bytes = set(), [], 0

    def _tell_the_fleet(self, fresh: Sequence[tuple[Logged, Watched | None]]) -> None:
        results = [result for _, result in fresh if result]
        self._fleet.tell(results)
        for on_read in self._on_read:
            on_read(results)
        self._read.update(logged for logged, _ in fresh)
        self._held += results

    def _decoded(self, logged: Logged) -> Watched | None:
        if (stored := self._results.read(logged)) is None:
            return None
        self._bytes += len(stored.job_frame) + len(stored.changes_frame)
        try:
            job = wire.decode_job(stored.job_frame, with_rows=False)
            return Watched(logged, job, stored.changes, is_new=not logged.watched)
        except WorkspaceError as error:
            log.error("the watchers pass over a result of %s: %s", logged.stream, error)
            return None


class Following:
    """Keeps the sensors' tracked states and the dashboard's charts up to date with a data folder's logs of results.

    Any thread may use it.
    """

    def __init__(self, logs: Sequence[Followed], fleet: Watcher, charts: Watcher) -> None:
        self._logs = [_Log(followed, fleet, charts) for followed in logs]
        self._next_charts = 0.0
        self._lock = threading.Lock()

    def tick(self) -> None:
        """Update the sensors' tracked states from any new results, and write the dashboard's charts if that is due."""
        self._follow(writes_charts=time.monotonic() >= self._next_charts)

    def catch_up(self) -> None:
        """Bring the sensors' tracked states and the dashboard's charts up to date with the logs of results right now.

        An HTTP route that shows either of them calls this method. If the data folder cannot be written, the error is
        ignored and they stay behind.
        """
        with suppress(UnavailableError):
            self._follow(writes_charts=True)

    def held_up_streams(self) -> set[str]:
        """Return the streams whose results wait behind a batch that has been unfinished for over five seconds."""
        before = time.time() - _HELD_UP_SECONDS
        return {stream for one in self._logs for stream, since in one.waiting_since.items() if since < before}

    def _follow(self, *, writes_charts: bool) -> None:
        with self._lock:
            for one in self._logs:
                one.read()
                if writes_charts:
                    one.write_charts()
                    self._next_charts = time.monotonic() + _CHART_SECONDS
