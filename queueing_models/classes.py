"""Several streams at each of several servers. Arrays end in [stream, server]; streams are in priority order."""

from typing import Literal

import numpy as np

from queueing_models.single import Floats, gig1_wait_factor

Discipline = Literal["fifo", "non_preemptive", "preemptive"]


def response_times(
    flows: Floats, mean: Floats, scv: Floats, discipline: Discipline, arrival_scv: Floats | None = None
) -> Floats:
    """Each stream's mean response time at each server; infinite where its queue is unstable.

    `flows` are jobs per second. `arrival_scv` is that of each flow, where they are not Poisson.
    """
    load = np.cumsum(flows * mean, axis=-2)
    residual = np.cumsum(flows * mean**2 * (1 + scv) / 2, axis=-2)
    if arrival_scv is not None:
        residual = residual * _wait_factor(flows, load[..., -1:, :], residual[..., -1:, :], arrival_scv)
    if discipline == "fifo":
        free = 1 - load[..., -1:, :]
        return np.where(free > 0, mean + residual[..., -1:, :] / np.maximum(free, 1e-100), np.inf)
    free, free_of_higher = np.maximum(1 - load, 1e-100), np.maximum(1 - load + flows * mean, 1e-100)
    if discipline == "non_preemptive":
        times = mean + residual[..., -1:, :] / (free_of_higher * free)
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
    rate = np.maximum(flows.sum(axis=-2, keepdims=True), 1e-100)
    merged = 1 + (flows * (arrival_scv - 1)).sum(axis=-2, keepdims=True) / rate
    service_scv = np.maximum(2 * residual * rate / np.maximum(load**2, 1e-200) - 1, 0)
    return gig1_wait_factor(load, merged, service_scv)
