"""Helpers that the tests share, for running the real command line, real services and a real Kafka broker."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import tomlkit
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from cleanlane.io.formats import Format
from service.loadtest.client import free_port as free_port

GENERAL_FORMATS = [format for format in Format if not format.codec.keeps_origins]  # any table can be written so
PASSWORD = "s3cret-of-the-tests"
NO_HINDSIGHT = {"service_reach_back": "false"}  # for the tests that count revisions, or compare first results
ROOT = Path(__file__).resolve().parents[1]
CLEANLANE = str(Path(sys.executable).with_name("cleanlane"))


def cleanlane(*arguments, stdin=None, status=0, env=None):
    command = [CLEANLANE, *map(str, arguments)]
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, env=os.environ | (env or {}), timeout=300
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def until(condition):
    """Call `condition` until it returns a true value, and return that value.

    The limit on the wait only ends a test that hangs. It is so long that a busy machine does not reach it.
    """
    deadline = time.monotonic() + 600
    while not (value := condition()):
        assert time.monotonic() < deadline, "still false after ten minutes"
        time.sleep(0.02)
    return value


def program(name, remedy):
    """Return the path of a program that a test needs. If it is not installed, skip the test and show `remedy`."""
    return shutil.which(name) or pytest.skip(f"needs {name}: {remedy}")


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def started(command, env=None, **options):
    """Start the command, and yield its process. On leaving the block, end the process and all its descendants."""
    with subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}), text=True, **options) as process:
        try:
            yield process
        finally:
            family = []
            with suppress(psutil.NoSuchProcess):
                family = psutil.Process(process.pid).children(recursive=True)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGCONT)
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            for member in [*family, process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


class Server:
    """A handle on a running `cleanlane serve` process, with an HTTP client for its API."""

    def __init__(self, process):
        self.process = process
        self.url = process.stdout.readline().strip()
        assert self.url, "serve did not start"
        self.headers = {}
        self.http = urllib3.PoolManager(retries=False, timeout=60, maxsize=8)

    def get(self, path, **headers):
        return self.http.request("GET", self.url + path, headers=self.headers | headers)

    def post(self, body, type="text/csv", stream="readings", query="", **headers):
        if not isinstance(body, bytes | str):
            body = json.dumps(body)
            type = "application/json"
        headers = (
            self.headers | {"Content-Type": type} | {name.replace("_", "-"): value for name, value in headers.items()}
        )
        return self.http.request("POST", f"{self.url}/v1/streams/{stream}/batches{query}", body=body, headers=headers)

    def label(self, *verdicts, query="", **headers):
        return self.http.request("POST", f"{self.url}/v1/labels{query}", json=verdicts, headers=self.headers | headers)

    def clean(self, body, **options):
        response = self.post(body, query="?wait=60", **options)
        assert response.status == 200, response.data
        return response.json()

    def finished(self, id):
        def record():
            found = self.get(f"/v1/batches/{id}").json()
            return found["status"] != "queued" and found

        return until(record)

    def routing(self):
        return self.get("/v1/routing").json()

    def workers(self):
        return psutil.Process(self.process.pid).children()

    @contextmanager
    def frozen_workers(self):
        """Suspend the worker processes for the length of a `with` block, so that jobs pile up in their queues.

        Enter the block only while the workers are idle.
        """
        workers = self.workers()
        for worker in workers:
            worker.suspend()
        try:
            yield workers
        finally:
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.resume()

    def kill(self):
        """Kill the `serve` process and its workers with SIGKILL, so that they have no chance to clean up."""
        workers = self.workers()
        self.process.kill()
        self.process.wait()
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()


@contextmanager
def serving(workspace, data, *options, port=0, log=None, env=None, **settings):
    """Run `cleanlane serve` on the workspace for the length of a `with` block, and yield its `Server`.

    `settings`, such as `routing_beta=2`, are passed as CLEANLANE_* environment variables.
    """
    command = [CLEANLANE, "serve", workspace, "--port", port, "--data", data, *options]
    with started(command, variables(settings) | (env or {}), stdout=subprocess.PIPE, stderr=log) as process:
        yield Server(process)


def on_python_path(folder):
    """Return environment variables that make every Python process run the folder's `sitecustomize.py` at its start."""
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}


def metric(server, name):
    """Return the value of the server's Prometheus metric `cleanlane_<name>`, summed over all its labels."""
    families = text_string_to_metric_families(server.get("/metrics").data.decode())
    return sum(sample.value for family in families for sample in family.samples if sample.name == f"cleanlane_{name}")


def variables(settings):
    return {f"CLEANLANE_{name.upper()}": str(value) for name, value in settings.items()}


def edit_stream(workspace, **settings):
    """Change the settings of the stream named `readings`, in the workspace's cleanlane.toml."""
    document = tomlkit.parse((workspace / "cleanlane.toml").read_text())
    document["streams"]["readings"].update(settings)
    (workspace / "cleanlane.toml").write_text(tomlkit.dumps(document))


def save_without_flags(cleaner, workspace):
    """Save the cleaner as the workspace's stream `readings`, with flags off, as `tune --no-flags` does.

    The stream's output then has no columns of flags, so it can be compared with its input.
    """
    cleaner.save(workspace)
    document = tomlkit.parse((workspace / "cleanlane.toml").read_text())
    document["streams"]["readings"]["flags"] = False
    document["streams"]["readings"].pop("python_flags", None)
    (workspace / "cleanlane.toml").write_text(tomlkit.dumps(document))


def write_labels(workspace, *rows):
    """Write the workspace's labels.csv, with a header and the given rows of verdicts.

    Each row is the text `key,column,start,end,verdict`, which `,note,start_offset,end_offset` may follow.
    """
    header = "key,column,start,end,verdict,note,start_offset,end_offset"
    lines = [row + "," * (header.count(",") - row.count(",")) for row in rows]
    (workspace / "labels.csv").write_text("\n".join([header, *lines, ""]))


def blocks(page, language):
    """Return the text of each fenced code block in the given language, on one page of the manual in docs/."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
