"""Test the HTTP API of a real `cleanlane serve` process."""

import gzip
import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from cleanlane.io.formats import Format
from tests.bodies import mangled_bodies
from tests.support import GENERAL_FORMATS, cleanlane, serving


@pytest.fixture(scope="module")
def server(workspace, tmp_path_factory):
    with serving(workspace, tmp_path_factory.mktemp("data"), "--lane", "fast", limits_max_body_bytes=10**6) as server:
        yield server


@pytest.fixture
def dirty(batches, request):
    """Return a dirty batch whose sensor names are unique to this test, so that no other test's history affects it."""
    frame = pd.read_csv(io.BytesIO(batches[0].body))
    return frame.assign(sensor=frame.sensor + request.node.name)


def test_a_batch_is_accepted_and_comes_back_as_the_library_cleans_it(server, cleaner, dirty):
    answer = server.post(dirty.to_csv(index=False))
    assert (answer.status, set(answer.json())) == (202, {"id", "status"})
    record = server.finished(answer.json()["id"])
    expected = cleaner.clean(dirty, "fast")
    assert (record["status"], record["lane"], record["stream"]) == ("cleaned", "fast", "readings")
    assert 0 < record["response_time"] <= record["end_to_end_time"]
    path = answer.headers["Location"]
    as_csv = pd.read_csv(io.BytesIO(server.get(f"{path}/rows", Accept="text/csv").data))
    for rows in (pd.DataFrame(server.get(f"{path}/rows").json()), as_csv):
        pd.testing.assert_frame_equal(rows, expected.rows, check_dtype=False)
    log = pd.DataFrame(server.get(f"{path}/changes").json())
    assert log.pop("model").str.startswith("readings-").all(), "only a tuning that was saved has a version"
    pd.testing.assert_frame_equal(log, expected.changes.drop(columns="model"))


@pytest.mark.parametrize(
    ("type", "write"),
    [
        ("application/json", lambda frame: frame.to_json(orient="records")),
        ("application/x-ndjson", lambda frame: frame.to_json(orient="records", lines=True)),
        ("text/csv; charset=utf-8", lambda frame: frame.to_csv(index=False, sep=";", decimal=",")),
        ("application/vnd.apache.parquet", lambda frame: frame.to_parquet()),
        ("application/x-www-form-urlencoded", lambda frame: frame.to_csv(index=False)),
        ("application/json", lambda frame: gzip.compress(frame.to_json(orient="records").encode())),
        (
            "application/octet-stream",
            lambda frame: frame.to_excel(book := io.BytesIO(), index=False) or book.getvalue(),
        ),
    ],
    ids=range(7),
)
def test_every_format_gives_the_same_rows(server, cleaner, dirty, type, write):
    rows = pd.DataFrame(server.clean(write(dirty), type=type)["rows"])
    pd.testing.assert_frame_equal(rows, cleaner.clean(dirty, "fast").rows, check_dtype=False)


def test_json_keeps_its_shape_and_comes_out_strict(server):
    body = """[{"sensor": "007", "time": 1735689600, "wind": 2.5, "id": 9007199254740993, "tags": ["<b>"]},
               {"sensor": "007", "time": 1735693200, "wind": NaN, "id": null, "gps": {"lat": Infinity}},
               {"sensor": "007", "time": 1735696800, "wind": "2,7"}]"""
    expected = json.loads(body.replace("NaN", "2.6").replace("Infinity", "null").replace('"2,7"', "2.7"))
    assert server.clean(body, type="application/json")["rows"] == expected


@pytest.mark.parametrize(
    "cells", [[{"a": 1}, None], [b"\xff", b"1"], [1e308, -1e308], [None, None], [True, False]], ids=str
)
def test_a_measurement_of_any_type_is_repaired_and_can_be_fetched_in_any_format(server, cells):
    server.clean([{"sensor": f"odd {cells}", "wind": 2.5}])
    record = server.clean(pd.DataFrame({"sensor": f"odd {cells}", "wind": cells}).to_parquet(), type=Format.PARQUET)
    assert all(0 < row["wind"] < 20 for row in record["rows"])
    assert {server.get(f"/v1/batches/{record['id']}/rows", Accept=format).status for format in GENERAL_FORMATS} == {200}


def test_an_omitted_field_is_filled_only_for_a_sensor_that_has_it(server):
    rows = [{"sensor": "has", "wind": 2.5, "no2": 30}, {"sensor": "has", "no2": 31}, {"sensor": "lacks", "no2": 32}]
    assert [row.get("wind", "absent") for row in server.clean(rows)["rows"]] == [2.5, 2.5, "absent"]


def test_a_retry_with_its_key_is_one_batch_and_another_body_is_refused(server, batches):
    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(lambda _: server.post(batches[1].body, Idempotency_Key="k").json()["id"], range(6)))
    assert ids == {server.clean(batches[1].body, Idempotency_Key="k")["id"]}
    assert server.post(batches[2].body, Idempotency_Key="k").status == 422


@pytest.mark.parametrize(
    ("call", "status", "words"),
    [
        (lambda s: s.post("time,wind\n2025-01-01,1\n2025-01-02,2,3\n"), 400, "row 2 (line 3) has 3 fields"),
        (lambda s: s.post("time,wind\n2025-01-01,1\nsoon,2\n"), 400, 'row 2, column "time"'),
        (lambda s: s.post('[{"wind": 1}, {"wind": ]', "application/json"), 400, "row 2 is not valid JSON"),
        (lambda s: s.post([]), 400, "no rows"),
        (lambda s: s.post([{"colour": 1}]), 400, "none of this stream's measurements"),
        (lambda s: s.post("<a/>", "application/xml"), 415, "text/csv"),
        (lambda s: s.post("wind\n" + "1\n" * 500_000), 413, "max_body_bytes"),
        (lambda s: s.post(gzip.compress(b"wind\n" + b"1\n" * 500_000), Content_Encoding="gzip"), 413, "max_body_bytes"),
        (lambda s: s.post([{"sensor": n, "wind": 1} for n in range(20_001)]), 413, "max_keys"),
        (lambda s: s.post("wind\n1\n", Content_Encoding="br"), 415, "gzip"),
        (lambda s: s.post("wind\n1\n", stream="reading"), 404, 'Did you mean "readings"'),
        (lambda s: s.post("wind\n1\n", query="?wait=soon"), 422, "wait"),
        (lambda s: s.get("/v1/batches/nothing/rows"), 404, "no batch"),
        (lambda s: s.get("/nothing"), 404, "/docs"),
    ],
)
def test_an_error_is_a_problem_document_with_its_cause(server, call, status, words):
    answer = call(server)
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/problem+json")
    assert answer.json()["status"] == status
    assert words in answer.json()["detail"]


def test_routing_shows_a_scenario_that_plan_solves_to_the_same_plan(server, batches):
    server.clean(batches[3].body)
    routing = server.routing()
    again = json.loads(cleanlane("plan", "-", "--json", stdin=json.dumps(routing["scenario"])).stdout)
    assert again["cost"] == pytest.approx(routing["plan"]["cost"])
    assert sum(routing["observed"]["routing"]["readings"].values()) == pytest.approx(1)


def test_metrics_count_the_rows_of_all_workers(server, batches):
    def rows():
        families = list(text_string_to_metric_families(server.get("/metrics").data.decode()))
        assert all(family.name.startswith("cleanlane_") for family in families)
        return sum(sample.value for family in families if family.name == "cleanlane_rows" for sample in family.samples)

    before = rows()
    for batch in batches[:10]:
        server.clean(batch.body)
    assert rows() == before + 5000


def test_schemathesis_finds_no_server_error(server, tmp_path):
    options = "--checks", "not_a_server_error", "--max-examples", "25", "--seed", "1", "--generation-database", "none"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", *options]
    done = subprocess.run(
        [*command, "--phases", "examples,coverage,fuzzing"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    assert 'code="400",stream="readings"' in server.get("/metrics").data.decode()


@given(st.data())
def test_no_mutation_of_a_batch_is_a_server_error(server, data):
    answer = server.post(data.draw(mangled_bodies), type="application/octet-stream", query="?wait=30")
    assert answer.status in (200, 400, 413), answer.data
    assert answer.json()["status"] != "failed"


def test_the_probes_and_the_api_document_answer(server):
    assert [server.get(path).status for path in ("/healthz", "/readyz", "/docs")] == [200] * 3
    assert "/v1/streams/{stream}/batches" in server.get("/openapi.json").json()["paths"]


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("application/json;q=0.5, text/csv", Format.CSV),
        ("text/csv;q=0.2, application/x-ndjson;q=0.8", "application/x-ndjson"),
        ("text/csv;q=0, */*", Format.JSON),
        ("text/*, application/json;q=0.1", Format.CSV),
        ("text/html, */*;q=0.8", Format.JSON),
    ],
)
def test_the_format_of_the_rows_is_the_accepted_one_with_the_highest_weight(server, accept, expected):
    id = server.clean([{"sensor": "weights", "wind": 2}])["id"]
    assert server.get(f"/v1/batches/{id}/rows", Accept=accept).headers["Content-Type"].startswith(expected)
