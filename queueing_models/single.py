"""Closed-form queueing formulas for one stream of jobs at one server.

`scv` stands for a squared coefficient of variation, which is a variance divided by the squared mean. The scv is 0 for a
constant time and 1 for an exponential time.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]


def mg1_response_time(rate: float, mean: float, scv: float = 1.0) -> float:
    """Return the mean response time of an M/G/1 queue in seconds, or infinity if the queue is unstable.

    `rate` is in jobs per second. `mean` and `scv` are the mean and the squared coefficient of variation of the service
    time. The Pollaczek-Khinchine formula gives R = m + ρ·m·(1 + scv) / (2·(1 − ρ)), where m is `mean` and ρ = rate·m.
    With an `scv` of 1, the result is the response time of an M/M/1 queue.
    """
    load = rate * mean
    if load >= 1:
        return math.inf
    return mean + load * mean * (1 + scv) / (2 * (1 - load))


def mg1_marginal_time(rate: float, mean: float, scv: float) -> float:
    """Return the seconds that one more job adds to the total response time of all jobs in an M/G/1 queue.

    This marginal time is the job's own response time plus the wait that the job causes for other jobs. It is
    d(rate·R)/d(rate) = m + ρ·m·(1 + scv)·(2 − ρ) / (2·(1 − ρ)²), where R is the mean response time, m is the mean
    service time and ρ = rate·m. The result is infinite if the queue is unstable.
    """
    load = rate * mean
    if load >= 1:
        return math.inf
    return mean + load * mean * (1 + scv) * (2 - load) / (2 * (1 - load) ** 2)


def mg1_rate_at_marginal_time(time: Floats, mean: Floats, scv: Floats) -> Floats:
    """Return the jobs per second at which one more job adds `time` seconds to an M/G/1 queue's total time.

    This function is the inverse of `mg1_marginal_time`. The rate is 0 where even the first job would cost more than
    `time`, which is where `time` is below the `mean` service time.
    """
    load = 1 - 1 / np.sqrt(1 + 2 * np.maximum(time - mean, 0) / (mean * (1 + scv)))
    return load / mean


def shedding_wait(load: float, mean: float, scv: float, worth: float) -> float:
    """Return the wait, in seconds, past which it pays to skip (shed) a job's work instead of doing it.

    `worth` is the value of doing a whole job's work, in seconds of response time. A job that considered only itself
    would wait for all of `worth`. But a job's work also delays the jobs behind it, so the threshold that is best for
    all jobs is lower. At full load, the threshold grows only with the square root of `worth`.

    The formula is Naor's threshold for a workload that diffuses, with x − 1 + exp(−x) approximated by x² / (2 + x).
    With ρ for `load` and m for the `mean` service time:

        wait = (d + √(d² + 4·worth·m·(1 + scv))) / 2 − m,  where d = worth·(1 − ρ) / ρ
    """
    drift = worth * max(1 - load, 0) / load
    return (drift + math.sqrt(drift**2 + 4 * worth * mean * (1 + scv))) / 2 - mean


def gig1_wait_factor(load: Floats, arrival_scv: Floats, service_scv: Floats) -> Floats:
    """Return the ratio of a GI/G/1 queue's mean wait to the mean wait that Poisson arrivals would give.

    The approximation is by Kraemer and Langenbach-Belz, and gives 1 for Poisson arrivals. Let ρ be the `load`, and let
    a and s be the squared coefficients of variation of the arrival gaps and of the service times. The ratio is then (a
    + s) / (1 + s) · exp(−g), where

        g = 2·(1 − ρ)·(1 − a)² / (3·ρ·(a + s))   for regular arrivals, a < 1
        g = (1 − ρ)·(a − 1) / (a + 4·s)          for bursty arrivals
    """
    both = arrival_scv + service_scv
    idle = np.maximum(1 - load, 0)
    regular = 2 * idle * (1 - arrival_scv) ** 2 / np.maximum(3 * load * both, 1e-12)
    bursty = idle * (arrival_scv - 1) / np.maximum(arrival_scv + 4 * service_scv, 1e-12)
    return both / (1 + service_scv) * np.exp(-np.where(arrival_scv < 1, regular, bursty))
