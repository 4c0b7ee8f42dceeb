"""Predicts one queue's response times numerically, which covers the downgrades and gives percentiles.

A downgrade moves a job that has waited too long to a faster lane. The closed-form formulas cover neither downgrades nor
percentiles.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from queueing_models.classes import split_scv
from queueing_models.single import Floats, gig1_wait_factor
from queueing_models.times import Times
from queueing_models.workload import PoissonArrivals, Service, waits_of
from routing.problem import NEGLIGIBLE_SHARE
from routing.scenario import Scenario

# Each pair holds a wait in seconds, and the lane that a job takes after that wait. The fastest lane comes last.
Downgrades: TypeAlias = tuple[tuple[float, str], ...]
AllDowngrades: TypeAlias = Mapping[str, Mapping[str, Downgrades]]  # Keyed by stream, and then by lane.

# The scv of the remaining time of a job in service. It lies between 1/3, for constant times, and 1, for exponential.
_RESIDUAL_SCV = 0.5


class ModelledQueue(NamedTuple):
    """One queue of a plan, which belongs to a single worker or is shared by a pool of workers.

    `option` is the name of the scenario's entry that gives these workers' speed and quality, such as the lane "fast".
    `servers` is the number of workers that take batches from the queue.
    `shares` is the share of each stream's batches that the queue gets.
    """

    option: str
    servers: int
    shares: tuple[float, ...]  # The share of each stream's batches that this queue gets.


@dataclass(frozen=True)
class StationFigures:
    """The numerical model's prediction for one queue (a station): response times, lanes used and utilisation.

    `times` and `lanes` have one entry for each stream. An entry of `times` is the distribution of the stream's response
    time, or None if the queue cannot keep up with the stream.
    """

    times: list[Times | None]
    lanes: list[dict[str, float]]  # For each stream, the share of its jobs that each lane runs.
    utilisation: float


def figures_of(scenario: Scenario, station: ModelledQueue, downgrades: AllDowngrades) -> StationFigures:
    """Return the predicted response times, use of lanes and utilisation of one queue under the given downgrades.

    With priorities, the streams are solved from the most urgent down. Each stream treats the work of the more urgent
    streams as a fixed load that stretches its own times. Without downgrades the means then equal the closed forms, but
    a less urgent stream's percentiles are somewhat too low.
    """
    options = {option.name: option for option in scenario.options}
    lanes = []
    flows = []
    for stream, share in zip(scenario.streams, station.shares, strict=True):
        steps = [(-math.inf, station.option), *downgrades.get(stream.name, {}).get(station.option, ())]
        lanes.append([lane for _, lane in steps])
        services = [
            Service(
                options[lane].figure("mean", stream.name),
                options[lane].figure("scv", stream.name),
                wait - scenario.delay,
            )
            for wait, lane in steps
        ]
        flows.append(PoissonArrivals(stream.rate * share, services))
    factor = _wait_factor(scenario, station, flows)

    everyone = list(range(len(flows)))
    levels = [everyone] if scenario.discipline == "fifo" else [[stream] for stream in everyone]
    solved: dict[int, _Level] = {}  # by stream
    more_urgent: list[PoissonArrivals] = []
    for level in levels:
        load = _load(more_urgent, station.servers)
        stretch = factor / (1 - load) if load < 1 else math.inf
        own = [_with_thresholds_over(flows[stream], stretch) for stream in level]
        waits = waits_of([*own, *more_urgent], station.servers) if load < 1 else None
        if waits is None:
            break
        for at, chances in zip(level, waits.chances, strict=False):
            solved[at] = _Level(stretch * waits.times, chances, load)
            more_urgent += _as_fixed(flows[at], chances.sum(axis=1))

    # A stream that overloads the station takes its fastest lane.
    mixes = [solved[at].chances.sum(axis=1) if at in solved else np.eye(len(own))[-1] for at, own in enumerate(lanes)]
    fixed = [_as_fixed(flow, mix) for flow, mix in zip(flows, mixes, strict=True)]
    times = [_times(scenario, station, flows[at], solved[at], fixed, at) if at in solved else None for at in everyone]
    by_lane = [dict(zip(own, mix.tolist(), strict=True)) for own, mix in zip(lanes, mixes, strict=True)]
    return StationFigures(times, by_lane, _load([one for own in fixed for one in own], station.servers))


class _Level(NamedTuple):
    """The solved distribution of one stream's wait in a queue, at that stream's priority level.

    `waits` lists the possible waits in seconds. `chances` gives the probability that a job has each wait and then runs
    on each lane, indexed [lane, wait]. The queue's own lane comes first, and then the faster ones. `more_urgent_load`
    is the utilisation that the more urgent streams cause.
    """

    waits: Floats
    chances: Floats  # [service, wait]
    more_urgent_load: float


def _times(
    scenario: Scenario,
    station: ModelledQueue,
    flow: PoissonArrivals,
    level: _Level,
    fixed: list[list[PoissonArrivals]],
    stream: int,
) -> Times:
    mean, scv, _ = np.array(flow.services).T.repeat(len(level.waits), axis=1)
    waits = scenario.delay - scenario.random_delay + np.tile(level.waits, len(flow.services))
    if scenario.discipline == "preemptive":
        mean = mean / (1 - level.more_urgent_load**station.servers)
    times = Times(level.chances.ravel(), waits, mean, scv).lengthened(scenario.random_delay, scv=1)
    less_urgent = [one for own in fixed[stream + 1 :] for one in own]
    if scenario.discipline != "non_preemptive" or not (blocking := _load(less_urgent, station.servers)):
        return times

    # A job may also find a less urgent job in service, and must then wait for that job to finish.
    own_load = level.more_urgent_load + _load(fixed[stream], station.servers)
    chance = min(blocking / (1 - own_load), 1) * min(own_load + blocking, 1) ** (station.servers - 1)
    rest = _second_moment(less_urgent) / (2 * blocking * station.servers**2) / (1 - level.more_urgent_load)
    return Times.mixed([(1 - chance, times), (chance, times.lengthened(rest, _RESIDUAL_SCV))])


def _wait_factor(scenario: Scenario, station: ModelledQueue, flows: Sequence[PoissonArrivals]) -> float:
    """Return the factor by which non-Poisson arrivals scale the waits in a queue, or 1 for Poisson arrivals.

    The factor is below 1 for regular arrivals, and above 1 for bursty arrivals.
    """
    rate = sum(flow.rate for flow in flows)
    if not rate or all(stream.arrival_scv == 1 for stream in scenario.streams):
        return 1.0
    own = split_scv(np.array(station.shares), np.array([stream.arrival_scv for stream in scenario.streams]))
    arrival_scv = np.array([flow.rate for flow in flows]) @ own / rate
    load = _load(flows, 1)
    service_scv = max(_second_moment(flows) * rate / load**2 - 1, 0)
    factor = gig1_wait_factor(np.array(min(load / station.servers, 1)), arrival_scv, np.array(service_scv))
    return max(float(factor), NEGLIGIBLE_SHARE)


def _with_thresholds_over(flow: PoissonArrivals, stretch: float) -> PoissonArrivals:
    first, *others = flow.services
    return PoissonArrivals(flow.rate, [first, *(service._replace(after=service.after / stretch) for service in others)])


def _as_fixed(flow: PoissonArrivals, mix: Floats) -> list[PoissonArrivals]:
    """Split a flow of jobs whose lane depends on their wait into one Poisson flow for each lane.

    The flow's `services` are the service times of its lanes, and `mix` is the share of the jobs that end up on each. A
    lane that no job takes makes no flow.
    """
    shares = zip(flow.services, mix.tolist(), strict=True)
    return [
        PoissonArrivals(flow.rate * share, [Service(service.mean, service.scv)]) for service, share in shares if share
    ]


def _load(flows: Sequence[PoissonArrivals], servers: int) -> float:
    return sum(flow.rate * flow.services[0].mean for flow in flows) / servers


def _second_moment(flows: Sequence[PoissonArrivals]) -> float:
    return sum(flow.rate * flow.services[0].mean ** 2 * (1 + flow.services[0].scv) for flow in flows)
