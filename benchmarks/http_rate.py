"""Rows a second through the embedded service on the fast lane, beside a bare pandas script.

Each batch is posted as CSV, made durable, cleaned, and fetched again as CSV. The client shares the machine.
"""

import http.client
import json
import time
import timeit
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

from benchmarks.baseline import pandas_script
from benchmarks.common import spread
from cleanlane.evolution.tracker import Tracker
from cleanlane.tables.formats import read_body
from service.client import local_service
from service.traffic import SpoiledBatch

ROUNDS, SECONDS, CONNECTIONS, IN_FLIGHT, IDLE_BATCHES = 5, 5, 8, 4, 40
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


def added_when_idle(url: str, batches: Sequence[SpoiledBatch]) -> float:
    """For one batch at a time: the wait for its rows less its cleaning, over the script's time for it."""
    connection, stream, added, script = (
        http.client.HTTPConnection(url.removeprefix("http://")),
        batches[0].stream,
        [],
        [],
    )
    measurements = [column.name for column in stream.schema.measurements]
    for batch in batches[:IDLE_BATCHES]:
        readings = stream.schema.read(table := read_body(batch.body))
        cleaning = min(
            timeit.repeat(partial(stream.lane("fast").clean, table, readings, stream.schema), number=1, repeat=2)
        )
        script.append(timeit.timeit(partial(pandas_script, batch.body, measurements, "station"), number=1))
        started = time.perf_counter()
        connection.request("POST", "/v1/streams/readings/batches?wait=10", batch.body, {"Content-Type": "text/csv"})
        (response := connection.getresponse()).read()
        added.append(time.perf_counter() - started - cleaning)
        assert response.status == 200, response.status
    return median(added) / median(script)


def report(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Alternate the two, so that both meet the same machine."""
    bodies, measurements = [b.body for b in batches], [c.name for c in batches[0].stream.schema.measurements]
    with local_service(workspace, settings=FAST_LANE) as client:
        service_rate(client.url, bodies, 1)
        rounds = []
        for _ in range(ROUNDS):  # the machine's speed drifts within seconds, so the script runs before and after
            before, ours = script_rate(bodies, measurements, "station"), service_rate(client.url, bodies)
            script = (before + script_rate(bodies, measurements, "station")) / 2
            rounds.append((script, ours, script_rate(bodies, measurements, None)))
        idle = [added_when_idle(client.url, batches) for _ in range(ROUNDS)]
    print("HTTP, rows/s:", spread([service for _, service, _ in rounds], 0))
    print("  over the script (target 4):", spread([service / script for script, service, _ in rounds]))
    print("  over one that does not keep stations apart:", spread([service / script for _, service, script in rounds]))
    print("  time added when idle, over the script's (target 0.5):", spread(idle))
    print("  share of the time that a known schema costs (target 0.02):", spread(schema_shares(batches, rounds), 5))


def schema_shares(batches: Sequence[SpoiledBatch], rounds: Sequence[tuple[float, float, float]]) -> list[float]:
    """Finding a batch's version, over the time between two batches. Intake is one thread, so no more can be lost."""
    tracker, table = Tracker(batches[0].stream, stores=False), read_body(batches[0].body)
    return [
        timeit.timeit(partial(tracker.adapt, table), number=5000) / 5000 * rate / len(table) for _, rate, _ in rounds
    ]
