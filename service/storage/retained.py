"""Searches a log of results for batches that are to be cleaned again, or whose changes a user wants explained."""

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
    """One revision of a batch's result: the first cleaning, or a later redo.

    `number` is the revision's number, which counts from 1.
    """

    number: int
    status: Status
    lane: str | None
    result: StoredResult


class Due(NamedTuple):
    """A record of a finished batch that waits for a second pass on the `thorough` lane.

    `finished` is in seconds since 1970.
    """

    id: str
    stream: str
    finished: float
    size: int  # the size of the batch's stored job, in bytes


class Listed(NamedTuple):
    """A summary of one batch in the log of results, without its job or its change log.

    `model` is the version of the tuning that cleaned the batch. `received` is in seconds since 1970.
    """

    number: int
    id: str
    stream: str
    model: str | None
    received: float
    is_settled: bool  # whether it is finished, and published if it came from a topic


class Retained:
    """Searches the finished batches that one log of results still retains, and tracks which need a redo."""

    def __init__(self, store: ResultStore) -> None:
        self.results = store
        self._database = store.database

    def ids(self, stream: str | None = None, most: int = -1) -> list[str]:
        """Return the ids of the latest `most` finished batches, oldest first.

        `stream` limits the search to one stream, and a `most` of -1 means no limit. A batch from a topic counts as
        finished only once it is published.
        """
        sql = f"SELECT id FROM batches WHERE {_FINISHED} AND stream = coalesce(?, stream) ORDER BY number DESC LIMIT ?"
        return [id for (id,) in reversed(self._database.query(sql, stream, most))]

    def id_with(self, source: str) -> str | None:
        """Return the id of the latest batch that contains a given Kafka message, or None if no retained batch does.

        `source` is the message's identity, written as `topic:partition:offset`.
        """
        sql = "SELECT id FROM jobs CROSS JOIN batches USING (number) WHERE instr(frame, ?) ORDER BY number DESC LIMIT 1"
        rows = self._database.query(sql, b'{"source":' + orjson.dumps(source))
        return rows[0][0] if rows else None

    def revisions(self, id: str) -> list[Revision]:
        """Return all revisions of a batch's result, oldest first, so that the current one is last.

        The list is empty if the batch is unknown or unfinished.
        """
        rows = self._database.query(
            "SELECT old.revision, old.status, old.lane, job, changes FROM batches JOIN superseded AS old USING (number)"
            " WHERE id = ?1 UNION ALL"
            " SELECT revision, status, lane, jobs.frame, changes.frame"
            " FROM batches JOIN changes USING (number) JOIN jobs USING (number) WHERE id = ?1 ORDER BY 1",
            id,
        )
        return [Revision(number, Status(status), lane, StoredResult(*frames)) for number, status, lane, *frames in rows]

    def back_to(self, stream: str, number: int, time: float) -> list[tuple[int, str]]:
        """Return the number and the id of each earlier finished batch of a stream, back to a given time.

        A batch is listed if its number is below `number`, and its last reading is at `time` or later. `time` is in
        seconds since 1970. The latest batch comes first.
        """
        return self._database.query(
            f"SELECT number, id FROM batches INDEXED BY by_time WHERE stream = ? AND last_time >= ? AND number < ?"
            f" AND {_FINISHED} AND NOT is_copy ORDER BY number DESC",
            stream,
            time,
            number,
        )

    def after(self, input: str, number: int) -> list[Listed]:
        """Return up to 500 of an input's batches whose numbers are above `number`, in order.

        An input is a topic or an HTTP feed, and the batches of all its kinds of device are included. Failed batches are
        left out, and so are duplicates: results that another `serve` owns, and those whose messages are being read
        again.
        """
        rows = self._database.query(
            f"SELECT number, id, stream, model, received, {_FINISHED} FROM batches NOT INDEXED WHERE {IS_OF_THE_INPUT}"
            " AND number > ?2 AND status != 'failed' AND NOT is_copy ORDER BY number LIMIT ?3",
            input,
            number,
            _LISTED_AT_ONCE,
        )
        return list(map(Listed._make, rows))

    def latest(self, stream: str, *, are_untuned: bool) -> list[tuple[float, str]]:
        """Return a stream's finished batches, each as the time when it was queued and its id, the latest first.

        With `are_untuned`, only the batches that passed through uncleaned, for lack of a tuning, are listed. Otherwise
        only the others are. The times are in seconds since 1970.
        """
        return self._database.query(
            f"SELECT enqueued, id FROM batches WHERE {_FINISHED} AND NOT is_copy AND stream = ? AND (model IS ?) = ?"
            " ORDER BY number DESC",
            stream,
            no_tuning(stream),
            are_untuned,
        )

    def has_untuned(self, input: str) -> bool:
        """Return whether any retained batch of an input has passed through uncleaned, because no tuning covered it."""
        sql = "SELECT 1 FROM batches WHERE stream = ? AND model = ? LIMIT 1"
        return bool(self._database.query(sql, input, no_tuning(input)))

    def first_time(self, stream: str) -> float | None:
        """Return the time at which a stream's retained readings begin, in seconds since 1970.

        That is the first time in the finished batch whose readings end earliest. Returns None if no reading with a time
        is retained.
        """
        sql = f"SELECT id FROM batches WHERE stream = ? AND last_time IS NOT NULL AND {_FINISHED} ORDER BY last_time"
        results = (self.results.result(id) for (id,) in self._database.query(f"{sql} LIMIT 1", stream))
        readings = next((result.job.readings for result in results if result), None)
        return None if readings is None or readings.times is None else float(readings.times.min())

    def wanting_second_pass(self) -> list[Due]:
        """Return the finished batches that wait for a second pass on `thorough`, oldest first.

        A batch from a topic is listed only once its first result is published.
        """
        rows = self._database.query(
            "SELECT id, stream, finished, length(frame) FROM batches JOIN jobs USING (number)"
            " WHERE wants_second_pass AND is_delivered ORDER BY number"
        )
        return list(map(Due._make, rows))

    def second_passes_due(self) -> int:
        """Return how many batches wait for a second pass on `thorough`, or are having one now."""
        return self._database.query("SELECT count(*) FROM batches WHERE wants_second_pass")[0][0]

    def give_up_second_passes(self, ids: Sequence[str]) -> None:
        """Cancel the second cleaning, on `thorough`, of the batches with these ids, so that their results stand."""
        with self._database.write() as transaction:
            transaction.executemany("UPDATE batches SET wants_second_pass = 0 WHERE id = ?", [(id,) for id in ids])

    def under_other_labels(self, stream: str, digest: str) -> list[tuple[str, str]]:
        """Return a stream's finished batches that may be outdated under a given set of labels (the user's verdicts).

        `digest` is the hash of that set. Each batch is given as its id and the hash of the other labels under which its
        result is known to be right. The oldest batch comes first.
        """
        return self._database.query(
            f"SELECT id, labels FROM batches WHERE {_FINISHED} AND stream = ? AND labels != ? AND NOT is_copy"
            " ORDER BY number",
            stream,
            digest,
        )

    def agree_outside(self, stream: str, earlier: str, digest: str, first: float, last: float) -> None:
        """Record that a stream's results outside a period stay right under new labels (the user's verdicts).

        Those results then need not be cleaned again. `earlier` and `digest` are the hashes of the old and the new
        labels, which must differ only between the times `first` and `last`. Those times are in seconds since 1970. Each
        result under the old labels that lies wholly outside the period gets the new hash.
        """
        with self._database.write() as transaction:
            transaction.execute(
                f"UPDATE batches SET labels = ? WHERE {_FINISHED} AND stream = ? AND labels = ?"
                " AND (last_time < ? OR first_time > ?)",
                (digest, stream, earlier, first, last),
            )

    def agree(self, ids: Sequence[str], digest: str) -> None:
        """Record that these batches' results stay right under the labels (the user's verdicts) whose hash is `digest`.

        The batches then need not be cleaned again for those labels.
        """
        with self._database.write() as transaction:
            transaction.executemany("UPDATE batches SET labels = ? WHERE id = ?", [(digest, id) for id in ids])


def retained_in(folder: Path) -> list[Retained]:
    """Open and return the logs of results that exist in a data folder.

    The log for HTTP batches comes first, and then the log for Kafka topics.
    """
    layouts = (layout for layout in (BATCHES, TOPIC_RESULTS) if (folder / layout.file).exists())
    return [Retained(ResultStore(Database(folder, layout))) for layout in layouts]
