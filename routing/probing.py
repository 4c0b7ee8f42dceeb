"""Adds the router's probes to a plan, so that the predicted response times include the waits behind probes.

A probe is a job that measures a lane's F. Probes are a small part of the load, but each takes several service times and
is never downgraded. So probes lengthen the tail of the response time.
"""

from dataclasses import replace

import numpy as np

from routing.plan import Plan
from routing.problem import Problem
from routing.router import PROBE_RUNS, PROBE_SHARE
from routing.scenario import ArrivalStream

_PROBES = "/probes"  # The name of the stream that stands for the probes. No real stream can have this name.
_SCV = 0.1


def with_probes(plan: Plan, rate: float) -> Plan:
    """Return a copy of a one-stream plan in which the router's probes are added as a second stream.

    The real stream's rate is set to `rate` batches per second. The probes, which are the jobs that measure F, take 2%
    of the workers' time and are spread evenly over the workers.
    """
    scenario = plan.scenario
    [stream] = scenario.streams
    workers = int(plan.problem.counts.sum())
    # The probes of all lanes are sent at once. With few workers, several come to the same one.
    together = PROBE_RUNS * sum(lane.figure("mean", stream.name) for lane in scenario.options)
    seconds = together / min(workers, len(scenario.options))
    of_a_probe = {"mean": seconds, "scv": _SCV, "failure": 0.0}
    lanes = [
        lane.model_copy(
            update={
                field: {stream.name: lane.figure(field, stream.name), _PROBES: own} for field, own in of_a_probe.items()
            }
        )
        for lane in scenario.options
    ]
    streams = [
        stream.model_copy(update={"rate": rate}),
        ArrivalStream(name=_PROBES, rate=PROBE_SHARE * workers / seconds),
    ]
    both = scenario.model_copy(update={"streams": streams, "lanes": lanes, "discipline": "fifo"})
    problem = Problem.of(both).grouped(plan.options, plan.problem.counts)
    shares = np.vstack([plan.shares, plan.problem.counts / workers])
    return replace(plan, scenario=both, problem=problem, shares=shares)
