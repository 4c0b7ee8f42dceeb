"""The far end of the sink on Kafka: every `serve` reads the completions of HTTP batches, and stores their results."""

import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

from kafka import TopicPartition

from cleanlane.errors import WorkspaceError
from service.broker.cluster import Cluster
from service.broker.pieces import whole
from service.jobs import frames, wire
from service.jobs.outcomes import Completion
from service.jobs.records import Destination
from service.storage.results import ResultStore

log = logging.getLogger(__name__)

_POLL_MS = 250
_GATHER_SECONDS = 0.04


class CompletionReader:
    """It goes on where its data folder left off, so it gets the results that came while `serve` was down."""

    def __init__(
        self,
        cluster: Cluster,
        store: ResultStore,
        on_completion: Callable[[Completion], None],
        on_peer_report: Callable[[bytes], None],
    ) -> None:
        """The control topic is read along, from its end, which saves a connection and a thread."""
        self._cluster = cluster
        self._store = store
        self._on_completion = on_completion
        self._on_peer_report = on_peer_report
        self._done = TopicPartition(cluster.names.own("done"), 0)
        self._control = TopicPartition(cluster.names.own("control"), 0)
        self._consumer = cluster.broker.reader()
        with cluster.broker.reaching():
            self._resume()

    def run(self, stopping: threading.Event) -> None:
        """Read until told to stop."""
        while not stopping.is_set():
            try:
                fetched = self._consumer.poll(_POLL_MS)
                records = fetched.get(self._done, [])
                is_awaited = bool(records) and self._take_in(records)
                for report in fetched.get(self._control, []):
                    self._on_peer_report(report.value)
                if records and not is_awaited:  # a fetch costs the same for many
                    stopping.wait(_GATHER_SECONDS)
            except Exception as error:
                log.warning("cannot follow the workers' completions, and trying again: %s", error)
                stopping.wait(1)
        self._consumer.close(timeout_ms=5000)

    def _resume(self) -> None:
        partitions = [self._done, self._control]
        self._consumer.assign(partitions)
        ends = self._consumer.end_offsets(partitions)
        with self._store.database.write(flushed=True) as transaction:
            transaction.execute("INSERT OR IGNORE INTO positions VALUES (?, ?)", (self._done.topic, ends[self._done]))
        [(position,)] = self._store.database.query("SELECT next FROM positions WHERE topic = ?", self._done.topic)
        self._consumer.seek(self._done, position)
        self._consumer.seek(self._control, ends[self._control])

    def _take_in(self, records: list[Any]) -> bool:
        """Returns whether a client may be waiting for one of them."""
        try:
            completions = list(self._decoded(records))
            stored = [(done, job) for done, job in completions if done.ticket.destination is Destination.STORE]
            with self._store.database.write() as transaction:
                for done, job in stored:
                    self._store.finish(done, job)
                sql = "UPDATE positions SET next = ? WHERE topic = ?"
                transaction.execute(sql, (records[-1].offset + 1, self._done.topic))
        except Exception:
            self._consumer.seek(self._done, records[0].offset)
            raise
        for done, _ in completions:
            self._on_completion(done)
        return bool(stored)

    def _decoded(self, records: list[Any]) -> Iterator[tuple[Completion, bytes | None]]:
        for record in records:
            try:
                yield wire.decode_completion(whole(self._cluster, record.value))
            except (WorkspaceError, *frames.DAMAGE) as error:
                log.error("passing over offset %d of %s: %s", record.offset, record.topic, error)
