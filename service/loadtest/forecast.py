"""Predicts a service's response time and cleaning quality at a given load, and then measures them under that load."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from routing.plan import bounded
from service.loadtest.calibration import Calibration
from service.loadtest.client import Client
from service.loadtest.traffic import SpoiledBatch, poisson_ticks
from service.loadtest.trial import Errors, Trial, run_trial

_SETTLING_SHARE = 0.15  # This first share of a load's batches is not timed, since the router is still adapting.
_SCORED_BATCHES = 150


@dataclass(frozen=True)
class ResponseFigures:
    """The predicted or measured response time (mean and p95), quality and service time of a service under one load.

    `failure` is F, the share of planted error that cleaning leaves. Times are in seconds, and `service_time` is that of
    the thorough lane. A figure is None if it is unbounded, or if there was nothing to measure it on.
    """

    response_time: float | None
    p95_response_time: float | None
    failure: float | None
    service_time: float | None  # on the thorough lane


@dataclass(frozen=True)
class Forecast:
    """The queueing models' prediction for one load, which `measure` can then check on a live service.

    `rate` is the load in batches per second. `utilisation` is how busy that load would keep the workers if all batches
    ran on the thorough lane.
    """

    utilisation: float  # The utilisation that the load would cause on the thorough lane alone.
    rate: float
    predicted: ResponseFigures

    @classmethod
    def of(cls, heavy: Calibration, light: Calibration, utilisation: float) -> "Forecast":
        """Return the prediction for the load that would give this `utilisation` on the thorough lane alone.

        The service times and delays for that load are interpolated from calibrations under a `heavy` and a `light`
        load.
        """
        rate = heavy.rate_at(utilisation)
        calibration = heavy.moved_to(rate, light)
        plan = calibration.plan_at(rate)
        times = bounded(float(plan.stream_times[0])), bounded(plan.stream_p95s[0])
        service_time = calibration.service_time - calibration.changeover
        return cls(utilisation, rate, ResponseFigures(*times, float(plan.stream_failures[0]), service_time))

    def measure(self, client: Client, batches: Sequence[SpoiledBatch], seconds: float) -> tuple[ResponseFigures, Trial]:
        """Send the forecast's load to a service for `seconds`, and return the measured figures and the trial's record.

        The first 15% of the batches are left out of the response times, because the router is still adapting then. The
        figure `failure` is the share of planted error that cleaning left. It is not the router's estimate, but is
        scored against the true values behind the planted faults.
        """
        trial = run_trial(client, batches, poisson_ticks(self.rate, seconds))
        timings = trial.batch_timings
        settled = timings[int(_SETTLING_SHARE * len(timings)) :]
        times = [timing.response_time for timing in settled]
        failure = trial.score(client, Errors(), _SCORED_BATCHES).failure()
        return ResponseFigures(
            fmean(times), float(np.quantile(times, 0.95)), failure, trial.mean_service("thorough")
        ), trial
