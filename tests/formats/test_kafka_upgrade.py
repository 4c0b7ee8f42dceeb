"""Jobs that an earlier release left in Kafka are finished after an upgrade.

`2/kafka.json.gz` is all that commit 4216963 had in its topics and groups when it was killed, with synthetic readings.
It had cleaned one message. A batch, three single readings and a batch from HTTP were queued.
"""

import gzip
import json
import shutil
import subprocess
from base64 import b64decode
from contextlib import closing
from pathlib import Path

import pytest
from kafka import OffsetAndMetadata, TopicPartition

from service.broker.clients import confirm
from service.intake.offers import batch_id
from service.storage.database import Database
from tests.support import CLEANLANE, serving, started, variables
from tests.topics import header

RELEASE = Path(__file__).with_name("2")


def restore(topics):
    """Put the recorded messages and offsets on the broker, under the test's own prefix."""
    recorded = json.loads(gzip.decompress((RELEASE / "kafka.json.gz").read_bytes()))

    def renamed(name):
        return name.replace("cleanlane", topics.prefix, 1)

    topics.clients.create_topics({renamed(name): (1, {}) for name in recorded["topics"]})
    with closing(topics.clients.producer()) as producer:
        for name, topic in recorded["topics"].items():
            sends = [producer.send(renamed(name), b"deleted") for _ in range(topic["first"])]
            for message in topic["messages"]:
                key = message["key"] and b64decode(message["key"])
                headers = [(field, b64decode(value)) for field, value in message["headers"]]
                sends.append(producer.send(renamed(name), b64decode(message["value"]), key, headers))
            confirm(sends)
    for group, offsets in recorded["groups"].items():
        with closing(topics.clients.reader(renamed(group))) as consumer:
            for name, offset in offsets.items():
                consumer.commit({TopicPartition(renamed(name), 0): OffsetAndMetadata(offset, "", -1)})


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_the_steps_of_an_upgrade_finish_the_old_jobs_and_go_on_from_the_old_offsets(topics, tmp_path, delivery):
    restore(topics)
    with closing(Database(tmp_path / "data")) as database, database.write() as transaction:
        # As the old `serve` left its data folder: it had read one completion.
        transaction.execute("INSERT INTO positions VALUES (?, 1)", (f"{topics.prefix}.done",))
    workspace = shutil.copytree(RELEASE / "workspace", tmp_path / "workspace")
    settings = topics.settings | {"kafka_partitions": 1, "kafka_delivery": delivery}
    worker = [CLEANLANE, "worker", workspace, "--kafka", topics.broker]
    with started(worker, variables(settings), stdout=subprocess.DEVNULL):
        topics.consume("out.readings", 5)
        with serving(workspace, tmp_path / "data", "--kafka", topics.broker, "--workers", 0, **settings) as server:
            [new] = topics.produce(
                [("a", '{"time": "2025-03-05T00:00:00", "pm25": 21, "pm10": 38, "site": "harbour"}')]
            )
            out = topics.consume("out.readings", 6)
            over_http = server.finished(batch_id("readings", "queued"))
            [change] = server.get(f"/v1/batches/{over_http['id']}/changes").json()

    old = [f"cleanlane.in.readings:0:{offset}" for offset in range(5)]
    assert [header(record, "source") for record in out] == [*old, new]
    assert dict(out[1].headers)["trace"] == b"t-1"
    assert b"ERR" not in out[1].value
    assert json.loads(out[3].value)["pm25"] == pytest.approx(21, abs=1.5)
    assert (change["old"], change["new"]) == ("ERR", pytest.approx(21, abs=1.5))
    assert topics.consume("dead") == []
