"""Compares the recorded jobs of the live service with three models of them, and explains where they differ.

The models are a replay of the same jobs through ideal queues, a simulation with random times, and a queueing formula.
"""

import random
from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import simpy

from routing.plan import Plan
from routing.problem import Figures
from routing.scenario import ArrivalStream, Scenario, Server
from simulation.station import Station, Visit
from simulation.steady import simulate_plan
from simulation.trace import Timing, failures, figures

_SIMULATED_JOBS = 50_000
_SHUFFLES = 5  # The number of random replays to average over.
_LEAST_SERVICE = 1e-9  # The shortest service time in seconds, since a scenario allows no mean of 0.
_NOTABLE_SCV_GAP = 0.3  # If the arrivals' scv is further than this from 1, the user is told to set `arrival_scv`.
NOTABLE_EFFECT = 0.05  # A broken assumption is reported if its effect exceeds this share of the live response time.


@dataclass(frozen=True)
class BrokenAssumption:
    """A finding that a live run broke one assumption of the queueing formula, such as Poisson arrivals.

    `assumption` is a short name for the cause, and `detail` describes the evidence to the user. `effect` is the seconds
    that the cause added to the mean response time, and is negative if the cause saved time.
    """

    assumption: str
    effect: float  # The change in the mean response time, in seconds.
    detail: str


@dataclass(frozen=True)
class Comparison:
    """The cost, response time and F that the service had over a period, beside the figures of three models.

    `live` has the measured figures. `replay` puts the recorded arrivals and service times through ideal queues.
    `simulation` draws random times with the measured rates, means and variances, and `formula` uses those in a closed
    formula. `rate` is the batches per second, and `findings` lists the models' assumptions that the service notably
    broke.
    """

    live: Figures
    replay: Figures  # the recorded arrivals, workers and service times, through ideal queues
    simulation: Figures  # Poisson arrivals and independent service times, with the recorded rates and moments
    formula: Figures  # the closed-form result for the same rates and moments
    batches: int
    rate: float
    utilisation: float
    findings: list[BrokenAssumption]

    def models(self) -> dict[str, Figures]:
        """Return the measured and the modelled figures, keyed "live", "replay", "simulation" and "formula"."""
        return {"live": self.live, "replay": self.replay, "simulation": self.simulation, "formula": self.formula}


def compare(
    timings: Sequence[Timing], scenario: Scenario, live_failure: float | None = None, seed: int = 0
) -> Comparison:
    """Return the service's measured cost, response time and F, beside those that three models give for the same jobs.

    The models are a replay of the jobs through ideal queues, a simulation with random times, and a closed formula.
    `timings` holds the finished jobs, and `scenario` holds the router's estimates. The three models always use the
    scenario's F. The live figures use the measured `live_failure`, or the scenario's F if none was measured.
    """
    batches = [timing for timing in timings if not timing.is_probe]
    estimated_failure = fmean(failures(batches, scenario))
    failure = estimated_failure if live_failure is None else live_failure
    live = figures(batches, [batch.response_time for batch in batches], failure, scenario)
    replayed = figures(batches, replay(timings), estimated_failure, scenario)

    def figures_of_model(stream_times: dict[str, float]) -> Figures:
        times = [stream_times.get(batch.stream, 0.0) for batch in batches]
        return figures(batches, times, estimated_failure, scenario)

    plan = fitted_plan(timings, scenario)
    streams = [stream.name for stream in plan.scenario.streams]
    by_formula = dict(zip(streams, plan.problem.stream_times(plan.shares).tolist(), strict=True))
    return Comparison(
        live=live,
        replay=replayed,
        simulation=figures_of_model(simulate_plan(plan, _SIMULATED_JOBS, seed).stream_times),
        formula=figures_of_model(by_formula),
        batches=len(batches),
        rate=len(batches) / _span(timings),
        utilisation=float(plan.problem.utilisation(plan.shares).mean()),
        findings=_findings(timings, live.response_time, replayed.response_time, random.Random(seed)),
    )


def replay(timings: Sequence[Timing]) -> list[float]:
    """Return the response time, in seconds, that each recorded batch would have had if workers were ideal queues.

    Each job keeps its recorded arrival, worker, service time and transit delays, and starts as soon as its worker is
    free. Probes, the jobs that measure F, take up the workers' time but are left out of the result. A batch that was
    passed on uncleaned takes 0 seconds.
    """
    env = simpy.Environment()
    origin = min(timing.enqueued for timing in timings)
    workers = {timing.worker for timing in timings}
    stations = {worker: Station(env, lambda visit: visit.service or 0.0) for worker in workers}
    jobs = [(timing, _as_visit(timing, origin)) for timing in timings]

    def arrive() -> Generator[simpy.Event, None, None]:
        for timing, visit in sorted(jobs, key=lambda job: job[0].available):
            if timing.worker:
                yield env.timeout(max(timing.available - origin - env.now, 0))
                stations[timing.worker].arrive(visit)

    env.process(arrive())
    env.run()
    batches = [(timing, visit) for timing, visit in jobs if not timing.is_probe]
    return [visit.finished + timing.way_back - visit.arrived if timing.worker else 0.0 for timing, visit in batches]


def _as_visit(timing: Timing, origin: float) -> Visit:
    return Visit(
        stream=timing.stream,
        arrived=timing.enqueued - origin,
        worker=timing.worker or "",
        lane="",
        priority=timing.priority,
        service=timing.service,
    )


def fitted_plan(timings: Sequence[Timing], scenario: Scenario) -> Plan:
    """Return a plan that describes the service's recorded jobs, so that the formula and the simulation can model them.

    Each worker gets the measured mean and variance of its service times. The rates and the routing shares are the
    measured ones too. Each stream's probes, the jobs that measure F, become a separate stream.
    """
    # The service times by stream, in priority order, and then by worker.
    service: defaultdict[str, defaultdict[str | None, list[float]]] = defaultdict(lambda: defaultdict(list))
    for timing in sorted(timings, key=lambda timing: timing.priority):
        stream = f"{timing.stream} probes" if timing.is_probe else timing.stream
        service[stream][timing.worker].append(max(timing.service, _LEAST_SERVICE))

    workers = sorted({timing.worker for timing in timings if timing.worker}) or ["none"]
    servers = []
    for worker in workers:
        seen = {stream: by_worker.get(worker) or [_LEAST_SERVICE] for stream, by_worker in service.items()}
        mean = {stream: fmean(times) for stream, times in seen.items()}
        scv = {stream: float(np.var(times)) / mean[stream] ** 2 for stream, times in seen.items()}
        servers.append(Server(name=worker, mean=mean, scv=scv, failure=0))

    streams = []
    shares = []
    for stream, by_worker in service.items():
        jobs = sum(map(len, by_worker.values()))
        streams.append(ArrivalStream(name=stream, rate=jobs / _span(timings)))
        shares.append([len(by_worker.get(worker, ())) / jobs for worker in workers])
    fitted = Scenario(beta=0, discard=True, discipline=scenario.discipline, streams=streams, servers=servers)
    return Plan.with_shares(fitted, np.ones(len(workers), dtype=np.int64), np.array(shares))


def _span(timings: Sequence[Timing]) -> float:
    """Return the seconds from when the first of the jobs was queued until the last was, and at least a millisecond."""
    arrivals = [timing.enqueued for timing in timings]
    return max(max(arrivals) - min(arrivals), 1e-3)


def _findings(timings: Sequence[Timing], live: float, replayed: float, rng: random.Random) -> list[BrokenAssumption]:
    """Return the queueing formula's broken assumptions that moved the jobs' mean response time by over 5%.

    The largest effect comes first. `live` is the measured mean response time in seconds, and `replayed` is the mean if
    the same jobs go through ideal queues. Their difference is put down to a busy machine. The replay is then made to
    meet one assumption after another: no delay on the way to a worker and back, independent service times, and Poisson
    arrivals. The change at each step is that assumption's effect.
    """
    immediate = [_moved(timing, timing.enqueued, timing.service) for timing in timings]
    shuffled = [_with_shuffled_service(immediate, rng) for _ in range(_SHUFFLES)]
    without_intake = fmean(replay(immediate))
    independent = fmean(fmean(replay(run)) for run in shuffled)
    poisson = fmean(fmean(replay(_with_poisson_arrivals(run, rng))) for run in shuffled)

    served = [timing for timing in timings if timing.worker] or timings
    findings = [
        _busy_machine(served, effect=live - replayed),
        _intake_delay(served, effect=replayed - without_intake),
        _correlated_service(effect=without_intake - independent),
        _arrival_pattern(timings, effect=independent - poisson),
    ]
    notable = [finding for finding in findings if abs(finding.effect) > NOTABLE_EFFECT * live]
    return sorted(notable, key=lambda finding: -abs(finding.effect))


def _busy_machine(served: Sequence[Timing], effect: float) -> BrokenAssumption:
    service_seconds = max(sum(timing.service for timing in served), _LEAST_SERVICE)
    running = sum(timing.processor_seconds for timing in served) / service_seconds
    detail = f"workers were late to start on jobs, and had a processor for {running:.0%} of their service time"
    return BrokenAssumption(assumption="a busy machine", effect=effect, detail=detail)


def _intake_delay(served: Sequence[Timing], effect: float) -> BrokenAssumption:
    delay = fmean(timing.available - timing.enqueued + timing.way_back for timing in served)
    detail = f"making a batch durable, and bringing its result back, took {1000 * delay:.1f} ms"
    return BrokenAssumption(assumption="intake", effect=effect, detail=detail)


def _correlated_service(effect: float) -> BrokenAssumption:
    detail = "slow jobs came in runs" if effect > 0 else "quick jobs came when queues were long, as downgrades do"
    return BrokenAssumption(assumption="correlated service times", effect=effect, detail=detail)


def _arrival_pattern(timings: Sequence[Timing], effect: float) -> BrokenAssumption:
    gaps = np.diff(sorted(timing.enqueued for timing in timings if not timing.is_probe))
    scv = float(gaps.var() / max(gaps.mean() ** 2, 1e-18))
    detail = f"the gaps between batches have an scv of {scv:.2f}, where Poisson arrivals have 1"
    if abs(scv - 1) > _NOTABLE_SCV_GAP:
        detail += f"; set arrival_scv = {scv:.2f} for the stream"
    assumption = "clocked arrivals" if effect < 0 else "bursty arrivals"
    return BrokenAssumption(assumption=assumption, effect=effect, detail=detail)


def _moved(timing: Timing, arrival: float, service: float) -> Timing:
    """Return a copy of a job's timing in which the job starts at `arrival` and takes `service` seconds.

    In the copy, the job spends no time on its way to the worker, and its result none on the way back.
    """
    return replace(timing, enqueued=arrival, available=arrival, started=arrival, finished=arrival + service, way_back=0)


def _with_shuffled_service(timings: Sequence[Timing], rng: random.Random) -> list[Timing]:
    """Return the jobs with their arrival times kept, and their service times shuffled among similar jobs.

    Jobs are similar if they have the same worker and stream, and are either both probes or both batches. The shuffle
    removes any correlation between successive service times.
    """

    def kind(timing: Timing) -> tuple[str | None, str, bool]:
        return timing.worker, timing.stream, timing.is_probe

    times_of_kind = defaultdict(list)
    for timing in timings:
        times_of_kind[kind(timing)].append(timing.service)
    for times in times_of_kind.values():
        rng.shuffle(times)
    return [_moved(timing, timing.enqueued, times_of_kind[kind(timing)].pop()) for timing in timings]


def _with_poisson_arrivals(timings: Sequence[Timing], rng: random.Random) -> list[Timing]:
    """Return the jobs with their service times kept, and their arrivals redrawn uniformly over as long a period.

    Uniformly random times are a Poisson process with that number of arrivals.
    """
    span = _span(timings)
    return [_moved(timing, rng.uniform(0, span), timing.service) for timing in timings]
