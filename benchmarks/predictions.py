"""Compares the response times and the quality that cleanlane predicts with those of a live run.

Run it with `python -m benchmarks.predictions [embedded] [kafka] [own] [sized]`.

Except in the part `sized`, the service has one worker. A second worker would share its core with `serve`, the broker
and the load generator.
"""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.common import BATCH_ROWS, routing_settings, run_chosen, spread, two_stations
from benchmarks.processes import LocalBroker
from cleanlane.workspace.folder import open_workspace
from service.loadtest.calibration import calibrate
from service.loadtest.client import Client, local_service
from service.loadtest.deployment import Traffic, fleet_batches
from service.loadtest.traffic import SpoiledBatch, poisson_ticks
from service.loadtest.trial import ROUTING_NOW, Errors, run_trial

Batches = Sequence[SpoiledBatch]

RUNS = 5
_SECONDS = 40  # the length of one run of `validate`
_STATIONS = 2
_FIGURES = {"response_time": "mean", "p95_response_time": "p95", "service_time": "service time"}


def _json_of(*arguments: object) -> Any:
    command = [sys.executable, "-m", "service", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def _validated(workspace: Path, *options: object) -> None:
    ratios: dict[float, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(RUNS):
        for one in _json_of("validate", workspace, "--seconds", _SECONDS, "--workers", 1, *options)["predictions"]:
            for figure, name in _FIGURES.items():
                ratios[one["utilisation"]][name].append(one["predicted"][figure] / one["live"][figure])
    for load, by_name in ratios.items():
        print(f"  {load:.0%}: " + "; ".join(f"{name} {spread(own)}" for name, own in by_name.items()), flush=True)


def embedded(workspace: Path, _: Batches) -> None:
    """Run `cleanlane validate` five times on a local worker, and print its predicted times divided by live ones."""
    print("embedded, predicted over live:")
    _validated(workspace)


def kafka(workspace: Path, _: Batches) -> None:
    """Run `cleanlane validate` five times through Kafka, and print its predicted times divided by the live ones."""
    print("on Kafka, predicted over live:")
    with LocalBroker() as broker:
        _validated(workspace, "--kafka", broker.address)


def _asking(client: Client, ticks: Iterator[float], predicted: list[float]) -> Iterator[float]:
    """Yield the arrival times in `ticks` unchanged, and meanwhile ask the router for its prediction twice a second.

    Each predicted mean response time is appended to `predicted`, in seconds.
    """
    next_look = 0.0
    for tick in ticks:
        if tick >= next_look:
            predicted.append(client.get(ROUTING_NOW)["plan"]["response_time"] or np.inf)
            next_look = tick + 0.5
        yield tick


def _own_over_live(client: Client, batches: Batches, rate: float) -> float:
    """Return the router's mean predicted response time divided by the measured mean, at `rate` batches a second."""
    run_trial(client, batches, poisson_ticks(rate, 3))
    predicted: list[float] = []
    timings = run_trial(client, batches, _asking(client, poisson_ticks(rate, 15), predicted)).batch_timings
    return fmean(predicted) / fmean(timing.response_time for timing in timings)


def own(workspace: Path, batches: Batches) -> None:
    """Print the response time that `/v1/routing` predicts, divided by the measured mean, at four steady loads."""
    ratios: dict[float, list[float]] = defaultdict(list)
    for _ in range(RUNS):
        with local_service(workspace, workers=1) as client:
            calibration = calibrate(client, batches, 8)
            for load in (0.5, 1, 1.5, 2):
                ratios[load].append(_own_over_live(client, batches, calibration.rate_at(load)))
    for load, found in ratios.items():
        print(f"own, load {load}: {spread(found)} of the live mean", flush=True)


def sized(workspace: Path, _: Batches) -> None:
    """Check the number of workers that `cleanlane plan` advises, by running live with that many and with one fewer.

    The load and the targets for response time and quality are chosen so that the advice should be two workers.
    """
    stream = open_workspace(workspace).stream()
    options = "plan", workspace, "--sensors", _STATIONS, "--batch-rows", BATCH_ROWS
    lanes = {lane["name"]: lane for lane in _json_of(*options, "--interval", 1)["scenario"]["lanes"]}
    rate = 1.5 / lanes["thorough"]["mean"]
    p95 = 12 * lanes["thorough"]["mean"]
    failure = 0.75 * lanes["thorough"]["failure"] + 0.25 * lanes["fast"]["failure"]
    interval = _STATIONS / (rate * BATCH_ROWS)
    answer = _json_of(*options, "--interval", interval, "--p95", p95, "--max-failure", failure)
    print(f"sized: {rate:.1f} batches/s: p95 {p95:.2f} s and F {failure:.3f} take {answer['workers']}")
    batches = fleet_batches(stream, Traffic(_STATIONS, rate * BATCH_ROWS, BATCH_ROWS, 0))
    settings = routing_settings(max_p95_response_time=str(p95), max_failure=str(failure))
    for workers in filter(None, (answer["workers"], answer["workers"] - 1)):
        with local_service(workspace, workers=workers, settings=settings) as client:
            run_trial(client, batches, poisson_ticks(rate / 2, 6, seed=0))
            trial = run_trial(client, batches, poisson_ticks(rate, 30, seed=1))
            true = trial.score(client, Errors()).failure()
        timings = trial.batch_timings
        probed = fmean(trial.scenario.failures()[timing.lane, stream.name] for timing in timings)
        live = np.quantile([timing.response_time for timing in timings], 0.95)
        quality = f"F {probed:.3f} by the probes and {true:.3f} true"
        print(f"  {workers} live: p95 {live:.3f} s, {quality}, {trial.refused} refused", flush=True)


if __name__ == "__main__":
    with two_stations() as (tuned, spoiled):
        run_chosen([embedded, kafka, own, sized], tuned, spoiled)
