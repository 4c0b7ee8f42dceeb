"""What limits 10, 100 and 1,000 workers on Kafka: a simulation with measured costs, each process on a core of its own.

A batch visits one `serve`, then a worker, and then the same `serve` again.
Each visit takes half of that `serve`'s time.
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
GAMMA_SHAPE = 5  # for an scv of 0.2


@dataclass(frozen=True)
class Costs:
    """Processor seconds for a 500-row batch."""

    serve: float  # that owns its partition
    peer: float  # any other `serve`
    worker: float  # on the fast lane
    broker: float


def simulate(costs: Costs, work: float, workers: int, serves: int) -> tuple[float, float]:
    """At a load that keeps the workers 70% busy: the share of it that is carried, and the mean time for a batch.

    `work` is a worker's seconds for a batch. A visit's lane says which stage it is, and its stream which `serve`.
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
    """What one `serve` could carry at most, and a simulation with as many as it takes."""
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
