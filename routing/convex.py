"""Finds the cheapest routing probabilities (p*) for a single stream with Poisson arrivals.

That problem is convex, and comes down to finding the root of one scalar function.
"""

import math
from collections.abc import Callable

import numpy as np

from queueing_models.single import Floats, mg1_rate_at_marginal_time
from routing.problem import Figures, Problem

_BETA_PRECISION = 1e-8  # The relative precision to which beta is bisected.


def best_shares(problem: Problem) -> Floats:
    """Return the cheapest routing of a single Poisson stream that keeps the problem's limits.

    The routing is the share of the batches that each group of identical workers gets, indexed [stream, group]. The
    limits are on the mean response time and on F. If no routing keeps the limits, the routing that comes nearest is
    returned. A limit is met by changing beta: a higher beta buys quality, and a lower beta buys time.
    """
    beta = problem.beta / problem.weights[0]
    shares = shares_at(problem, beta)
    if math.isinf(problem.max_failure) and math.isinf(problem.max_response_time):
        return shares

    def figures_at(beta: float) -> Figures:
        return problem.figures(shares_at(problem, beta))

    # At the beta `least` only time matters, and at the beta `most` only quality matters.
    slowest = float(problem.mean.max())
    least, most = 1e-9 * slowest, 1e9 * slowest
    figures = problem.figures(shares)
    if figures.failure > problem.max_failure:
        beta = _bisect(lambda b: figures_at(b).failure <= problem.max_failure + 1e-12, safe=most, risky=least)
        return shares_at(problem, beta)
    if figures.response_time > problem.max_response_time:
        limit = problem.max_response_time
        beta = _bisect(lambda b: figures_at(b).response_time <= limit, safe=least, risky=max(beta, least))
        return shares_at(problem, beta)
    return shares


def shares_at(problem: Problem, beta: float) -> Floats:
    """Return the cheapest routing of a single Poisson stream for the given `beta`, ignoring any limits.

    The routing is the share of the batches that each group of identical workers gets, indexed [stream, group]. At the
    optimum, one more batch would cost the same amount ν at every worker in use. That cost is the seconds that the batch
    adds to all response times there, plus beta·F. So a value of ν determines every worker's batches per second. The
    function finds the ν, a Lagrange multiplier, at which those rates add up to the stream's rate.
    """
    from scipy.optimize import brentq

    rate = float(problem.rates[0])
    mean = problem.mean[0]
    scv = problem.scv[0]
    counts = problem.counts.astype(np.float64)
    # F is counted from the best server's, so that a large beta does not drown the times in rounding.
    least_failure = problem.failure[0].min()
    penalty = beta * (problem.failure[0] - least_failure)
    discard_cost = beta * (1 - least_failure)

    def flows_at(multiplier: float) -> Floats:
        """Return the batches per second for one worker of each group, at which one more batch costs `multiplier`."""
        return mg1_rate_at_marginal_time(multiplier - penalty, mean, scv)

    def surplus(multiplier: float) -> float:
        return float(flows_at(multiplier) @ counts) - rate

    if problem.discard and surplus(discard_cost) <= 0:  # any further batch is cheaper to discard
        return (flows_at(discard_cost) * counts / rate)[None]

    low = float((penalty + mean).min())  # the cost of the first batch
    if problem.discard:
        high = discard_cost
    else:
        # At this multiplier every server is at least as busy as the average must be.
        idle = max(1 - rate / float(counts @ (1 / mean)), 1e-12)
        high = float((penalty + mean * (1 + (1 + scv) / idle**2)).max())
    multiplier = brentq(surplus, low * (1 - 1e-9), high, xtol=1e-300, rtol=1e-13, maxiter=500)
    flows = flows_at(multiplier) * counts
    if not flows.any():  # a rate too small to tell from none goes where the first batch is cheapest
        flows = np.where(penalty + mean == low, counts, 0.0)
    return (flows / flows.sum())[None]


def _bisect(keeps_limit: Callable[[float], bool], safe: float, risky: float) -> float:
    """Return the beta nearest to `risky` for which `keeps_limit` is true, by bisection on a log scale.

    The search runs between the betas `safe` and `risky`. If even `safe` breaks the limit, `safe` is returned.
    """
    if keeps_limit(safe):
        while abs(math.log(safe / risky)) > _BETA_PRECISION:
            middle = math.sqrt(safe * risky)
            if keeps_limit(middle):
                safe = middle
            else:
                risky = middle
    return safe
