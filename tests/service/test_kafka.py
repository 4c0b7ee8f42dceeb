"""Test the service with its input and output on a real Kafka broker."""

import gzip
import io
import json
import re
import subprocess
from contextlib import closing

import pandas as pd
import pytest

from service.broker import clients
from tests.support import CLEANLANE, cleanlane, program, serving, started, until, variables
from tests.topics import header


def test_send_keeps_a_last_batch_of_one_row_in_the_partition_of_the_others(topics):
    cleanlane("send", "-", "--kafka", topics.broker, "--topic", topics.input, "--batch-rows", 2, stdin="a\n1\n2\n3\n")
    assert [record.key for record in topics.consume("in.readings", 2)] == [b"batches"] * 2


def test_two_real_stations_come_back_whole_as_batches_and_as_single_readings(stations, topics, tmp_path):
    file, workspace = stations
    raw = pd.read_csv(file)
    raw[:3000].to_csv(tmp_path / "part.csv", index=False)
    with serving(workspace, tmp_path, "--kafka", topics.broker, **topics.settings) as server:
        cleanlane("send", file, "--kafka", topics.broker, "--topic", topics.input)
        as_batches = topics.read("out.readings", 141)
        cleanlane("send", tmp_path / "part.csv", "--kafka", topics.broker, "--topic", topics.input, "--batch-rows", 1)
        singles = [record for source, record in topics.read("out.readings", 3141).items() if source not in as_batches]
        timings = server.get("/v1/timings").json()
        with closing(topics.clients.admin()) as admin:
            created = [topic for topic in admin.list_topics() if topic.startswith(topics.prefix)]
    assert len({timing["worker"] for timing in timings}) == 2
    assert len(created) == 8
    from_batches = pd.concat(pd.read_csv(io.BytesIO(record.value)) for record in as_batches.values())
    from_singles = pd.DataFrame(json.loads(record.value) for record in singles)
    for rows, sent in ((from_batches, raw), (from_singles, raw[:3000])):
        assert sorted(zip(rows.No, rows.station, strict=True)) == sorted(zip(sent.No, sent.station, strict=True))
        assert rows.SO2.isna().sum() < sent.SO2.isna().sum() / 2
    assert all(record.key.decode() == json.loads(record.value)["station"] for record in singles)


def test_each_message_comes_out_in_its_shape_and_a_bad_one_alone_is_set_aside(workspace, topics, tmp_path):
    def reading(hour, wind):
        return {"sensor": "s", "time": f"2025-01-01T{hour:02}:00:00", "wind": wind}

    good = [
        json.dumps([reading(0, 2.0), reading(1, None), reading(2, 3.0)]).encode(),
        b"\n".join(json.dumps(reading(hour, 3.0 + hour / 10)).encode() for hour in (3, 4)),
        b"sensor,time,wind\ns,2025-01-01T05:00:00,3.50\n",
        json.dumps(reading(6, "ERR") | {"gps": {"fix": True}}).encode(),
        clients.NULL,
    ]
    bad = [b'{"wind": ', b"\xff\x00\xfe", b'{"wind": 1, "time": "soon"}', b'{"colour": "red"}']
    with serving(workspace, tmp_path, "--kafka", topics.broker, "--lane", "fast", **topics.settings) as server:
        sources = topics.send(*good, *bad, json.dumps(reading(7, 3.6)).encode(), headers=[("trace", b"\xff")])
        out = topics.read("out.readings", 6)
        dead = topics.read("dead", 4)
        changes = topics.read("changes.readings", 2)
        assert server.clean([reading(8, 3.7), reading(9, None)])["rows"][1]["wind"] == pytest.approx(3.7, abs=0.2)
    array, lines, table, single, tombstone = (out[source] for source in sources[:5])
    assert json.loads(array.value) == [reading(0, 2.0), reading(1, 2.5), reading(2, 3.0)]
    assert [json.loads(line) for line in lines.value.splitlines()] == [reading(3, 3.3), reading(4, 3.4)]
    assert (table.value, tombstone.value, json.loads(single.value)["gps"]) == (good[2], None, {"fix": True})
    assert [header(array, name) for name in ("status", "lane", "changes")] == ["cleaned", "fast", "1"]
    assert all(record.key == b"k" and ("trace", b"\xff") in record.headers for record in out.values())
    assert {"row": 0, "column": "wind", "old": "ERR"}.items() <= next(
        change for change in json.loads(changes[sources[3]].value) if change["column"] == "wind"
    ).items()
    assert [dead[source].value for source in sources[5:9]] == bad
    assert '"soon" is not a time' in header(dead[sources[7]], "reason")
    assert len(out) == 6


def test_gzip_and_workbooks_come_out_unpacked_and_a_message_over_a_limit_is_set_aside(workspace, topics, tmp_path):
    pd.DataFrame({"sensor": ["007"] * 3, "wind": [2.5, None, 2.7]}).to_excel(book := io.BytesIO(), index=False)
    bomb = gzip.compress(b"wind\n" + b"1\n" * 2**24)
    wide = json.dumps({f"c{n}": 1 for n in range(3000)} | {"wind": 1})
    with serving(workspace, tmp_path, "--kafka", topics.broker, "--workers", 1, "--lane", "fast", **topics.settings):
        sources = topics.send(bomb, wide.encode(), gzip.compress(b'{"wind": 2.5}'), book.getvalue())
        out = topics.read("out.readings", 2)
        dead = topics.read("dead", 2)
    assert [re.search(r"limits\.(\w+)", header(dead[s], "reason"))[1] for s in sources[:2]] == [
        "max_body_bytes",
        "max_columns",
    ]
    assert dead[sources[0]].value == bomb
    assert json.loads(out[sources[2]].value)["wind"] == 2.5
    assert out[sources[3]].value == b"sensor,wind\n007,2.5\n007,2.6\n007,2.7\n"
    assert ("content-type", b"text/csv") in out[sources[3]].headers


def test_another_client_can_send_null_keys_and_headers_and_read_the_result(workspace, topics, tmp_path):
    kcat = [program("kcat", "apt-get install kcat"), "-b", topics.broker, "-q"]
    with serving(workspace, tmp_path, "--kafka", topics.broker, "--workers", 1, **topics.settings):
        subprocess.run([*kcat, "-P", "-t", topics.input, "-H", "empty"], input=b'{"wind": 2.5}\n', check=True)
        topics.send(clients.NULL, key=None)
        read = [*kcat, "-C", "-t", f"{topics.prefix}.out.readings", "-c", "2", "-J"]
        out = [json.loads(line) for line in subprocess.check_output(read, timeout=60).splitlines()]
    assert [message["key"] for message in out] == [None, None]
    assert sorted(json.loads(message["payload"] or "{}").get("wind", 0) for message in out) == [0, 2.5]


def test_a_result_too_large_for_its_topic_becomes_a_dead_letter(workspace, batches, topics, tmp_path):
    topics.clients.create_topics({f"{topics.prefix}.out.readings": (1, {"max.message.bytes": "5000"})})
    with serving(workspace, tmp_path, "--kafka", topics.broker, "--workers", 1, **topics.settings):
        large, small = topics.send(batches[0].body, b"wind\n2.5\n")
        assert "max.message.bytes" in header(topics.read("dead", 1)[large], "reason")
        assert list(topics.read("out.readings", 1)) == [small]


def test_a_backlog_comes_out_whole_and_is_reported_though_one_result_is_refused(workspace, batches, topics, tmp_path):
    topics.clients.create_topics({f"{topics.prefix}.out.readings": (1, {"max.message.bytes": "5000"})})
    with serving(workspace, tmp_path, "--kafka", topics.broker, "--workers", 1, **topics.settings) as server:
        with server.frozen_workers():
            large, *small = topics.send(batches[0].body, *(b"wind\n2.%d\n" % n for n in range(1, 31)))
            until(lambda: server.routing()["workers"][0]["queued"] >= 31)
        out = topics.read("out.readings", len(small))
        assert [out[source].value for source in small] == [b"wind\n2.%d\n" % n for n in range(1, 31)]
        assert "max.message.bytes" in header(topics.read("dead", 1)[large], "reason")
        until(lambda: server.routing()["workers"][0]["queued"] == 0)


def test_a_discarded_message_comes_out_raw_and_marked(workspace, batches, topics, tmp_path):
    discard = {"routing_discard": "true", "routing_beta": 0}
    with serving(workspace, tmp_path, "--kafka", topics.broker, "--workers", 1, **discard, **topics.settings):
        topics.send(batches[0].body)
        [out] = topics.read("out.readings", 1).values()
    assert (out.value, header(out, "status"), header(out, "changes")) == (batches[0].body, "discarded", "0")


def test_nothing_is_lost_to_full_queues_and_then_a_kill(workspace, batches, topics, tmp_path):
    options = "--kafka", topics.broker, "--workers", 1
    with serving(workspace, tmp_path, *options, service_max_queue_seconds=0.1, **topics.settings) as server:
        with server.frozen_workers():
            id = server.post(batches[0].body).json()["id"]
            sources = topics.send(*(batch.body for batch in batches * 3))
            until(lambda: server.post(batches[0].body).status == 429)
            assert server.routing()["workers"][0]["queued"] < 100
            server.kill()
    with serving(workspace, tmp_path, *options, **topics.settings) as server:
        assert set(topics.read("out.readings", len(sources))) == set(sources)
        assert server.finished(id)["status"] == "cleaned"


def test_two_servers_share_their_results_and_the_workers_from_elsewhere(workspace, batches, topics, tmp_path):
    options = "--kafka", topics.broker, "--workers"
    with (
        serving(workspace, tmp_path / "a", *options, 0, **topics.settings) as first,
        serving(workspace, tmp_path / "b", *options, 1, **topics.settings) as second,
        started([CLEANLANE, "worker", workspace, "--kafka", topics.broker], variables(topics.settings)) as worker,
    ):
        until(lambda: [s.routing().get("scenario", {}).get("workers") for s in (first, second)] == [1, 2])
        ids = [second.clean(batch.body)["id"] for batch in batches[:40]]
        until(lambda: first.get(f"/v1/batches/{ids[-1]}").status == 200)
        assert len({first.finished(id)["worker"] for id in ids}) == 2
        until(lambda: first.routing()["scenario"]["streams"][0]["rate"] > 0)  # it has had no batch of its own
        near, far = sorted(second.routing()["workers"], key=lambda worker: worker["name"] != "worker-1")
        assert 0 < near["delay"] < far["delay"]
        worker.terminate()
        assert worker.wait(30) == 0
        first.kill()
        until(lambda: second.routing()["scenario"]["workers"] == 1)
        assert second.clean(batches[0].body)["status"] == "cleaned"


def test_an_unreachable_broker_is_named(workspace, tmp_path):
    done = cleanlane("serve", workspace, "--port", 0, "--data", tmp_path, "--kafka", "127.0.0.1:1", status=2)
    assert "Kafka at 127.0.0.1:1 cannot be used" in done.stderr
