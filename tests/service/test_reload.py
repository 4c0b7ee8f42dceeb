"""Test changing the workspace's settings and tunings while a service is running on it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, takewhile

import pytest

import cleanlane
from tests.support import serving, until


@pytest.mark.parametrize("transport", ["sqlite", "kafka"])
def test_a_new_objective_tuning_and_stream_are_taken_up_and_no_batch_is_lost(
    request, transport, own_workspace, frame, batches, tmp_path
):
    topics = transport == "kafka" and request.getfixturevalue("topics")
    options, settings = (("--kafka", topics.broker), topics.settings) if topics else ((), {})
    probe = [{"rain": 1.5}, {"rain": None}, {"rain": 2.5}]
    done = threading.Event()
    with serving(own_workspace, tmp_path / "data", *options, **settings) as server, ThreadPoolExecutor(1) as pool:
        flow = takewhile(lambda _: not done.is_set(), cycle(batches))
        statuses = pool.submit(lambda: [server.clean(batch.body)["status"] for batch in flow])
        try:
            with (own_workspace / "cleanlane.toml").open("a") as file:
                file.write("\n[routing]\nbeta = 12.5\n")
            until(lambda: server.routing()["scenario"]["beta"] == 12.5)

            assert server.post(probe).status == 400
            wider = frame[:1000].assign(rain=frame.wind)
            cleanlane.tune(wider, budget=0.1).save(own_workspace)
            until(lambda: server.post(probe).status == 202)
            assert server.clean(probe)["rows"][1]["rain"] is not None

            cleanlane.tune(wider, stream="second", budget=0.1).save(own_workspace)
            until(lambda: server.post(probe, stream="second").status == 202)
            assert server.clean(probe, stream="second")["status"] == "cleaned"
        finally:
            done.set()
        assert set(statuses.result()) == {"cleaned"}
        if topics:
            topics.input = f"{topics.prefix}.in.second"
            assert topics.send(b'{"rain": 2}') == list(topics.read("out.second", 1))


def test_invalid_settings_are_refused_and_the_old_ones_stay_even_for_a_restarted_worker(
    own_workspace, batches, tmp_path
):
    file = own_workspace / "cleanlane.toml"
    log = tmp_path / "log"
    valid = file.read_text()
    with (
        log.open("w") as stderr,
        serving(own_workspace, tmp_path / "data", "--workers", 1, log=stderr, service_log_format="json") as server,
    ):
        file.write_text(valid + "\n[routing]\nbeeta = 3\n")
        until(lambda: b"cleanlane_settings_valid 0" in server.get("/metrics").data)
        server.workers()[0].kill()
        assert server.clean(batches[0].body)["status"] == "cleaned"
        file.write_text(valid + "\n[routing]\nbeta = 3\n")
        until(lambda: server.routing()["scenario"]["beta"] == 3)
    errors = [entry["message"] for entry in map(json.loads, log.read_text().splitlines()) if entry["level"] == "error"]
    assert len(errors) == 1
    assert 'Did you mean "beta"' in errors[0]


def test_a_finished_result_stays_as_it_was_after_a_tuning_without_its_column(own_workspace, frame, tmp_path):
    def result():
        return [server.get(f"/v1/batches/{id}/{part}").data for part in ("rows", "changes")]

    with serving(own_workspace, tmp_path / "data", "--workers", 1) as server:
        id = server.clean("sensor,wind,pm25\na,7.9,20\na,,21\na,8.1,22\n")["id"]
        before = result()
    cleanlane.tune(frame[:1000].drop(columns="wind"), budget=0.001).save(own_workspace)
    with serving(own_workspace, tmp_path / "data", "--workers", 1) as server:
        assert result() == before
    assert json.loads(before[0])[0]["wind"] == 7.9
