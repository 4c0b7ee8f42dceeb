"""p* for one Poisson stream. The problem is convex, and comes down to one scalar root."""

import math
from collections.abc import Callable

import numpy as np

from queueing_models.single import Floats, mg1_rate_at_marginal_time
from routing.problem import Figures, Problem

_BETA_PRECISION = 1e-8  # relative


def best_shares(problem: Problem) -> Floats:
    """The cheapest routing within the limits; if none keeps them, the one that comes nearest.

    A limit acts as a change of beta: a higher one buys quality, and a lower one time.
    """
    beta = problem.beta / problem.weights[0]
    shares = shares_at(problem, beta)
    if math.isinf(problem.max_failure) and math.isinf(problem.max_response_time):
        return shares

    def figures_at(beta: float) -> Figures:
        return problem.figures(shares_at(problem, beta))

    # Betas at which only time matters, and only quality.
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
    """The routing at which one more batch would cost the same, ν, at every server in use.

    That cost is the server's marginal time plus beta·F. So a value of ν gives every server's flow, and the
    Lagrange multiplier ν is the root at which the flows add up to the stream's rate.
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
        """The flow of one server of each group."""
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
    """The beta nearest to `risky` that keeps the limit; `safe` if even that one does not."""
    if keeps_limit(safe):
        while abs(math.log(safe / risky)) > _BETA_PRECISION:
            middle = math.sqrt(safe * risky)
            if keeps_limit(middle):
                safe = middle
            else:
                risky = middle
    return safe
