"""Reading the log of results for the fleet view, the charts and the corrections, away from the path of a batch.

Each watcher writes its output and its position in the log in one transaction. So after a kill it goes on where it
stopped, and counts nothing twice.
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

_CHART_SECONDS = 5  # between two writes of the charts, unless someone looks. A write costs the same for many batches
_MOST_BYTES_HELD = 16 * 2**20
_HELD_UP_SECONDS = 5


class Watcher(Protocol):
    """Makes something of the results, and stores that."""

    @property
    def database(self) -> Database: ...

    def note(self, stream: str, results: Sequence[Watched], store_position: Callable[[], None]) -> None:
        """Take in some results of one stream, in order. Call `store_position` within the transaction."""
        ...


class Followed(NamedTuple):
    """A log of results, with the functions that get each of them at least once."""

    results: Unwatched
    on_read: Sequence[Callable[[Sequence[Watched]], None]]


class _Reader:
    """One watcher's place in one log."""

    def __init__(self, watcher: Watcher, results: Unwatched) -> None:
        self._watcher = watcher
        self._prefix = f"{results.name}:"
        last = results.last_number()  # a position beyond it is of a store that has been deleted since
        rows = watcher.database.query("SELECT topic, next FROM positions")
        self._next = {name: number if number <= last + 1 else 0 for name, number in rows}

    def tell(self, results: Sequence[Watched]) -> None:
        """Give the watcher these results. Those that it has had before are marked, since they may have been revised."""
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
            except Exception:  # or it would hold up the log for ever
                log.exception("a watcher failed on some results of %s", stream)
            self._next[name] = after

    def _store_position(self, name: str, number: int) -> None:
        with self._watcher.database.write() as transaction:
            transaction.execute("REPLACE INTO positions VALUES (?, 0, ?)", (name, number))


class _Log:
    """Reads one store's results. It gives each to the fleet view at once, and holds it until the charts are written."""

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
    """Follows the logs of a data folder. Any thread may use it."""

    def __init__(self, logs: Sequence[Followed], fleet: Watcher, charts: Watcher) -> None:
        self._logs = [_Log(followed, fleet, charts) for followed in logs]
        self._next_charts = 0.0
        self._lock = threading.Lock()

    def tick(self) -> None:
        """Read what is new, and write the charts if they are due."""
        self._follow(writes_charts=time.monotonic() >= self._next_charts)

    def catch_up(self) -> None:
        """Bring the watchers up to date, as far as the disk allows. A route that shows their work calls this."""
        with suppress(UnavailableError):
            self._follow(writes_charts=True)

    def held_up_streams(self) -> set[str]:
        """Return the streams whose results have long waited behind an unfinished batch."""
        before = time.time() - _HELD_UP_SECONDS
        return {stream for one in self._logs for stream, since in one.waiting_since.items() if since < before}

    def _follow(self, *, writes_charts: bool) -> None:
        with self._lock:
            for one in self._logs:
                one.read()
                if writes_charts:
                    one.write_charts()
                    self._next_charts = time.monotonic() + _CHART_SECONDS
