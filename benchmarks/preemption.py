"""Measures how much another stream's long batches delay an urgent stream, with and without preemption.

Run it with `python -m benchmarks.preemption [embedded] [kafka]`.

One worker runs `thorough`. The urgent stream's response time is compared with its time alone, and with the queueing
formula's prediction. The formula is given the service times that were measured while each stream ran alone.
"""

import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.common import routing_settings, run_chosen, spread, two_stations
from benchmarks.processes import LocalBroker
from cleanlane.workspace.folder import save_stream
from routing.plan import Plan
from routing.scenario import ArrivalStream, Scenario, Server
from service.loadtest.client import Client, local_service
from service.loadtest.traffic import SpoiledBatch, poisson_ticks
from service.loadtest.trial import ROUTING_NOW, Trial, run_trial
from simulation.trace import Timing

ROUNDS = 3
_JOINED = 16  # the number of usual batches that are joined into one long batch
_URGENT_RATE = 6
_ROUTINE_LOAD = 0.55
_SECONDS = 8


def _long(batches: Sequence[SpoiledBatch]) -> list[SpoiledBatch]:
    header = batches[0].body.partition(b"\n")[0] + b"\n"
    rows = [batch.body.partition(b"\n")[2] for batch in batches]
    return [
        replace(batches[0], body=header + b"".join(rows[at : at + _JOINED])) for at in range(0, 3 * _JOINED, _JOINED)
    ]


def _of(trial: Trial, stream: str) -> list[Timing]:
    return [timing for timing in trial.batch_timings if timing.stream == stream]


def _by_formula(discipline: str, routing: Any, rates: dict[str, float], alone: dict[str, list[Timing]]) -> float:
    """Return the urgent stream's mean response time in seconds, as the queueing formula predicts it.

    `rates` has each stream's batches a second, and `alone` has its timings from running alone. `routing` is the answer
    of `/v1/routing` after the urgent stream has run alone.
    """
    times = {
        stream: [timing.service + routing["changeover"] for timing in timings] for stream, timings in alone.items()
    }
    mean = {stream: fmean(own) for stream, own in times.items()}
    scv = {stream: float(np.var(own)) / mean[stream] ** 2 for stream, own in times.items()}
    scenario = Scenario(
        beta=0,
        discipline=discipline,
        delay=routing["scenario"]["delay"],
        streams=[ArrivalStream(name=stream, rate=rate) for stream, rate in rates.items()],
        servers=[Server(name="worker", mean=mean, scv=scv, failure=0)],
    )
    return float(Plan.with_shares(scenario, np.ones(1, np.int64), np.ones((2, 1))).stream_times[0])


def _rounds(client: Client, discipline: str, urgent: list[SpoiledBatch], long: list[SpoiledBatch]) -> None:
    routine = _of(run_trial(client, long, poisson_ticks(1, 4, seed=0)), "readings")
    rates = {"alarms": _URGENT_RATE, "readings": _ROUTINE_LOAD / fmean(timing.service for timing in routine)}
    over_alone = []
    over_formula = []
    for seed in range(ROUNDS):
        first = run_trial(client, urgent, poisson_ticks(_URGENT_RATE, _SECONDS, seed))
        routing = client.get(ROUTING_NOW)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run_trial, client, long, poisson_ticks(rates["readings"], _SECONDS, ROUNDS + seed))
            second = run_trial(client, urgent, poisson_ticks(_URGENT_RATE, _SECONDS, seed))
        alone, beside = (fmean(timing.response_time for timing in _of(trial, "alarms")) for trial in (first, second))
        measured = {"alarms": _of(first, "alarms"), "readings": routine}
        over_alone.append(beside / alone)
        over_formula.append(beside / _by_formula(discipline, routing, rates, measured))
    print(
        f"  {discipline}: {spread(over_alone)} of its {1000 * alone:.0f} ms alone, and {spread(over_formula)} of the "
        f"formula; a long batch takes {1000 * _ROUTINE_LOAD / rates['readings']:.0f} ms",
        flush=True,
    )


def _measure(workspace: Path, batches: Sequence[SpoiledBatch], bootstrap: str) -> None:
    alarms = replace(batches[0].stream, name="alarms")
    urgent = [replace(batch, stream=alarms) for batch in batches]
    with tempfile.TemporaryDirectory() as scratch:
        both = Path(shutil.copytree(workspace, Path(scratch, "workspace")))
        save_stream(alarms, both)
        for discipline in ("preemptive", "non_preemptive"):
            settings = routing_settings(discipline=discipline, priority='["alarms"]', lanes='["thorough"]')
            settings["CLEANLANE_KAFKA_BOOTSTRAP"] = f'"{bootstrap}"'
            with local_service(both, workers=1, settings=settings) as client:
                _rounds(client, discipline, urgent, _long(batches))


def embedded(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Print how much long batches delay an urgent stream on a local worker, with and without preemption."""
    print("embedded:")
    _measure(workspace, batches, "")


def kafka(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Print how much long batches delay an urgent stream on a worker behind Kafka, with and without preemption."""
    print("on Kafka:")
    with LocalBroker() as broker:
        _measure(workspace, batches, broker.address)


if __name__ == "__main__":
    with two_stations() as (tuned, spoiled):
        run_chosen([embedded, kafka], tuned, spoiled)
