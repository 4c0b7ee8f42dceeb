"""One stream at one server. `scv` is a squared coefficient of variation: 0 for a clock, 1 for exponential."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]


def mg1_response_time(rate: float, mean: float, scv: float = 1.0) -> float:
    """The Pollaczek-Khinchine mean, R = m + ρ·m·(1 + scv) / (2·(1 − ρ)), where ρ = rate·m and m is `mean`.

    It is that of M/M/1 at `scv` 1, and infinite when the queue is unstable.
    """
    load = rate * mean
    if load >= 1:
        return math.inf
    return mean + load * mean * (1 + scv) / (2 * (1 - load))


def mg1_marginal_time(rate: float, mean: float, scv: float) -> float:
    """What one more job adds to the time of all jobs: its own response time, and the wait that it causes.

    This is d(rate·R)/d(rate) = m + ρ·m·(1 + scv)·(2 − ρ) / (2·(1 − ρ)²).
    """
    load = rate * mean
    if load >= 1:
        return math.inf
    return mean + load * mean * (1 + scv) * (2 - load) / (2 * (1 - load) ** 2)


def mg1_rate_at_marginal_time(time: Floats, mean: Floats, scv: Floats) -> Floats:
    """The inverse of `mg1_marginal_time`; 0 where even the first job would cost more."""
    load = 1 - 1 / np.sqrt(1 + 2 * np.maximum(time - mean, 0) / (mean * (1 + scv)))
    return load / mean


def shedding_wait(load: float, mean: float, scv: float, worth: float) -> float:
    """The wait past which it pays to shed a job's work, where the work of a whole job is worth `worth` seconds.

    A job alone would wait for all of that. But its work also delays those behind it, so the best threshold for all
    is lower, and falls to a square root at full load. This is Naor's, for a workload that diffuses, with
    x − 1 + exp(−x) taken as x² / (2 + x):

        wait = (d + √(d² + 4·worth·m·(1 + scv))) / 2 − m,  where d = worth·(1 − ρ) / ρ
    """
    drift = worth * max(1 - load, 0) / load
    return (drift + math.sqrt(drift**2 + 4 * worth * mean * (1 + scv))) / 2 - mean


def gig1_wait_factor(load: Floats, arrival_scv: Floats, service_scv: Floats) -> Floats:
    """The wait of a GI/G/1 queue over that of M/G/1, by Kraemer and Langenbach-Belz; 1 for Poisson arrivals.

    With a and s the scv of arrivals and of service, it is (a + s) / (1 + s) · exp(−g), where

        g = 2·(1 − ρ)·(1 − a)² / (3·ρ·(a + s))   for regular arrivals, a < 1
        g = (1 − ρ)·(a − 1) / (a + 4·s)          for bursty ones
    """
    both = arrival_scv + service_scv
    idle = np.maximum(1 - load, 0)
    regular = 2 * idle * (1 - arrival_scv) ** 2 / np.maximum(3 * load * both, 1e-12)
    bursty = idle * (arrival_scv - 1) / np.maximum(arrival_scv + 4 * service_scv, 1e-12)
    return both / (1 + service_scv) * np.exp(-np.where(arrival_scv < 1, regular, bursty))
