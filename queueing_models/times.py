"""Distributions of response time, and what gathering and putting in order add to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from queueing_models.single import Floats
from queueing_models.workload import LEAST_SCV

_NEGLIGIBLE = 1e-7  # as a chance
_POINTS = 200


class Summary(NamedTuple):
    """Of a time, in seconds."""

    mean: float
    p95: float


UNBOUNDED = Summary(math.inf, math.inf)


@dataclass(frozen=True)
class Times:
    """A mixture of parts, each a fixed wait and then a gamma-distributed service. The rest of the chance takes none."""

    chance: Floats
    wait: Floats
    mean: Floats
    scv: Floats

    @classmethod
    def mixed(cls, weighted: Sequence[tuple[float, Self]]) -> Self:
        """Each of several distributions with its weight."""
        parts = np.hstack(
            [np.zeros((4, 0)), *([weight * one.chance, one.wait, one.mean, one.scv] for weight, one in weighted)]
        )
        return cls(*parts[:, parts[0] > 0])

    def lengthened(self, mean: float, scv: float) -> Self:
        """Return these times with an independent time added. The sum is taken to be gamma-distributed too."""
        total = self.mean + mean
        return replace(self, mean=total, scv=(self.scv * self.mean**2 + scv * mean**2) / total**2)

    def average(self) -> float:
        """The mean."""
        return float(self.chance @ (self.wait + self.mean))

    def beyond(self, times: Floats) -> Floats:
        """The chance of taking longer than each of these."""
        from scipy.special import gammaincc

        matters = self.chance > _NEGLIGIBLE
        shape = 1 / np.maximum(self.scv[matters], LEAST_SCV)
        left = np.maximum(times[:, None] - self.wait[matters], 0)
        return gammaincc(shape, left * shape / self.mean[matters]) @ self.chance[matters]

    def quantile(self, share: float) -> float:
        """The time that this share of the jobs stays within."""
        from scipy.optimize import brentq

        def excess(time: float) -> float:
            return float(self.beyond(np.array([time]))[0]) - (1 - share)

        if excess(0) <= 0:
            return 0.0
        return float(brentq(excess, 0, self.average() / (1 - share), rtol=1e-4))  # by Markov's inequality


def end_to_end(response: Times, intake: float, gathering: float, overtaking_rate: float) -> Summary:
    """From a reading's arrival to its result's turn in the output.

    A reading waits evenly for up to `gathering` seconds, its batch takes `intake` seconds, and then its `response`.
    Its result then waits for the batches before it in its partition that other workers have, which come at
    `overtaking_rate`. Those still at work after a time t are a Poisson count, so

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
