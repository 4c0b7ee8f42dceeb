"""Measures how much one batch at the size limit delays the service's other requests.

Run it with `python -m benchmarks.isolation`.

While one stream takes the large batch, one thread keeps requesting `/healthz`, and another keeps sending small batches
to a second stream. A delay is the longest time of such a request, less its median time on an idle service. The readings
are synthetic.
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
    """Return the largest number of rows that the default limits on rows and bytes allow, and their request body."""
    write = WRITERS[format]
    bytes_in_a_row = len(write(readings)) / len(readings)
    rows = min(DEFAULT_LIMITS.max_rows, int(0.99 * DEFAULT_LIMITS.max_body_bytes / bytes_in_a_row))
    return rows, write(readings[:rows])


def times_while(is_going_on: Callable[[], bool], request: Callable[[], object]) -> list[float]:
    """Repeat `request` for as long as `is_going_on` returns true, and return the seconds that each call took."""
    times = []
    while is_going_on():
        started = time.perf_counter()
        request()
        times.append(time.perf_counter() - started)
        time.sleep(PAUSE_SECONDS)
    return times


def times_during(work: Callable[[], object], requests: list[Callable[[], object]]) -> list[list[float]]:
    """Repeat each of the `requests` in its own thread while `work` runs, and return each one's times in seconds."""
    with ThreadPoolExecutor(1 + len(requests)) as threads:
        working = threads.submit(work)
        times = list(threads.map(partial(times_while, lambda: not working.done()), requests))
        working.result()
    return times


def delays(client: Client, small: bytes, large: bytes, format: Format) -> list[float]:
    """Return the seconds by which a large batch delays `/healthz`, and by which it delays a small batch.

    A delay is the longest time of a request between posting the large batch and its result, less the median time on an
    idle service.
    """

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
    """Print how much the largest allowed batch of each format delays other requests, with both workers on `fast`."""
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
