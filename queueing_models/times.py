"""Represents the distribution of a response time, and derives the end-to-end time from it.

The end-to-end time adds three waits to the response time: for readings to be gathered into a batch, for the intake (the
stage that turns the batch into a job), and for results to be published in order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from queueing_models.single import Floats
from queueing_models.workload import LEAST_SCV

_NEGLIGIBLE = 1e-7  # A part of a mixture with a lower probability than this is ignored.
_POINTS = 200


class Summary(NamedTuple):
    """The mean and the 95th percentile of a duration, both in seconds."""

    mean: float
    p95: float


UNBOUNDED = Summary(math.inf, math.inf)


@dataclass(frozen=True)
class Times:
    """A probability distribution of response times, held as a mixture of parts.

    Each array has one entry for each part. With the probability `chance`, a job waits for a fixed `wait` seconds and
    then has a gamma-distributed service time with the given `mean` and `scv` (squared coefficient of variation). If the
    chances add up to less than 1, the remaining jobs take no time.
    """

    chance: Floats
    wait: Floats
    mean: Floats
    scv: Floats

    @classmethod
    def mixed(cls, weighted: Sequence[tuple[float, Self]]) -> Self:
        """Return the mixture of several distributions, which are given as (weight, distribution) pairs."""
        parts = np.hstack(
            [np.zeros((4, 0)), *([weight * one.chance, one.wait, one.mean, one.scv] for weight, one in weighted)]
        )
        return cls(*parts[:, parts[0] > 0])

    def lengthened(self, mean: float, scv: float) -> Self:
        """Return this distribution with an independent random time added to every part's service time.

        The added time has the given `mean` in seconds and the given `scv` (squared coefficient of variation). Each sum
        is assumed to be gamma-distributed too.
        """
        total = self.mean + mean
        return replace(self, mean=total, scv=(self.scv * self.mean**2 + scv * mean**2) / total**2)

    def average(self) -> float:
        """Return the mean response time of this distribution, in seconds."""
        return float(self.chance @ (self.wait + self.mean))

    def beyond(self, times: Floats) -> Floats:
        """Return, for each of `times` (in seconds), the probability that a job takes longer than that time."""
        from scipy.special import gammaincc

        matters = self.chance > _NEGLIGIBLE
        shape = 1 / np.maximum(self.scv[matters], LEAST_SCV)
        left = np.maximum(times[:, None] - self.wait[matters], 0)
        return gammaincc(shape, left * shape / self.mean[matters]) @ self.chance[matters]

    def quantile(self, share: float) -> float:
        """Return the response time, in seconds, that the given share of the jobs stays within."""
        from scipy.optimize import brentq

        def excess(time: float) -> float:
            return float(self.beyond(np.array([time]))[0]) - (1 - share)

        if excess(0) <= 0:
            return 0.0
        # Markov's inequality gives the upper end of the bracket.
        return float(brentq(excess, 0, self.average() / (1 - share), rtol=1e-4))


def end_to_end(response: Times, intake: float, gathering: float, overtaking_rate: float) -> Summary:
    """Return the mean and the p95 of the seconds from a reading's arrival until its result may be published.

    A reading first waits to be gathered into a batch, for a time that is uniform between 0 and `gathering` seconds. The
    batch then spends `intake` seconds being turned into a job, followed by a response time R that has the distribution
    `response`. Finally the result waits for the earlier batches of its Kafka partition that went to other workers.
    Those batches arrive at `overtaking_rate` per second. The number of them that are unfinished after a time t is a
    Poisson count, so

        P(out by t) = P(R ≤ t) · exp(−rate · ∫ P(R > u) du),  for u from t on
    """
    step = (response.quantile(0.9999) + gathering) / _POINTS
    if not step:
        return Summary(intake, intake)
    times = step * (np.arange(2 * _POINTS) + 0.5)
    beyond = np.append(response.beyond(times[:_POINTS]), np.zeros(_POINTS))
    still_at_work = overtaking_rate * step * (np.cumsum(beyond[::-1])[::-1] - beyond / 2)
    is_out = (1 - beyond) * np.exp(-still_at_work)
    lags = gathering * (np.arange(20) + 0.5) / 20
    is_out = np.mean([np.interp(times - lag, times, is_out, left=0) for lag in lags], axis=0)
    return Summary(intake + step * float((1 - is_out).sum()), intake + float(np.interp(0.95, is_out, times)))
