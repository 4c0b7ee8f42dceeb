"""The thread that writes streams' results into one of the users' SQL databases.

1. The thread reads the oldest results that the log of results marks as unwritten.
2. It writes the results' readings and fault episodes in one transaction.
3. It marks the results as written. Only then may they expire from the log.
4. It passes on the results that came from Kafka, which are then published and have their offsets committed.

After a crash, step 2 may be repeated. Writing the same results twice changes nothing.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.errors import CleanlaneError, WorkspaceError
from cleanlane.stream_names import is_no_tuning
from service.errors import UnavailableError
from service.jobs.envelopes import places_with_envelopes
from service.jobs.records import Job
from service.settings.live import LiveConfig
from service.sinks.delivery import Finished, to_its_output
from service.sql.connection import Connection
from service.sql.episodes import EpisodeFollower, JudgedBatch, RetunedEpisodes, follow_revised_readings
from service.sql.opening import open_database
from service.sql.rows import CleanedBatch, rows_of
from service.storage.results import ResultStore, StoredResult
from service.storage.unwritten import Unwritten, UnwrittenResult

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1  # the pause between two checks of an idle database, and after a failure
# How long results may accumulate before a write. A transaction costs the same for many results as for one.
_GATHER_SECONDS = 0.02
_SLOW_SECONDS = 10  # a transaction that takes longer is reported in `trouble`
_MICROSECOND = 1e-6


class _Decoded(NamedTuple):
    """A stored result that is decoded for the database writer: the job, and the cleaned batch to make rows from."""

    job: Job
    batch: CleanedBatch


class DatabaseWriter:
    """Copies results from the log of results into the SQL database at one URL, for all streams that use that URL.

    `run` needs a thread of its own. Any thread may call the other methods.
    """

    def __init__(self, url: str, config: LiveConfig, stores: Sequence[ResultStore]) -> None:
        self.has_backlog = False  # whether more is ready than one transaction takes
        self._url = url
        self._config = config
        self._logs = {store: Unwritten(store.database) for store in stores}
        self._connection: Connection | None = None
        self._followers: dict[tuple[ResultStore, str], EpisodeFollower] = {}
        self._retuned: dict[tuple[ResultStore, str], RetunedEpisodes] = {}
        self._failure: str | None = None
        self._last_answer = time.monotonic()
        self._held: list[Finished] = []  # the results of topics that wait for step 4
        self._lock = threading.Lock()
        self._has_news = threading.Event()

    @property
    def trouble(self) -> str | None:
        """The reason why readings are not reaching the database, or None if the database is working.

        The reason is the latest error, or that the database has not answered for 10 seconds.
        """
        if self._failure or (seconds := time.monotonic() - self._last_answer) < _SLOW_SECONDS:
            return self._failure
        return f"the database {self._url} has not answered for {seconds:.0f} s. Look for a lock, and check its load."

    def check(self) -> None:
        """Try once to connect to the database, so that a wrong configuration shows at startup.

        Raises `WorkspaceError` for a problem that waiting will not fix. A mere outage is only recorded in `trouble`.
        """
        try:
            self._connection = open_database(self._url)
        except UnavailableError as error:
            self._note_failure(error)

    def add(self, finished: Finished) -> None:
        """Wake the writer for a result that has just been stored in the log of results.

        A result from a Kafka topic is also held back from publishing until the database has it.
        """
        if finished.job.output:
            with self._lock:
                self._held.append(finished)
        self._has_news.set()

    def run(self, stopping: threading.Event) -> None:
        """Write results into the database until `stopping` is set, and reconnect and retry after any failure.

        Before returning, keep writing any backlog for up to `service.drain_seconds`.
        """
        while not stopping.is_set():
            if not self.has_backlog and self._has_news.wait(_PAUSE_SECONDS):
                time.sleep(_GATHER_SECONDS)
            self._has_news.clear()
            if not self._take_turn():
                stopping.wait(_PAUSE_SECONDS)
        deadline = time.monotonic() + self._config.settings.service.drain_seconds
        while not self._failure and self._take_turn() and self.has_backlog and time.monotonic() < deadline:
            pass
        self._disconnect()

    def _take_turn(self) -> bool:
        """Write the next unwritten results of each stream, and pass on the written Kafka results for publishing.

        Return True on success. On any error, record the error in `trouble` and return False.
        """
        streams = [name for name in self._config.workspace.streams if self._config.database_of(name) == self._url]
        try:
            written = [self._write_next(store, stream) for store in self._logs for stream in streams]
            if not streams:
                self._disconnect()
            elif not any(count for count, _ in written):
                with self._connected().transaction():  # so that a failure shows while there is nothing to write
                    pass
            self._release(streams)
        except Exception as error:
            self._note_failure(error)
            return False
        if self._failure:
            log.info("the database %s is being written again", self._url)
        self._last_answer = time.monotonic()
        self._failure = None
        self.has_backlog = any(has_more for _, has_more in written)
        return True

    def _write_next(self, store: ResultStore, stream: str) -> tuple[int, bool]:
        """Write a stream's oldest unwritten results in one transaction, and mark them as written.

        Return the number of results, and whether more are ready.
        """
        results, has_more = self._logs[store].next_of(stream)
        if not results:
            return 0, False
        self.has_backlog |= has_more
        connection = self._connected()
        new: list[_Decoded] = []
        revisions = [one for one in results if not one.is_new]

        def new_rows() -> Iterator[object]:
            """Yield the database rows of each batch that has not been written before.

            The batches are decoded lazily, so that decoding one overlaps with the database's reading of the earlier
            ones.
            """
            for one in results:
                if one.is_new and (decoded := self._decoded(one.result, one.revision)):
                    new.append(decoded)
                    yield rows_of(decoded.batch)

        with connection.transaction():
            if any(one.is_new for one in results):
                connection.write_readings(new_rows())
                follower = self._followers.setdefault((store, stream), EpisodeFollower(stream))
                follower.write(connection, filter(None, map(_judged, new)))
            self._revise(connection, revisions, self._retuned.setdefault((store, stream), RetunedEpisodes(stream)))
        self._last_answer = time.monotonic()
        self._logs[store].note_written(results)
        return len(results), has_more

    def _revise(self, connection: Connection, results: Sequence[UnwrittenResult], episodes: RetunedEpisodes) -> None:
        """Write the new revisions of batches that the database already has, and update the fault episodes to match.

        A result from before the stream's first tuning may have guessed a row's sensor, time or column name wrongly.
        Such rows are deleted, because no row of the new revision would overwrite them.
        """
        revised = [(decoded, one) for one in results if (decoded := self._decoded(one.result, one.revision))]
        if not revised:
            return
        rows = [rows_of(decoded.batch) for decoded, _ in revised]
        for new_rows, (_, one) in zip(rows, revised, strict=True):
            earlier = self._decoded(one.replaced, 1)
            if earlier and is_no_tuning(earlier.job.ticket.stream_version):
                connection.remove_readings(rows_of(earlier.batch), but_for=new_rows)
        connection.write_readings(rows, are_revisions=True)
        episodes.write(connection, filter(None, (_judged(decoded) for decoded, one in revised if one.replaced)))
        times = np.concatenate([np.asarray(decoded.batch.places.times) for decoded, _ in revised])
        follow_revised_readings(connection, episodes.stream, times.min(), times.max())

    def _decoded(self, result: StoredResult | None, revision: int) -> _Decoded | None:
        if result is None:
            return None
        try:
            job = result.job
        except WorkspaceError as error:
            log.error("a result is not written into %s: %s", self._url, error)
            return None
        schema = job.schema or self._config.schema(job.ticket)
        places = places_with_envelopes(job.table, schema, job.messages)
        batch = CleanedBatch(
            stream=job.ticket.stream,
            table=job.table,
            changes=result.changes,
            schema=schema,
            places=places._replace(times=_arrivals(job)) if places.times is None else places,
            has_own_times=places.times is not None,
            readings=job.readings_under(schema),
            sources=[message.source for message in job.messages] or [job.ticket.revises or job.ticket.id],
            revision=revision,
        )
        return _Decoded(job, batch)

    def _release(self, streams: Sequence[str]) -> None:
        """Pass on for publishing the results from Kafka topics that were waiting for the database, and are now written.

        A result whose stream no longer uses this database is passed on too.
        """
        with self._lock:
            held = list(self._held)
        places = {(job.store, job.ticket.stream) for job, _ in held if job.ticket.stream in streams}
        first_new = {(store, stream): self._logs[store].first_new(stream) for store, stream in places if store}
        waiting = []
        for finished in held:
            job = finished.job
            if job.store and job.number >= (first_new.get((job.store, job.ticket.stream)) or np.inf):
                waiting.append(finished)
            else:
                to_its_output(finished)
        with self._lock:
            self._held[: len(held)] = waiting

    def _connected(self) -> Connection:
        self._connection = self._connection or open_database(self._url)
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
        self._followers = {}
        self._retuned = {}

    def _note_failure(self, error: Exception) -> None:
        is_expected = isinstance(error, CleanlaneError)
        failure = str(error) if is_expected else f"a result cannot be written into {self._url}: {error!r}"
        if failure != self._failure:
            log.error("%s Its readings wait.", failure, exc_info=None if is_expected else error)
        self._failure = failure
        self._disconnect()


def _arrivals(job: Job) -> Floats:
    """Return an arrival time for each row of a batch that has no time column, in seconds since 1970.

    The time is the Kafka message's timestamp, or else the time at which the service received the batch. The timestamp
    is preferred because it stays the same when the message is cleaned again after a crash. The rows of one message are
    spaced a microsecond apart.
    """
    sent = [message.timestamp / 1000 if message.timestamp else job.ticket.received for message in job.messages]
    arrivals = np.round(sent or [job.ticket.received], 6)
    return arrivals if len(arrivals) > 1 else arrivals + _MICROSECOND * np.arange(len(job.table))


def _judged(decoded: _Decoded) -> JudgedBatch | None:
    """Return the health tests' judgements on a batch, with the user's verdicts applied, for tracking lasting faults.

    Return None if the job carries no such judgements.
    """
    job, batch = decoded
    if job.readings is None or job.context is None:
        return None
    judgements = job.context.episode_judgements(job.readings, batch.schema)
    if judgements is None:
        return None
    if job.readings.times is not None:
        return JudgedBatch(judgements, job.readings.times, job.readings, batch.schema)
    times = np.asarray(batch.places.times)[job.readings.first_table_rows]
    return JudgedBatch(replace(judgements, since=None), times, job.readings, batch.schema)  # `since` counts rows
