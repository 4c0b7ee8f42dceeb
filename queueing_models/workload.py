"""Computes the distribution of the wait in a queue whose jobs are served faster after a long wait.

The method is level crossing. Under first come, first served, a job's wait is the work x that the job finds in the
queue. In the steady state, the work falls through each level as often as arrivals lift the work over that level:

    f(x) = Σ λ · (P(idle) · P(S₀ > x) + ∫ f(y) · P(S_y > x − y) dy),  for y from 0 to x

Here f is the density of the work, and S_y is the service time of a job that waits y. On a lattice of evenly spaced
waits, the equation becomes a triangular linear system. Several servers that share a queue are modelled, while all are
busy, as one server that is that many times as fast.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from queueing_models.single import Floats

LEAST_SCV = 1e-3  # A constant time is modelled as a gamma distribution with this small scv.
_FEWEST_POINTS = 48
_MOST_POINTS = 400
_POINTS_IN_A_SERVICE = 6
_TAIL = 12  # The lattice reaches this many mean waits past a threshold. Longer waits are left out.


class Service(NamedTuple):
    """A gamma-distributed service time that applies to jobs which have waited longer than `after` seconds.

    `mean` is in seconds, and `scv` is the squared coefficient of variation. By default the service applies to every
    job.
    """

    mean: float
    scv: float
    after: float = -math.inf


class PoissonArrivals(NamedTuple):
    """A flow of jobs that arrive as a Poisson process at `rate` per second, with their possible service times.

    A job's service time depends on how long the job has waited. Each of the `services` has a threshold `after`, in
    seconds, and the job gets the last one whose threshold its wait exceeds.
    """

    rate: float
    services: Sequence[Service]


@dataclass(frozen=True)
class Waits:
    """The joint probability distribution of a job's wait in a queue and of the kind of service that it then gets.

    A job that has waited long may get a faster kind of service. `times` lists the possible waits in seconds. `chances`
    has one array of probabilities for each flow of jobs, indexed [service, wait].
    """

    times: Floats  # The first entry is the wait of a job that finds a server idle, which is 0.
    chances: list[Floats]  # One array for each flow, indexed [service, time].


def waits_of(flows: Sequence[PoissonArrivals], servers: int = 1) -> Waits | None:
    """Return the distribution of the wait when these flows of jobs share one queue with `servers` servers.

    Return None if the queue is unstable, or is so heavily loaded that the numerical method fails.
    """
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
    """Return a wait, in seconds, that almost no job exceeds, or infinity if the queue is unstable.

    The result is the end of the grid of waits on which `waits_of` solves the queue. Past each threshold at which jobs
    switch to a faster service, the queue is treated as an M/G/1 queue with the services that apply there.
    """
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
    """Return the share of jobs that get each of the `services` at each possible wait, indexed [service, wait].

    Each service is a distribution of service times, which applies once a job's wait exceeds that service's threshold.
    `lattice` is a grid of waits that are `step` seconds apart. The first column is for jobs that do not wait. Each
    further column is for the waits within half a step of one point of the grid.
    """
    low = np.maximum(lattice - step / 2, 0)
    high = lattice + step / 2
    past = np.zeros((len(services) + 1, len(lattice) + 1))
    for line, service in enumerate(services):
        past[line, 0] = service.after < 0
        past[line, 1:] = np.clip((high - service.after) / (high - low), 0, 1)
    past = np.maximum.accumulate(past[::-1])[::-1]
    return past[:-1] - past[1:]


def _crossings(mean: float, scv: float, step: float, points: int) -> Floats:
    """Return the integral of P(S > x) around each point x of a grid of times, for a gamma-distributed service time S.

    The grid starts at 0, and has `points` points that are `step` seconds apart. The integrals are computed as the
    second differences of E[(S − x)₊²] / 2, so that both their total and their first moment are exact.
    """
    from scipy.special import gammaincc

    shape = 1 / max(scv, LEAST_SCV)
    x = step * np.arange(points + 1)
    beyond = gammaincc(shape + np.arange(3)[:, None], x * shape / mean)
    excess = (mean**2 * (1 + 1 / shape) * beyond[2] - 2 * x * mean * beyond[1] + x**2 * beyond[0]) / 2
    slopes = np.append(-mean, np.diff(excess) / step)
    return np.maximum(np.diff(slopes), 0)


def _erlang_loss(servers: int, offered: float) -> float:
    """Return Erlang's B formula, the probability that all `servers` are busy in a system with no queue.

    `offered` is the offered load in erlangs. For a system with a queue, the result is the share of time in which
    exactly `servers` servers are busy, out of the time in which at most that many are busy.
    """
    from scipy.special import gammaincc, gammaln, xlogy

    at_most = gammaincc(servers + 1, offered)
    if not at_most:  # The probability underflows if the offered load far exceeds the servers' capacity.
        return 1 - servers / offered
    return float(np.exp(xlogy(servers, offered) - offered - gammaln(servers + 1)) / at_most)
