"""One suite for both job queues."""

import secrets
import socket
import threading
import time
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from types import SimpleNamespace

import pytest

from cleanlane.lane.changes import Changes
from cleanlane.tables.records import RecordTable
from service import wire
from service.config import LiveConfig
from service.database import Database, claimed
from service.jobs import Job, Outcome, Status, Ticket
from service.results import ResultStore
from service.transports.embedded import EmbeddedQueue, EmbeddedSource
from service.transports.kafka.cluster import Cluster
from service.transports.kafka.queue import KafkaQueue
from service.transports.kafka.source import KafkaSource
from service.workers.link import Link
from service.workers.work import perform
from tests.support import until


class Rig:
    """A queue with one worker, named "w"."""

    def __init__(self, stack, config, folder, bootstrap):
        self.heard, self.config, self.store = [], config, ResultStore(stack.enter_context(claimed(folder)))
        if bootstrap:
            cluster = Cluster(bootstrap, config)
            cluster.create_topics(["readings"])
            self.open_source = lambda: KafkaSource(cluster, "w")
            self.queue = KafkaQueue(cluster, self.store, self.heard.append)
        else:
            ours, theirs = (Connection(end.detach()) for end in socket.socketpair())
            threading.Thread(target=self._listen, args=(ours,), daemon=True).start()
            stack.callback(theirs.close)
            self.open_source = lambda: EmbeddedSource(Database(folder), "w", Link(theirs))
            workers = SimpleNamespace(names=["w"], is_down=lambda _: False, wake=lambda _: ours.send_bytes(b"!"))
            self.queue = EmbeddedQueue(self.store, workers, self.heard.append)
        stack.enter_context(closing(self.queue))
        self.source = self.open_source()
        stack.callback(lambda: self.source.close())
        until(lambda: self.source.take(0.05) is None and self.queue.backlogs())

    def _listen(self, connection):
        with connection, pytest.raises((EOFError, OSError)):
            while True:
                self.heard.append(wire.decode_completion(connection.recv_bytes())[0])

    def job(self, id, priority=0, stream="readings"):
        job = Job(
            Ticket(id, stream, 2, "w", "fast", priority, time.time(), time.time()), RecordTable([{"wind": 2}, {}])
        )
        return job, wire.encode_job(job)

    def work(self):
        job, stopwatch = until(lambda: self.source.take(0.2))
        self.source.finish(job, perform(job, self.config, 0), stopwatch)
        return job.ticket.id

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
    until(lambda: not any(rig.queue.backlogs()["w"].values()))


def test_the_most_urgent_job_goes_first_and_then_the_oldest(rig):
    for id, priority in (("a", 1), ("b", 1), ("urgent", 0), ("c", 1), ("d", 1)):
        rig.queue.put([rig.job(id, priority)])
    rig.source.close()
    rig.source = rig.open_source()
    assert [rig.work() for _ in range(5)] == ["urgent", "a", "b", "c", "d"]


def test_a_job_that_was_taken_but_not_finished_is_taken_again(rig):
    rig.queue.put([rig.job("a")])
    until(lambda: rig.source.take(0.2))
    rig.source.close()
    rig.source = rig.open_source()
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
    rig.queue.put([(rig.job("damaged")[0], b"\x01\x00 no frame")])
    rig.queue.put([rig.job("a")])
    assert rig.work() == "a"
    until(lambda: rig.source.take(0.05) is None and not any(rig.queue.backlogs()["w"].values()))
    rig.queue.put([rig.job("b")])
    rig.queue.tidy()
    rig.source.close()
    rig.source = rig.open_source()
    assert rig.work() == "b"


def test_a_job_can_be_passed_on_without_a_worker(rig):
    rig.queue.pass_on(*rig.job("a"), Outcome(Status.DISCARDED, None, Changes.none()))
    until(lambda: rig.status("a") == "discarded" and rig.heard)
    assert rig.source.take(0.05) is None
