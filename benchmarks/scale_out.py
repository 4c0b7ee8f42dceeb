"""Simulates 10, 100 and 1,000 workers on Kafka with measured processor costs, to show what limits the throughput.

It runs at the end of `python -m benchmarks kafka`.

Each simulated process has a core of its own. A batch visits one `serve`, then a worker, and then the same `serve`
again. Each of the two visits to `serve` takes half of its time for the batch.
"""

import math
import random
from collections.abc import Generator
from dataclasses import dataclass
from statistics import fmean

import simpy

from cleanlane.workspace.state import TunedStream
from simulation.station import Station, Visit

BUSY = 0.7  # the utilisation that is aimed at
JOBS_FOR_A_WORKER = 80
LEAST_JOBS = 20_000
GAMMA_SHAPE = 5  # gives the service times a squared coefficient of variation of 0.2


@dataclass(frozen=True)
class Costs:
    """The processor seconds that one Kafka message, usually a 500-row batch, takes in each kind of process."""

    serve: float  # in the `serve` that owns the batch's partition
    peer: float  # in each other `serve`
    worker: float  # in the worker, on the fast lane
    broker: float


def simulate(costs: Costs, work: float, workers: int, serves: int) -> tuple[float, float]:
    """Simulate a deployment, and return the share of the load that it carries and a batch's mean time in seconds.

    The load would keep the workers 70% busy. `work` is a worker's seconds for a batch, and `serves` is the number of
    `serve` processes. In the simulation, a visit's `lane` names its stage, and its `stream` names the `serve` that owns
    the batch.
    """
    env = simpy.Environment()
    rng = random.Random(0)
    rate = BUSY * workers / work
    mean_seconds = {"intake": costs.serve / 2, "work": work, "publish": costs.serve / 2}
    seconds = max(JOBS_FOR_A_WORKER * workers, LEAST_JOBS) / rate
    done: list[Visit] = []

    def stage(name: str, owner: str, arrived: float) -> Visit:
        return Visit(stream=owner, arrived=arrived, worker="", lane=name)

    def duration(visit: Visit) -> float:
        return rng.gammavariate(GAMMA_SHAPE, mean_seconds[visit.lane] / GAMMA_SHAPE)

    def after_serve(visit: Visit) -> None:
        if visit.lane == "intake":
            rng.choice(worker_stations).arrive(stage("work", visit.stream, visit.arrived))
        else:
            done.append(visit)

    def after_worker(visit: Visit) -> None:
        serve_stations[visit.stream].arrive(stage("publish", visit.stream, visit.arrived))

    def arrive() -> Generator[simpy.Event, None, None]:
        while True:
            yield env.timeout(rng.expovariate(rate))
            owner = str(rng.randrange(serves))
            serve_stations[owner].arrive(stage("intake", owner, env.now))

    serve_stations = {str(number): Station(env, duration, after_serve) for number in range(serves)}
    worker_stations = [Station(env, duration, after_worker) for _ in range(workers)]
    env.process(arrive())
    env.run(until=seconds)
    settled = [visit for visit in done if visit.finished > seconds / 2]
    carried = min(len(settled) / (rate * seconds / 2), 1)
    return carried, fmean(visit.finished - visit.arrived for visit in settled)


def report(costs: Costs, stream: TunedStream) -> None:
    """Print how much of the load for 10, 100 and 1,000 workers one `serve` could carry, and simulate enough of them.

    Enough means as many `serve` processes as keep each one at most 70% busy.
    """
    print(
        f"Scaling out, simulated with these processor ms for a batch: its serve {1000 * costs.serve:.2f}, "
        f"a peer {1000 * costs.peer:.2f}, worker {1000 * costs.worker:.2f}, broker {1000 * costs.broker:.2f}"
    )
    for lane in ("thorough", "fast"):
        work = costs.worker + stream.lane(lane).seconds_per_batch - stream.lane("fast").seconds_per_batch
        for workers in (10, 100, 1000):
            rate = BUSY * workers / work
            carried_by_one = min(1 / (rate * costs.serve), 1)
            serves = math.ceil(rate * costs.serve / BUSY)
            carried, seconds = simulate(costs, work, workers, serves)
            print(
                f"  {workers:,} on {lane}, {rate:,.0f} batches/s, broker {rate * costs.broker:.1f} cores: "
                f"one serve carries {carried_by_one:.0%}; "
                f"{serves} carry {carried:.0%}, in {1000 * seconds:.0f} ms a batch",
                flush=True,
            )
