"""Test the embedded service, which runs without Kafka, under overload, failure and restart."""

import io
import json
from concurrent.futures import ThreadPoolExecutor, wait

import pandas as pd
import pytest
from scipy.stats import binomtest

from tests.support import cleanlane, is_gone, serving, until


def test_two_real_stations_come_back_whole_through_two_workers(stations, tmp_path):
    file, workspace = stations
    with serving(
        workspace, tmp_path, routing_lanes='["thorough", "fast"]', routing_p="{thorough=0.5, fast=0.5}"
    ) as server:
        sent = [json.loads(line) for line in cleanlane("send", file, "--url", server.url).stdout.splitlines()]
        records = [server.finished(batch["id"]) for batch in sent]
        rows = pd.DataFrame([row for batch in sent for row in server.get(f"/v1/batches/{batch['id']}/rows").json()])
    raw = pd.read_csv(file)
    assert {(record["status"], record["worker"]) for record in records} == {
        ("cleaned", "worker-1"),
        ("cleaned", "worker-2"),
    }
    assert rows[["No", "station", "hour"]].equals(raw[["No", "station", "hour"]])
    assert rows["PM2.5"].isna().sum() < raw["PM2.5"].isna().sum() / 2
    assert binomtest(sum(record["lane"] == "fast" for record in records), len(records), 0.5).pvalue > 1e-6


def test_nothing_accepted_is_lost_when_everything_is_killed(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, "--workers", 3) as server:
        early = server.clean(batches[0].body)
        with server.frozen_workers():
            ids = [server.post(batch.body, Idempotency_Key=str(n)).json()["id"] for n, batch in enumerate(batches[:30])]
            assert server.get(f"/v1/batches/{ids[0]}/rows").status == 409
            assert server.get(f"/v1/batches/{ids[0]}/rows?wait=0.1").status == 409
            server.kill()
    with serving(workspace, tmp_path, "--workers", 1) as server:
        assert [server.finished(id)["status"] for id in ids] == ["cleaned"] * 30
        assert server.get(f"/v1/batches/{early['id']}/rows").json() == early["rows"]
        assert server.post(batches[0].body, Idempotency_Key="0").json() == {"id": ids[0], "status": "cleaned"}


def test_a_killed_worker_is_replaced_and_none_outlives_serve(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, "--workers", 1) as server:
        assert (
            "another cleanlane serve" in cleanlane("serve", workspace, "--port", 0, "--data", tmp_path, status=2).stderr
        )
        with server.frozen_workers() as [worker]:
            id = server.post(batches[0].body).json()["id"]
            worker.kill()
        assert server.finished(id)["status"] == "cleaned"
        [worker] = server.workers()
        server.process.kill()
        until(lambda: is_gone(worker))


def test_full_queues_push_back_and_jobs_that_waited_take_a_faster_lane(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, "--workers", 1, service_max_queue_seconds=0.2, routing_beta=0.5) as server:
        with server.frozen_workers():
            first = server.post(batches[0].body, query="?wait=0.5").json()["id"]
            assert server.get(f"/v1/batches/{first}").json()["lane"] == "thorough"
            answers = [server.post(batches[1].body) for _ in range(300)]
        # The last may find room again, since the same queue holds more batches once the worker is on the fast lane.
        assert {(answer.status, answer.headers.get("Retry-After")) for answer in answers} == {(202, None), (429, "1")}
        assert server.finished(first)["lane"] == "fast"
        assert {server.finished(answer.json()["id"])["status"] for answer in answers if answer.status == 202} == {
            "cleaned"
        }
        until(lambda: server.post(batches[1].body).status == 202)
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_an_urgent_batch_goes_ahead_of_those_that_wait(two_streams, batches, tmp_path):
    order = {"routing_discipline": "non_preemptive", "routing_priority": '["alarms"]'}
    with serving(two_streams, tmp_path, "--workers", 1, **order) as server:
        with server.frozen_workers():
            ids = [server.post(batch.body).json()["id"] for batch in batches[:5]]
            server.post(batches[0].body, stream="alarms")
        server.finished(ids[-1])
        timings = sorted(server.get("/v1/timings").json(), key=lambda timing: timing["started"])
        assert timings[0]["stream"] == "alarms"


def test_a_discarded_batch_comes_out_raw_and_marked(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, "--workers", 1, routing_discard="true", routing_beta=0) as server:
        record = server.clean(batches[0].body)
        assert (record["status"], record["lane"], record["changed"]) == ("discarded", None, 0)
        assert server.get(f"/v1/batches/{record['id']}/rows", Accept="text/csv").data == batches[0].body
        pd.testing.assert_frame_equal(pd.DataFrame(record["rows"]), pd.read_csv(io.BytesIO(batches[0].body)))


def test_results_expire_but_an_unfinished_batch_does_not(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, "--workers", 1, service_retention_seconds=1) as server:
        done = server.clean(batches[0].body)["id"]
        with server.frozen_workers():
            waiting = server.post(batches[1].body).json()["id"]
            until(lambda: server.get(f"/v1/batches/{done}").status == 404)
            assert server.get(f"/v1/batches/{waiting}").json()["status"] == "queued"


@pytest.mark.slow
def test_probes_move_the_estimate_of_f_and_never_reach_the_output(workspace, stream, batches, tmp_path):
    with serving(workspace, tmp_path) as server:
        for batch in batches[:30]:
            server.clean(batch.body)
        tuned = {lane.name: lane.failure for lane in stream.lanes.values()}
        until(lambda: all(lane["failure"] != tuned[lane["name"]] for lane in server.routing()["scenario"]["lanes"]))
        assert server.routing()["observed"]["batches"] == 30
        found = json.loads(cleanlane("validate", workspace, "--url", server.url, "--json").stdout)
        assert found["batches"] == 30
        assert found["replay"]["response_time"] <= found["live"]["response_time"]


@pytest.mark.slow
def test_validate_loads_a_service_of_its_own(workspace, tmp_path):
    found = json.loads(cleanlane("validate", workspace, "--seconds", 3, "--json", "--plot", tmp_path / "v.svg").stdout)
    for model in ("live", "replay", "simulation", "formula"):
        assert set(found[model]) == {"response_time", "failure", "cost"}
    assert found["live"]["failure"] == pytest.approx(found["formula"]["failure"], abs=0.15)
    assert "replay" in (tmp_path / "v.svg").read_text()


def test_a_request_for_rows_can_wait_for_them(workspace, batches, tmp_path):
    with serving(workspace, tmp_path) as server, ThreadPoolExecutor(1) as pool:
        with server.frozen_workers():
            id = server.post(batches[0].body).json()["id"]
            answer = pool.submit(server.get, f"/v1/batches/{id}/rows?wait=60")
            assert not wait([answer], timeout=0.3).done
        assert answer.result(10).json() == server.get(f"/v1/batches/{id}/rows").json()
        assert server.get("/v1/batches/unknown/rows?wait=60").status == 404
