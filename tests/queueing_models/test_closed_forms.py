import math

import numpy as np
import pytest
from pytest import approx

from queueing_models.classes import numbers_in_system, response_times
from queueing_models.single import mg1_marginal_time, mg1_rate_at_marginal_time, mg1_response_time, shedding_wait


def one_server(rates, means, scv, discipline, arrival_scv=None):
    flows = np.array(rates, dtype=float)[:, None]
    means = np.array(means, dtype=float)[:, None]
    arrivals = None if arrival_scv is None else np.full(flows.shape, arrival_scv)
    return response_times(flows, means, np.full(flows.shape, scv), discipline, arrivals)[:, 0]


def test_mm1_and_md1_are_the_textbooks():
    assert mg1_response_time(3, 1 / 5) == approx(1 / (5 - 3))
    assert mg1_response_time(0.5, 1, scv=0) == approx(1.5)
    assert mg1_response_time(5, 1 / 5) == math.inf


def test_the_marginal_time_is_the_slope_of_total_time_and_can_be_inverted():
    total = [rate * mg1_response_time(rate, 0.04, 0.3) for rate in (15, 15 + 1e-6)]
    marginal = mg1_marginal_time(15, 0.04, 0.3)
    assert marginal == approx((total[1] - total[0]) / 1e-6, rel=1e-5)
    assert mg1_rate_at_marginal_time(np.array([marginal, 0.01]), np.array(0.04), np.array(0.3)) == approx([15, 0])


@pytest.mark.parametrize("discipline", ["fifo", "non_preemptive", "preemptive"])
def test_one_class_is_mg1_under_any_discipline(discipline):
    assert one_server([20], [0.04], 0.2, discipline) == approx([0.136])


def test_classes_share_one_wait_in_a_fifo_queue():
    # By hand: load 0.43, residual work 1.4 × 0.04 + 0.15 × 1 = 0.206.
    assert one_server([1.4, 0.15], [0.2, 1], 1, "fifo") == approx([0.2 + 0.206 / 0.57, 1 + 0.206 / 0.57])


def test_non_preemptive_priority_is_cobhams_formula():
    assert one_server([0.25, 0.25], [1, 1], 1, "non_preemptive") == approx([1 + 0.5 / 0.75, 1 + 0.5 / (0.75 * 0.5)])


def test_preemptive_numbers_are_the_papers_equation_8():
    high = 0.6
    low = 0.7
    mu = 2
    numbers = numbers_in_system(np.array([high, low]), one_server([high, low], [1 / mu] * 2, 1, "preemptive"))
    assert numbers == approx([high / (mu - high), (high + low) / (mu - high - low) - high / (mu - high)])


def test_overload_spares_a_preemptive_class_but_no_fifo_one():
    assert one_server([0.5, 9], [1, 1], 1, "preemptive").tolist() == [2, math.inf]
    assert one_server([0.5, 9], [1, 1], 1, "fifo").tolist() == [math.inf] * 2


def test_clocked_arrivals_wait_less():
    assert one_server([20], [0.04], 0.2, "fifo", arrival_scv=1) == approx([0.136])
    assert one_server([20], [0.04], 0.0, "fifo", arrival_scv=0) == approx([0.04])
    assert one_server([20], [0.04], 0.2, "fifo", arrival_scv=0) == approx([0.050], rel=0.1)


@pytest.mark.parametrize("load", [0.5, 0.8, 0.95, 1.0])
@pytest.mark.parametrize("scv", [0.1, 1.0])
def test_no_other_wait_is_much_better_to_shed_work_at(load, scv):
    rng = np.random.default_rng(0)
    worth = 10
    gaps = rng.exponential(1 / load, 30_000).tolist()
    services = rng.gamma(1 / scv, scv, 30_000).tolist()

    def cost(limit):
        work = total = 0.0
        for gap, service in zip(gaps, services, strict=True):
            work = max(work - gap, 0)
            if work > limit:  # the job is shed
                total += work + worth
            else:
                total += work + service
                work += service
        return total

    assert cost(shedding_wait(load, 1, scv, worth)) < 1.06 * min(map(cost, np.geomspace(0.5, 20, 15)))
