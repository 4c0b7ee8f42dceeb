"""Test that the service recovers unfinished HTTP batches from its journal after a restart.

Also test that the watchers, which follow the results, catch up from the log of results.
"""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import psutil
import pytest

from cleanlane import tune
from tests.databases import until_settled
from tests.support import NO_HINDSIGHT, cleanlane, metric, serving, until, write_labels

ONE_FAST = "--workers", 1, "--lane", "fast"


def query(data, sql):
    with closing(sqlite3.connect(data / "batches.sqlite")) as database:
        return database.execute(sql).fetchall()


def post_and_kill(server, *bodies):
    """Post the bodies while the workers are suspended, kill the service, and return the batches' ids.

    So each of these batches has been accepted, and no worker has finished it.
    """
    with server.frozen_workers():
        ids = [server.post(body).json()["id"] for body in bodies]
        server.kill()
    return ids


def chart(server):
    return server.get("/dashboard/sensor?stream=readings&key=station-1&column=temperature").json()


def test_the_journal_holds_a_batch_as_it_came_and_is_cut_after_a_snapshot(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, *ONE_FAST) as server:
        server.clean(batches[0].body)
        [(entry,)] = query(tmp_path, "SELECT frame FROM journal")
        assert entry.endswith(batches[0].body)
        assert len(entry) < len(batches[0].body) + 300
        for batch in batches[1:20]:
            server.clean(batch.body)
        until(lambda: query(tmp_path, "SELECT min(number) > 1 FROM journal") != [(0,)])
        assert len(list(tmp_path.glob("state/readings/*"))) == 1


def test_a_batch_keeps_its_tuning_though_another_is_in_force_after_the_restart(own_workspace, frame, batches, tmp_path):
    with serving(own_workspace, tmp_path, *ONE_FAST) as server:
        model = server.clean(batches[0].body)["model"]
        [id] = post_and_kill(server, batches[1].body)
    other_columns = frame.drop(columns="wind").rename(columns={"no2": "nox"})
    tune(other_columns[:1000], budget=0.001).save(own_workspace)
    with serving(own_workspace, tmp_path, *ONE_FAST) as server:
        assert (server.finished(id)["status"], server.finished(id)["model"]) == ("cleaned", model)
        assert server.clean(other_columns[1000:1100].to_csv(index=False))["model"] != model
        assert metric(server, "schema_changes_total") == 0, "the old batches are no change of the new tuning's columns"


def test_a_batch_that_changed_limits_refuse_after_a_restart_is_a_dead_letter_as_it_came(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, *ONE_FAST) as server:
        large, small = post_and_kill(server, batches[0].body, "wind\n2.5\n")
    with serving(workspace, tmp_path, *ONE_FAST, limits_max_rows=100) as server:
        assert [server.finished(id)["status"] for id in (large, small)] == ["failed", "cleaned"]
        [letter] = server.get("/v1/dead").json()
        assert (letter["source"], "limits.max_rows" in letter["reason"]) == (large, True)
    with serving(workspace, tmp_path, *ONE_FAST) as server:
        assert cleanlane("dead", "replay", "--url", server.url).stdout == "Sent 1 again.\n"
        assert server.finished(large)["status"] == "cleaned"
        assert len(server.get(f"/v1/batches/{large}/rows").json()) == 500


def test_more_unfinished_batches_than_the_queues_hold_are_all_made_again(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, *ONE_FAST) as server:
        ids = post_and_kill(server, *(batch.body for batch in batches))
    with serving(workspace, tmp_path, *ONE_FAST, service_max_queue_seconds=0.005) as server:
        assert {server.finished(id)["status"] for id in ids} == {"cleaned"}


def test_a_key_that_comes_many_times_at_once_makes_one_batch(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, *ONE_FAST) as server, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: server.post(batches[n // 8].body, Idempotency_Key=str(n // 8)), range(64)))
        assert {answer.status for answer in answers} == {202}
        assert query(tmp_path, "SELECT count(*) FROM journal UNION ALL SELECT count(*) FROM batches") == [(8,), (8,)]


def test_after_a_kill_the_fleet_and_the_charts_have_each_batch_once(workspace, frame, tmp_path):
    readings = frame[8000:8800].reset_index(drop=True)
    is_frozen = (readings.sensor == "station-1") & readings.index.isin(range(60, 700))
    readings.loc[is_frozen, "temperature"] = 3.3
    bodies = [readings[start : start + 100].to_csv(index=False) for start in range(0, 800, 100)]

    def watched(server):
        until_settled(server)
        view = chart(server)
        return view["episodes"], view["trace"]["cleaned"], server.get("/dashboard/state").json()["repairs"]

    with serving(workspace, tmp_path / "calm", *ONE_FAST) as server:
        for body in bodies:
            server.clean(body)
        expected = watched(server)
    assert [episode["fault"] for episode in expected[0]] == ["frozen"]

    for first in (0, 4):
        with serving(workspace, tmp_path / "killed", *ONE_FAST) as server:
            for body in bodies[first : first + 2]:
                server.clean(body)
            chart(server)
            for body in bodies[first + 2 : first + 4]:
                server.clean(body)
            server.kill()
    with serving(workspace, tmp_path / "killed", *ONE_FAST) as server:
        assert watched(server) == expected


def test_a_kill_during_a_revision_leaves_no_chart_partly_revised(own_workspace, batches, tmp_path):
    with serving(own_workspace, tmp_path, *ONE_FAST, **NO_HINDSIGHT) as server:
        ids = [server.clean(batch.body)["id"] for batch in batches[:15]]
        assert any(chart(server)["trace"]["cleaned"])
        write_labels(own_workspace, "station-1,temperature,,,faulty")
        until(lambda: server.finished(ids[3])["revision"] == 2)
        server.kill()
    with serving(own_workspace, tmp_path, *ONE_FAST, **NO_HINDSIGHT) as server:
        until(lambda: {server.finished(id)["revision"] for id in ids} == {2})
        assert set(chart(server)["trace"]["cleaned"]) == {None}


def test_second_passes_that_were_due_at_a_kill_are_done_after_it(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, *ONE_FAST, service_second_passes="true", **NO_HINDSIGHT) as server:
        with server.frozen_workers():
            ids = [server.post(batch.body).json()["id"] for batch in batches[:40]]
        server.finished(ids[-1])
        server.kill()
    assert query(tmp_path, "SELECT count(*) FROM batches WHERE lane = 'fast'") != [(0,)]
    with serving(workspace, tmp_path, *ONE_FAST, service_second_passes="true", **NO_HINDSIGHT) as server:
        until(lambda: {(one["lane"], one["revision"]) for one in map(server.finished, ids)} == {("thorough", 2)})
    assert json.loads(cleanlane("explain", ids[-1], "--using", workspace, "--data", tmp_path, "--json").stdout)


@pytest.mark.slow
def test_a_batch_of_very_many_sensors_and_columns_is_refused_before_they_take_memory(tmp_path):
    rng = np.random.default_rng(0)

    def readings(sensors, rounds):
        values = rng.normal(20, 1, (sensors * rounds, 100)).round(1)
        table = pd.DataFrame(values).add_prefix("c")
        return table.assign(sensor=[f"s{number % sensors}" for number in range(len(table))])

    tune(readings(2, 150), key="sensor", budget=0.001).save(tmp_path / "workspace")
    with serving(tmp_path / "workspace", tmp_path / "data", *ONE_FAST) as server:
        before = psutil.Process(server.process.pid).memory_info().rss
        refused = server.post(readings(15_000, 1).to_csv(index=False))
        assert (refused.status, "15,000 sensors" in refused.json()["detail"]) == (413, True)
        assert psutil.Process(server.process.pid).memory_info().rss < before + 300 * 2**20
