"""Searching a result store: for the results that are to be cleaned again, and for those to be explained."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import orjson

from cleanlane.stream_names import no_tuning
from service.jobs.outcomes import Status
from service.storage.database import BATCHES, TOPIC_RESULTS, Database
from service.storage.results import IS_OF_THE_INPUT, ResultStore, StoredResult

_LISTED_AT_ONCE = 500
_FINISHED = "status IN ('cleaned', 'discarded') AND is_delivered"


class Revision(NamedTuple):
    """One of a batch's results."""

    number: int
    status: Status
    lane: str | None
    result: StoredResult


class Due(NamedTuple):
    """A result that waits for a second pass."""

    id: str
    stream: str
    finished: float
    size: int  # in bytes


class Listed(NamedTuple):
    """A batch in the log of results, without its frames."""

    number: int
    id: str
    stream: str
    model: str | None
    received: float
    is_settled: bool  # whether it is finished, and published if it came from a topic


class Retained:
    """The finished batches of one store."""

    def __init__(self, store: ResultStore) -> None:
        self.results = store
        self._database = store.database

    def ids(self, stream: str | None = None, most: int = -1) -> list[str]:
        """The latest so many, oldest first."""
        sql = f"SELECT id FROM batches WHERE {_FINISHED} AND stream = coalesce(?, stream) ORDER BY number DESC LIMIT ?"
        return [id for (id,) in reversed(self._database.query(sql, stream, most))]

    def id_with(self, source: str) -> str | None:
        """That of the latest batch with the Kafka message of this identity."""
        sql = "SELECT id FROM jobs CROSS JOIN batches USING (number) WHERE instr(frame, ?) ORDER BY number DESC LIMIT 1"
        rows = self._database.query(sql, b'{"source":' + orjson.dumps(source))
        return rows[0][0] if rows else None

    def revisions(self, id: str) -> list[Revision]:
        """All of a batch's results, the present one last. An unknown or unfinished batch has none."""
        rows = self._database.query(
            "SELECT old.revision, old.status, old.lane, job, changes FROM batches JOIN superseded AS old USING (number)"
            " WHERE id = ?1 UNION ALL"
            " SELECT revision, status, lane, jobs.frame, changes.frame"
            " FROM batches JOIN changes USING (number) JOIN jobs USING (number) WHERE id = ?1 ORDER BY 1",
            id,
        )
        return [Revision(number, Status(status), lane, StoredResult(*frames)) for number, status, lane, *frames in rows]

    def back_to(self, stream: str, number: int, time: float) -> list[tuple[int, str]]:
        """Return the numbers and ids of the results before this number that reach up to this time, the latest first."""
        return self._database.query(
            f"SELECT number, id FROM batches INDEXED BY by_time WHERE stream = ? AND last_time >= ? AND number < ?"
            f" AND {_FINISHED} AND NOT is_copy ORDER BY number DESC",
            stream,
            time,
            number,
        )

    def after(self, input: str, number: int) -> list[Listed]:
        """Return some of an input's batches that follow this number, in order. Those that have failed are left out."""
        rows = self._database.query(
            f"SELECT number, id, stream, model, received, {_FINISHED} FROM batches NOT INDEXED WHERE {IS_OF_THE_INPUT}"
            " AND number > ?2 AND status != 'failed' AND NOT is_copy ORDER BY number LIMIT ?3",
            input,
            number,
            _LISTED_AT_ONCE,
        )
        return list(map(Listed._make, rows))

    def latest(self, stream: str, *, are_untuned: bool) -> list[tuple[float, str]]:
        """Return when each of a stream's tuned or untuned results was made into a job, and its id, the latest first."""
        return self._database.query(
            f"SELECT enqueued, id FROM batches WHERE {_FINISHED} AND NOT is_copy AND stream = ? AND (model IS ?) = ?"
            " ORDER BY number DESC",
            stream,
            no_tuning(stream),
            are_untuned,
        )

    def has_untuned(self, input: str) -> bool:
        """Return whether any of an input's results has passed without a tuning."""
        sql = "SELECT 1 FROM batches WHERE stream = ? AND model = ? LIMIT 1"
        return bool(self._database.query(sql, input, no_tuning(input)))

    def first_time(self, stream: str) -> float | None:
        """Return the time of the stream's oldest retained reading, or None if none with a time is retained."""
        sql = f"SELECT id FROM batches WHERE stream = ? AND last_time IS NOT NULL AND {_FINISHED} ORDER BY last_time"
        results = (self.results.result(id) for (id,) in self._database.query(f"{sql} LIMIT 1", stream))
        readings = next((result.job.readings for result in results if result), None)
        return None if readings is None or readings.times is None else float(readings.times.min())

    def wanting_second_pass(self) -> list[Due]:
        """Return the results that wait for a second pass, oldest first."""
        rows = self._database.query(
            "SELECT id, stream, finished, length(frame) FROM batches JOIN jobs USING (number)"
            " WHERE wants_second_pass AND is_delivered ORDER BY number"
        )
        return list(map(Due._make, rows))

    def second_passes_due(self) -> int:
        """Return how many results wait for a second pass, or are having it."""
        return self._database.query("SELECT count(*) FROM batches WHERE wants_second_pass")[0][0]

    def give_up_second_passes(self, ids: Sequence[str]) -> None:
        """Let these results stand as they are."""
        with self._database.write() as transaction:
            transaction.executemany("UPDATE batches SET wants_second_pass = 0 WHERE id = ?", [(id,) for id in ids])

    def under_other_labels(self, stream: str, digest: str) -> list[tuple[str, str]]:
        """The id and the digest of each result that is not known to agree with these labels, oldest first."""
        return self._database.query(
            f"SELECT id, labels FROM batches WHERE {_FINISHED} AND stream = ? AND labels != ? AND NOT is_copy"
            " ORDER BY number",
            stream,
            digest,
        )

    def agree_outside(self, stream: str, earlier: str, digest: str, first: float, last: float) -> None:
        """The labels of two digests differ only between these times. So the results outside them agree with both."""
        with self._database.write() as transaction:
            transaction.execute(
                f"UPDATE batches SET labels = ? WHERE {_FINISHED} AND stream = ? AND labels = ?"
                " AND (last_time < ? OR first_time > ?)",
                (digest, stream, earlier, first, last),
            )

    def agree(self, ids: Sequence[str], digest: str) -> None:
        """These results agree with the labels of this digest."""
        with self._database.write() as transaction:
            transaction.executemany("UPDATE batches SET labels = ? WHERE id = ?", [(digest, id) for id in ids])


def retained_in(folder: Path) -> list[Retained]:
    """Return the stores that a data folder has: that of HTTP batches, and that of topics."""
    layouts = (layout for layout in (BATCHES, TOPIC_RESULTS) if (folder / layout.file).exists())
    return [Retained(ResultStore(Database(folder, layout))) for layout in layouts]
