"""Test that the service does not run out of file descriptors, connections or address space.

Neither these nor a slow solve of the routing plan may hold up a request.
"""

import gzip
import resource
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

from service.cli.address_space import LEAST_BYTES
from service.storage.database import Database
from tests.support import CLEANLANE, Server, on_python_path, serving, started, until

# Planted in `serve` at its start: while the file exists, a solve does not end.
ENDLESS_SOLVE = """
import os, sys, time
if "serve" in sys.orig_argv:
    from routing.planner import Planner

    def decide(*arguments, real=Planner.decide):
        while os.path.exists(__file__ + ".armed"):
            open(__file__ + ".solving", "w").close()
            time.sleep(0.05)
        return real(*arguments)

    Planner.decide = decide
"""


def test_threads_that_come_and_go_leave_no_descriptors(tmp_path):
    def burst():
        with ThreadPoolExecutor(20) as threads:
            list(threads.map(lambda _: database.query("SELECT count(*) FROM batches"), range(200)))
        return sum(file.path.startswith(str(tmp_path)) for file in psutil.Process().open_files())

    database = Database(tmp_path)
    assert max(burst() for _ in range(20)) < 50
    database.close()


@pytest.mark.slow
def test_silent_connections_are_closed_and_bursts_of_requests_leave_no_descriptors(workspace, batches, tmp_path):
    def burst(name):
        def post(number):
            return server.post(body, Idempotency_Key=f"{name}-{number}", Content_Encoding="gzip").status

        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(post, range(40))) == {202}
        server.http.clear()

    body = gzip.compress(batches[0].body)
    with serving(workspace, tmp_path, "--workers", 1, "--lane", "fast", service_max_queue_seconds=1000) as server:
        process = psutil.Process(server.process.pid)
        burst("first")
        descriptors = process.num_fds()
        address = "127.0.0.1", urlsplit(server.url).port
        used = HTTPConnection(*address)
        used.request("GET", "/healthz")
        used.getresponse().read()
        with socket.create_connection(address, 30) as silent, socket.create_connection(address, 30) as unfinished:
            unfinished.sendall(b"GET /healthz HTTP/1.1\r\nHost:")
            assert silent.recv(1) == unfinished.recv(1) == b""  # by now idle threads have retired too
        used.request("GET", "/healthz")  # one that has had an answer is kept for longer
        assert used.getresponse().status == 200
        used.close()
        burst("second")
        until(lambda: process.num_fds() <= descriptors + 10)


@pytest.mark.slow
def test_a_solve_that_does_not_end_neither_holds_up_nor_fails_a_request(workspace, batches, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ENDLESS_SOLVE)
    armed = tmp_path / "sitecustomize.py.armed"
    with serving(workspace, tmp_path / "data", "--workers", 1, env=on_python_path(tmp_path)) as server:
        armed.touch()
        until((tmp_path / "sitecustomize.py.solving").exists)
        past_every_timeout = time.monotonic() + 6
        while time.monotonic() < past_every_timeout:
            assert server.clean(batches[0].body)["status"] == "cleaned"
            assert {server.get(path).status for path in ("/readyz", "/v1/routing", "/metrics")} == {200}
        armed.unlink()


def capped(size):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (size, size))


@pytest.mark.parametrize("command", ["clean", "serve"])
def test_a_cap_on_address_space_that_is_too_low_gets_a_message(workspace, command):
    arguments = [workspace] if command == "serve" else ["-", "--using", workspace]
    done = subprocess.run(
        [CLEANLANE, command, *arguments], capture_output=True, text=True, timeout=60, preexec_fn=capped(500 * 2**20)
    )
    assert done.returncode == 2
    assert "capped at 500 MiB" in done.stderr


def test_clean_and_serve_work_under_the_lowest_cap_that_is_accepted(workspace, batches, tmp_path):
    body = batches[0].body
    command = [CLEANLANE, "clean", "-", "--using", workspace]
    done = subprocess.run(command, input=body, capture_output=True, timeout=120, preexec_fn=capped(LEAST_BYTES))
    assert done.stdout.count(b"\n") == body.count(b"\n")

    command = [CLEANLANE, "serve", workspace, "--port", 0, "--data", tmp_path, "--workers", 1]
    with started(command, stdout=subprocess.PIPE, preexec_fn=capped(LEAST_BYTES)) as process:
        assert Server(process).clean(body)["status"] == "cleaned"
