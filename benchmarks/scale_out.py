"""What limits 10, 100 and 1,000 workers on Kafka: a simulation with measured costs, each process on a core of its own.

A batch visits one `serve`, then a worker. Every `serve` then hears of its completion, whichever took it in.
"""

import math
import random
from dataclasses import dataclass
from statistics import fmean

import simpy

from cleanlane.workspace.state import Stream
from simulation.station import Station, Visit

BUSY, JOBS, MOST_VISITS = 0.7, 20_000, 400_000


@dataclass(frozen=True)
class Costs:
    """Processor seconds for a 500-row batch."""

    intake: float
    hearing: float  # of its completion, in each `serve`
    worker: float  # on the fast lane
    broker: float


def simulate(costs: Costs, work: float, workers: int, serves: int) -> tuple[float, float]:
    """At a load that keeps the workers 70% busy: the share of it that is carried, and the mean time for a batch."""
    env, rng, rate = simpy.Environment(), random.Random(0), BUSY * workers / work
    jobs, done = min(JOBS, MOST_VISITS // (serves + 2)), list[Visit]()

    def duration(visit: Visit) -> float:
        return rng.gammavariate(5, {"intake": costs.intake, "hearing": costs.hearing, "work": work}[visit.lane] / 5)

    def taken_in(visit: Visit) -> None:
        if visit.lane == "intake":
            rng.choice(pool).arrive(Visit("", visit.arrived, "", "work"))

    def cleaned(visit: Visit) -> None:
        done.append(visit)
        for door in doors:
            door.arrive(Visit("", env.now, "", "hearing"))

    def arrive() -> object:
        for _ in range(jobs):
            yield env.timeout(rng.expovariate(rate))
            rng.choice(doors).arrive(Visit("", env.now, "", "intake"))

    doors = [Station(env, duration, taken_in) for _ in range(serves)]
    pool = [Station(env, duration, cleaned) for _ in range(workers)]
    env.process(arrive())
    env.run()
    return min(jobs / env.now / rate, 1), fmean(visit.finished - visit.arrived for visit in done)


def report(costs: Costs, stream: Stream) -> None:
    """With one `serve`, and with as many as it takes."""
    figures = ", ".join(f"{name} {1000 * seconds:.2f}" for name, seconds in vars(costs).items())
    print(f"Scaling out, simulated with these processor ms for a batch: {figures}")
    for lane in ("thorough", "fast"):
        work = costs.worker + stream.lane(lane).seconds_per_batch - stream.lane("fast").seconds_per_batch
        for workers in (10, 100, 1000):
            rate = BUSY * workers / work
            line = f"  {workers:,} on {lane}, {rate:,.0f} batches/s, broker {rate * costs.broker:.1f} cores: "
            line += f"one serve carries {simulate(costs, work, workers, 1)[0]:.0%}; "
            groups = math.ceil(rate * costs.hearing / (BUSY / 2))  # so that hearing takes at most half of a serve
            serves = math.ceil(rate / groups * costs.intake / (BUSY - rate / groups * costs.hearing))
            share, seconds = simulate(costs, work, math.ceil(workers / groups), serves)
            print(f"{line}{groups} × {serves} carry {share:.0%}, in {1000 * seconds:.0f} ms a batch", flush=True)
