"""Test the queueing models of the running system against the simulator.

Also test the routing plans, the limits and the numbers of workers that are computed from those models.
"""

import math
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from queueing_models.times import Times, end_to_end
from routing.analysis import all_on
from routing.choice import best_plan, under_other_dispatch
from routing.scenario import Scenario
from routing.sizing import with_workers, workers_needed
from routing.solver import solve
from simulation.steady import simulate_plan

LANES = [
    {"name": "fast", "mean": 0.006, "scv": 0.15, "failure": 0.32},
    {"name": "thorough", "mean": 0.025, "scv": 0.15, "failure": 0.19},
]


def scenario(*loads, workers=2, limits=(), **others):
    """Return a routing scenario with one stream for each of the `loads`.

    A load is the stream's arrival rate, divided by the rate that all the workers can carry on the `thorough` lane.
    `limits` has a dict of further settings for each of the first streams.
    """
    streams = [{"name": f"s{at}", "rate": load * workers / 0.025} for at, load in enumerate(loads)]
    for stream, own in zip(streams, limits, strict=False):
        stream |= own
    given = {"beta": 1, "streams": streams, "lanes": LANES, "workers": workers, "downgrade": True}
    return Scenario.model_validate(given | others)


@pytest.mark.parametrize("load", [0.1, 0.6, 0.95])
def test_without_downgrades_the_percentile_is_that_of_m_m_1(load):
    given = scenario(load, lanes=[LANES[1] | {"scv": 1}])
    assert all_on(given, 0).p95 == approx(math.log(20) * 0.025 / (1 - load), rel=0.01)


@pytest.mark.parametrize("discipline", ["fifo", "non_preemptive", "preemptive"])
def test_with_a_threshold_that_is_never_reached_the_means_are_the_closed_forms(discipline):
    plan = all_on(scenario(0.3, 0.2, 0.3, discipline=discipline, delay=0.003), 1)
    never = {stream.name: {"thorough": ((1e3, "fast"),)} for stream in plan.scenario.streams}
    assert replace(plan, downgrades=never).stream_times == approx(plan.stream_times, rel=0.005)


@pytest.mark.parametrize(
    "given",
    [
        scenario(0.8, delay=0.004),
        scenario(0.3, delay=0.03, jitter=0.025),
        scenario(2.0),
        scenario(0.5, 0.6),
        scenario(0.3, 0.8, discipline="preemptive"),
        scenario(0.8, dispatch="queues"),
        scenario(0.8, workers=8, dispatch="queues"),
    ],
    ids=["a delay", "jitter", "overload", "two streams", "preemption", "queues", "eight queues"],
)
def test_the_model_gives_what_the_simulator_does(given):
    plan = best_plan(given)
    found = simulate_plan(plan, 12_000)
    assert plan.downgrades
    assert plan.figures.response_time == approx(found.figures.response_time, rel=0.07)
    assert plan.p95 == approx(found.p95, rel=0.16)
    assert plan.routing["s0"]["fast"] == approx(found.routing["s0"]["fast"], abs=0.04)


@pytest.mark.parametrize("load", [0.8, 1.2])
def test_the_downgrade_and_then_the_queues_each_lower_the_cost(load):
    given = scenario(load)
    plans = solve(given), best_plan(given), under_other_dispatch(given)
    by_p_star, with_downgrades, by_the_queues = (simulate_plan(plan, 8000).figures.cost for plan in plans)
    assert by_the_queues < 0.97 * with_downgrades < 0.94 * by_p_star


def test_unlike_servers_gain_from_the_queues_too():
    plans = (
        best_plan(Scenario(beta=1, streams=[{"name": "s", "rate": 40}], servers=LANES, dispatch=dispatch))
        for dispatch in ("random", "queues")
    )
    random, queues = (simulate_plan(plan, 8000).figures.cost for plan in plans)
    assert queues < 0.96 * random


@pytest.mark.parametrize("downgrade", [True, False])
def test_a_limit_on_the_p95_is_kept_and_no_more_quality_is_given_up_than_it_takes(downgrade):
    free = best_plan(scenario(0.7, beta=10, downgrade=downgrade))
    plan = best_plan(scenario(0.7, beta=10, downgrade=downgrade, max_p95_response_time=0.085))
    assert plan.feasible
    assert 0.075 < plan.p95 <= 0.085 < free.p95
    assert simulate_plan(plan, 12_000).p95 < 0.09


def test_each_stream_keeps_its_own_limit():
    limits = {"max_mean_response_time": 0.035}, {"max_failure": 0.2}
    free = best_plan(scenario(0.45, 0.45))
    plan = best_plan(scenario(0.45, 0.45, limits=limits, discipline="preemptive"))
    assert free.stream_times[0] > 0.035 and free.stream_failures[1] > 0.2
    assert plan.feasible
    assert plan.stream_times[0] <= 0.035 and plan.stream_failures[1] <= 0.2


def test_a_limit_that_cannot_be_kept_is_named_with_its_stream():
    plan = best_plan(scenario(0.2, 0.2, limits=({}, {"max_p95_response_time": 0.002})))
    assert plan.reason.startswith(
        'max_p95_response_time of the stream "s1" is 0.002 s, but the nearest plan reaches 0.01'
    )


def test_the_workers_needed_are_the_fewest_that_keep_the_limits():
    given = scenario(10, max_p95_response_time=0.08, max_failure=0.2)
    needed = workers_needed(given)
    assert [with_workers(given, workers).feasible for workers in (needed - 1, needed)] == [False, True]
    assert workers_needed(given.model_copy(update={"dispatch": "queues"})) < needed
    assert workers_needed(given.without_limits()) == math.ceil(20 / 0.7)
    assert workers_needed(scenario(10, max_failure=0.1)) is None


def test_gathering_and_order_add_what_they_do_to_a_sample():
    rng = np.random.default_rng(0)
    rate = 60
    arrivals = rng.exponential(1 / rate, 100_000).cumsum()
    out = np.maximum.accumulate(arrivals + rng.gamma(2, 0.02, len(arrivals)))
    times = out - arrivals + rng.uniform(0, 0.05, len(arrivals)) + 0.004
    response = Times(*np.array([[1], [0], [0.04], [0.5]]))
    assert end_to_end(response, 0.004, 0.05, rate) == approx((times.mean(), np.quantile(times, 0.95)), rel=0.02)
