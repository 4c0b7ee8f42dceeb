"""Measures the dashboard with a synthetic fleet of 100,000 sensors, and the export of readings.

Run it with `python -m benchmarks.dashboard [views] [export]`.

The part `views` measures how long the lists take to load, and what an open page costs in throughput. The part `export`
measures the time and the memory of exporting 100,000 readings, and then a million.
"""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import urllib3
from playwright.sync_api import Browser

import cleanlane
from benchmarks.browser import chromium
from benchmarks.common import BATCH_ROWS, run_chosen, spread
from benchmarks.http_rate import FAST_LANE, service_rate
from benchmarks.processes import LocalServe, processor_seconds, resident_megabytes
from cleanlane.io.formats import Format
from service.demo.fleet import synthetic_fleet
from service.loadtest.client import Client

SENSORS = 100_000
BROKEN_SENSORS = 1000
FROZEN_READINGS = 70
EXPORTED_READINGS = 1_000_000
ROUNDS = 4
SECONDS = 5
IDLE_SECONDS = 12
SETTLING_SECONDS = 3  # lets a page load first, since loading is not part of the cost of keeping it open
VIEWS = {
    "overview": "#tradeoff .main-svg",
    "work": "#work-list .state",
    "fleet": "#fleet-table .state",
    "sensor?stream=readings&key=sensor-0": "#trace .main-svg",
}
_SAMPLE_ROWS = 6000
_SETTINGS = FAST_LANE | {"CLEANLANE_SERVICE_SILENT_INTERVALS": "0"}  # most sensors report only once


def introduce_fleet(client: Client, station: pd.DataFrame) -> None:
    """Post one reading from each of 100,000 sensors, and then enough equal PM2.5 values to freeze 1,000 of them."""
    keys = np.array([f"sensor-{number}" for number in range(SENSORS)])
    everyone = station.iloc[np.zeros(SENSORS, int)].assign(sensor=keys)
    hours = np.arange(1, FROZEN_READINGS).repeat(BROKEN_SENSORS)
    frozen = station.iloc[hours].assign(sensor=np.resize(keys[:BROKEN_SENSORS], len(hours)), pm25=21.7)
    rows = pd.concat([everyone, frozen])
    for start in range(0, len(rows), 10 * BATCH_ROWS):
        body = rows[start : start + 10 * BATCH_ROWS].to_csv(index=False).encode()
        client.post("readings", body, Format.CSV, wait=60)


@contextmanager
def showing(browser: Browser, url: str, view: str) -> Iterator[float]:
    """Keep a view of the dashboard open during a `with` block, and yield the seconds that it took to load.

    The page has a new browser context, so nothing is cached.
    """
    with browser.new_page(viewport={"width": 1400, "height": 900}) as page:
        started = time.perf_counter()
        page.goto(f"{url}/#{view}")
        page.wait_for_selector(VIEWS[view])
        yield time.perf_counter() - started


def load_time(browser: Browser, url: str, view: str) -> float:
    """Return the seconds that a view of the dashboard takes to show its content, with nothing cached."""
    with showing(browser, url, view) as seconds:
        return seconds


def throughput_ratios(browser: Browser, url: str, view: str, bodies: list[bytes]) -> list[float]:
    """Return, for each round, the service's throughput with a dashboard view open divided by that with it closed.

    The machine's speed drifts, so each round measures with the page closed, open, and closed again.
    """
    ratios = []
    before = service_rate(url, bodies, SECONDS)
    for _ in range(ROUNDS):
        with showing(browser, url, view):
            service_rate(url, bodies, SETTLING_SECONDS)
            watched = service_rate(url, bodies, SECONDS)
        after = service_rate(url, bodies, SECONDS)
        ratios.append(2 * watched / (before + after))
        before = after
    return ratios


def share_of_a_core(serve: psutil.Process) -> float:
    """Return the share of one processor core that `serve` uses while no batches arrive.

    Unlike throughput, this figure is steady on a noisy machine.
    """
    time.sleep(SETTLING_SECONDS)
    before = processor_seconds(serve)
    time.sleep(IDLE_SECONDS)
    return (processor_seconds(serve) - before) / IDLE_SECONDS


def report(serve: LocalServe, browser: Browser, bodies: list[bytes]) -> None:
    """Print the load times of the dashboard's lists, and what each open view costs in processor time and throughput."""
    url = serve.client.url
    for view in ("work", "fleet"):
        print(f"{view}: it loads in {spread([load_time(browser, url, view) for _ in range(ROUNDS)])} s", flush=True)
    service_rate(url, bodies, 2 * SECONDS)  # so that there is history to show
    process = psutil.Process(serve.process.pid)
    closed = share_of_a_core(process)
    for view in VIEWS:
        with showing(browser, url, view):
            added = share_of_a_core(process) - closed
        print(f"{view.partition('?')[0]}: serve takes {added:.1%} more of a core", flush=True)
    for view in VIEWS:
        ratios = spread(throughput_ratios(browser, url, view, bodies))
        print(f"{view.partition('?')[0]}: throughput is {ratios} of that without", flush=True)


def views() -> None:
    """Start a service with 100,000 synthetic sensors, and print how fast its dashboard loads and what it costs.

    Chromium runs on the same cores as the service.
    """
    readings = synthetic_fleet(steps=8000).to_arrow().to_pandas()
    later = readings[_SAMPLE_ROWS:]
    starts = range(0, len(later), BATCH_ROWS)
    bodies = [later[start : start + BATCH_ROWS].to_csv(index=False).encode() for start in starts]
    with tempfile.TemporaryDirectory() as workspace:
        cleanlane.tune(readings[:_SAMPLE_ROWS], budget=1, flags=False).save(workspace)
        with (
            LocalServe(Path(workspace), None, _SETTINGS) as serve,
            chromium(shutil.which("chromium") or "chromium") as browser,
        ):
            introduce_fleet(serve.client, later[later.sensor == "station-1"])
            frozen = serve.client.get("/v1/sensors?column=pm25&fault=frozen&limit=10000")
            print(f"{len(frozen):,} sensors are frozen")
            report(serve, browser, bodies)


def export() -> None:
    """Export 100,000 readings and then a million as CSV, and print the time taken and the memory of `serve`."""
    readings = synthetic_fleet(steps=EXPORTED_READINGS // 4 + _SAMPLE_ROWS // 4).to_arrow().to_pandas()
    settings = _SETTINGS | {"CLEANLANE_SERVICE_MAX_TRACE_BYTES": str(2**30)}
    with tempfile.TemporaryDirectory() as workspace:
        cleanlane.tune(readings[:_SAMPLE_ROWS], budget=1, flags=False).save(workspace)
        with LocalServe(Path(workspace), None, settings) as serve:
            process, sent = psutil.Process(serve.process.pid), 0
            for count in (EXPORTED_READINGS // 10, EXPORTED_READINGS):
                for start in range(_SAMPLE_ROWS + sent, _SAMPLE_ROWS + count, 10 * BATCH_ROWS):
                    body = readings[start : start + 10 * BATCH_ROWS].to_csv(index=False).encode()
                    serve.client.post("readings", body, Format.CSV, wait=60)
                sent = count
                time.sleep(SETTLING_SECONDS)
                most = before = resident_megabytes(process)
                lines, started = -1, time.perf_counter()
                answer = urllib3.request("GET", f"{serve.client.url}/v1/readings?format=csv", preload_content=False)
                for piece in answer.stream(2**20):
                    lines += piece.count(b"\n")
                    most = max(most, resident_megabytes(process))
                seconds = time.perf_counter() - started
                print(f"{count:,} readings: {lines:,} values in {seconds:.1f} s.", end=" ")
                print(f"The memory of serve rose from {before:.0f} MB to at most {most:.0f}.")


if __name__ == "__main__":
    run_chosen([views, export])
