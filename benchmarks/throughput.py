"""Rows a second through the embedded service on the fast lane, beside a bare pandas script.

Each batch is posted as CSV, made durable, cleaned, and fetched again as CSV. The client shares the machine.
"""

import http.client
import json
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import psutil

from benchmarks.baseline import pandas_script
from benchmarks.common import spread, two_stations
from service.client import local_service

ROUNDS, SECONDS, CONNECTIONS, IN_FLIGHT = 5, 5, 8, 4
FAST_LANE = {"CLEANLANE_ROUTING_LANES": '["fast"]'}


def script_rate(bodies: Sequence[bytes], measurements: list[str], key: str | None) -> float:
    """Rows a second of the script."""
    started, rows = time.monotonic(), 0
    for body in cycle(bodies):
        rows += pandas_script(body, measurements, key).count("\n") - 1
        if time.monotonic() - started > SECONDS / 2:
            break
    return rows / (time.monotonic() - started)


def service_rate(url: str, bodies: Sequence[bytes], seconds: float = SECONDS) -> float:
    """Rows a second that come back cleaned."""
    started = time.monotonic()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        rows = sum(pool.map(lambda _: _client(url, bodies, started + seconds), range(CONNECTIONS)))
    return rows / (time.monotonic() - started)


def _client(url: str, bodies: Sequence[bytes], deadline: float) -> int:
    connection, ids, rows = http.client.HTTPConnection(url.removeprefix("http://")), deque[str](), 0
    for body in cycle(bodies):
        if sending := time.monotonic() < deadline:
            connection.request("POST", "/v1/streams/readings/batches", body, {"Content-Type": "text/csv"})
            ids.append(json.load(connection.getresponse())["id"])
        elif not ids:
            break
        while len(ids) > IN_FLIGHT * sending:
            connection.request("GET", f"/v1/batches/{ids[0]}/rows", headers={"Accept": "text/csv"})
            response = connection.getresponse()
            lines = response.read().count(b"\n")
            if response.status == 200:
                rows += lines - 1
                ids.popleft()
            else:
                assert response.status == 409, response.status
                time.sleep(0.01)
    return rows


def peak_megabytes(process: psutil.Process) -> float:
    """The most resident memory that the process has had, on Linux; elsewhere, what it has now."""
    if not psutil.LINUX:
        return process.memory_info().rss / 1e6
    with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6


def main() -> None:
    """Alternate the two, so that both meet the same machine."""
    with two_stations() as (workspace, batches):
        bodies, measurements = [b.body for b in batches], [c.name for c in batches[0].stream.schema.measurements]
        with local_service(workspace, settings=FAST_LANE) as client:
            rounds = [
                (
                    script_rate(bodies, measurements, "station"),
                    service_rate(client.url, bodies),
                    script_rate(bodies, measurements, None),
                )
                for _ in range(ROUNDS)
            ]
            ours = [
                child for child in psutil.Process().children(recursive=True) if "service" in " ".join(child.cmdline())
            ]
            memory = [f"{peak_megabytes(process):.0f}" for process in ours]
    print("cleanlane, rows/s:", spread([service for _, service, _ in rounds], 0))
    print("over the script:", spread([service / script for script, service, _ in rounds]))
    print(
        "over the script without keeping stations apart:", spread([service / script for _, service, script in rounds])
    )
    print("peak MB of serve and each worker:", ", ".join(memory))


if __name__ == "__main__":
    main()
