"""A live run beside three models of it, and the reasons where they differ."""

import random
from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import simpy

from routing.plan import Plan
from routing.problem import Figures
from routing.scenario import Scenario, Server, Stream
from simulation.station import Station, Visit
from simulation.steady import simulate_plan
from simulation.trace import Timing, failures, figures

_SIMULATED_JOBS = 50_000
_SHUFFLES = 5
_NOTABLE = 0.05  # of the live response time


@dataclass(frozen=True)
class Finding:
    """An assumption of the formula that the live run broke."""

    assumption: str
    effect: float  # on the mean response time, in seconds
    detail: str


@dataclass(frozen=True)
class Comparison:
    """Each step from `live` to `formula` gives up more of what was recorded."""

    live: Figures
    replay: Figures  # the recorded arrivals, workers and service times, through ideal queues
    simulation: Figures  # Poisson arrivals and independent service times, with the recorded rates and moments
    formula: Figures  # the closed form for the same
    batches: int
    rate: float
    utilisation: float
    findings: list[Finding]


def compare(
    timings: Sequence[Timing], scenario: Scenario, live_failure: float | None = None, seed: int = 0
) -> Comparison:
    """Compare a run with its models. `scenario` is the router's; its F stands in where none was measured."""
    batches = [timing for timing in timings if not timing.is_probe]
    failure = fmean(failures(batches, scenario))
    live = figures(
        batches, [t.response_time for t in batches], failure if live_failure is None else live_failure, scenario
    )
    plan = fitted_plan(timings, scenario)
    names = [stream.name for stream in plan.scenario.streams]
    by_formula = dict(zip(names, plan.problem.stream_times(plan.shares).tolist(), strict=True))
    by_simulation = simulate_plan(plan, _SIMULATED_JOBS, seed).stream_times
    replayed, simulation, formula = (
        figures(batches, times, failure, scenario)
        for times in (
            replay(timings),
            *([model.get(t.stream, 0.0) for t in batches] for model in (by_simulation, by_formula)),
        )
    )
    findings = _findings(timings, live.response_time, replayed.response_time, random.Random(seed))
    busy = float(plan.problem.utilisation(plan.shares).mean())
    return Comparison(live, replayed, simulation, formula, len(batches), len(batches) / _span(timings), busy, findings)


def replay(timings: Sequence[Timing]) -> list[float]:
    """Each batch's response time if the workers were ideal queues, given what was recorded of arrivals and service."""
    env, origin = simpy.Environment(), min(timing.enqueued for timing in timings)
    stations = {worker: Station(env, lambda visit: visit.service or 0.0) for worker in {t.worker for t in timings}}
    visits = [Visit(t.stream, t.enqueued - origin, t.worker or "", "", t.priority, service=t.service) for t in timings]

    def arrive() -> Generator[simpy.Event, None, None]:
        for timing, visit in sorted(zip(timings, visits, strict=True), key=lambda pair: pair[0].available):
            if timing.worker:
                yield env.timeout(max(timing.available - origin - env.now, 0))
                stations[timing.worker].arrive(visit)

    env.process(arrive())
    env.run()
    return [v.finished - v.arrived if t.worker else 0.0 for t, v in zip(timings, visits, strict=True) if not t.is_probe]


def fitted_plan(timings: Sequence[Timing], scenario: Scenario) -> Plan:
    """The run as a plan: each worker a server with its measured moments, and each stream's probes a stream."""
    service: defaultdict[str, defaultdict[str | None, list[float]]] = defaultdict(lambda: defaultdict(list))
    for timing in sorted(timings, key=lambda timing: timing.priority):
        service[timing.stream + " probes" * timing.is_probe][timing.worker].append(max(timing.service, 1e-9))
    workers = sorted({timing.worker for timing in timings if timing.worker}) or ["none"]
    totals = {stream: sum(map(len, by_worker.values())) for stream, by_worker in service.items()}
    servers = []
    for worker in workers:
        seen = {stream: by_worker.get(worker) or [1e-9] for stream, by_worker in service.items()}
        mean = {stream: fmean(times) for stream, times in seen.items()}
        scv = {stream: float(np.var(times)) / mean[stream] ** 2 for stream, times in seen.items()}
        servers.append(Server(name=worker, mean=mean, scv=scv, failure=0))
    streams = [Stream(name=stream, rate=total / _span(timings)) for stream, total in totals.items()]
    fitted = Scenario(beta=0, discard=True, discipline=scenario.discipline, streams=streams, servers=servers)
    shares = np.array([[len(service[stream].get(w, ())) / total for w in workers] for stream, total in totals.items()])
    return Plan.with_shares(fitted, np.ones(len(workers), dtype=np.int64), shares)


def _span(timings: Sequence[Timing]) -> float:
    return max(max(t.enqueued for t in timings) - min(t.enqueued for t in timings), 1e-3)


def _findings(timings: Sequence[Timing], live: float, replayed: float, rng: random.Random) -> list[Finding]:
    """Take one thing after another out of the replay. What each changes is its part in the formula's miss."""
    prompt = [_moved(timing, timing.enqueued, timing.service) for timing in timings]
    shuffled = [_with_shuffled_service(prompt, rng) for _ in range(_SHUFFLES)]
    without_intake = fmean(replay(prompt))
    independent = fmean(fmean(replay(run)) for run in shuffled)
    poisson = fmean(fmean(replay(_with_poisson_arrivals(run, rng))) for run in shuffled)
    gaps = np.diff(sorted(timing.enqueued for timing in timings if not timing.is_probe))
    scv = float(gaps.var() / max(gaps.mean() ** 2, 1e-18))
    served = [timing for timing in timings if timing.worker] or timings
    running = sum(t.processor_seconds for t in served) / max(sum(t.service for t in served), 1e-9)
    delay = fmean(timing.available - timing.enqueued for timing in served)
    findings = [
        Finding(
            "a busy machine",
            live - replayed,
            f"workers were late to start on jobs, and had a processor for {running:.0%} of their service time",
        ),
        Finding(
            "intake",
            replayed - without_intake,
            f"making a job durable took {1000 * delay:.1f} ms before it could start",
        ),
        Finding(
            "correlated service times",
            without_intake - independent,
            "slow jobs came in runs"
            if without_intake > independent
            else "quick jobs came when queues were long, as downgrades do",
        ),
        Finding(
            "clocked arrivals" if independent < poisson else "bursty arrivals",
            independent - poisson,
            f"the gaps between batches have an scv of {scv:.2f}, where Poisson arrivals have 1"
            + (f"; set arrival_scv = {scv:.2f} for the stream" if abs(scv - 1) > 0.3 else ""),
        ),
    ]
    return sorted((f for f in findings if abs(f.effect) > _NOTABLE * live), key=lambda finding: -abs(finding.effect))


def _moved(timing: Timing, arrival: float, service: float) -> Timing:
    return replace(timing, enqueued=arrival, available=arrival, started=arrival, finished=arrival + service)


def _with_shuffled_service(timings: Sequence[Timing], rng: random.Random) -> list[Timing]:
    pools: defaultdict[tuple[str | None, str, bool], list[float]] = defaultdict(list)
    for timing in timings:
        pools[timing.worker, timing.stream, timing.is_probe].append(timing.service)
    for pool in pools.values():
        rng.shuffle(pool)
    return [_moved(t, t.enqueued, pools[t.worker, t.stream, t.is_probe].pop()) for t in timings]


def _with_poisson_arrivals(timings: Sequence[Timing], rng: random.Random) -> list[Timing]:
    span = _span(timings)
    return [_moved(timing, rng.uniform(0, span), timing.service) for timing in timings]
