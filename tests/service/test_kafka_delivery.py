"""Test on a real Kafka broker that results come in order and exactly once, and sensor state follows its partition."""

import json
import shutil
import time
from contextlib import closing

import pandas as pd
import pytest

from tests.support import cleanlane, edit_stream, metric, serving, until
from tests.topics import header

DELIVERIES = ["at_least_once", "exactly_once"]
FAST = "--workers", 1, "--lane", "fast"


def singles(frame):
    return [(row["sensor"], json.dumps(row)) for row in json.loads(frame.to_json(orient="records"))]


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_results_keep_their_order_and_timestamps_though_one_worker_is_held_up(
    workspace, batches, topics, tmp_path, delivery
):
    settings = topics.settings | {"kafka_delivery": delivery}
    an_hour_ago = int(1000 * (time.time() - 3600))
    with serving(workspace, tmp_path, "--kafka", topics.broker, "--lane", "fast", **settings) as server:
        held, _ = server.workers()
        held.suspend()
        sent = topics.produce([(None, batch.body) for batch in batches[:40]], partition=1, timestamp=an_hour_ago)
        until(lambda: metric(server, "batches_total") >= 5)
        assert len(topics.consume("out.readings")) < metric(server, "batches_total"), "results wait for their turn"
        held.resume()
        out = topics.consume("out.readings", 40)
        until(lambda: metric(server, "order_wait_seconds_count") == 40)
        assert metric(server, "end_to_end_time_seconds_count") == 40
    assert [header(record, "source") for record in out] == sent
    assert {(record.partition, record.timestamp) for record in out} == {(1, an_hour_ago)}


def test_without_order_a_result_does_not_wait_for_an_earlier_one(workspace, batches, topics, tmp_path):
    settings = topics.settings | {"kafka_ordered": "false"}
    with serving(workspace, tmp_path, "--kafka", topics.broker, "--lane", "fast", **settings) as server:
        held, _ = server.workers()
        held.suspend()
        sent = topics.produce([(None, batch.body) for batch in batches[:40]], partition=1)
        until(lambda: len(topics.consume("out.readings")) >= 12)
        held.resume()
        out = [header(record, "source") for record in topics.consume("out.readings", 40)]
        until(lambda: metric(server, "batches_total") == 40)
    assert out != sent
    assert set(out) == set(sent)


def test_a_sensors_state_follows_its_partition_to_another_machine(own_workspace, frame, topics, tmp_path):
    edit_stream(own_workspace, flags=True)
    elsewhere = shutil.copytree(own_workspace, tmp_path / "elsewhere")
    readings = frame[6000:10_000].reset_index(drop=True)
    readings.loc[(readings.sensor == "station-1") & (readings.index > 3000), "temperature"] = 3.3
    messages = singles(readings)
    settings = topics.settings | {"kafka_delivery": "exactly_once", "kafka_partitions": 1}
    with serving(own_workspace, tmp_path / "a", "--kafka", topics.broker, *FAST, **settings) as server:
        for start in range(0, 3600, 1200):
            topics.produce(messages[start : start + 1200])
            topics.consume("out.readings", start + 1200)
        server.kill()
    assert any(record.key.startswith(b"state of") for record in topics.consume("offsets")), "there is a snapshot"
    with closing(topics.clients.admin()) as admin:  # as after a long stop, when all but compacted topics are empty
        admin.delete_topics([f"{topics.prefix}.pieces"])
    topics.produce(messages[3600:])
    with serving(elsewhere, tmp_path / "b", "--kafka", topics.broker, *FAST, **settings) as server:
        out = pd.DataFrame(json.loads(record.value) for record in topics.consume("out.readings", 4000))
        assert metric(server, "cold_starts_total") == 0
    assert out.time.tolist() == readings.time.tolist()
    assert set(out[3600:].query("sensor == 'station-1'").temperature_flag) == {"bad"}


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_what_the_output_refuses_for_good_is_a_dead_letter_and_its_neighbours_come_once_and_in_order(
    workspace, frame, topics, tmp_path, delivery
):
    compacted = {"cleanup.policy": "compact", "max.message.bytes": 20_000}
    topics.clients.create_topics({f"{topics.prefix}.out.readings": (1, compacted), topics.input: (1, {})})
    messages = singles(frame[6000:6500])
    messages[250] = None, messages[250][1]
    messages[400] = "large", frame[:5000].to_csv(index=False)
    sent = topics.produce(messages)
    with serving(workspace, tmp_path, "--kafka", topics.broker, *FAST, kafka_delivery=delivery, **topics.settings):
        topics.consume("out.readings", 498)
        dead = {header(record, "source"): header(record, "reason") for record in topics.consume("dead", 2)}
    assert [header(record, "source") for record in topics.consume("out.readings")] == [
        source for source in sent if source not in dead
    ]
    assert "compacted" in dead[sent[250]]
    assert "max.message.bytes" in dead[sent[400]]


def test_the_messages_of_a_recreated_topic_have_new_identities(workspace, topics, tmp_path):
    with serving(workspace, tmp_path, "--kafka", topics.broker, *FAST, **topics.settings) as server:
        topics.produce([("k", '{"wind": 2.1}'), ("k", '{"wind": 2.2}')])
        topics.consume("out.readings", 2)
        with closing(topics.clients.admin()) as admin:
            admin.delete_topics([topics.input])
        until(lambda: b"is missing" in server.get("/readyz").data)
        assert metric(server, "ready") == 0
        topics.clients.create_topics({topics.input: (4, {})})
        topics.produce([("k", f'{{"wind": 2.{digit}}}') for digit in (3, 4, 5)])
        out = topics.read("out.readings", 5)
        until(lambda: server.get("/readyz").status == 200)
    assert [json.loads(record.value)["wind"] for record in out.values()] == [2.1, 2.2, 2.3, 2.4, 2.5]


def test_the_messages_key_is_the_sensor_where_the_body_has_none(shared, topics, tmp_path):
    folder = shared / "inputs/kafka-key-only"
    messages = [json.loads(line) for line in (folder / "messages.jsonl").read_text().splitlines()]
    cleanlane("tune", folder / "sample.jsonl", "--out", tmp_path / "workspace", "--budget", 2, "--no-flags")
    with serving(tmp_path / "workspace", tmp_path, "--kafka", topics.broker, *FAST, **topics.settings):
        sent = topics.produce([(message["key"], json.dumps(message["value"])) for message in messages])
        out = topics.read("out.readings", len(messages))
        logs = topics.consume("changes.readings")
    cleaned = [json.loads(out[source].value) for source in sent]
    good = [
        (one, row) for one, row in zip(messages, cleaned, strict=True) if one["value"]["temperature"] == one["truth"]
    ]
    assert sum(row != one["value"] for one, row in good) <= len(good) / 100
    assert {tuple(row) for row in cleaned} == {("time", "temperature")}
    assert logs
    assert all(entry["key"] == log.key.decode() for log in logs for entry in json.loads(log.value))


def test_an_existing_topic_is_cleaned_in_two_commands_with_key_and_time_from_its_messages(frame, topics, tmp_path):
    topics.input = f"{topics.prefix}-plant"
    for_ever = {"retention.ms": -1}  # the readings' timestamps are old
    topics.clients.create_topics({topics.input: (3, for_ever)})
    readings = frame[:2404].assign(time=(pd.to_datetime(frame.time, utc=True) - pd.Timestamp(0, tz="UTC")))
    messages = [
        (row.sensor, json.dumps({"temperature": row.temperature, "wind": row.wind}), row.time // pd.Timedelta("1ms"))
        for row in readings.itertuples()
    ]
    topics.produce([*messages[:2400], ("station-1", "{")])
    address = f"kafka://{topics.broker}/{topics.input}"

    found = json.loads(cleanlane("inspect", address, "--json").stdout)
    assert (found["rows"], found["key"], found["time"]) == (2400, "kafka_key", ["kafka_timestamp"])
    assert found["interval_seconds"] == 3600
    assert (
        "1 of the messages cannot be read"
        in cleanlane("tune", address, "--out", tmp_path, "--budget", 2, "--no-flags").stderr
    )
    with serving(tmp_path, tmp_path / "data", "--start", "end", *FAST, **topics.settings) as server:
        until(lambda: topics.consume("marks"))
        sensor, _, sent_at = messages[2400]
        topics.produce([*messages[2400:], (sensor, '{"temperature": "ERR", "wind": 2}', sent_at + 3_600_000)])
        out = topics.consume("out.readings", 5)
        [log] = topics.consume("changes.readings", 1)
        assert metric(server, "cold_starts_total") == 4
    assert len(out) == 5
    assert {tuple(json.loads(record.value)) for record in out} == {("temperature", "wind")}
    entry = json.loads(log.value)[0]
    assert (entry["key"], pd.Timestamp(entry["time"]).timestamp()) == (sensor, sent_at / 1000 + 3600)


@pytest.mark.parametrize(
    ("address", "message"),
    [("kafka://{broker}", "kafka://HOST:PORT/TOPIC"), ("kafka://{broker}/absent", "has no topic absent")],
)
def test_a_wrong_address_of_a_sample_is_named(broker, address, message):
    assert message in cleanlane("inspect", address.format(broker=broker), status=2).stderr
