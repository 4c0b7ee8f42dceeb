import random
from itertools import islice, pairwise
from statistics import fmean, stdev

import ciw
import numpy as np
import pytest
from pytest import approx

from routing.plan import Plan
from routing.scenario import Scenario
from routing.solver import solve
from simulation.changing import simulate_router
from simulation.comparison import compare, replay
from simulation.sources import Phase, Recordings, arrivals
from simulation.steady import simulate_plan
from simulation.summary import summarise
from simulation.trace import Timing

LANES = [
    {"name": "fast", "mean": 0.004, "scv": 0.2, "failure": 0.55},
    {"name": "thorough", "mean": 0.04, "scv": 0.2, "failure": 0.25},
]
TWO_STREAMS = [{"name": "urgent", "rate": 0.8, "weight": 5}, {"name": "routine", "rate": 0.6}]
ONE_SERVER = [{"name": "a", "mean": {"urgent": 0.3, "routine": 0.7}, "scv": 0.5, "failure": 0.1}]
MODELS = {
    "M/M/1": {"streams": [{"name": "all", "rate": 0.7}], "servers": [{"name": "a", "mean": 1, "failure": 0.1}]},
    "M/D/1": {
        "streams": [{"name": "all", "rate": 0.7}],
        "servers": [{"name": "a", "mean": 1, "scv": 0, "failure": 0.1}],
    },
    "M/G/1": {"streams": [{"name": "all", "rate": 60}], "servers": LANES},
    "discard": {"streams": [{"name": "all", "rate": 400}], "servers": LANES, "discard": True, "beta": 0.2},
    "staffing": {"streams": [{"name": "all", "rate": 120}], "lanes": LANES, "workers": 4},
    "fifo": {"streams": TWO_STREAMS, "servers": ONE_SERVER},
    "non_preemptive": {"streams": TWO_STREAMS, "servers": ONE_SERVER, "discipline": "non_preemptive"},
    "preemptive": {"streams": TWO_STREAMS, "servers": ONE_SERVER, "discipline": "preemptive"},
}


def scenario(fields):
    return Scenario.model_validate({"beta": 1} | fields)


@pytest.mark.parametrize("model", MODELS)
def test_the_simulation_agrees_with_the_formula_within_its_interval(model):
    plan = solve(scenario(MODELS[model]))
    found = simulate_plan(plan, 60_000, seed=1)
    assert found.margins.cost < 0.07 * plan.figures.cost
    for figure in ("cost", "response_time", "failure"):
        margin = getattr(found.margins, figure) + 1e-9
        assert getattr(found.figures, figure) == approx(getattr(plan.figures, figure), abs=margin)


def test_the_intervals_cover_the_truth_about_as_often_as_they_claim():
    plan = solve(scenario(MODELS["M/D/1"]))
    runs = [simulate_plan(plan, 5000, seed) for seed in range(60)]
    truth = plan.figures.response_time
    covering = sum(abs(run.figures.response_time - truth) <= run.margins.response_time for run in runs)
    assert 50 <= covering < 60


@pytest.mark.parametrize("discipline", ["fifo", "non_preemptive", "preemptive"])
def test_the_simulation_agrees_with_ciw(discipline):
    ranks = {"urgent": 0, "routine": 0 if discipline == "fifo" else 1}
    network = {
        "arrival_distributions": {s["name"]: [ciw.dists.Exponential(s["rate"])] for s in TWO_STREAMS},
        "service_distributions": {name: [ciw.dists.Gamma(2, mean / 2)] for name, mean in ONE_SERVER[0]["mean"].items()},
        "priority_classes": (ranks, ["resume"]) if discipline == "preemptive" else ranks,
        "number_of_servers": [1],
    }
    means = []
    for seed in range(8):
        ciw.seed(seed)
        theirs = ciw.Simulation(ciw.create_network(**network))
        theirs.simulate_until_max_time(2500)
        after_warm_up = [record for record in theirs.get_all_records(["service"]) if record.arrival_date > 100]
        means.append(fmean(record.exit_date - record.arrival_date for record in after_warm_up))
    ours = simulate_plan(solve(scenario(MODELS[discipline])), 60_000, seed=1)
    their_margin = 2.36 * stdev(means) / np.sqrt(8)  # Student's t at 95%, for eight runs
    margin = np.hypot(ours.margins.response_time, their_margin)
    assert ours.figures.response_time == approx(fmean(means), abs=margin)
    assert margin < 0.08 * fmean(means)


def test_clocked_arrivals_are_near_the_approximation():
    plan = solve(scenario({"streams": [{"name": "all", "rate": 20, "arrival_scv": 0}], "servers": LANES[1:]}))
    assert simulate_plan(plan, 30_000).figures.response_time == approx(plan.figures.response_time, rel=0.1)


def test_recorded_times_are_used_in_place_of_random_ones():
    given = scenario({"streams": [{"name": "all", "rate": 0.5}], "servers": [{"name": "a", "mean": 1, "failure": 0}]})
    plan = Plan.with_shares(given, np.array([1]), np.array([[1.0]]))
    # Pairs arrive together every 4 s and take 1 s each, so the second of each pair takes 2 s.
    assert simulate_plan(plan, 1000, recorded=Recordings(gaps=[0, 7], service=[3])).figures.response_time == approx(1.5)


def test_arrivals_follow_a_load_that_changes():
    phases = [Phase(10, 100), Phase(5, 0), Phase(10, 1000)]
    times = [time for time, _ in arrivals(scenario(MODELS["M/M/1"]), phases, random.Random(0))]
    assert all(earlier <= later for earlier, later in pairwise(times))
    assert np.histogram(times, [0, 10, 15, 25])[0] == approx([1000, 0, 10_000], rel=0.1)


@pytest.mark.slow
def test_the_router_rides_out_a_step_nearly_as_well_as_one_that_knows_the_rate():
    given = scenario({"beta": 0.5, "streams": [{"name": "all", "rate": 1}], "lanes": LANES, "workers": 2})
    phases = [Phase(40, 10), Phase(40, 100), Phase(40, 10)]
    run = simulate_router(given, phases)
    informed = simulate_router(given, phases, knows_rate=True)
    found = summarise(run.visits, given)
    assert run.refused == 0
    assert found.longest < 1
    assert found.figures.cost < 1.03 * summarise(informed.visits, given).figures.cost
    assert fmean(visit.lane == "thorough" for visit in run.visits if visit.arrived > 85) > 0.9


def recorded_run(gaps, services, delay=0.0, late=0.0):
    """Return the `Timing` records of up to 4,000 jobs that one worker serves in order, by Lindley's recursion.

    `gaps` are the times between arrivals, and `services` the service times. A job is available to the worker `delay`
    after it arrives, and starts `late` after it could have. All times are in seconds.
    """
    timings = []
    now = 0.0
    free = 0.0
    for gap, service in islice(zip(gaps, services, strict=False), 4000):
        now += gap
        started = max(now + delay, free) + late
        free = started + service
        timing = Timing(
            stream="all",
            worker="a",
            lane="a",
            priority=0,
            is_probe=False,
            received=now,
            enqueued=now,
            available=now + delay,
            started=started,
            finished=free,
            processor_seconds=service,
        )
        timings.append(timing)
    return timings


RNG = np.random.default_rng(0)
POISSON = RNG.exponential(2, 4000).tolist()
SERVICE = RNG.exponential(1, 4000).tolist()


def test_a_replay_gives_the_response_times_of_an_ideal_queue():
    timings = recorded_run(POISSON, SERVICE, delay=0.1)
    assert replay(timings) == approx([timing.response_time for timing in timings])


@pytest.mark.parametrize(
    ("timings", "assumption"),
    [
        (recorded_run([2] * 4000, SERVICE), "clocked arrivals"),
        (recorded_run(POISSON, np.repeat([0.3, 1.7] * 20, 100).tolist()), "correlated service times"),
        (recorded_run(POISSON, SERVICE, delay=1), "intake"),
        (recorded_run(POISSON, SERVICE, late=0.3), "a busy machine"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_assumption_that_failed_is_named_first(timings, assumption):
    comparison = compare(timings, scenario(MODELS["M/M/1"]))
    assert comparison.findings[0].assumption == assumption
    assert comparison.simulation.response_time == approx(comparison.formula.response_time, rel=0.05)
