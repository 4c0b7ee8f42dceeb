"""Test workers on other machines, which `serve` reaches through Kafka."""

import io

import numpy as np
import pandas as pd
import psutil

from tests.service.test_failures import POISON
from tests.support import CLEANLANE, on_python_path, serving, started, until, variables
from tests.topics import header

LOSE_THE_FIRST_REPLY = """
import sys
if "worker" in sys.orig_argv:
    from kafka import KafkaProducer

    def send(self, topic, *rest, real=KafkaProducer.send, losses=[1], **options):
        if not (topic.endswith(".replies") and losses and losses.pop()):
            return real(self, topic, *rest, **options)

    KafkaProducer.send = send
"""


def remote_worker(workspace, topics, env=None):
    return started([CLEANLANE, "worker", workspace, "--kafka", topics.broker], variables(topics.settings) | (env or {}))


def without_workers(workspace, topics, data, **settings):
    options = "--kafka", topics.broker, "--workers", 0, "--lane", "fast"
    return serving(workspace, data, *options, **topics.settings, **settings)


def wait_for_workers(server, count):
    until(lambda: len(server.routing().get("workers", ())) == count)


def test_the_jobs_of_a_machine_that_dies_go_to_another_and_come_out_once_in_order(workspace, batches, topics, tmp_path):
    with (
        without_workers(workspace, topics, tmp_path) as server,
        remote_worker(workspace, topics) as doomed,
        remote_worker(workspace, topics),
    ):
        wait_for_workers(server, 2)
        psutil.Process(doomed.pid).children()[0].suspend()
        sent = topics.send(*(batch.body for batch in batches[:30]))
        id = server.post(batches[0].body).json()["id"]
        doomed.kill()
        assert [header(record, "source") for record in topics.consume("out.readings", 30)] == sent
        assert server.finished(id)["status"] == "cleaned"


def test_a_job_whose_reply_is_lost_on_the_way_is_sent_again(workspace, batches, topics, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LOSE_THE_FIRST_REPLY)
    with (
        without_workers(workspace, topics, tmp_path / "data") as server,
        remote_worker(workspace, topics, on_python_path(tmp_path)),
    ):
        wait_for_workers(server, 1)
        assert server.clean(batches[0].body)["status"] == "cleaned"
    assert (len(topics.consume("jobs")), len(topics.consume("replies"))) == (2, 1)


def test_a_job_and_a_reply_that_are_too_large_for_their_topics_go_in_pieces(workspace, frame, topics, tmp_path):
    small = {"max.message.bytes": 1_000_000}
    topics.clients.create_topics({f"{topics.prefix}.{name}": (1, small) for name in ("jobs", "replies")})
    rng = np.random.default_rng(0)
    noisy = frame.assign(note=[rng.bytes(100).hex() for _ in range(len(frame))])
    with without_workers(workspace, topics, tmp_path) as server, remote_worker(workspace, topics):
        wait_for_workers(server, 1)
        topics.send(noisy.to_csv(index=False).encode())
        [out] = topics.consume("out.readings", 1)
    assert pd.read_csv(io.BytesIO(out.value)).note.tolist() == noisy.note.tolist()
    assert max(len(record.value) for name in ("jobs", "replies") for record in topics.consume(name)) < 1000


def test_a_batch_that_crashes_a_remote_worker_is_a_dead_letter(workspace, topics, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(POISON)
    (tmp_path / "sitecustomize.py.armed").touch()
    with (
        without_workers(workspace, topics, tmp_path / "data", service_max_attempts=2),
        remote_worker(workspace, topics, on_python_path(tmp_path)),
    ):
        crash, good = topics.send(b"sensor,wind\ncrash,2\n", b"sensor,wind\ngood,2\n")
        assert list(topics.read("out.readings", 1)) == [good]
        assert "after 2 attempts" in header(topics.read("dead", 1)[crash], "reason")
