"""Rows a second through the embedded service on the fast lane, beside a bare pandas script.

Each batch is posted as CSV, made durable, cleaned, and fetched again as CSV. The client shares the machine.
"""

import http.client
import json
import time
import timeit
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import psutil

from benchmarks.baseline import pandas_script
from benchmarks.common import spread
from benchmarks.processes import LocalServe
from cleanlane.evolution.tracker import Tracker
from cleanlane.tables.formats import read_body
from service.loadtest.traffic import SpoiledBatch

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


def service_rate(url: str, bodies: Sequence[bytes], seconds: float = SECONDS, *, fetches: bool = True) -> float:
    """Rows a second that come back cleaned; or, unless it `fetches`, whose record says that they are."""
    started = time.monotonic()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        batches = sum(pool.map(lambda _: _client(url, bodies, started + seconds, fetches), range(CONNECTIONS)))
    return batches * (bodies[0].count(b"\n") - 1) / (time.monotonic() - started)


def _client(url: str, bodies: Sequence[bytes], deadline: float, fetches: bool) -> int:
    connection, ids, done = http.client.HTTPConnection(url.removeprefix("http://")), deque[str](), 0
    for body in cycle(bodies):
        if sending := time.monotonic() < deadline:
            connection.request("POST", "/v1/streams/readings/batches", body, {"Content-Type": "text/csv"})
            ids.append(json.load(connection.getresponse())["id"])
        elif not ids:
            break
        while len(ids) > IN_FLIGHT * sending:
            connection.request("GET", f"/v1/batches/{ids[0]}" + "/rows" * fetches, headers={"Accept": "text/csv"})
            answer = (response := connection.getresponse()).read()
            if answer.count(b"\n") == body.count(b"\n") if fetches else b'"cleaned"' in answer:
                done += 1
                ids.popleft()
            else:
                assert response.status == 409 or b'"queued"' in answer, answer
                time.sleep(0.01)
    return done


def costs(serve: LocalServe, bodies: Sequence[bytes], measurements: list[str]) -> str:
    """Where the processor time of a batch goes, and how much slower a core is while the other is busy too."""
    processes = psutil.Process(), psutil.Process(serve.process.pid), *serve.children()
    before = [sum(process.cpu_times()[:2]) for process in processes]
    batches = service_rate(serve.client.url, bodies) * SECONDS / (bodies[0].count(b"\n") - 1)
    client, own, *workers = (
        1000 * (sum(p.cpu_times()[:2]) - was) / batches for p, was in zip(processes, before, strict=True)
    )
    alone = script_rate(bodies, measurements, "station")
    with ProcessPoolExecutor(2) as pool:
        paired = median(pool.map(partial(script_rate, bodies, measurements), ["station"] * 2))
    return (
        f"processor ms for a batch: serve {own:.1f}, workers {sum(workers):.1f}, client {client:.1f}; "
        f"the script {500_000 / alone:.1f} alone, and {500_000 / paired:.1f} beside a second one"
    )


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
    with LocalServe(workspace, None, FAST_LANE) as serve:
        url, rounds = serve.client.url, []
        service_rate(url, bodies, 1)
        for _ in range(ROUNDS):  # the machine's speed drifts within seconds, so the script runs before and after
            before = script_rate(bodies, measurements, "station")
            fetched, unfetched = service_rate(url, bodies), service_rate(url, bodies, fetches=False)
            rounds.append(((before + script_rate(bodies, measurements, "station")) / 2, fetched, unfetched))
        idle, profile = [added_when_idle(url, batches) for _ in range(ROUNDS)], costs(serve, bodies, measurements)
    print("HTTP, rows/s:", spread([fetched for _, fetched, _ in rounds], 0))
    print("  over the script (target 4):", spread([fetched / script for script, fetched, _ in rounds]))
    print("  with each record read in place of its rows:", spread([ours / script for script, _, ours in rounds]))
    print(f"  {profile}")
    print("  time added when idle, over the script's (target 0.5):", spread(idle))
    print("  share of the time that a known schema costs (target 0.02):", spread(schema_shares(batches, rounds), 5))


def schema_shares(batches: Sequence[SpoiledBatch], rounds: Sequence[tuple[float, float, float]]) -> list[float]:
    """Finding a batch's version, over the time between two batches. Intake is one thread, so no more can be lost."""
    tracker, table = Tracker(batches[0].stream, stores=False), read_body(batches[0].body)
    return [
        timeit.timeit(partial(tracker.adapt, table), number=5000) / 5000 * rate / len(table) for _, rate, _ in rounds
    ]
