"""Several streams at each of several servers. Arrays end in [stream, server]; streams are in priority order."""

from typing import Literal

import numpy as np

from queueing_models.single import Floats, gig1_wait_factor

Discipline = Literal["fifo", "non_preemptive", "preemptive"]

_TINY = 1e-100  # in place of a divisor of 0, where the quotient is not used


def response_times(
    flows: Floats, mean: Floats, scv: Floats, discipline: Discipline, arrival_scv: Floats | None = None
) -> Floats:
    """Each stream's mean response time at each server; infinite where its queue is unstable.

    `flows` are jobs per second. `arrival_scv` is that of each flow, where they are not Poisson.
    At one server, with flows x and means m, stream k and those before it have

        the load            ρ≤k = Σ x·m
        the residual work   W≤k = Σ x·m²·(1 + scv) / 2

    With ρ and W over all streams, the response time of stream k is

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
    """Little's law: the mean number of each stream's jobs at each server, waiting or in service."""
    return flows * np.where(flows > 0, times, 0.0)


def split_scv(share: Floats, scv: Floats) -> Floats:
    """The arrival scv of a share drawn at random from a stream. A small share of any stream is Poisson."""
    return share * scv + 1 - share


def _wait_factor(flows: Floats, load: Floats, residual: Floats, arrival_scv: Floats) -> Floats:
    """Each server's `gig1_wait_factor`, with all its flows merged into one."""
    rate = np.maximum(flows.sum(axis=-2, keepdims=True), _TINY)
    merged_scv = 1 + (flows * (arrival_scv - 1)).sum(axis=-2, keepdims=True) / rate
    service_scv = np.maximum(2 * residual * rate / np.maximum(load**2, _TINY**2) - 1, 0)
    return gig1_wait_factor(load, merged_scv, service_scv)
