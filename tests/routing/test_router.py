import random
from collections import Counter

import numpy as np
import pytest
from pytest import approx
from scipy.stats import binomtest

from routing.assignment import Assignment, lane_after_wait
from routing.estimates import DurationEstimate, FailureEstimate, LanePrior, RateEstimate
from routing.planner import Planner, Policy
from routing.probing import with_probes
from routing.router import PROBE_SHARE, Router, StreamProfile
from routing.sharing import Sharing

LANES = {"fast": LanePrior(seconds=0.003, failure=0.36), "thorough": LanePrior(seconds=0.045, failure=0.14)}


class PlannedRouter:
    """A `Router` with a planner that the test calls itself, giving the arrival rate and the current time."""

    def __init__(self, streams=("readings",), workers="ab", beta=1, **policy):
        profiles = [StreamProfile(name, LANES) for name in streams]
        self.router = Router(Policy(beta=beta, **policy), profiles, seed=0)
        self.planner = Planner()
        self.workers = list(workers)
        self.router.note_backlogs({worker: {} for worker in workers})

    def plan(self, rate, now=0.0):
        router = self.router
        scenario = router.scenario(dict.fromkeys(router.profiles, rate))
        decision = self.planner.decide(scenario, router.policy, self.workers, router.assignment, now)
        router.assignment = decision.assignment
        return decision.plan

    def staffing(self):
        return sorted(self.router.assignment.lanes.values())


def test_the_rate_is_steady_under_steady_load_and_follows_a_step_within_a_second():
    rng = random.Random(0)
    estimate = RateEstimate()
    now = 1000.0
    seen = []
    for rate, seconds in ((10, 30), (120, 1), (120, 30), (10, 2)):
        end = now + seconds
        while now < end:
            now += rng.expovariate(rate)
            estimate.add(now)
        seen.append(estimate.rate(now))
    assert seen == [approx(10, rel=0.15), approx(120, rel=0.25), approx(120, rel=0.05), approx(10, abs=6)]
    assert estimate.rate(now + 100) == 0


def test_service_time_is_learned_as_a_line_in_the_rows():
    rng = np.random.default_rng(0)
    estimate = DurationEstimate(seconds=1.0, rows=500)
    for turn, rows in enumerate(rng.integers(10, 1000, 6000).tolist()):
        estimate.add(turn / 50, rows, 0.002 + 1e-5 * rows + rng.normal(0, 0.0005))
    assert estimate.moments(rows=800, rows_variance=0) == (approx(0.010, rel=0.05), approx(0.0005**2, rel=0.3))


def test_f_moves_from_the_tuners_figure_to_the_probes_and_is_capped():
    estimate = FailureEstimate(0.2)
    assert estimate.failure == 0.2
    for turn in range(300):
        estimate.add(now=turn, planted=100, left=50)
    assert estimate.failure == approx(0.5, abs=0.01)
    estimate.add(now=300, planted=100, left=10**6)
    assert estimate.failure == 1


def test_draws_follow_p_star():
    planned = PlannedRouter(lanes=("thorough", "fast"), max_queue_seconds=1e9)
    p = planned.plan(18).routing["readings"]["a"]
    assert 0.6 < p < 0.9
    lanes = Counter(planned.router.route("readings", now=0, rows=1).lane for _ in range(20_000))
    assert binomtest(lanes["thorough"], 20_000, p).pvalue > 0.01


def test_a_full_worker_leaves_the_draw_and_then_all_refuse():
    planned = PlannedRouter(lanes=("thorough", "fast"), max_queue_seconds=0.44)
    assert planned.plan(1).routing["readings"]["a"] == 1
    routes = [planned.router.route("readings", now=0, rows=1) for _ in range(200)]
    assert [route and route.worker for route in routes] == ["a"] * 10 + ["b"] * 147 + [None] * 43
    planned.router.note_finished("readings", "a", now=0)
    assert planned.router.has_room("readings")


def test_a_queue_full_of_routine_work_still_has_room_for_the_urgent():
    planned = PlannedRouter(("urgent", "routine"), discipline="non_preemptive")
    planned.plan(1)
    planned.router.note_backlogs({worker: {1: 10_000} for worker in "ab"})
    assert (planned.router.has_room("urgent"), planned.router.has_room("routine")) == (True, False)


def test_workers_move_at_once_when_unstable_but_wait_out_a_small_gain():
    planned = PlannedRouter(downgrade=False)
    planned.plan(5)
    assert planned.staffing() == ["thorough", "thorough"]
    planned.plan(100, now=1)
    assert planned.staffing() == ["fast", "thorough"]
    planned.plan(0.1, now=2)
    assert planned.staffing() == ["fast", "thorough"]
    planned.plan(0.1, now=6)
    assert planned.staffing() == ["thorough", "thorough"]


def test_at_light_load_a_job_is_downgraded_after_waiting_beta_times_the_quality_at_stake():
    planned = PlannedRouter(beta=2)
    planned.plan(1)
    route = planned.router.route("readings", now=0, rows=1)
    assert [lane_after_wait(route.lane, route.downgrades, waited) for waited in (0.43, 0.45)] == ["thorough", "fast"]


def test_at_heavy_load_a_job_is_downgraded_sooner_for_the_sake_of_those_behind_it():
    planned = PlannedRouter(beta=2)
    planned.plan(30)
    route = planned.router.route("readings", now=0, rows=1)
    assert [lane_after_wait(route.lane, route.downgrades, waited) for waited in (0.1, 0.3)] == ["thorough", "fast"]


def test_pinned_workers_are_never_downgraded():
    planned = PlannedRouter(p={"thorough": 0.25, "fast": 0.75})
    assert planned.plan(10).routing["readings"] == {"a": 0.25, "b": 0.75, "discard": 0}
    assert {planned.router.route("readings", now=0, rows=1).downgrades for _ in range(20)} == {()}


@pytest.mark.parametrize(
    ("rate", "words", "failure"),
    [
        (30, "without the time limit.", 0.15),
        (200, "without the time limit and the quality limit", 0.36),
        (900, "pushing back", 0.36),
    ],
)
def test_limits_are_given_up_in_order_and_the_plan_says_so(rate, words, failure):
    plan = PlannedRouter(max_failure=0.15, max_mean_response_time=0.001).plan(rate)
    assert words in plan.reason
    assert plan.figures.failure == approx(failure, abs=0.03)


def test_a_backlog_counts_as_load():
    router = PlannedRouter().router
    router.note_lag("readings", now=0, batches=500)
    assert router.demand(100)["readings"] == approx(100)


def test_probes_take_at_most_two_percent_of_the_workers_time():
    planned = PlannedRouter(max_queue_seconds=1e9)
    planned.plan(30)
    probes = [route for turn in range(30_000) for route in planned.router.route_probes("readings", turn / 30)]
    probe_seconds = sum(2 * LANES[route.lane].seconds for route in probes)  # a probe cleans its batch twice
    worker_seconds = 2 * 1000
    assert 0.015 < probe_seconds / worker_seconds <= 0.0201


def test_usual_batches_keep_clear_of_a_worker_with_an_outsize_one_until_that_is_done():
    planned = PlannedRouter(lanes=("fast",), max_queue_seconds=1e6)
    planned.plan(rate=1)
    router = planned.router
    usual = router.profiles["readings"].rows
    busy = router.route("readings", 0, rows=500 * usual).worker
    assert busy not in {router.route("readings", 1, rows=usual).worker for _ in range(50)}
    router = router.successor(router.policy, list(router.profiles.values()))
    assert busy not in {router.route("readings", 1, rows=usual).worker for _ in range(50)}
    router.note_outsize_finished("readings", busy, rows=500 * usual)
    assert busy in {router.route("readings", 2, rows=usual).worker for _ in range(50)}


def test_one_slow_first_batch_does_not_take_the_workers_off_thorough():
    planned = PlannedRouter()
    planned.router.estimates["readings"].add_cleaning(0, "thorough", rows=1, seconds=4)
    assert planned.plan(2).routing["readings"]["thorough"] > 0.95


def test_a_lane_that_was_slow_for_a_while_is_believed_so_and_recovers_though_it_is_out_of_use():
    planned = PlannedRouter()
    estimates = planned.router.estimates["readings"]
    for turn in range(10):
        estimates.add_cleaning(turn, "thorough", rows=1, seconds=1)
    assert planned.plan(2, now=10).routing["readings"]["thorough"] == 0
    for turn in range(10, 22):
        estimates.add_cleaning(turn, "fast", rows=1, seconds=0.003)
    assert planned.plan(2, now=22).routing["readings"]["thorough"] > 0.95


def test_by_the_queues_a_batch_goes_to_the_worker_with_the_least_work_left():
    planned = PlannedRouter(dispatch="queues")
    planned.plan(10)
    router = planned.router
    first, second, third = (router.route("readings", now, rows=1).worker for now in (0, 0.02, 0.03))
    assert first == third != second
    router.note_finished("readings", second, now=0.04)
    assert router.route("readings", 0.041, rows=1).worker == second


def test_a_changeover_lengthens_the_service_but_not_the_time_of_a_job_that_finds_no_queue():
    plans = []
    for changeover in (0, 0.004):
        planned = PlannedRouter(workers="a", lanes=("thorough",))
        for now in range(5):
            planned.router.local_travel.there.add(now, 0.01)
            planned.router.changeover.add(now, changeover)
        plans.append([planned.plan(rate) for rate in (0.001, 15)])
    (idle, busy), (idle_with_it, busy_with_it) = plans
    assert idle_with_it.figures.response_time == approx(idle.figures.response_time, rel=1e-3)
    assert busy_with_it.utilisation["a"] == approx(busy.utilisation["a"] + 15 * 0.004, rel=1e-3)


@pytest.mark.parametrize("dispatch", ["random", "queues"])
def test_a_job_that_has_waited_only_for_the_delay_and_the_changeover_is_not_downgraded(dispatch):
    planned = PlannedRouter(workers="a", beta=0.5, dispatch=dispatch)
    for now in range(5):
        planned.router.local_travel.there.add(now, 0.02)
        planned.router.changeover.add(now, 0.018)
    planned.plan(16)
    route = planned.router.route("readings", 5.0, rows=1)
    assert lane_after_wait(route.lane, route.downgrades, 0.02) == "thorough"
    assert lane_after_wait(route.lane, route.downgrades, 0.1) == "fast"


def test_the_router_aims_inside_a_limit_where_it_can():
    assert PlannedRouter(beta=0.05).plan(25).figures.failure > 0.2
    assert PlannedRouter(beta=0.05, max_failure=0.19).plan(25).figures.failure <= 0.18 + 1e-6
    barely = PlannedRouter(max_mean_response_time=0.0035).plan(25)
    assert barely.feasible
    assert 0.8 * 0.0035 < barely.figures.response_time <= 0.0035 * (1 + 1e-6)


@pytest.mark.parametrize("workers", ["a", "abcd"])
def test_probes_add_their_share_to_the_load_and_lengthen_the_tail(workers):
    rate = 10 * len(workers)
    plan = PlannedRouter(workers=workers).plan(rate)
    probed = with_probes(plan, rate)
    assert probed.utilisation["thorough"] == approx(plan.utilisation["thorough"] + PROBE_SHARE, abs=0.01)
    assert plan.p95 < probed.stream_p95s[0] < 1.3 * plan.p95


def test_a_pause_before_a_higher_load_does_not_hold_the_rate_down():
    estimates = []
    for seed in range(20):
        rng = random.Random(seed)
        estimate = RateEstimate()
        for rate, now, end in ((14, 0, 10), (19, 12, 17)):
            while (now := now + rng.expovariate(rate)) < end:
                estimate.add(now)
        estimates.append(estimate.rate(17))
    assert np.mean(estimates) == approx(19, rel=0.07)


def test_the_delay_is_that_of_each_kind_of_worker_by_its_share_and_a_remote_job_is_not_downgraded_for_its_way():
    planned = PlannedRouter()
    router = planned.router
    near, far = router.backlogs
    router.note_backlogs({near: {}, far: {}}, remote=[far])
    for now in range(5):
        router.local_travel.there.add(now, 0.001)
        router.remote_travel.there.add(now, 0.03)
        router.remote_travel.back.add(now, 0.02)
    planned.plan(1)
    planned.plan(1)
    assert router.scenario({"readings": 1}).delay == pytest.approx((0.001 + 0.05) / 2)
    near_limit, far_limit = (router.downgrades("readings", "thorough", worker)[0][0] for worker in (near, far))
    assert far_limit - near_limit == pytest.approx(0.029)


@pytest.mark.parametrize("servers", [[(30, 1), (30, 1)], [(10, 0), (50, 0)], [(40, 2), (20, 1), (20, 1)]], ids=str)
def test_servers_that_share_remote_workers_plan_for_the_load_that_every_worker_really_gets(servers):
    remote = ["far-1", "far-2"]
    loads = Counter()
    planned = {}
    for number, (rate, local) in enumerate(servers):
        workers = [f"near-{number}-{own}" for own in range(local)] + remote
        others = [{"all": other} for at, (other, _) in enumerate(servers) if at != number]
        sharing = Sharing.of({"all": rate}, others, local, len(remote))
        even = Assignment(shares={"all": dict.fromkeys(workers, 1 / len(workers)) | {"discard": 0}})
        loads.update({worker: rate * p for worker, p in sharing.applied_to(even, remote).shares["all"].items()})
        planned |= dict.fromkeys(workers, sharing.demand["all"] / len(workers))
    assert {worker: loads[worker] for worker in planned} == pytest.approx(planned)
