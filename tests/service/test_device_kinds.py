"""Test that each kind of device gets a tuning of its own, when several kinds share a file, a batch or a topic."""

import json

import pandas as pd
import pytest

from cleanlane.workspace.folder import open_workspace
from tests.databases import until_settled
from tests.devices import FIELDS, device, in_time_order, plant, without_flags
from tests.support import cleanlane, serving, until
from tests.topics import header

FAST = "--workers", 1, "--lane", "fast"
QUICKLY = "--budget", 0.01


def write(path, records):
    if path.suffix == ".csv":
        pd.DataFrame(records).to_csv(path, index=False)
    else:
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    said = cleanlane("tune", write(folder / "sample.jsonl", plant(700)), "--out", folder, *QUICKLY).stderr
    assert "3 kinds of device" in said
    return folder


@pytest.fixture
def later():
    """Return later device records, in which the weather station's pressure freezes and the meter has one spike."""
    records = plant(200, first=700)
    for record in [one for one in records if one["device"] == "roof"][50:]:
        record["bar"] = 1009.37
    [one for one in records if one["device"] == "main"][100]["voltage"] = 2300.0
    return records


def check(cleaned, sent):
    assert [list(without_flags(row)) for row in cleaned] == list(map(list, sent)), "no row gets another kind's fields"
    assert [(row["time"], row["device"]) for row in cleaned] == [(row["time"], row["device"]) for row in sent]
    assert [row for row in cleaned if row["device"] == "roof"][-1]["bar_flag"] == "bad"
    assert [row for row in cleaned if row["device"] == "main"][100]["voltage"] == pytest.approx(230, abs=4)
    assert {row["pir_flag"] for row in cleaned if "pir" in row} == {"good"}


def test_each_kind_in_a_file_is_cleaned_as_it_would_be_alone(mixed, later, tmp_path):
    assert list(open_workspace(mixed).streams) == ["readings", "readings~bar", "readings~power"]
    files = "--out", tmp_path / "out.jsonl", "--changes", tmp_path / "log.csv", "--health", tmp_path / "health.csv"
    said = cleanlane("clean", write(tmp_path / "in.jsonl", later), "--using", mixed, *files).stderr
    assert "RENAME" not in said
    check(cleaned := read(tmp_path / "out.jsonl"), later)
    assert pd.read_csv(tmp_path / "health.csv")[["stream", "key", "column"]].values.tolist() == [
        ["readings~bar", "roof", "bar"]
    ]
    log = pd.read_csv(tmp_path / "log.csv")
    assert [later[row][column] for row, column in zip(log.row, log.column, strict=True)] == log.old.tolist()

    alone = write(tmp_path / "roof.jsonl", [record for record in later if record["device"] == "roof"])
    cleanlane("clean", alone, "--using", mixed, "--stream", "readings~bar", "--out", tmp_path / "alone.jsonl")
    assert read(tmp_path / "alone.jsonl") == [row for row in cleaned if row["device"] == "roof"]


def test_a_csv_file_with_a_column_of_types_keeps_its_streams_when_it_is_tuned_again(tmp_path):
    def readings(fridges, ovens):
        kinds = {"fridge": fridges, "oven": ovens}
        return in_time_order(
            *(device(f"{kind}{n}", ("temp", "hum"), 300, type=kind) for kind in kinds for n in range(kinds[kind]))
        )

    for counts in [(2, 1), (1, 2)]:
        cleanlane("tune", write(tmp_path / "in.csv", readings(*counts)), "--out", tmp_path, *QUICKLY)
        streams = open_workspace(tmp_path).streams
        assert {name: one.settings.when["type"] for name, one in streams.items()} == {
            "readings": "fridge",
            "readings~oven": "oven",
        }
    sent = [*readings(1, 1), *device("lamp", ("temp", "hum"), 5, type="lamp")]
    run = cleanlane("clean", write(tmp_path / "in.csv", sent), "--using", tmp_path, "--out", tmp_path / "out.csv")
    assert "5 rows are of a kind of device that has no tuning" in run.stderr
    cleaned = pd.read_csv(tmp_path / "out.csv")
    assert cleaned[list(sent[0])].to_dict("records") == sent
    assert cleaned.temp_flag.tolist() == ["good"] * 600 + ["unchecked"] * 5

    cleanlane("tune", tmp_path / "in.csv", "--out", tmp_path / "one", "--one-kind", *QUICKLY)
    assert list(open_workspace(tmp_path / "one").streams) == ["readings"]


def test_a_new_kind_is_not_taken_for_a_rename_but_a_known_sensors_new_name_is(tmp_path):
    cleanlane("tune", write(tmp_path / "in.jsonl", plant(700, kinds=["room"])), "--out", tmp_path, *QUICKLY)
    sent = plant(300, first=700, kinds=["room", "weather"])
    run = cleanlane("clean", write(tmp_path / "in.jsonl", sent), "--using", tmp_path, "--out", tmp_path / "out.jsonl")
    assert "RENAME" not in run.stderr
    roof = [row for row in read(tmp_path / "out.jsonl") if row["device"] == "roof"]
    assert list(map(without_flags, roof)) == [record for record in sent if record["device"] == "roof"]
    assert {row["temp_flag"] for row in roof} == {"unchecked"}

    renamed = pd.DataFrame(plant(300, first=700, kinds=["room"])).rename(columns={"pir": "pir_count"})
    run = cleanlane("clean", write(tmp_path / "in.jsonl", renamed.to_dict("records")), "--using", tmp_path)
    assert "RENAME" in run.stderr


def test_a_mixed_batch_over_http_is_one_batch_even_through_a_kill(mixed, later, in_sqlite, tmp_path):
    options = *FAST, *in_sqlite.into
    with serving(mixed, tmp_path / "data", *options) as server:
        first = server.clean(later[:500])
        with server.frozen_workers():
            id = server.post(later[500:], Idempotency_Key="second").json()["id"]
            server.kill()
    with serving(mixed, tmp_path / "data", *options) as server:
        assert server.post(later[500:], Idempotency_Key="second").json()["id"] == id
        check(first["rows"] + server.get(f"/v1/batches/{id}/rows?wait=60").json(), later)
        log = server.get(f"/v1/batches/{id}/changes").json()
        assert [later[500 + entry["row"]][entry["column"]] for entry in log] == [entry["old"] for entry in log]
        assert server.finished(id)["changed"] == sum(entry["applied"] for entry in log)
        until_settled(server)
        assert [(one["stream"], one["key"]) for one in server.get("/v1/sensors?state=bad").json()] == [
            ("readings~bar", "roof")
        ]
    assert in_sqlite.count() == sum(len(record) - 2 for record in later)


def test_the_dashboard_gives_a_further_kind_the_quality_of_its_input(mixed, later, tmp_path):
    with serving(mixed, tmp_path / "data", *FAST) as server:
        server.clean([record for record in later if "bar" in record][:50])
        assert until(lambda: server.get("/dashboard/state").json()["present"]["last_figures"])["failure"] < 1


def test_a_mixed_topic_is_tuned_and_cleaned_in_its_order_through_a_kill(later, topics, tmp_path):
    def send(records):
        return topics.produce([(record["device"], json.dumps(record)) for record in records])

    topics.clients.create_topics({topics.input: (1, {})})
    send(plant(700))
    cleanlane("tune", f"kafka://{topics.broker}/{topics.input}", "--out", tmp_path, *QUICKLY)
    settings = topics.settings | {"kafka_partitions": 1, "kafka_delivery": "exactly_once"}
    sources = send(later[:600])
    with serving(tmp_path, tmp_path / "data", **settings) as server:
        topics.consume("out.readings", 3500 + 600)
        server.kill()
    sources += send(later[600:])
    [whole] = topics.produce([("gateway", json.dumps(plant(1, first=900)))])
    with serving(tmp_path, tmp_path / "data", **settings):
        *out, rooms, weather, meter = topics.consume("out.readings", 3500 + 1000 + 3)[3500:]
    assert [header(record, "source") for record in out] == sources
    check([json.loads(record.value) for record in out], later)
    assert [header(one, "source") for one in (rooms, weather, meter)] == [whole, f"{whole}+1", f"{whole}+2"]
    for message, fields in zip((rooms, weather, meter), FIELDS.values(), strict=True):
        assert {tuple(without_flags(row))[2:] for row in json.loads(message.value)} == {fields}
