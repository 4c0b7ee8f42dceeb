"""Experiments on the router of a live service that has two workers and runs without Kafka.

Run them with `python -m benchmarks.live [EXPERIMENT ...]`.
"""

import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from scipy.stats import norm

from benchmarks.common import routing_settings, run_chosen, two_stations
from cleanlane.workspace.folder import save_stream
from service.cli.validate import validate as validate_command
from service.loadtest.client import Client, local_service
from service.loadtest.traffic import SpoiledBatch, poisson_ticks
from service.loadtest.trial import Errors, Trial, run_trial
from simulation.trace import Timing

Batches = Sequence[SpoiledBatch]


def capacity(workspace: Path, batches: Batches, lane: str) -> float:
    """Return the batches a second that two workers on `lane` can finish, as measured on a live service.

    The service refuses batches beyond half a second of queued work, so the queues stay short but full.
    """
    settings = routing_settings(lanes=f'["{lane}"]') | {"CLEANLANE_SERVICE_MAX_QUEUE_SECONDS": "0.5"}
    with local_service(workspace, settings=settings) as client:
        rate = 2 / batches[0].stream.lanes[lane].seconds_per_batch
        for seed in range(3):  # each round offers a little more load than the last round carried
            trial = run_trial(client, batches, poisson_ticks(rate, 3, seed))
            finishes = [timing.finished for timing in trial.batch_timings]
            carried = len(finishes) / (max(finishes) - min(finishes))
            rate = 1.15 * carried
    return carried


def _p_star(client: Client) -> float:
    return client.get("/v1/routing?seconds=0.001")["plan"]["routing"]["readings"]["worker-1"]


def shares(workspace: Path, batches: Batches) -> None:
    """Print the share of the batches that `thorough` gets, beside p*, the probability that the router planned for it.

    One worker runs each lane, and the load is steered to keep p* near 0.75.
    """
    with local_service(workspace, settings=routing_settings(lanes='["thorough", "fast"]')) as client:
        rates = [0.5 / batches[0].stream.lanes["thorough"].seconds_per_batch]
        planned = []

        def ticks(seconds: float, seed: int) -> Iterator[float]:
            """Yield Poisson arrival times, at a rate that is steered to keep the planned share of `thorough` near 0.75.

            A fixed rate would not do, because the machine's speed drifts.
            """
            for number, tick in enumerate(poisson_ticks(lambda _: rates[-1], seconds, seed)):
                if number % 10 == 0:
                    planned.append(_p_star(client))
                    rates.append(rates[-1] * (planned[-1] / 0.75) ** 0.1)  # a tenth of the way each time
                yield tick

        run_trial(client, batches, ticks(15, seed=0))  # lets the steering of the load settle
        planned.clear()
        trial = run_trial(client, batches, ticks(35, seed=1))
    lanes = [timing.lane for timing in trial.batch_timings]
    p = fmean(planned)
    share = lanes.count("thorough") / len(lanes)
    margin = norm.ppf(0.995) * math.sqrt(p * (1 - p) / len(lanes))
    print(f"shares: {len(lanes)} batches; mean p* {p:.3f} ± {margin:.3f} (99%); thorough got {share:.3f}")


def quality(workspace: Path, batches: Batches) -> None:
    """Print the router's estimate of each lane's F, the share of the planted error left, beside the true F.

    The true F is scored on held-out data. Its faults are of the kinds that the router's probes plant, from another
    seed.
    """
    even_split = routing_settings(lanes='["thorough", "fast"]', p="{thorough=0.5, fast=0.5}")
    with local_service(workspace, settings=even_split) as client:
        trial = run_trial(client, batches, poisson_ticks(20, 40, seed=0))
        errors = trial.score(client, Errors(), most=800)
    for server, lane in zip(trial.scenario.options, ("thorough", "fast"), strict=True):
        print(f"quality: {lane}: the router's F is {server.failure:.3f}, the true F {errors.failure(lane):.3f}")


def step(workspace: Path, batches: Batches) -> None:
    """Print how the router copes with a light load, then twice what `thorough` can carry, then a light load again."""
    carried = capacity(workspace, batches, "thorough")

    def rate_at(second: float) -> float:
        is_peak = 10 <= second < 30
        return carried * (2 if is_peak else 0.2)

    with local_service(workspace) as client:
        trial = run_trial(client, batches, poisson_ticks(rate_at, 55, seed=0))
    done = trial.batch_timings
    start = done[0].received

    def received(after: float, until: float) -> list[Timing]:
        return [timing for timing in done if after <= timing.received - start < until]

    def thorough_share(after: float, until: float) -> float:
        return fmean(timing.lane == "thorough" for timing in received(after, until))

    peak_rate = len(received(12, 28)) / (28 - 12)  # without the first and the last two seconds of the peak
    back = next((wait for wait in range(20) if thorough_share(30 + wait, 33 + wait) > 0.9), None)
    slowest = max(timing.finished - timing.received for timing in done)
    print(
        f"step: thorough carries {carried:.0f}/s; the peak was {peak_rate:.0f}/s; {trial.refused} refused; the slowest "
        f"batch took {slowest:.2f} s end to end; thorough had "
        f"{thorough_share(12, 28):.0%} at the peak, over 90% again after {back} s, "
        f"and {thorough_share(45, 55):.0%} at the end"
    )


def priority(workspace: Path, batches: Batches) -> None:
    """Print an urgent stream's response time alone, and beside a routine stream that overloads the workers.

    The experiment runs twice: without and with the discarding of batches.
    """
    carried = capacity(workspace, batches, "thorough")
    alarms = replace(batches[0].stream, name="alarms")
    urgent = [replace(batch, stream=alarms) for batch in batches]

    def mean_ms(trial: Trial, stream: str) -> float:
        served = [timing for timing in trial.batch_timings if timing.stream == stream and timing.worker]
        return 1000 * fmean(timing.response_time for timing in served)

    with tempfile.TemporaryDirectory() as scratch:
        both = Path(shutil.copytree(workspace, Path(scratch, "workspace")))
        save_stream(alarms, both)
        for discard in ("false", "true"):
            settings = routing_settings(
                discipline="non_preemptive", priority='["alarms"]', lanes='["thorough"]', discard=discard
            )
            with local_service(both, settings=settings) as client, ThreadPoolExecutor(1) as pool:
                alone = run_trial(client, urgent, poisson_ticks(5, 10, seed=0))
                flood = pool.submit(run_trial, client, batches, poisson_ticks(1.5 * carried, 15, seed=1))
                loaded = run_trial(client, urgent, poisson_ticks(5, 15, seed=0))
                routine = flood.result()
                discarded = [id for id, _ in routine.sent if client.finished(id)["status"] == "discarded"]
                assert all(client.get(f"/v1/batches/{id}/changes") == [] for id in discarded[:50])
            service_time = loaded.mean_service()
            assert service_time is not None
            print(
                f"priority, discard = {discard}: urgent {mean_ms(alone, 'alarms'):.0f} ms alone and "
                f"{mean_ms(loaded, 'alarms'):.0f} ms under overload, {loaded.refused} refused; a service time was "
                f"{1000 * service_time:.0f} ms; routine {mean_ms(routine, 'readings'):.0f} ms, "
                f"{routine.refused} refused, {len(discarded)} discarded"
            )


def validate(workspace: Path, batches: Batches) -> None:
    """Run `cleanlane validate` with its sweep of routing probabilities, and save the chart in `docs/images`."""
    validate_command(workspace, seconds=60, sweep=True, utilisation=[0.5], plot=Path("docs/images/sweep.png"))


if __name__ == "__main__":
    with two_stations() as (tuned, spoiled):
        run_chosen([shares, quality, step, priority, validate], tuned, spoiled)
