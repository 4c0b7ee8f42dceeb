"""Measuring in short runs what the models need, so that they can predict other loads before those are tried."""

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
_WARM_UP_SHARE = 0.25  # of the run
_FEWEST_JOBS = 10  # for a lane's own figures. With fewer, the router's estimate stands
_FARTHEST = 0.5  # how far a line through two calibrations is followed upward, as a share of their distance
_FIRST_BATCHES = 3
_LONGEST_WAIT = 100  # seconds


@dataclass(frozen=True)
class Calibration:
    """One stream on a service."""

    scenario: Scenario
    serve_seconds: float  # of processor time in `serve`, for each batch
    changeover: float  # seconds from one job to the next that waits. The scenario's service times include it
    rate: float  # the batches a second at which all this was measured

    @property
    def service_time(self) -> float:
        """On the thorough lane."""
        return _thorough_time(self.scenario)

    def rate_at(self, utilisation: float) -> float:
        """The batches a second that would keep the workers so busy, if all ran on the thorough lane."""
        return utilisation * (self.scenario.workers or 1) / self.service_time

    def moved_to(self, rate: float, lighter: "Calibration") -> "Calibration":
        """Return the calibration for another rate, on the straight line through this one and a `lighter` one.

        The processes of a service share cores, so their delays and service times grow with the load. They hardly
        meet under a light load, so below it the line is flat.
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
        """The plan that the router would have, which counts its probes as load. They are its second stream here."""
        probes = min(self.rate_at(PROBE_SHARE), rate)
        return with_probes(best_plan(self.scenario.at_rate(rate + probes), effort=QUICK), rate)


def calibrate(
    client: Client, batches: Sequence[SpoiledBatch], seconds: float, utilisation: float = _UTILISATION
) -> Calibration:
    """Keep an idle service busy for about so long. It must route by its own plan."""
    stream = batches[0].stream.name
    started = time.monotonic()
    for batch in batches[:_FIRST_BATCHES]:
        client.post(stream, batch.body, Format.CSV, wait=_LONGEST_WAIT)
    time.sleep(2 * REPLAN_SECONDS)  # until the router shows what it has learned from them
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
    """Return a scenario's `delay` and `jitter`, as the jobs that found their worker idle show them.

    The router's own estimates rest on the last few seconds only. They stand if there are too few such jobs.
    """
    in_turn = sorted(timings, key=lambda timing: (timing.worker or "", timing.started))
    delays = [
        max(job.started - job.enqueued - changeover, 0) + job.way_back
        for before, job in pairwise(in_turn)
        if job.worker and job.worker == before.worker and before.finished <= job.enqueued
    ]
    return {"delay": fmean(delays), "jitter": float(np.std(delays))} if len(delays) >= _FEWEST_JOBS else {}


def _of_stream(scenario: Scenario, stream: str) -> Scenario:
    """The router's scenario with this stream alone."""
    lanes = [
        lane.model_copy(update={field: lane.figure(field, stream) for field in ("mean", "scv", "failure")})
        for lane in scenario.options
    ]
    own = next(one for one in scenario.streams if one.name == stream)
    return scenario.model_copy(update={"streams": [own], "lanes": lanes})


def _thorough_time(scenario: Scenario) -> float:
    return next(lane for lane in scenario.options if lane.name == "thorough").figure("mean", scenario.streams[0].name)


def _thorough_time_so_far(client: Client, stream: str, timings: Sequence[Timing]) -> float:
    """By these jobs, if any ran on that lane. The router's estimate may still be near the tuner's, and too short."""
    times = [timing.service for timing in timings if timing.lane == "thorough" and not timing.is_probe]
    if not times:
        return _thorough_time(_of_stream(read_scenario(client), stream))
    return median(times) + float(client.get(ROUTING_NOW)["changeover"])


def _measured(lane: Server, timings: Sequence[Timing], changeover: float) -> Server:
    times = [timing.service + changeover for timing in timings if timing.lane == lane.name]
    if len(times) < _FEWEST_JOBS:
        return lane
    return lane.model_copy(update={"mean": fmean(times), "scv": float(np.var(times)) / fmean(times) ** 2})
