"""One suite for both job queues."""

import secrets
import threading
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from cleanlane.io.record_table import RecordTable
from cleanlane.pipeline.changelog.changes import Changes
from service.broker.cluster import Cluster
from service.jobs import wire
from service.jobs.outcomes import FinishedJob, Outcome, Status, Stopwatch
from service.jobs.records import Job, Ticket
from service.queues import FramedJob
from service.queues.kafka import KafkaQueue
from service.queues.kafka_consumer import KafkaJobConsumer
from service.queues.sqlite import SqliteConsumer, SqliteQueue
from service.settings.live import LiveConfig
from service.sinks.completions import CompletionReader
from service.sinks.store import StoreSink
from service.sinks.topics import TopicSink
from service.storage.database import Database, claimed
from service.storage.results import ResultStore
from service.threads import in_background
from service.workers.heartbeat import Heartbeat
from service.workers.loop import Worker
from tests.support import until


class Rig:
    """A queue with one worker, named "w"."""

    def __init__(self, stack, config, folder, bootstrap):
        self.heard = []
        self.config = config
        self.store = ResultStore(stack.enter_context(claimed(folder)))
        if bootstrap:
            self._open_kafka(stack, Cluster(bootstrap, config))
        else:
            self._open_sqlite(folder)
        stack.enter_context(closing(self.queue))
        self._start_worker()
        stack.callback(lambda: self.consumer.close())
        until(lambda: self.consumer.take(0.05) is None and self.queue.backlogs())

    def _open_kafka(self, stack, cluster):
        cluster.create_topics(list(self.config.workspace.streams))
        producer = cluster.broker.producer()
        stack.callback(producer.close, timeout=5)
        self.queue = KafkaQueue(cluster, producer, self.store)
        self._sink = TopicSink(cluster, producer)
        self._open_consumer = lambda: KafkaJobConsumer(cluster, "w")
        reader = CompletionReader(cluster, self.store, self.heard.append, lambda _: None)
        stack.enter_context(in_background("completions", reader.run))

    def _open_sqlite(self, folder):
        woken = threading.Semaphore(0)
        workers = SimpleNamespace(names=["w"], is_running=lambda _: True, wake=lambda _: woken.release())
        self.queue = SqliteQueue(self.store, StoreSink(self.store, self.heard.append), workers)
        theirs = ResultStore(Database(folder))
        self._sink = StoreSink(theirs, self.heard.append)
        self._open_consumer = lambda: SqliteConsumer(theirs, "w", lambda seconds: woken.acquire(timeout=seconds))

    def _start_worker(self):
        self.consumer = self._open_consumer()
        self._worker = Worker("w", self.config, self.consumer, self._sink, Heartbeat(), {})

    def restart_worker(self):
        self.consumer.close()
        self._start_worker()

    def job(self, id, priority=0, stream="readings"):
        job = Job(
            Ticket(id, stream, 2, "w", "fast", priority, time.time(), time.time()), RecordTable([{"wind": 2}, {}])
        )
        return FramedJob(job, wire.encode_job(job))

    def work(self):
        return until(lambda: self._worker.take_turn(0.2)).job.ticket.id

    def status(self, id):
        return self.store.record(id).status


@pytest.fixture(params=["sqlite", "kafka"])
def rig(request, two_streams, tmp_path, monkeypatch):
    monkeypatch.setenv("CLEANLANE_KAFKA_PREFIX", "t" + secrets.token_hex(4))
    with ExitStack() as stack:
        yield Rig(
            stack, LiveConfig(two_streams), tmp_path, request.param == "kafka" and request.getfixturevalue("broker")
        )


def test_a_job_is_queued_then_done_stored_and_reported(rig):
    rig.queue.put([rig.job("a")])
    assert (rig.status("a"), rig.queue.backlogs()["w"][0], rig.store.result("a")) == ("queued", 1, None)
    assert rig.work() == "a"
    [done] = until(lambda: rig.heard)
    assert (done.ticket.id, done.worker, len(done.changes), rig.status("a")) == ("a", "w", 1, "cleaned")
    assert rig.store.result("a").changes.new.tolist() == [2]
    until(lambda: rig.consumer.take(0.05) is None and not any(rig.queue.backlogs()["w"].values()))


def test_the_most_urgent_job_goes_first_and_then_the_oldest(rig):
    for id, priority in (("a", 1), ("b", 1), ("urgent", 0), ("c", 1), ("d", 1)):
        rig.queue.put([rig.job(id, priority)])
    rig.restart_worker()
    assert [rig.work() for _ in range(5)] == ["urgent", "a", "b", "c", "d"]


def test_a_job_that_was_taken_but_not_finished_is_taken_again(rig):
    rig.queue.put([rig.job("a")])
    until(lambda: rig.consumer.take(0.2))
    rig.restart_worker()
    assert rig.work() == "a"


def test_a_job_that_cannot_be_done_fails_with_its_reason_and_keeps_its_rows(rig):
    rig.queue.put([rig.job("a", stream="gone")])
    rig.work()
    until(lambda: rig.status("a") == "failed")
    assert 'no stream "gone"' in rig.store.record("a").error
    rig.store.expire(finished_before=float("inf"), failed_before=0, max_bytes=0)
    assert rig.store.is_full
    assert rig.store.result("a").job.table.to_records() == [{"wind": 2}, {}]
    rig.store.expire(finished_before=0, failed_before=float("inf"), max_bytes=0)
    assert (rig.store.record("a"), rig.store.is_full) == (None, False)


def test_a_damaged_job_holds_up_no_other_and_tidying_takes_only_what_is_done(rig):
    rig.queue.put([FramedJob(rig.job("damaged").job, b"\x01\x00 no frame")])
    rig.queue.put([rig.job("a")])
    assert rig.work() == "a"
    until(lambda: rig.consumer.take(0.05) is None and not any(rig.queue.backlogs()["w"].values()))
    rig.queue.put([rig.job("b")])
    rig.queue.tidy()
    rig.restart_worker()
    assert rig.work() == "b"


def test_a_job_can_be_passed_on_without_a_worker(rig):
    raw = Outcome(Status.DISCARDED, None, Changes.none())
    rig.queue.pass_on(FinishedJob(*rig.job("a"), raw, None, Stopwatch()))
    until(lambda: rig.status("a") == "discarded" and rig.heard)
    assert rig.consumer.take(0.05) is None
