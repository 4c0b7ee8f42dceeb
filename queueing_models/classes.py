"""Closed-form queueing formulas for several streams of jobs at each of several servers.

The last two axes of each array are [stream, server]. The streams are in priority order, with the most urgent first.
`scv` stands for a squared coefficient of variation, which is a variance divided by the squared mean.
"""

from typing import Literal

import numpy as np

from queueing_models.single import Floats, gig1_wait_factor

Discipline = Literal["fifo", "non_preemptive", "preemptive"]

_TINY = 1e-100  # Replaces a divisor of 0 in places where the quotient is not used.


def response_times(
    flows: Floats, mean: Floats, scv: Floats, discipline: Discipline, arrival_scv: Floats | None = None
) -> Floats:
    """Return each stream's mean response time at each server, in seconds.

    The time is infinite where the queue is unstable. `flows` holds the jobs per second that each stream sends to each
    server. `mean` and `scv` are the mean and the squared coefficient of variation of the service time. `arrival_scv` is
    the scv of the gaps between each flow's arrivals, and is needed only if the arrivals are not Poisson.

    At one server, with flows x and means m, stream k and the more urgent streams together have

        the load            ρ≤k = Σ x·m
        the residual work   W≤k = Σ x·m²·(1 + scv) / 2

    With ρ and W summed over all streams, the response time of stream k under each `discipline` is

        fifo             m + W / (1 − ρ)
        non_preemptive   m + W / ((1 − ρ<k)·(1 − ρ≤k))
        preemptive       m / (1 − ρ<k) + W≤k / ((1 − ρ<k)·(1 − ρ≤k))
    """
    load = np.cumsum(flows * mean, axis=-2)
    total_load = load[..., -1:, :]
    residual = np.cumsum(flows * mean**2 * (1 + scv) / 2, axis=-2)
    if arrival_scv is not None:
        residual = residual * _wait_factor(flows, total_load, residual[..., -1:, :], arrival_scv)
    total_residual = residual[..., -1:, :]
    if discipline == "fifo":
        idle = 1 - total_load
        return np.where(idle > 0, mean + total_residual / np.maximum(idle, _TINY), np.inf)
    free = np.maximum(1 - load, _TINY)  # 1 − ρ≤k
    free_of_higher = np.maximum(1 - load + flows * mean, _TINY)  # 1 − ρ<k
    if discipline == "non_preemptive":
        times = mean + total_residual / (free_of_higher * free)
    else:
        times = mean / free_of_higher + residual / (free_of_higher * free)
    return np.where(load < 1, times, np.inf)


def numbers_in_system(flows: Floats, times: Floats) -> Floats:
    """Return the mean number of each stream's jobs that are waiting or in service at each server.

    This is Little's law: the flow in jobs per second times the mean response time in seconds. A flow of 0 gives 0, even
    if its response time is infinite.
    """
    return flows * np.where(flows > 0, times, 0.0)


def split_scv(share: Floats, scv: Floats) -> Floats:
    """Return how variable the arrivals are, as an scv, among a randomly chosen `share` of a stream's jobs.

    The arrival scv is the squared coefficient of variation of the gaps between arrivals, and `scv` is that of the whole
    stream. As the share shrinks, the result approaches 1, because a small random share of any stream is nearly Poisson.
    """
    return share * scv + 1 - share


def _wait_factor(flows: Floats, load: Floats, residual: Floats, arrival_scv: Floats) -> Floats:
    """Return the factor by which non-Poisson arrivals scale the mean wait at each server.

    The jobs that all streams send to a server are treated as one stream of arrivals at a GI/G/1 queue. The factor is
    that queue's approximate mean wait, divided by the mean wait that Poisson arrivals would give.
    """
    rate = np.maximum(flows.sum(axis=-2, keepdims=True), _TINY)
    merged_scv = 1 + (flows * (arrival_scv - 1)).sum(axis=-2, keepdims=True) / rate
    service_scv = np.maximum(2 * residual * rate / np.maximum(load**2, _TINY**2) - 1, 0)
    return gig1_wait_factor(load, merged_scv, service_scv)
