"""Measures a service's service times and delays in short load tests, so that other loads can be predicted."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, median

import numpy as np

from cleanlane.io.formats import Format
from routing.choice import best_plan
from routing.plan import Plan
from routing.probing import with_probes
from routing.router import PROBE_SHARE, REPLAN_SECONDS
from routing.scenario import Scenario, Server
from routing.solver import QUICK
from service.loadtest.client import Client
from service.loadtest.traffic import SpoiledBatch, poisson_ticks
from service.loadtest.trial import ROUTING_NOW, Trial, read_scenario, read_timings, run_trial
from simulation.trace import Timing

_UTILISATION = 0.7  # high enough for some downgrades, so that the faster lanes are measured too
_WARM_UP_SHARE = 0.25  # The share of a calibration's time that is spent warming up.
_FEWEST_JOBS = 10  # A figure is measured only from at least this many jobs. With fewer, the router's estimate is kept.
_FARTHEST = 0.5  # Extrapolation above the heavier calibration stops at this share of the gap between the two rates.
_FIRST_BATCHES = 3
_LONGEST_WAIT = 100  # seconds


@dataclass(frozen=True)
class Calibration:
    """The service times and delays that were measured for one stream on a running service, under one load.

    `scenario` holds the measurements in the form that the planner takes. `serve_seconds` is the processor time that
    `serve` spent on each batch. `changeover` is a worker's seconds between two jobs, and `rate` is the load in batches
    per second.
    """

    scenario: Scenario
    serve_seconds: float  # The processor time that `serve` spends on each batch.
    changeover: float  # seconds from one job to the next that waits. The scenario's service times include it
    rate: float  # the batches a second at which all this was measured

    @property
    def service_time(self) -> float:
        """The mean seconds that a worker takes for one batch on the thorough lane, with the gap to its next job."""
        return _thorough_time(self.scenario)

    def rate_at(self, utilisation: float) -> float:
        """Return the batches per second that would give the workers this utilisation, if all ran the thorough lane."""
        return utilisation * (self.scenario.workers or 1) / self.service_time

    def moved_to(self, rate: float, lighter: "Calibration") -> "Calibration":
        """Return the calibration that is expected at another `rate`, in batches per second.

        The processes of a service share cores, so their delays and service times grow with the load. Those times are
        read off a straight line through this calibration and one that was made under a `lighter` load. Below the
        lighter load the line is flat, because the processes then hardly compete. Above this calibration's load, the
        line is followed for at most half the distance between the two loads.
        """
        share = float(np.clip((rate - self.rate) / ((lighter.rate - self.rate) or math.inf), -_FARTHEST, 1))

        def between(own: float, others: float) -> float:
            return max(own + share * (others - own), min(own, others) / 2)

        stream = self.scenario.streams[0].name
        stretch = between(self.service_time, lighter.service_time) / self.service_time
        lanes = [one.model_copy(update={"mean": stretch * one.figure("mean", stream)}) for one in self.scenario.options]
        delay = between(self.scenario.delay, lighter.scenario.delay)
        jitter = between(self.scenario.jitter, lighter.scenario.jitter)
        scenario = self.scenario.model_copy(update={"lanes": lanes, "delay": delay, "jitter": jitter})
        return replace(self, scenario=scenario, changeover=between(self.changeover, lighter.changeover), rate=rate)

    def plan_at(self, rate: float) -> Plan:
        """Return the routing plan that a live service would use if the stream brought `rate` batches per second.

        The plan gives each worker's lane and share of the batches, and the predicted response time. The router also
        sends probes, which are extra jobs that measure a lane's quality. Those count as load, and so appear in the
        returned plan as a second stream.
        """
        probes = min(self.rate_at(PROBE_SHARE), rate)
        return with_probes(best_plan(self.scenario.at_rate(rate + probes), effort=QUICK), rate)


def calibrate(
    client: Client, batches: Sequence[SpoiledBatch], seconds: float, utilisation: float = _UTILISATION
) -> Calibration:
    """Load an idle service with `batches` for about `seconds`, and return the service times and delays measured.

    The load is the share `utilisation` of what the workers could carry on the thorough lane. The first quarter of the
    time is a warm-up. The service must be free to choose its routing: its settings must fix neither the workers' lanes
    nor their shares of the batches.
    """
    stream = batches[0].stream.name
    started = time.monotonic()
    for batch in batches[:_FIRST_BATCHES]:
        client.post(stream, batch.body, Format.CSV, wait=_LONGEST_WAIT)
    time.sleep(2 * REPLAN_SECONDS)  # Wait until the router's estimates reflect those batches.
    workers = len(client.get(ROUTING_NOW)["workers"])

    def run_for(share: float, earlier: Sequence[Timing], seed: int) -> Trial:
        rate = utilisation * workers / _thorough_time_so_far(client, stream, earlier)
        return run_trial(client, batches, poisson_ticks(rate, share * seconds, seed))

    warm_up = run_for(_WARM_UP_SHARE, read_timings(client, time.monotonic() - started), seed=0)
    before = client.get(ROUTING_NOW)["processor_seconds"]
    trial = run_for(1 - _WARM_UP_SHARE, warm_up.timings, seed=1)
    after = client.get(ROUTING_NOW)
    scenario = _of_stream(trial.scenario, stream)
    lanes = [_measured(lane, trial.batch_timings, after["changeover"]) for lane in scenario.options]
    serve_seconds = (after["processor_seconds"] - before) / len(trial.sent)
    measured = {"lanes": lanes, **_measured_delay(trial.timings, after["changeover"])}
    rate = len(trial.sent) / ((1 - _WARM_UP_SHARE) * seconds)
    return Calibration(scenario.model_copy(update=measured), serve_seconds, after["changeover"], rate)


def _measured_delay(timings: Sequence[Timing], changeover: float) -> dict[str, float]:
    """Return the mean (`delay`) and standard deviation (`jitter`) of a job's seconds on the way to a worker and back.

    Only jobs that found their worker idle are measured, so no queueing is included. `changeover`, a worker's usual
    seconds between two jobs, is taken off.

    These figures replace the router's own estimates, which rest on the last few seconds only. With fewer than 10 such
    jobs the dictionary is empty, so that the router's estimates are kept.
    """
    in_turn = sorted(timings, key=lambda timing: (timing.worker or "", timing.started))
    delays = [
        max(job.started - job.enqueued - changeover, 0) + job.way_back
        for before, job in pairwise(in_turn)
        if job.worker and job.worker == before.worker and before.finished <= job.enqueued
    ]
    return {"delay": fmean(delays), "jitter": float(np.std(delays))} if len(delays) >= _FEWEST_JOBS else {}


def _of_stream(scenario: Scenario, stream: str) -> Scenario:
    """Return a copy of a scenario (the router's estimates of load, speed and quality) for the named stream alone."""
    lanes = [
        lane.model_copy(update={field: lane.figure(field, stream) for field in ("mean", "scv", "failure")})
        for lane in scenario.options
    ]
    own = next(one for one in scenario.streams if one.name == stream)
    return scenario.model_copy(update={"streams": [own], "lanes": lanes})


def _thorough_time(scenario: Scenario) -> float:
    return next(lane for lane in scenario.options if lane.name == "thorough").figure("mean", scenario.streams[0].name)


def _thorough_time_so_far(client: Client, stream: str, timings: Sequence[Timing]) -> float:
    """Return the best estimate so far of a batch's service time on the thorough lane, in seconds.

    If any batch in `timings` ran on that lane, the estimate is their median service time plus a worker's usual gap
    between two jobs. Otherwise it is the router's own estimate. That is only the fallback, because it may still be near
    the time that was measured during tuning, and so too short.
    """
    times = [timing.service for timing in timings if timing.lane == "thorough" and not timing.is_probe]
    if not times:
        return _thorough_time(_of_stream(read_scenario(client), stream))
    return median(times) + float(client.get(ROUTING_NOW)["changeover"])


def _measured(lane: Server, timings: Sequence[Timing], changeover: float) -> Server:
    times = [timing.service + changeover for timing in timings if timing.lane == lane.name]
    if len(times) < _FEWEST_JOBS:
        return lane
    return lane.model_copy(update={"mean": fmean(times), "scv": float(np.var(times)) / fmean(times) ** 2})
