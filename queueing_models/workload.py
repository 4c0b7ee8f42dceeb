"""The wait in a queue whose jobs are served faster once they have waited long. It is solved by level crossing.

Under first come, first served, a job's wait is the work x that it finds. In the steady state the work falls through
each level as often as arrivals lift it over that level:

    f(x) = Σ λ · (P(idle) · P(S₀ > x) + ∫ f(y) · P(S_y > x − y) dy),  for y from 0 to x

S_y is the service time of a job that waits y. On a lattice this is a triangular system of equations.
Several servers that share their work are taken for one that is as many times as fast, while all are busy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from queueing_models.single import Floats

LEAST_SCV = 1e-3  # a gamma distribution stands in for a constant time too
_FEWEST_POINTS = 48
_MOST_POINTS = 400
_POINTS_IN_A_SERVICE = 6
_TAIL = 12  # mean waits. What lies beyond is left out


class Service(NamedTuple):
    """A gamma-distributed service time, for the jobs that have waited longer than `after`."""

    mean: float
    scv: float
    after: float = -math.inf


class PoissonArrivals(NamedTuple):
    """Poisson arrivals. A job gets the last of the `services` that its wait allows."""

    rate: float
    services: Sequence[Service]


@dataclass(frozen=True)
class Waits:
    """The distribution of the wait, together with the service that follows it."""

    times: Floats  # the first is that of a job which finds a server idle
    chances: list[Floats]  # for each flow: [service, time]


def waits_of(flows: Sequence[PoissonArrivals], servers: int = 1) -> Waits | None:
    """None if the queue is unstable."""
    from scipy.linalg import solve_triangular, toeplitz

    extent = _extent(flows, servers)
    if math.isinf(extent):
        return None
    slowest = max(flow.services[0].mean for flow in flows) / servers
    points = int(np.clip(_POINTS_IN_A_SERVICE * extent / slowest, _FEWEST_POINTS, _MOST_POINTS))
    step = extent / points
    lattice: Floats = step * np.arange(points, dtype=np.float64)

    taken = [_shares_by_service(flow.services, lattice, step) for flow in flows]
    from_idle = np.zeros(points)
    lifts = np.zeros((points, points))  # [to, from]
    for flow, shares in zip(flows, taken, strict=True):
        for service, share in zip(flow.services, shares, strict=True):
            if flow.rate and share.any():
                crossings = flow.rate * _crossings(service.mean / servers, service.scv, step, points)
                from_idle += share[0] * crossings
                lifts += toeplitz(crossings, np.zeros(points)) * share[1:]
    if lifts.diagonal().max() >= 1:  # the lattice is too coarse for so heavy a load below so long a threshold
        return None
    busy = solve_triangular(np.eye(points) - lifts, from_idle, lower=True, check_finite=False)

    offered = sum(
        flow.rate * np.dot(shares[:, 0], [one.mean for one in flow.services])
        for flow, shares in zip(flows, taken, strict=True)
    )
    chances = np.append(1, busy * _erlang_loss(servers - 1, offered))
    if not np.isfinite(total := chances.sum()):
        return None
    return Waits(np.append(0, lattice), [shares * chances / total for shares in taken])


def _extent(flows: Sequence[PoissonArrivals], servers: int) -> float:
    """The wait that next to no job exceeds. Past each threshold the queue is like an M/G/1 of the services there."""
    thresholds = {max(service.after, 0) for flow in flows for service in flow.services}
    slowest = max(service.mean * (1 + service.scv) for flow in flows for service in flow.services) / servers
    extent = math.inf
    for threshold in sorted(thresholds, reverse=True):
        services = [next(one for one in reversed(flow.services) if one.after <= threshold) for flow in flows]
        load = sum(flow.rate * one.mean for flow, one in zip(flows, services, strict=True)) / servers
        work = sum(flow.rate * one.mean**2 * (1 + one.scv) / 2 for flow, one in zip(flows, services, strict=True))
        if load >= 1:
            break
        wait_if_any = work / servers**2 / (load * (1 - load)) if load else 0
        extent = min(extent, threshold + _TAIL * wait_if_any + 3 * slowest)
    return extent


def _shares_by_service(services: Sequence[Service], lattice: Floats, step: float) -> Floats:
    """[service, wait]: which service a job gets, for no wait and for the waits around each point of the lattice."""
    low = np.maximum(lattice - step / 2, 0)
    high = lattice + step / 2
    past = np.zeros((len(services) + 1, len(lattice) + 1))
    for line, service in enumerate(services):
        past[line, 0] = service.after < 0
        past[line, 1:] = np.clip((high - service.after) / (high - low), 0, 1)
    past = np.maximum.accumulate(past[::-1])[::-1]
    return past[:-1] - past[1:]


def _crossings(mean: float, scv: float, step: float, points: int) -> Floats:
    """P(S > x) integrated around each point, so that both its total and its first moment are exact.

    These are the second differences of E[(S − x)₊²] / 2.
    """
    from scipy.special import gammaincc

    shape = 1 / max(scv, LEAST_SCV)
    x = step * np.arange(points + 1)
    beyond = gammaincc(shape + np.arange(3)[:, None], x * shape / mean)
    excess = (mean**2 * (1 + 1 / shape) * beyond[2] - 2 * x * mean * beyond[1] + x**2 * beyond[0]) / 2
    slopes = np.append(-mean, np.diff(excess) / step)
    return np.maximum(np.diff(slopes), 0)


def _erlang_loss(servers: int, offered: float) -> float:
    """Erlang's B: of the time in which at most so many servers are busy, the share in which all of them are."""
    from scipy.special import gammaincc, gammaln, xlogy

    at_most = gammaincc(servers + 1, offered)
    if not at_most:  # far more is offered than they can do
        return 1 - servers / offered
    return float(np.exp(xlogy(servers, offered) - offered - gammaln(servers + 1)) / at_most)
