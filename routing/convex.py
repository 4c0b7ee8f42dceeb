"""p* for one Poisson stream. The problem is convex, and comes down to one scalar root."""

import math
from collections.abc import Callable

import numpy as np

from queueing_models.single import Floats, mg1_rate_at_marginal_time
from routing.problem import Problem


def best_shares(problem: Problem) -> Floats:
    """The cheapest routing within the limits; if none keeps them, the one that comes nearest.

    A limit acts as a change of beta: a higher one buys quality, and a lower one time.
    """
    beta = problem.beta / problem.weights[0]
    shares = shares_at(problem, beta)
    if math.isinf(problem.max_failure) and math.isinf(problem.max_response_time):
        return shares
    scale = float(problem.mean.max())
    least, most = 1e-9 * scale, 1e9 * scale
    figures = problem.figures(shares)
    if figures.failure > problem.max_failure:
        good = _bisect(
            lambda b: problem.figures(shares_at(problem, b)).failure <= problem.max_failure + 1e-12, most, least
        )
        return shares_at(problem, good)
    if figures.response_time > problem.max_response_time:
        limit = problem.max_response_time
        good = _bisect(lambda b: problem.figures(shares_at(problem, b)).response_time <= limit, least, max(beta, least))
        return shares_at(problem, good)
    return shares


def shares_at(problem: Problem, beta: float) -> Floats:
    """The routing at which one more batch would cost the same, ν, at every server in use."""
    from scipy.optimize import brentq

    rate, mean, scv = float(problem.rates[0]), problem.mean[0], problem.scv[0]
    counts = problem.counts.astype(np.float64)
    # Counted from the best server's, so that a large beta does not drown the times in rounding.
    best = problem.failure[0].min()
    penalty = beta * (problem.failure[0] - best)

    def surplus(multiplier: float) -> float:
        return float(mg1_rate_at_marginal_time(multiplier - penalty, mean, scv) @ counts) - rate

    low, ceiling = float((penalty + mean).min()), beta * (1 - best)
    if problem.discard and surplus(ceiling) <= 0:
        return (mg1_rate_at_marginal_time(ceiling - penalty, mean, scv) * counts / rate)[None]
    # At this multiplier every server is at least as busy as the average must be.
    idle = max(1 - rate / float(counts @ (1 / mean)), 1e-12)
    high = ceiling if problem.discard else float((penalty + mean * (1 + (1 + scv) / idle**2)).max())
    multiplier = brentq(surplus, low * (1 - 1e-9), high, xtol=1e-300, rtol=1e-13, maxiter=500)
    flows = mg1_rate_at_marginal_time(multiplier - penalty, mean, scv) * counts
    if not flows.any():  # a rate too small to tell from none
        flows = (penalty + mean == low) * counts
    return (flows / flows.sum())[None]


def _bisect(keeps_limit: Callable[[float], bool], safe: float, risky: float) -> float:
    """The beta nearest to `risky` that keeps the limit; `safe` if even that one does not."""
    if keeps_limit(safe):
        while abs(math.log(safe / risky)) > 1e-8:
            middle = math.sqrt(safe * risky)
            safe, risky = (middle, risky) if keeps_limit(middle) else (safe, middle)
    return safe
