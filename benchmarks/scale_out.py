"""What limits 10, 100 and 1,000 workers on Kafka: a simulation with measured costs, each process on a core of its own.

A batch visits one `serve`, then a worker. Every `serve` then reads its completion, whichever took it in.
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
JOBS = 20_000
MAX_VISITS = 400_000  # bounds the time of a simulation with many `serve`
GAMMA_SHAPE = 5  # for an scv of 0.2


@dataclass(frozen=True)
class Costs:
    """Processor seconds for a 500-row batch."""

    intake: float
    completion: float  # reading it, in each `serve`
    worker: float  # on the fast lane
    broker: float


def simulate(costs: Costs, work: float, workers: int, serves: int) -> tuple[float, float]:
    """At a load that keeps the workers 70% busy: the share of it that is carried, and the mean time for a batch.

    `work` is a worker's seconds for a batch. A visit's lane says which stage it is.
    """
    env = simpy.Environment()
    rng = random.Random(0)
    rate = BUSY * workers / work
    jobs = min(JOBS, MAX_VISITS // (serves + 2))
    mean_seconds = {"intake": costs.intake, "work": work, "completion": costs.completion}
    done: list[Visit] = []

    def stage(name: str, arrived: float) -> Visit:
        return Visit(stream="", arrived=arrived, worker="", lane=name)

    def duration(visit: Visit) -> float:
        return rng.gammavariate(GAMMA_SHAPE, mean_seconds[visit.lane] / GAMMA_SHAPE)

    def after_serve(visit: Visit) -> None:
        if visit.lane == "intake":
            rng.choice(worker_stations).arrive(stage("work", visit.arrived))

    def after_worker(visit: Visit) -> None:
        done.append(visit)
        for station in serve_stations:
            station.arrive(stage("completion", env.now))

    def arrive() -> Generator[simpy.Event, None, None]:
        for _ in range(jobs):
            yield env.timeout(rng.expovariate(rate))
            rng.choice(serve_stations).arrive(stage("intake", env.now))

    serve_stations = [Station(env, duration, after_serve) for _ in range(serves)]
    worker_stations = [Station(env, duration, after_worker) for _ in range(workers)]
    env.process(arrive())
    env.run()
    carried = min(jobs / env.now / rate, 1)
    return carried, fmean(visit.finished - visit.arrived for visit in done)


def report(costs: Costs, stream: TunedStream) -> None:
    """With one `serve`, and with as many as it takes, in separate groups."""
    print(
        f"Scaling out, simulated with these processor ms for a batch: intake {1000 * costs.intake:.2f}, "
        f"hearing {1000 * costs.completion:.2f}, worker {1000 * costs.worker:.2f}, broker {1000 * costs.broker:.2f}"
    )
    for lane in ("thorough", "fast"):
        work = costs.worker + stream.lane(lane).seconds_per_batch - stream.lane("fast").seconds_per_batch
        for workers in (10, 100, 1000):
            rate = BUSY * workers / work
            carried_by_one, _ = simulate(costs, work, workers, serves=1)
            # Enough groups that completions take at most half of a serve's busy time. Intake gets the rest.
            groups = math.ceil(rate * costs.completion / (BUSY / 2))
            group_rate = rate / groups
            serves = math.ceil(group_rate * costs.intake / (BUSY - group_rate * costs.completion))
            carried, seconds = simulate(costs, work, math.ceil(workers / groups), serves)
            print(
                f"  {workers:,} on {lane}, {rate:,.0f} batches/s, broker {rate * costs.broker:.1f} cores: "
                f"one serve carries {carried_by_one:.0%}; "
                f"{groups} × {serves} carry {carried:.0%}, in {1000 * seconds:.0f} ms a batch",
                flush=True,
            )
