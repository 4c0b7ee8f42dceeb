"""Test routing in a live service: preemption, dispatch by the workers' queues, predictions and sizing."""

import io
import json
import time

import pandas as pd
import pytest

from cleanlane.workspace.folder import open_workspace
from service.loadtest.deployment import Traffic, fleet_batches, probed_failures
from tests.support import cleanlane, metric, serving, until


def long_batch(batches):
    rows = pd.concat(pd.read_csv(io.BytesIO(batch.body)) for batch in batches[:20])
    return pd.concat(rows.assign(sensor=rows.sensor + f"-{copy}") for copy in range(12)).to_csv(index=False)


def test_an_urgent_batch_suspends_a_long_one_which_then_resumes_with_the_same_result(
    transport, two_streams, batches, tmp_path
):
    _, options, settings = transport
    settings |= {"routing_discipline": "preemptive", "routing_priority": '["alarms"]', "routing_lanes": '["thorough"]'}
    with serving(two_streams, tmp_path, "--workers", 1, *options, **settings) as server:
        id = server.post(long_batch(batches)).json()["id"]
        while server.get(f"/v1/batches/{id}").json()["status"] == "queued":
            assert server.clean(batches[0].body, stream="alarms")["status"] == "cleaned"
        assert server.finished(id)["status"] == "cleaned"
        jobs = [job for job in server.get("/v1/timings?seconds=300").json() if not job["is_probe"]]
    [suspended] = (job for job in jobs if job["stream"] == "readings")
    # Without preemption, one urgent batch would have waited for the whole of the long one.
    longest_wait = max(job["started"] - job["enqueued"] for job in jobs if job is not suspended)
    assert len(jobs) > 5
    assert longest_wait < (suspended["finished"] - suspended["started"]) / 2
    again = json.loads(cleanlane("explain", "--all", "--using", two_streams, "--data", tmp_path, "--json").stdout)
    assert again["reproduced"] == len(jobs)


def test_an_urgent_batch_that_comes_during_a_job_is_the_next(transport, two_streams, batches, tmp_path):
    _, options, settings = transport
    settings |= {"routing_discipline": "non_preemptive", "routing_priority": '["alarms"]'}
    long = long_batch(batches)
    with serving(two_streams, tmp_path, "--workers", 1, *options, routing_lanes='["thorough"]', **settings) as server:
        with server.frozen_workers():
            ids = [server.post(long).json()["id"] for _ in range(6)]
        for id in ids:
            while server.get(f"/v1/batches/{id}").json()["status"] == "queued":
                time.sleep(0.05)
                assert server.clean(batches[0].body, stream="alarms")["status"] == "cleaned"
        jobs = [job for job in server.get("/v1/timings?seconds=300").json() if not job["is_probe"]]
    routine = [job for job in jobs if job["stream"] == "readings"]
    time_to_arrive = min(job["finished"] - job["started"] for job in routine) / 2
    urgent = [job for job in jobs if job["stream"] == "alarms"]
    assert len(urgent) >= 3
    for job in urgent:
        assert not [other for other in routine if job["enqueued"] + time_to_arrive < other["started"] < job["started"]]


def test_by_the_queues_no_worker_gets_a_second_batch_while_another_has_none(transport, workspace, batches, tmp_path):
    _, options, settings = transport
    with serving(workspace, tmp_path, *options, routing_dispatch="queues", **settings) as server:
        for batch in batches[:4]:
            with server.frozen_workers():
                ids = [server.post(batch.body).json()["id"] for _ in range(2)]
            assert len({server.finished(id)["worker"] for id in ids}) == 2
            until(lambda: not any(worker["queued"] for worker in server.routing()["workers"]))
        plan = server.routing()["plan"]
        assert plan["response_time"] < plan["p95_response_time"]
        assert metric(server, "workers_needed") == 1
        assert 'dispatch = "random" would' in server.get("/dashboard/state").json()["outlook"]["other_dispatch"]


@pytest.mark.slow
def test_validate_states_its_figures_before_it_measures_them(transport, workspace):
    topics, options, _ = transport
    loads = "--utilisation", 0.2, "--utilisation", 0.4
    env = {"CLEANLANE_KAFKA_PREFIX": topics.prefix} if topics else {}
    done = cleanlane("validate", workspace, "--seconds", 4, *loads, *options, "--json", env=env)
    light, heavy = json.loads(done.stdout)["predictions"]
    assert done.stderr.count("Predicted for") == 2
    assert heavy["rate"] == pytest.approx(2 * light["rate"])
    assert light["predicted"]["service_time"] == heavy["predicted"]["service_time"] != heavy["live"]["service_time"]
    assert 0 < light["predicted"]["response_time"] < light["predicted"]["p95_response_time"]


@pytest.mark.slow
def test_a_workspace_is_sized_for_a_fleet(workspace):
    fleet = "--sensors", 2_000_000, "--interval", 10
    answer = json.loads(cleanlane("plan", workspace, *fleet, "--p95", 5, "--json").stdout)
    assert (answer["batch_rows"], answer["rate"]) == (500, 400)
    needed = answer["workers"]
    assert [(plan["workers"], plan["feasible"]) for plan in answer["plans"]] == [
        (needed - 1, False),
        (needed, True),
        (needed + 1, True),
    ]
    assert answer["partitions"] >= max(needed, answer["servers"])
    assert answer["plans"][1]["end_to_end_time"]["p95"] > answer["plans"][1]["p95_response_time"]
    assert "give --sensors and --interval" in cleanlane("plan", workspace, status=2).stderr


def test_a_workers_time_between_waiting_jobs_is_measured(transport, workspace, batches, tmp_path):
    _, options, settings = transport
    with serving(workspace, tmp_path, *options, "--workers", 1, **settings) as server:
        for batch in batches[:6]:
            server.finished(server.post(batch.body).json()["id"])
            time.sleep(0.1)
        assert server.routing()["changeover"] == 0
        with server.frozen_workers():
            ids = [server.post(batch.body).json()["id"] for batch in batches[:7]]
        server.finished(ids[-1])
        until(lambda: server.routing()["changeover"] > 0)


def test_a_fleet_of_single_readings_has_its_own_f(workspace):
    stream = open_workspace(workspace).stream()
    series, singles = (
        probed_failures(fleet_batches(stream, Traffic(sensors, 100, 100, 0))[:40], 2**19) for sensors in (1, 100)
    )
    assert 0 < series["fast"] < singles["fast"] < 1
