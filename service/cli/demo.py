"""The `cleanlane demo` command, which shows what the router does as load rises and falls.

The demo tunes on a synthetic fleet, starts a service, and sends that service batches with planted faults.
"""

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
from typing import Annotated

import numpy as np
from typer import Option

from cleanlane.schema.inference.schema_search import Hints, find_schema
from cleanlane.tuning.options import Options
from service.cli import terminal
from service.cli.tune import print_section, tune_into
from service.demo.feed import BROKEN_COLUMN, BROKEN_SENSOR, endless_feed
from service.demo.fleet import SENSORS, synthetic_fleet
from service.loadtest.client import Client, local_service
from service.loadtest.traffic import SpoiledBatch, poisson_ticks, spoiled_batches
from service.loadtest.trial import Errors, SentBatch, offer_load, read_timings
from service.settings.routing import HANDLING_SECONDS
from simulation.trace import Timing

_WORKERS = 2
_TUNING_SECONDS = 12
_SAMPLE_MINUTES = 3000
_LIVE_MINUTES = 11_500  # just under eight days
_DISTINCT_BATCHES = 92  # these batches are sent over and over, each time with later timestamps
_WAVE_SECONDS = 40  # for the load to rise and fall once
_LEAST_LOAD = 0.05  # this load and `_WAVE_HEIGHT` are shares of the workers' capacity on the thorough lane
_WAVE_HEIGHT = 0.8
_STORY_SECONDS = 120  # the period within which one sensor breaks and recovers
_BREAKS_AT = 0.25  # this moment and `_RECOVERS_AT` are shares of that period
_RECOVERS_AT = 0.6
_SCORED_BATCHES = 16  # how many of the latest batches are scored for each printed line
_LINE_SECONDS = 2
_LINE = "{:>5}  {:>7}  {:>9}  {:<28}  {:>13}  {:>18}"


def demo(
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 0,
    seconds: Annotated[float, Option(metavar="N", min=1, help="How long to send for.")] = 120,
) -> None:
    """Watch it work on a synthetic fleet.

    The demo tunes lanes on synthetic readings, starts a service with a dashboard, and sends load that rises and falls.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    say = terminal.results.print
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="cleanlane-demo-") as folder:
        workspace = Path(folder)
        say("Tuning on a synthetic fleet of four air-quality stations.")
        batches = _tune_and_make_batches(workspace)
        with local_service(workspace, port, _WORKERS) as client:
            say(f"\nOpen the dashboard: {client.url}")
            say(
                f"For {seconds:g} s, load rises and falls: batches of 500 readings, with planted faults. "
                "Ctrl-C stops.\n"
            )
            _send_and_watch(client, batches, seconds)
        say("\nNext, with your own file: cleanlane tune readings.csv --out workspace")


def _tune_and_make_batches(workspace: Path) -> list[SpoiledBatch]:
    """Tune on the synthetic fleet's first days, and return batches of its later days with planted faults."""
    fleet = synthetic_fleet(_SAMPLE_MINUTES + _LIVE_MINUTES, minutes=1)
    sample_rows = SENSORS * _SAMPLE_MINUTES
    sample = fleet.take(np.arange(sample_rows))
    later = fleet.take(np.arange(sample_rows, len(fleet)))
    tuning = tune_into(workspace, sample, find_schema(sample, Hints()), Options(budget=_TUNING_SECONDS))
    print_section(tuning.report.sections[0])
    return spoiled_batches(later, tuning.stream, _DISTINCT_BATCHES, seed=1)


def _send_and_watch(client: Client, batches: Sequence[SpoiledBatch], seconds: float) -> None:
    """Send batches at a rate that rises and falls, and print a line of statistics every two seconds.

    A background thread does the sending for `seconds`, while the calling thread prints.
    """
    capacity = _WORKERS / (batches[0].stream.lanes["thorough"].seconds_per_batch + HANDLING_SECONDS)
    wave_seconds = min(_WAVE_SECONDS, seconds)
    latest: deque[SentBatch] = deque(maxlen=_SCORED_BATCHES)
    stopping = Event()

    def rate_at(elapsed: float) -> float:
        return capacity * (_LEAST_LOAD + _WAVE_HEIGHT * math.sin(math.pi * elapsed / wave_seconds) ** 2)

    def is_broken() -> bool:
        share = (time.time() - started) / min(seconds, _STORY_SECONDS)
        return _BREAKS_AT <= share < _RECOVERS_AT

    ticks = takewhile(lambda _: not stopping.is_set(), poisson_ticks(rate_at, seconds))
    print(_LINE.format("time", "batches", "batches/s", "lanes", "response time", "planted error left"), flush=True)
    started = last_line = time.time()
    total = 0
    was_bad = False
    with ThreadPoolExecutor(1) as pool:
        most_batches = 1.1 * seconds * fmean(map(rate_at, np.linspace(0, seconds, 1000)))
        feed = endless_feed(batches, is_broken, most_batches)
        sender = pool.submit(offer_load, client, feed, ticks, latest.append)
        try:
            while not sender.done():
                time.sleep(max(last_line + _LINE_SECONDS - time.time(), 0))
                now = time.time()
                span = now - last_line
                last_line = now
                done = [timing for timing in read_timings(client, span) if not timing.is_probe]
                if done:
                    total += len(done)
                    _print_line(now - started, total, span, done, _failure_of(latest.copy(), client))
                was_bad = _tell_of_the_sensor(client, was_bad)
            sender.result()
        finally:
            stopping.set()


def _tell_of_the_sensor(client: Client, was_bad: bool) -> bool:
    """Return whether the service now rates the demo's failing sensor as bad, and print a line if that changed.

    `was_bad` is what the previous call returned.
    """
    found = client.get(f"/v1/sensors?key={BROKEN_SENSOR}&column={BROKEN_COLUMN}&state=bad")
    if found and not was_bad:
        print(f"{BROKEN_COLUMN} of {BROKEN_SENSOR} is {found[0]['fault']}, and is being emptied.", flush=True)
    elif was_bad and not found:
        print(f"{BROKEN_COLUMN} of {BROKEN_SENSOR} has recovered.", flush=True)
    return bool(found)


def _failure_of(batches: Sequence[SentBatch], client: Client) -> float:
    errors = Errors()
    for id, batch in batches:
        errors.add(client, id, batch)
    return errors.failure() or 0


def _print_line(elapsed: float, total: int, span: float, done: Sequence[Timing], failure: float) -> None:
    """Print one line of the demo's statistics: batch count, rate, lanes, response time and planted error left.

    `done` has the timings of the batches that finished in the last `span` seconds. `failure` is the share of the error
    from deliberately added (planted) faults that cleaning leaves unrepaired.
    """
    busiest_lanes = Counter(timing.lane for timing in done).most_common(2)
    lanes = ", ".join(f"{lane} {count / len(done):.0%}" for lane, count in busiest_lanes)
    response_time = terminal.duration(fmean(timing.response_time for timing in done))
    rate = len(done) / span
    line = _LINE.format(f"{elapsed:.0f} s", f"{total:,}", f"{rate:.0f}", lanes, response_time, f"{failure:.0%}")
    print(line, flush=True)
