"""What one batch at the size limit does to other requests: python -m benchmarks.isolation

While one stream takes the large batch, `/healthz` is asked and another stream's small batches are cleaned, one after
the other. A delay is the longest of their times, less the median on an idle service. The readings are synthetic.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd

import cleanlane
from benchmarks.common import spread
from cleanlane.io.formats import Format
from cleanlane.io.limits import DEFAULT_LIMITS
from service.demo.fleet import synthetic_fleet
from service.loadtest.client import Client, local_service

ROUNDS = 5
IDLE_SECONDS = 1
PAUSE_SECONDS = 0.01
WRITERS: dict[Format, Callable[[pd.DataFrame], bytes]] = {
    Format.CSV: lambda rows: rows.to_csv(index=False).encode(),
    Format.JSON: lambda rows: rows.to_json(orient="records").encode(),
    Format.PARQUET: lambda rows: rows.to_parquet(),
}


def largest_body(readings: pd.DataFrame, format: Format) -> tuple[int, bytes]:
    """As many rows as the limits on rows and on bytes allow, and their body."""
    write = WRITERS[format]
    bytes_in_a_row = len(write(readings)) / len(readings)
    rows = min(DEFAULT_LIMITS.max_rows, int(0.99 * DEFAULT_LIMITS.max_body_bytes / bytes_in_a_row))
    return rows, write(readings[:rows])


def times_while(is_going_on: Callable[[], bool], request: Callable[[], object]) -> list[float]:
    """The seconds that each request takes."""
    times = []
    while is_going_on():
        started = time.perf_counter()
        request()
        times.append(time.perf_counter() - started)
        time.sleep(PAUSE_SECONDS)
    return times


def times_during(work: Callable[[], object], requests: list[Callable[[], object]]) -> list[list[float]]:
    """For each kind of request, its times until the work is done."""
    with ThreadPoolExecutor(1 + len(requests)) as threads:
        working = threads.submit(work)
        times = list(threads.map(partial(times_while, lambda: not working.done()), requests))
        working.result()
    return times


def delays(client: Client, small: bytes, large: bytes, format: Format) -> list[float]:
    """Of `/healthz` and of a small batch, from the large batch's request until it is cleaned."""

    def clean_large() -> None:
        record = client.finished(client.post("readings", large, format)["id"])
        assert record["status"] == "cleaned", record

    def clean_small() -> None:
        answer = client.post("small", small, Format.CSV, wait=60)
        assert answer["status"] == "cleaned", answer

    requests: list[Callable[[], object]] = [partial(client.get, "/healthz"), clean_small]
    idle = times_during(partial(time.sleep, IDLE_SECONDS), requests)
    busy = times_during(clean_large, requests)
    return [max(during) - statistics.median(before) for before, during in zip(idle, busy, strict=True)]


def main() -> None:
    """Both workers are on the fast lane."""
    readings = synthetic_fleet(steps=DEFAULT_LIMITS.max_rows // 4).to_arrow().to_pandas()
    small = WRITERS[Format.CSV](readings[:20])
    with tempfile.TemporaryDirectory() as workspace:
        for stream in ("readings", "small"):
            cleanlane.tune(readings[:6000], stream=stream, budget=1, flags=False).save(workspace)
        with local_service(Path(workspace), settings={"CLEANLANE_ROUTING_LANES": '["fast"]'}) as client:
            for format in WRITERS:
                rows, large = largest_body(readings, format)
                health, other = zip(*(delays(client, small, large, format) for _ in range(ROUNDS)), strict=True)
                print(
                    f"{format.name:8} {rows:,} rows in {len(large) / 2**20:.1f} MiB: "
                    f"/healthz is delayed by {spread(health, 3)} s, and the other stream by {spread(other, 3)} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
