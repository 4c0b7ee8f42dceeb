"""Test that every message of a Kafka topic gives exactly one result, or else exactly one dead letter.

A dead letter must hold the message as it came, and it must be possible to replay it.
"""

import gzip
import json
import random
import re
import struct
from collections import Counter, defaultdict
from contextlib import closing
from itertools import chain

import pandas as pd
import pytest
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from kafka import TopicPartition

from service.broker.internals import send_batch
from service.broker.records import encode_body
from service.jobs.replies import Record
from tests.support import cleanlane, edit_stream, on_python_path, serving, until
from tests.topics import header

FIELDS = {"pm25": 20.0, "pm10": 38.0, "temperature": 11.0, "wind": 2.5}
START = pd.Timestamp("2025-01-01", tz="UTC")


def serving_topic(workspace, topics, tmp_path, *options, **settings):
    options = "--kafka", topics.broker, "--workers", 1, *options
    return serving(workspace, tmp_path / "data", *options, **topics.settings | settings)


def fates(topics, sources):
    """Wait until each input message in `sources` has a result or has become a dead letter.

    Return two lists: all messages of the output topic, and all messages of the dead letters' topic.
    """

    def all_settled():
        out, dead = topics.consume("out.readings"), topics.consume("dead")
        return {header(record, "source") for record in out + dead} >= set(sources) and (out, dead)

    return until(all_settled)


def wait_for_messages(consumer, count):
    found = []
    until(lambda: found.extend(chain(*consumer.poll(50).values())) or len(found) >= count)


def set_size_limit(topics, suffix, size):
    entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", f"{topics.prefix}.{suffix}", incremental_configs=[entry])
    admin = AdminClient({"bootstrap.servers": topics.broker})
    admin.incremental_alter_configs([resource])[resource].result(30)
    until(lambda: admin.describe_configs([resource])[resource].result(30)["max.message.bytes"].value == str(size))


def replay(server):
    return server.http.request("POST", server.url + "/v1/dead/replay").json()


def drawn_message(draw, number):
    """Return the key and the body of a Kafka message of a random shape and format.

    Each message has a sensor of its own, so that no message's result depends on the history that another has left.
    """
    time = START + pd.Timedelta(hours=number)
    values = {name: value for name, value in FIELDS.items() if draw.random() < 0.6} or {"wind": 2.5}
    reading = {"sensor": f"s{number}", "time": time.isoformat(), **values}
    shapes = [
        reading,
        reading,
        reading | {"wind": draw.choice([None, "ERR", "2,5", -999, [1], {"speed": 2}, True, {}])},
        reading | {"gps": draw.choice([{"fix": 1}, "no fix", None, {"fix": {"age": 3}}, {}])},
        reading | {"wind_flag": "theirs"},
        reading | {"time": draw.choice(["soon", None])},
        {name: value for name, value in reading.items() if name != draw.choice(["sensor", "time"])},
        {"sensor": reading["sensor"], "time": reading["time"]},
        {"sensor": reading["sensor"], "time": reading["time"], "bar": 1.013},
        {"litres": 7},
        {"colour": "red"},
    ]
    reading = draw.choice(shapes)
    line = f"air,sensor=s{number} {','.join(f'{name}={value}' for name, value in values.items())} {time.value}"
    bodies = [
        *[json.dumps(reading).encode()] * 8,
        gzip.compress(json.dumps(reading).encode()),
        json.dumps([reading]).encode(),
        pd.DataFrame([reading]).to_csv(index=False).encode(),
        *[line.encode()] * 2,
        json.dumps(reading).encode()[:-3],
    ]
    return f"s{number}", draw.choice(bodies)


@pytest.mark.parametrize(
    ("seed", "flags", "settings"),
    [(1, True, {}), (2, False, {"kafka_ordered": "false"}), (3, "qartod", {"kafka_delivery": "exactly_once"})],
)
def test_each_input_has_one_fate_whatever_its_shape_and_its_neighbours(
    own_workspace, topics, tmp_path, seed, flags, settings
):
    edit_stream(own_workspace, flags=flags, refit_seconds=0)
    draw = random.Random(seed)
    messages = [drawn_message(draw, number) for number in range(80)]
    with serving_topic(own_workspace, topics, tmp_path, kafka_partitions=1, **settings) as server:
        # The same messages are sent in short bursts that each wait for their results, and then all at once.
        apart = []
        with closing(topics.clients.reader()) as consumer:
            consumer.assign([TopicPartition(f"{topics.prefix}.{name}", 0) for name in ("out.readings", "dead")])
            while rest := messages[len(apart) :]:
                burst = rest[: draw.choice([1, 1, 1, 2, 7])]
                apart += [topics.send(value, key=key.encode())[0] for key, value in burst]
                wait_for_messages(consumer, len(burst))
        together = topics.produce([(key, value) for key, value in messages])
        out, dead = fates(topics, apart + together)

        assert Counter(header(record, "source") for record in out + dead) == Counter(apart + together)
        sent = dict(zip(apart + together, (value for _, value in messages * 2), strict=True))
        assert {header(record, "source"): record.value for record in dead}.items() <= sent.items()
        results = {header(record, "source"): record.value for record in out}
        for first, second in zip(apart, together, strict=True):
            assert results.get(first) == results.get(second), sent[first]
        for record in dead:
            assert re.search(rb"soon|colour|^\x1f|^{.*[^}]$", record.value), (record.value, header(record, "reason"))
        assert replay(server) == {"replayed": len(dead), "left": []}
        assert len(topics.consume("dead", 2 * len(dead))) == 2 * len(dead)


def test_a_reading_that_omits_a_tuned_field_comes_out_flagged(shared, topics, tmp_path):
    folder = shared / "inputs" / "omitted-field"
    cleanlane("tune", folder / "sample.jsonl", "--out", tmp_path / "workspace", "--budget", 0.01, "--flags")
    with serving_topic(tmp_path / "workspace", topics, tmp_path):
        sources = topics.send((folder / "one.jsonl").read_bytes(), b"room,device=a temp=20.4 1704091320000000000")
        out, dead = fates(topics, sources)
    assert not dead
    assert json.loads(out[0].value) == json.loads((folder / "one.jsonl").read_bytes()) | {"temp_flag": "good"}
    assert re.match(rb'room,device=a temp=20.4,.*temp_flag="good"', out[1].value)


@pytest.mark.parametrize("settings", [{}, {"kafka_ordered": "false"}, {"kafka_delivery": "exactly_once"}], ids=str)
def test_a_refused_result_leaves_its_input_as_the_dead_letter(workspace, batches, topics, tmp_path, settings):
    """Check that when the output topic refuses a result as too large, the input is kept as a replayable dead letter.

    In this test the size limit of the dead letters' topic is also too small for the input.
    """
    small = 1, {"max.message.bytes": "5000"}
    topics.clients.create_topics({f"{topics.prefix}.out.readings": small, f"{topics.prefix}.dead": small})
    body = gzip.compress(batches[0].body)
    with serving_topic(workspace, topics, tmp_path, **settings) as server:
        [source] = topics.send(body, headers=[("content-encoding", b"gzip")])
        assert "max.message.bytes" in header(topics.read("dead", 1)[source], "reason")
        set_size_limit(topics, "out.readings", 10**6)
        assert replay(server) == {"replayed": 1, "left": []}
        assert list(topics.read("out.readings", 1)) == [source]
        first, second = topics.consume("in.readings", 2)
    assert (second.key, second.value) == (first.key, body)
    assert set(first.headers) < set(second.headers)


def test_a_result_that_cannot_be_written_leaves_inputs_that_are_logged_at_a_limited_rate(workspace, topics, tmp_path):
    """Check that inputs whose results cannot be encoded become dead letters, and do not flood the log.

    The test patches the worker's JSON encoder to fail on its readings for as long as a marker file exists.
    """
    (broken := tmp_path / "broken").touch()
    (tmp_path / "sitecustomize.py").write_text(
        "import os, orjson\n"
        "real = orjson.dumps\n"
        "def dumps(value, *rest, **named):\n"
        f"    if isinstance(value, dict) and 'wind' in value and os.path.exists({str(broken)!r}):\n"
        "        raise RuntimeError('broken')\n"
        "    return real(value, *rest, **named)\n"
        "orjson.dumps = dumps\n"
    )
    values = [b'{ "sensor":"a",  "wind": 2.50, "n": %d }' % number for number in range(100)]
    with (
        (tmp_path / "log").open("w") as log,
        serving_topic(workspace, topics, tmp_path, log=log, env=on_python_path(tmp_path)) as server,
    ):
        sources = topics.send(*values)
        dead = topics.read("dead", len(values))
        assert [dead[source].value for source in sources] == values
        broken.unlink()
        assert replay(server)["replayed"] == len(values)
        assert set(topics.read("out.readings", len(values))) == set(sources)
    assert 1 <= (tmp_path / "log").read_text().count("goes to the dead letters") <= 40


def test_a_result_that_an_earlier_release_left_as_a_dead_letter_is_not_replayed(workspace, topics, tmp_path):
    reason = f"the result is too large for {topics.prefix}.out.readings. Raise that topic's max.message.bytes."
    headers = {"source": "old:0:1", "stream": "readings", "reason": reason, "input": topics.input}
    with serving_topic(workspace, topics, tmp_path) as server, closing(topics.clients.producer()) as producer:
        own = [(f"cleanlane-{name}", text.encode()) for name, text in headers.items()]
        producer.send(f"{topics.prefix}.dead", b"wind\n2.5\n", headers=own).get()
        answer = replay(server)
    assert (answer["replayed"], topics.consume("in.readings")) == (0, [])
    assert "estimates" in answer["left"][0]["reason"]


def test_a_header_name_that_is_not_text_stops_nothing(workspace, topics, tmp_path):
    header_with_a_bad_name = b"\x04\xff\xfe\x02v"
    with serving_topic(workspace, topics, tmp_path), closing(topics.clients.producer()) as producer:
        producer.partitions_for(topics.input)
        bodies = [encode_body(b"k", b'{"wind": 2.5}', own) for own in ([], [header_with_a_bad_name], [])]
        send_batch(producer, TopicPartition(topics.input, 0), [Record(topics.input, 0, None, one) for one in bodies])
        producer.flush()
        out = topics.consume("out.readings", 3)
    assert [json.loads(record.value)["wind"] for record in out] == [2.5] * 3
    assert ("\\xff\\xfe", b"v") in out[1].headers
    assert "wind" in cleanlane("inspect", f"kafka://{topics.broker}/{topics.input}").stdout


def test_binary_keys_name_one_sensor_each(workspace, topics, tmp_path):
    with serving_topic(workspace, topics, tmp_path) as server:
        fates(topics, topics.produce([(struct.pack(">i", number), '{"wind": 2.5}') for number in range(300)]))
        keys = {sensor["key"] for sensor in server.get("/v1/sensors?limit=10000").json()}
    assert len(keys) == 300


def messages_of_rooms(rooms, seed=0):
    """Return a key and a JSON message for each row of the DataFrame `rooms`, with the flaws of real traffic.

    A tenth of the fields are left out, and one message in fifty is late or repeated.
    """
    draw = random.Random(seed)
    placed = []
    for place, row in enumerate(rooms.to_dict("records")):
        kept = {name: cell for name, cell in row.items() if name in ("time", "key") or draw.random() > 0.1}
        message = row["key"], json.dumps({name: cell for name, cell in kept.items() if pd.notna(cell)})
        chance = draw.random()
        places = [place + draw.randrange(2000)] if chance < 0.01 else [place]
        placed += [(own, message) for own in ([*places, place + draw.randrange(200)] if chance > 0.99 else places)]
    return [message for _, message in sorted(placed)]


def check_a_topic_of_rooms(rooms, topics, tmp_path, *tune_options):
    messages = messages_of_rooms(rooms)
    topics.clients.create_topics({topics.input: (4, {})})
    sources = [source for at in range(0, len(messages), 50_000) for source in topics.produce(messages[at:][:50_000])]
    cleanlane("tune", f"kafka://{topics.broker}/{topics.input}", "--out", tmp_path / "workspace", *tune_options)
    with serving(tmp_path / "workspace", tmp_path / "data", **topics.settings):
        for count in range(20_000, len(messages), 20_000):
            until(lambda count=count: published(topics) >= count)
        until(lambda: published(topics) >= len(messages))
        out = topics.consume("out.readings", len(messages))
        assert not topics.consume("dead")

    sent, received = defaultdict(list), defaultdict(list)
    for source, (key, _) in zip(sources, messages, strict=True):
        sent[key].append(source)
    for record in out:
        received[record.key.decode()].append(header(record, "source"))
    assert received == sent
    inputs = dict(zip(sources, messages, strict=True))
    flags = Counter()
    for record in out:
        before, after = json.loads(inputs[header(record, "source")][1]), json.loads(record.value)
        assert before.keys() <= after.keys()
        for name in after.keys() & set(rooms.columns) - {"time", "key"}:
            flags[flag := after[f"{name}_flag"]] += 1
            assert flag in ("repaired", "bad", "missing") or after[name] == before[name]
    return flags


def published(topics):
    with closing(topics.clients.reader()) as consumer:
        topic = f"{topics.prefix}.out.readings"
        partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
        return sum(consumer.end_offsets(partitions).values())


def test_real_readings_with_omitted_fields_come_out_once_in_order_and_flagged(shared, topics, tmp_path):
    rooms = pd.read_csv(shared / "data/faults/rooms/raw.csv.gz")
    rooms = rooms[rooms.key.isin(rooms.key.unique()[:8])][:5000]
    flags = check_a_topic_of_rooms(rooms, topics, tmp_path, "--budget", 1)
    assert flags["good"] > 0.8 * flags.total()
