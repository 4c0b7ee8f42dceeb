import json
from itertools import product

import numpy as np
import pytest
from pytest import approx

from routing import analysis
from routing.problem import Problem
from routing.scenario import Scenario
from routing.solver import QUICK, solve

LANES = [
    {"name": "fast", "mean": 0.003, "scv": 0.1, "failure": 0.36},
    {"name": "thorough", "mean": 0.045, "scv": 0.3, "failure": 0.14},
]


def scenario(rate=20, **fields):
    where = {"lanes": LANES} if "workers" in fields else {"servers": LANES}
    return Scenario.model_validate({"beta": 1, "streams": [{"name": "all", "rate": rate}]} | where | fields)


def test_every_reference_answer_is_matched(shared):
    cases = json.loads((shared / "reference/queueing.json").read_text())
    assert len(cases) == 18
    for case in cases:
        plan = solve(Scenario.model_validate(case["scenario"])).to_json()
        expected = case["expected"]
        assert plan["cost"] == approx(expected["cost"], rel=1e-3), case["name"]
        assert plan.get("staffing") == expected.get("staffing"), case["name"]
        for stream, shares in expected["routing"].items():
            assert plan["routing"][stream] == approx({"discard": 0} | shares, abs=2e-3), case["name"]


def random_scenario(rng):
    streams = [f"s{n}" for n in range(rng.integers(1, 4))]
    servers = rng.integers(1, 5)
    means = np.exp(rng.normal(0, 1, (servers, len(streams)))) * 10.0 ** rng.integers(-3, 2)
    if rng.random() < 0.3:
        means[:] = means[0]
    rates = rng.dirichlet(np.ones(len(streams))) * rng.uniform(0.1, 0.95) * (1 / means).sum(axis=0)
    clocked = rng.random() < 0.2
    return Scenario.model_validate(
        {
            "beta": float(means.mean() * np.exp(rng.normal(1.5, 2))),
            "discard": bool(rng.random() < 0.3),
            "discipline": str(rng.choice(["fifo", "non_preemptive", "preemptive"])),
            "streams": [
                {
                    "name": name,
                    "rate": rate,
                    "weight": rng.uniform(0.5, 5),
                    "arrival_scv": rng.uniform(0, 2) if clocked else 1,
                }
                for name, rate in zip(streams, rates.tolist(), strict=True)
            ],
            "servers": [
                {
                    "name": str(n),
                    "mean": dict(zip(streams, mean, strict=True)),
                    "scv": rng.uniform(0, 3),
                    "failure": rng.random(),
                }
                for n, mean in enumerate(means.tolist())
            ],
        }
    )


def random_routings(scenario, near, rng):
    """Return 500 random routings, each a matrix of the shares of each stream's batches that go to each option.

    Of these, 400 lie anywhere, including the corners where one option gets nearly everything. The other 100 lie close
    to `near`, which is the solver's own routing.
    """
    streams = len(scenario.streams)
    options = len(scenario.options)
    choices = options + 1 if scenario.discard else options
    anywhere = [rng.dirichlet(np.full(choices, rng.choice([0.1, 1])), streams)[:, :options] for _ in range(400)]
    return anywhere + [near + 0.02 * (shares - near) for shares in anywhere[:100]]


def shares_of(plan):
    return np.array([[shares[option.name] for option in plan.scenario.options] for shares in plan.routing.values()])


@pytest.mark.parametrize("seed", range(40))
def test_no_random_routing_beats_the_solver(seed):
    rng = np.random.default_rng(seed)
    given = random_scenario(rng)
    plan = solve(given)
    problem = Problem.of(given)
    assert plan.feasible
    assert problem.figures(shares_of(plan)).cost == approx(plan.figures.cost)
    least = min(problem.figures(routing).cost for routing in random_routings(given, shares_of(plan), rng))
    assert least >= plan.figures.cost * (1 - 1e-6)


@pytest.mark.parametrize("seed", range(100, 125))
def test_no_random_routing_within_the_limits_beats_the_solver(seed):
    rng = np.random.default_rng(seed)
    free = random_scenario(rng)
    problem = Problem.of(free)
    others = [problem.figures(routing) for routing in random_routings(free, shares_of(solve(free)), rng)]
    attainable = next(figures for figures in others if np.isfinite(figures.cost))
    time = attainable.response_time * 1.001 + 1e-9
    failure = min(attainable.failure + 1e-4, 1)
    plan = solve(free.model_copy(update={"max_mean_response_time": time, "max_failure": failure}))
    assert plan.feasible
    assert plan.figures.response_time <= time * (1 + 1e-6)
    assert plan.figures.failure <= failure + 1e-6
    least = min(other.cost for other in others if other.response_time <= time and other.failure <= failure)
    assert least >= plan.figures.cost * (1 - 1e-4)


@pytest.mark.parametrize("rate", [100, 1500, 2500, 9000])
def test_the_staffing_of_many_workers_is_the_best_of_all(rate):
    lanes = [*LANES, {"name": "middle", "mean": 0.015, "scv": 0.2, "failure": 0.2}]
    given = scenario(rate, workers=30, lanes=lanes)
    splits = [
        {"fast": fast, "middle": middle, "thorough": 30 - fast - middle}
        for fast, middle in product(range(31), repeat=2)
        if fast + middle <= 30
    ]
    assert solve(given).figures.cost == approx(min(solve(given, split).figures.cost for split in splits))


def test_unlike_streams_get_workers_of_their_own():
    streams = [{"name": "short", "rate": 200}, {"name": "long", "rate": 5}]
    lanes = [{"name": "only", "mean": {"short": 0.02, "long": 1.0}, "scv": 1, "failure": 0.1}]
    plan = solve(scenario(streams=streams, lanes=lanes, workers=20))
    # Each stream on n workers of its own is n M/M/1 queues.
    apart = min(200 / (50 - 200 / n) + 5 / (1 - 5 / (20 - n)) for n in range(5, 15)) / 205
    assert plan.figures.response_time <= apart * (1 + 1e-6)


def test_an_idle_stream_is_routed_where_it_would_do_best():
    plan = solve(scenario(streams=[{"name": "busy", "rate": 1}, {"name": "idle", "rate": 0}]))
    assert plan.routing["idle"] == {"fast": 0, "thorough": 1, "discard": 0}
    assert solve(scenario(0)).figures.response_time == 0.045


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"rate": 400}, "just under 355.556"),
        ({"rate": 700, "workers": 2}, "just under 666.667"),
        ({"max_failure": 0.1}, "the least that can be reached is 0.14"),
        ({"max_mean_response_time": 0.001}, "the least that can be reached is 0.0031"),
        ({"max_failure": 0.15, "max_mean_response_time": 0.01}, "with F at most 0.15"),
    ],
)
def test_an_infeasible_scenario_says_what_would_do(fields, words):
    plan = solve(scenario(**fields))
    assert not plan.feasible
    assert words in plan.reason


def test_the_suggested_beta_keeps_thorough_until_70_percent():
    given = scenario(beta=analysis.suggested_beta(0.003, 0.045, 0.36 - 0.14, scv=0.3))
    starts = {handover.option: handover.starts for handover in analysis.handovers(given)}
    assert starts == approx({"thorough": 0, "fast": 0.7 / 0.045}, rel=0.01)


@pytest.mark.parametrize("discipline", ["fifo", "non_preemptive"])
def test_many_streams_of_two_kinds_cost_as_little_as_the_two_kinds_do(discipline):
    def plan_for(copies):
        kinds = {"gains": 0.1, "gains little": 0.33}
        failures = {f"{kind} {copy}": failure for kind, failure in kinds.items() for copy in range(copies)}
        streams = [{"name": name, "rate": 40 / copies} for name in failures]
        lanes = [LANES[0], LANES[1] | {"failure": failures}]
        return solve(scenario(streams=streams, lanes=lanes, workers=3, discipline=discipline), effort=QUICK)

    many = plan_for(20)
    assert many.figures.cost == approx(plan_for(1).figures.cost, rel=0.01)
    assert many.stream_failures[:20].mean() < 0.2 < many.stream_failures[20:].mean()
