"""Test that a full disk or a cap on address space leads to a result or a plain error, and leaves no stray files."""

import io
import resource
import subprocess
from pathlib import Path

import orjson
import pandas as pd
import psutil
import pytest

from cleanlane.io.limits import DEFAULT_LIMITS
from service.cli.address_space import LEAST_BYTES
from service.demo.fleet import synthetic_fleet
from tests.support import CLEANLANE, Server, cleanlane, edit_stream, started


def capped(limit, size):
    return lambda: resource.setrlimit(limit, (size, resource.RLIM_INFINITY))


def refusal(*arguments, **options):
    done = subprocess.run([CLEANLANE, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options)
    assert done.returncode == 2, done.stderr
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    "arguments",
    [
        ["clean", "in.csv", "--using", "WS", "--out", "-"],
        ["clean", "in.csv", "--using", "WS", "--changes", "changes.csv"],
        ["inspect", "in.csv", "--json"],
        ["--version"],
    ],
    ids=" ".join,
)
def test_standard_output_on_a_full_disk_gets_a_message(arguments, workspace, batches, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    (tmp_path / "in.csv").write_bytes(batches[0].body)
    with Path("/dev/full").open("wb") as full:
        line = refusal(*(workspace if word == "WS" else word for word in arguments), stdout=full, cwd=tmp_path)
    assert "No space left on device. Free space" in line
    assert "changes.csv" not in line
    assert [file.name for file in tmp_path.iterdir()] == ["in.csv"]


def test_a_failed_write_of_labels_leaves_the_workspace_as_it_was(own_workspace):
    def files():
        return {file: file.read_bytes() for file in own_workspace.rglob("*") if file.is_file()}

    verdict = "label", "add", "faulty", "--using", own_workspace, "--column", "wind", "--key"
    cleanlane(*verdict, "station-1")
    before = files()
    assert "labels.csv cannot be written" in refusal(*verdict, "station-2", preexec_fn=capped(resource.RLIMIT_FSIZE, 9))
    assert files() == before


def test_a_failed_write_of_a_schema_version_leaves_no_temporary_file(own_workspace, frame, tmp_path):
    frame[6000:6500].assign(radon=frame.wind).to_csv(tmp_path / "in.csv", index=False)
    command = [CLEANLANE, "clean", tmp_path / "in.csv", "--using", own_workspace]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=capped(resource.RLIMIT_FSIZE, 9))
    assert "Traceback" not in done.stderr
    assert list(own_workspace.rglob(".versions.json*")) == []


@pytest.mark.slow
def test_a_batch_of_max_rows_is_answered_under_the_lowest_cap(own_workspace, tmp_path):
    edit_stream(own_workspace, flags=True)
    rows = synthetic_fleet(steps=DEFAULT_LIMITS.max_rows // 4).to_arrow().to_pandas()
    assert len(rows) == DEFAULT_LIMITS.max_rows
    body = rows.to_csv(index=False)
    command = [CLEANLANE, "serve", own_workspace, "--port", 0, "--data", tmp_path / "data", "--workers", 1]
    cap = capped(resource.RLIMIT_AS, LEAST_BYTES)
    with started([*command, "--lane", "fast"], stdout=subprocess.PIPE, preexec_fn=cap) as process:
        server = Server(process)
        id = server.post(body, Idempotency_Key="large").json()["id"]
        assert server.finished(id)["status"] == "cleaned"
        as_csv, as_json = (server.get(f"/v1/batches/{id}/rows", Accept=t) for t in ("text/csv", "application/json"))
        assert (as_csv.status, as_json.status) == (200, 200)
        records = orjson.loads(as_json.data)
        pd.testing.assert_frame_equal(pd.DataFrame(records), pd.read_csv(io.BytesIO(as_csv.data)), check_dtype=False)
        assert server.clean(body, Idempotency_Key="large")["rows"] == records

        # With no room left the answer names the cause, and the service goes on.
        serve = psutil.Process(process.pid)
        serve.rlimit(resource.RLIMIT_AS, (serve.memory_info().vms + 20 * 2**20, resource.RLIM_INFINITY))
        refused = server.get(f"/v1/batches/{id}/rows")
        assert (refused.status, "too little memory" in refused.json()["detail"]) == (503, True)
        assert server.get("/healthz").status == 200
