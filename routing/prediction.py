"""What a routing gives as the service runs it: with its downgrades, and with the percentiles of its times."""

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

Downgrades: TypeAlias = tuple[tuple[float, str], ...]  # after waiting this many seconds, this lane; the fastest last
AllDowngrades: TypeAlias = Mapping[str, Mapping[str, Downgrades]]  # by stream, then lane

_RESIDUAL_SCV = 0.5  # between a constant service's, of a third, and an exponential one's


class ModelledQueue(NamedTuple):
    """One queue: a worker's own, or one that several share."""

    option: str
    servers: int
    shares: tuple[float, ...]  # of each stream's batches


@dataclass(frozen=True)
class StationFigures:
    """For each stream. One that the station cannot keep up with has no times."""

    times: list[Times | None]
    lanes: list[dict[str, float]]  # the share of its jobs that each lane runs
    utilisation: float


def figures_of(scenario: Scenario, station: ModelledQueue, downgrades: AllDowngrades) -> StationFigures:
    """With priorities, a stream sees the work of the more urgent as fixed, and as stretching its own time.

    The means are then those of the closed forms, but a less urgent stream's percentiles are somewhat too low.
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

    # A job may also find a less urgent one at work, and wait for the rest of that.
    own_load = level.more_urgent_load + _load(fixed[stream], station.servers)
    chance = min(blocking / (1 - own_load), 1) * min(own_load + blocking, 1) ** (station.servers - 1)
    rest = _second_moment(less_urgent) / (2 * blocking * station.servers**2) / (1 - level.more_urgent_load)
    return Times.mixed([(1 - chance, times), (chance, times.lengthened(rest, _RESIDUAL_SCV))])


def _wait_factor(scenario: Scenario, station: ModelledQueue, flows: Sequence[PoissonArrivals]) -> float:
    """By which arrivals that are not Poisson lengthen the waits."""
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
    """One flow for each of its services."""
    shares = zip(flow.services, mix.tolist(), strict=True)
    return [
        PoissonArrivals(flow.rate * share, [Service(service.mean, service.scv)]) for service, share in shares if share
    ]


def _load(flows: Sequence[PoissonArrivals], servers: int) -> float:
    return sum(flow.rate * flow.services[0].mean for flow in flows) / servers


def _second_moment(flows: Sequence[PoissonArrivals]) -> float:
    return sum(flow.rate * flow.services[0].mean ** 2 * (1 + flow.services[0].scv) for flow in flows)
