"""Tune on the synthetic fleet, serve it, and show what the router does as load rises and falls."""

import math
import signal
import tempfile
import time
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from threading import Event

import numpy as np

from cleanlane.tables.profile import Hints, find_schema
from cleanlane.tuning.options import Options
from service.commands import terminal
from service.commands.tune import print_section, tune_into
from service.demo.fleet import SENSORS, synthetic_fleet
from service.loadtest.client import Client, local_service
from service.loadtest.traffic import SpoiledBatch, poisson_ticks, spoiled_batches
from service.loadtest.trial import Errors, offer_load, read_timings
from service.settings.routing import HANDLING_SECONDS

_WORKERS = 2
_WAVE_SECONDS = 40
_LINE_SECONDS = 2
_SAMPLE_HOURS, _LIVE_HOURS = 3000, 12_500
_LINE = "{:>5}  {:>7}  {:>9}  {:<28}  {:>13}  {:>18}"


def run_demo(port: int, seconds: float) -> None:
    """The whole demo, in a folder that is thrown away afterwards."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    say = terminal.results.print
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="cleanlane-demo-") as folder:
        say("Tuning on a synthetic fleet of four air-quality stations.")
        fleet = synthetic_fleet(_SAMPLE_HOURS + _LIVE_HOURS)
        sample, rest = (fleet.take(rows) for rows in np.split(np.arange(len(fleet)), [SENSORS * _SAMPLE_HOURS]))
        tuning = tune_into(Path(folder), sample, find_schema(sample, Hints()), Options(budget=12))
        print_section(tuning.report.sections[0])
        stream = tuning.stream
        batches = spoiled_batches(rest, stream, 100, seed=1)
        with local_service(Path(folder), port, _WORKERS) as client:
            say(f"\nOpen the dashboard: {client.url}")
            say(
                f"For {seconds:g} s, load rises and falls: batches of 500 readings, with planted faults. "
                "Ctrl-C stops.\n"
            )
            carried = _WORKERS / (stream.lanes["thorough"].seconds_per_batch + HANDLING_SECONDS)
            _watch(client, batches, carried, seconds)
        say("\nNext, with your own file: cleanlane tune readings.csv --out workspace")


def _watch(client: Client, batches: Sequence[SpoiledBatch], carried: float, seconds: float) -> None:
    """Send from one thread, and print a line every two seconds from this one."""
    latest: deque[tuple[str, SpoiledBatch]] = deque(maxlen=16)
    stopping, wave = Event(), min(_WAVE_SECONDS, seconds)

    def rate_at(elapsed: float) -> float:
        return carried * (0.05 + 0.8 * math.sin(math.pi * elapsed / wave) ** 2)

    ticks = takewhile(lambda _: not stopping.is_set(), poisson_ticks(rate_at, seconds))
    print(_LINE.format("time", "batches", "batches/s", "lanes", "response time", "planted error left"), flush=True)
    started = last = time.time()
    total = 0
    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(offer_load, client, batches, ticks, lambda id, batch: latest.append((id, batch)))
        try:
            while not sender.done():
                time.sleep(max(last + _LINE_SECONDS - time.time(), 0))
                span, last = time.time() - last, time.time()
                if not (done := [timing for timing in read_timings(client, span) if not timing.is_probe]):
                    continue
                total += len(done)
                errors = Errors()
                for id, batch in latest.copy():
                    errors.add(client, id, batch)
                lanes = ", ".join(
                    f"{lane} {n / len(done):.0%}" for lane, n in Counter(t.lane for t in done).most_common(2)
                )
                response = terminal.duration(fmean(timing.response_time for timing in done))
                figures = f"{total:,}", f"{len(done) / span:.0f}", lanes, response, f"{errors.failure() or 0:.0%}"
                print(_LINE.format(f"{last - started:.0f} s", *figures), flush=True)
            sender.result()
        finally:
            stopping.set()
