"""Test the service under kills, hangs, batches that crash a worker, and a full disk.

The tests use real processes and a real Kafka broker.
"""

import json
import resource
import signal
import subprocess
from contextlib import closing

import psutil
import pytest

from benchmarks.faults import fault_run
from service.storage.database import Database
from tests.support import CLEANLANE, cleanlane, is_gone, on_python_path, serving, started, until, variables
from tests.topics import header

# Planted in each Python process at its start: while the file exists, a sensor's name can crash or hang a lane.
POISON = """
import os, sys, time
if "service.workers.process" in sys.orig_argv:
    from cleanlane.pipeline.lane import Lane

    def trace(self, series, *rest, real=Lane.trace):
        if os.path.exists(__file__ + ".armed"):
            "crash" in series.timeline.keys and os.kill(os.getpid(), 9)
            "hang" in series.timeline.keys and time.sleep(600)
        return real(self, series, *rest)

    Lane.trace = trace
"""


@pytest.fixture
def poison(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(POISON)
    (armed := tmp_path / "sitecustomize.py.armed").touch()
    return armed


@pytest.mark.slow
def test_a_short_fault_run_over_http_loses_and_repeats_nothing(workspace):
    tally = fault_run(workspace, None, 6000, ["worker", "serve", "all"], seed=1)
    assert (sum(map(len, tally.sent.values())), tally.lost, tally.duplicates(over_http=True)) == (6000, 0, 0)


def test_a_short_fault_run_on_kafka_loses_nothing_though_the_broker_is_killed(workspace, local_broker):
    tally = fault_run(workspace, local_broker, 4000, ["broker", "worker"], seed=1)
    assert {serial for _, serials in tally.out for serial in serials} == set(range(4000))
    assert (tally.lost, tally.duplicates(over_http=True)) == (0, 0)


@pytest.mark.slow
def test_a_batch_that_crashes_or_hangs_its_worker_is_a_dead_letter_until_it_is_replayed(workspace, poison, tmp_path):
    settings = {"service_max_attempts": 2, "service_job_timeout_seconds": 2, "env": on_python_path(tmp_path)}
    with serving(workspace, tmp_path / "data", "--workers", 1, "--lane", "fast", **settings) as server:
        crash, hang, good = (server.post([{"sensor": s, "wind": 2}]).json()["id"] for s in ("crash", "hang", "good"))
        assert server.finished(good)["status"] == "cleaned"
        listed = json.loads(cleanlane("dead", "list", "--url", server.url, "--json").stdout)["dead_letters"]
        assert [letter["source"] for letter in listed] == [crash, hang]
        assert "after 2 attempts, its worker still ended with signal 9" in listed[0]["reason"]
        assert "ran out of time" in listed[1]["reason"]
        assert server.get(f"/v1/batches/{crash}/rows").json() == [{"sensor": "crash", "wind": 2}]

        poison.unlink()
        assert [cleanlane("dead", "replay", "--url", server.url).stdout for _ in range(2)] == [
            "Sent 2 again.\n",
            "Sent 0 again.\n",
        ]
        assert [server.finished(id)["status"] for id in (crash, hang)] == ["cleaned"] * 2
        assert server.get("/v1/dead").json() == []


def test_on_kafka_dead_letters_are_replayed_once_under_their_identity(workspace, topics, poison, tmp_path):
    settings = topics.settings | {"service_max_attempts": 1, "env": on_python_path(tmp_path)}

    def dead(command):
        return json.loads(
            cleanlane("dead", command, "--kafka", topics.broker, "--json", env=variables(topics.settings)).stdout
        )

    with serving(
        workspace, tmp_path / "data", "--kafka", topics.broker, "--workers", 1, "--lane", "fast", **settings
    ) as server:
        crash, unreadable, good = topics.send(b"sensor,wind\ncrash,2\n", b"{", b"sensor,wind\ngood,2\n")
        id = server.post([{"sensor": "crash", "wind": 3}]).json()["id"]
        assert server.finished(id)["status"] == "failed"
        assert (
            set(topics.read("dead", 3))
            == {letter["source"] for letter in dead("list")["dead_letters"]}
            == {crash, unreadable, id}
        )

        poison.unlink()
        assert dead("replay") == {"replayed": 3, "left": []}
        out = topics.read("out.readings", 2)
        assert (set(out), header(out[crash], "status"), out[crash].key) == ({good, crash}, "cleaned", b"k")
        until(lambda: server.get(f"/v1/batches/{id}").json()["status"] == "cleaned")
        until(lambda: [letter["source"] for letter in server.get("/v1/dead").json()] == [unreadable])


def test_a_frozen_workers_jobs_are_taken_over_and_a_frozen_worker_dies_with_serve(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, "--lane", "fast", service_job_timeout_seconds=1) as server:
        frozen, _ = server.workers()
        frozen.suspend()
        records = [server.get(server.post(batch.body).headers["Location"]).json() for batch in batches[:30]]
        ids = [record["id"] for record in records]
        queued = {record["id"]: record["worker"] for record in records if record["status"] == "queued"}
        assert any(server.finished(id)["worker"] != worker for id, worker in queued.items())
        assert {server.finished(id)["status"] for id in ids} == {"cleaned"}
        with server.frozen_workers() as workers:
            server.process.kill()
            until(lambda: all(map(is_gone, workers)))


def test_a_stopped_worker_shows_as_stalled_and_gets_no_batches_until_it_runs_again(workspace, batches, tmp_path):
    def states():
        return {worker["name"]: worker["state"] for worker in server.get("/dashboard/state").json()["workers"]}

    def workers_given_batches():
        return {server.clean(batch.body)["worker"] for batch in batches[:20]}

    with serving(workspace, tmp_path, "--lane", "fast") as server:
        stopped, _ = server.workers()
        stopped.suspend()
        until(lambda: "stalled" in states().values())
        until(lambda: len(server.routing()["workers"]) == 1)
        assert [states()[name] == "stalled" for name in workers_given_batches()] == [False]
        stopped.resume()
        until(lambda: len(workers_given_batches()) == 2)


def test_sigterm_finishes_the_queue_first(workspace, batches, tmp_path):
    with serving(workspace, tmp_path, "--workers", 1, "--lane", "thorough") as server:
        with server.frozen_workers():
            for batch in batches[:40]:
                assert server.post(batch.body).status == 202
            server.process.terminate()
            until(lambda: not any(c.status == "LISTEN" for c in psutil.Process(server.process.pid).net_connections()))
        assert server.process.wait(30) == 0
    with closing(Database(tmp_path)) as database:
        assert database.query("SELECT status, count(*) FROM batches GROUP BY 1") == [("cleaned", 40)]


def test_a_full_disk_refuses_new_batches_loses_none_and_mends_itself(workspace, batches, tmp_path):
    def allow(size):
        for process in (psutil.Process(server.process.pid), *server.workers()):
            process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with serving(workspace, tmp_path, "--workers", 1, "--lane", "fast") as server:
        allow(2 * 2**20)
        answers = [server.post(batch.body) for batch in batches]
        assert (answers[0].status, answers[-1].status, server.get("/readyz").status) == (202, 503, 503)
        assert "Free space" in answers[-1].json()["detail"]
        allow(resource.RLIM_INFINITY)
        until(lambda: server.get("/readyz").status == 200)
        assert {server.finished(a.json()["id"])["status"] for a in answers if a.status == 202} == {"cleaned"}
        assert server.clean(batches[0].body)["status"] == "cleaned"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda content: b"rubbish" + content[7:], "not a database"),
        (lambda content: content[:16384] + b"\xff" * (len(content) - 16384), "damaged"),
        (lambda content: content[:60] + (99).to_bytes(4) + content[64:], "has format 99"),
    ],
)
def test_a_damaged_or_newer_data_folder_gets_a_message(workspace, tmp_path, spoil, words):
    Database(tmp_path).close()
    (file := tmp_path / "batches.sqlite").write_bytes(spoil(file.read_bytes()))
    assert words in cleanlane("serve", workspace, "--port", 0, "--data", tmp_path, status=2).stderr


def heed_interrupts():
    """Restore the default handling of SIGINT, so that a test can interrupt this process.

    A shell starts its background jobs with SIGINT ignored, and their children inherit that.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_tune_leaves_the_workspace_whole_and_no_process(own_workspace, batches, tmp_path, stop):
    def contents():
        return {file: file.read_bytes() for file in own_workspace.rglob("*") if file.is_file()}

    before = contents()
    sample = tmp_path / "sample.csv"
    sample.write_bytes(batches[0].body)
    # The budget is never used up. It is so large that the search starts its processes however slow the machine is.
    command = [CLEANLANE, "tune", sample, "--out", own_workspace, "--budget", 3600]
    with started(command, stderr=subprocess.PIPE, preexec_fn=heed_interrupts) as tune:
        family = until(
            lambda: [p for p in psutil.Process(tune.pid).children() if "LokyProcess" in " ".join(p.cmdline())]
        )
        tune.send_signal(stop)
        assert tune.wait(30) != 0
        until(lambda: all(map(is_gone, family)))
        assert stop == signal.SIGKILL or "Traceback" not in tune.stderr.read()
    assert contents() == before
