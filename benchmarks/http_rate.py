"""Measures the rows a second that the service cleans over HTTP on each lane, compared with a bare pandas script.

Run it with `python -m benchmarks http`. The part `cores` measures how the script's rate grows with more processes.

The service is embedded, which means that it runs without Kafka. Each batch is posted as CSV, made durable, cleaned, and
fetched again as CSV. The client runs on the same machine.
"""

import http.client
import json
import os
import time
import timeit
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.baseline import pandas_script
from benchmarks.common import BATCH_ROWS, routing_settings, spread
from benchmarks.processes import LocalServe, processor_seconds
from cleanlane.io.formats import read_body
from cleanlane.pipeline.cleaning import clean_batch
from service.loadtest.traffic import SpoiledBatch

ROUNDS = 5
SECONDS = 5
CONNECTIONS = 8
IN_FLIGHT = 4  # the unfetched batches that each connection may have
IDLE_BATCHES = 40
FAST_LANE = {"CLEANLANE_ROUTING_LANES": '["fast"]'}


@dataclass(frozen=True)
class Round:
    """The throughput of the pandas script and of the service in one round of measuring, in rows a second."""

    script: float
    fetched: float  # through the service, with each batch's rows fetched


def script_rate(bodies: Sequence[bytes], measurements: list[str], key: str | None) -> float:
    """Return the rows a second that the baseline pandas script cleans in this process."""
    started = time.monotonic()
    rows = 0
    for body in cycle(bodies):
        rows += pandas_script(body, measurements, key).count("\n") - 1
        if time.monotonic() - started > SECONDS / 2:
            break
    return rows / (time.monotonic() - started)


def service_rate(url: str, bodies: Sequence[bytes], seconds: float = SECONDS) -> float:
    """Post CSV batches to the service at `url` for `seconds`, and return the rows a second that come back cleaned."""
    started = time.monotonic()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        batches = sum(pool.map(lambda _: _client(url, bodies, started + seconds), range(CONNECTIONS)))
    return batches * _rows_in(bodies[0]) / (time.monotonic() - started)


def _rows_in(csv: bytes) -> int:
    return csv.count(b"\n") - 1


def _connect(url: str) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(url.removeprefix("http://"))


def _client(url: str, bodies: Sequence[bytes], deadline: float) -> int:
    """Post batches and fetch their rows on one connection, and return how many batches came back.

    The client keeps several batches in flight until the deadline, and then waits for the remaining ones.
    """
    connection = _connect(url)
    ids: deque[str] = deque()
    done = 0
    for body in cycle(bodies):
        is_sending = time.monotonic() < deadline
        if is_sending:
            connection.request("POST", "/v1/streams/readings/batches", body, {"Content-Type": "text/csv"})
            ids.append(json.load(connection.getresponse())["id"])
        elif not ids:
            break
        while len(ids) > (IN_FLIGHT if is_sending else 0):
            connection.request("GET", f"/v1/batches/{ids[0]}/rows?wait=10", headers={"Accept": "text/csv"})
            response = connection.getresponse()
            answer = response.read()
            if _rows_in(answer) == _rows_in(body):
                done += 1
                ids.popleft()
            else:
                assert response.status == 409, answer  # The batch was not finished within the wait.
    return done


class Costs(NamedTuple):
    """The processor seconds that one batch takes in the client, in `serve`, and in all the workers together."""

    client: float
    serve: float
    workers: float


def processor_costs(serve: LocalServe, bodies: Sequence[bytes]) -> Costs:
    """Run the service at full load once, and return the processor seconds for a batch in each kind of process."""
    processes = [psutil.Process(), *serve.family()]
    before = [processor_seconds(process) for process in processes]
    started = time.monotonic()
    batches = service_rate(serve.client.url, bodies) * (time.monotonic() - started) / _rows_in(bodies[0])
    client, own, *workers = (
        (processor_seconds(process) - was) / batches for process, was in zip(processes, before, strict=True)
    )
    return Costs(client=client, serve=own, workers=sum(workers))


def added_when_idle(url: str, batches: Sequence[SpoiledBatch]) -> float:
    """Return the time that an idle service adds to a batch, as a multiple of the pandas script's time for a batch.

    Batches are posted one at a time. The added time is the wait for the answer, less the time of the cleaning itself.
    Both times in the ratio are medians.
    """
    connection = _connect(url)
    stream = batches[0].stream
    added = []
    script = []
    measurements = [column.name for column in stream.schema.measurements]
    for batch in batches[:IDLE_BATCHES]:
        table = read_body(batch.body)
        clean = partial(clean_batch, stream.lane("fast"), table, stream.schema.read(table), stream.schema)
        cleaning = min(timeit.repeat(clean, number=1, repeat=2))
        script.append(timeit.timeit(partial(pandas_script, batch.body, measurements, "station"), number=1))
        started = time.perf_counter()
        connection.request("POST", "/v1/streams/readings/batches?wait=10", batch.body, {"Content-Type": "text/csv"})
        response = connection.getresponse()
        response.read()
        added.append(time.perf_counter() - started - cleaning)
        assert response.status == 200, response.status
    return median(added) / median(script)


def report_cores(_: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Print how many times as fast the pandas script is with a process on each core as with one process.

    Virtual cores may share a real one, which limits how much any program can gain over a single process.
    """
    cores = os.cpu_count() or 1
    measurements = [column.name for column in batches[0].stream.schema.measurements]
    run = partial(script_rate, [batch.body for batch in batches], measurements, "station")
    with ProcessPoolExecutor(cores) as pool:

        def rate_in(processes: int) -> float:
            return sum(future.result() for future in [pool.submit(run) for _ in range(processes)])

        gains = [rate_in(cores) / rate_in(1) for _ in range(ROUNDS)]
    print(f"The script in {cores} processes, over one:", spread(gains), flush=True)


def report(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Print the HTTP throughput of the `fast` and `thorough` lanes, each measured in a service of its own."""
    for lane in ("fast", "thorough"):
        with LocalServe(workspace, None, routing_settings(lanes=f'["{lane}"]')) as serve:
            print(f"HTTP on {lane}:")
            _report_rates(serve, batches)
            if lane == "fast":
                idle = [added_when_idle(serve.client.url, batches) for _ in range(ROUNDS)]
                print("  time added when idle, over the script's:", spread(idle))


def _report_rates(serve: LocalServe, batches: Sequence[SpoiledBatch]) -> None:
    """Print a running service's rows a second and its processor time, and compare both with the pandas script.

    The machine's speed drifts within seconds, so the script runs before and after each round.
    """
    bodies = [batch.body for batch in batches]
    measurements = [column.name for column in batches[0].stream.schema.measurements]
    service_rate(serve.client.url, bodies, seconds=1)  # to warm up
    rounds = []
    before = script_rate(bodies, measurements, "station")
    for _ in range(ROUNDS):
        fetched = service_rate(serve.client.url, bodies)
        after = script_rate(bodies, measurements, "station")
        rounds.append(Round(script=(before + after) / 2, fetched=fetched))
        before = after
    costs = processor_costs(serve, bodies)
    script = (before + script_rate(bodies, measurements, "station")) / 2
    efficiency = BATCH_ROWS / (costs.serve + costs.workers)
    print("  rows/s:", spread([rates.fetched for rates in rounds], 0))
    print("  over the script:", spread([rates.fetched / rates.script for rates in rounds]))
    print(f"  rows for a second of processor time: {efficiency:,.0f}, or {efficiency / script:.2f} times the script's")
    spent = ", ".join(f"{name} {1000 * seconds:.1f}" for name, seconds in costs._asdict().items())
    print(f"  processor ms for a batch: {spent}; the script {1000 * BATCH_ROWS / script:.1f}", flush=True)
