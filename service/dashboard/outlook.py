"""Computes the dashboard's outlook: what the queueing models say is attainable at the current load.

The outlook also advises the user on what to change.
"""

import threading
import time
from typing import Any

from routing import analysis
from routing.choice import best_plan, under_other_dispatch
from routing.plan import bounded
from routing.scenario import Scenario
from routing.solver import QUICK

# The processor budget for outlooks, however many pages are open. An outlook that is slow to compute is renewed less
# often.
_SHARE_OF_A_CORE = 0.005
_LEAST_GAIN = 0.005  # a smaller improvement in F is not worth advice
_LEAST_CHANGE = 0.01  # a change of the cost by a smaller share is reported as no difference
_CURVE_POINTS = 14
_CURVE_POINTS_OF_SEVERAL_STREAMS = 6  # with several streams, each point takes far longer to solve


class Outlook:
    """A cache of the dashboard's outlook: the response times and quality attainable at this load, with advice.

    The outlook is computed when a page asks for it, and is then reused for a while.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[str, Any] = {}
        self._subject: tuple[object, ...] = ()
        self._rate = 0.0  # `_rate`, `_made` and `_took` describe the latest outlook
        self._made = 0.0
        self._took = 0.0  # seconds of processor time

    def of(self, scenario: Scenario) -> dict[str, Any]:
        """Return the attainable response times and quality, with advice, for the router's current estimates.

        The cached answer is reused for at least a second, and for longer if it was slow to compute. It is renewed
        sooner if the arrival rate has moved, and at once if beta, the workers, the lanes, or the discard or dispatch
        setting have changed.
        """
        subject = (
            scenario.beta,
            scenario.workers,
            scenario.discard,
            scenario.dispatch,
            [lane.name for lane in scenario.options],
        )
        with self._lock:
            has_rate_moved = abs(scenario.rate - self._rate) > 0.2 * self._rate + 0.5
            lifetime = self._took / _SHARE_OF_A_CORE / (4 if has_rate_moved else 1)
            if subject != self._subject or time.monotonic() - self._made > max(1, lifetime):
                started = time.thread_time()
                self._latest = _work_out(scenario)
                self._subject = subject
                self._rate = scenario.rate
                self._made = time.monotonic()
                self._took = time.thread_time() - started
            return self._latest


def _work_out(scenario: Scenario) -> dict[str, Any]:
    points = _CURVE_POINTS if len(scenario.streams) == 1 else _CURVE_POINTS_OF_SEVERAL_STREAMS
    curve = analysis.frontier(scenario, points)
    always: dict[str, dict[str, Any]] = {}
    for index, lane in enumerate(scenario.options):
        if lane.name in ("fast", "thorough"):
            figures = analysis.all_on(scenario, index).figures
            always[lane.name] = {"response_time": bounded(figures.response_time), "failure": figures.failure}
    return {
        "rate": scenario.rate,
        "capacity": analysis.capacity(scenario),
        "curve": [{"beta": beta, "response_time": f.response_time, "failure": f.failure} for beta, f in curve],
        "always": always,
        "planned_failure": best_plan(scenario, effort=QUICK).figures.failure,
        "advice": _advice(scenario, min(lane["failure"] for lane in always.values())),
        "other_dispatch": _other_dispatch(scenario),
    }


def _other_dispatch(scenario: Scenario) -> str:
    now = best_plan(scenario, effort=QUICK)
    other = under_other_dispatch(scenario)
    if not (now.feasible and other.feasible):
        return ""
    change = other.figures.cost / now.figures.cost - 1
    effect = "make next to no difference"
    if abs(change) >= _LEAST_CHANGE:
        effect = f"{'raise' if change > 0 else 'lower'} the cost by {abs(change):.0%}"
    return f'At this load, dispatch = "{other.scenario.dispatch}" would {effect}.'


def _advice(scenario: Scenario, least_failure: float) -> str:
    now = best_plan(scenario, effort=QUICK)
    if now.feasible and now.figures.failure <= least_failure + _LEAST_GAIN:
        return "At this load the plan leaves hardly more error than the best lane alone, so it needs no change."
    if scenario.max_failure is not None and scenario.max_failure < least_failure:
        return f"No lane leaves less than {least_failure:.0%} of the planted error, so raise max_failure."
    more = best_plan(scenario.model_copy(update={"workers": (scenario.workers or 0) + 1}), effort=QUICK)
    if more.feasible and (not now.feasible or more.figures.failure < now.figures.failure - _LEAST_GAIN):
        return (
            f"One more worker, on a core of its own, would bring the planted error left to {more.figures.failure:.0%}."
        )
    if not now.feasible:
        return "One more worker would not be enough. Try some numbers under “What if”."
    return "For cleaner data at the price of a longer wait, give quality more weight (β) under “What if”."
