"""Stating the figures for some loads, and only then measuring them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from routing.plan import bounded
from service.loadtest.calibration import Calibration
from service.loadtest.client import Client
from service.loadtest.traffic import SpoiledBatch, poisson_ticks
from service.loadtest.trial import Errors, Trial, run_trial

_SETTLING_SHARE = 0.15  # of a load's time. The router follows the new rate meanwhile, and that is not counted
_SCORED_BATCHES = 150


@dataclass(frozen=True)
class ResponseFigures:
    """Times are in seconds, and None if they are unbounded."""

    response_time: float | None
    p95_response_time: float | None
    failure: float | None
    service_time: float | None  # on the thorough lane


@dataclass(frozen=True)
class Forecast:
    """For one load."""

    utilisation: float  # that it would cause on the thorough lane alone
    rate: float
    predicted: ResponseFigures

    @classmethod
    def of(cls, heavy: Calibration, light: Calibration, utilisation: float) -> "Forecast":
        """Return the forecast that follows from calibrations under a heavy and a light load."""
        rate = heavy.rate_at(utilisation)
        calibration = heavy.moved_to(rate, light)
        plan = calibration.plan_at(rate)
        times = bounded(float(plan.stream_times[0])), bounded(plan.stream_p95s[0])
        service_time = calibration.service_time - calibration.changeover
        return cls(utilisation, rate, ResponseFigures(*times, float(plan.stream_failures[0]), service_time))

    def measure(self, client: Client, batches: Sequence[SpoiledBatch], seconds: float) -> tuple[ResponseFigures, Trial]:
        """Send this load. F is the true one, of the faults that were planted."""
        trial = run_trial(client, batches, poisson_ticks(self.rate, seconds))
        timings = trial.batch_timings
        settled = timings[int(_SETTLING_SHARE * len(timings)) :]
        times = [timing.response_time for timing in settled]
        failure = trial.score(client, Errors(), _SCORED_BATCHES).failure()
        return ResponseFigures(
            fmean(times), float(np.quantile(times, 0.95)), failure, trial.mean_service("thorough")
        ), trial
