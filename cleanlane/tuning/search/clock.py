"""Divides the tuner's budget among its stages. The budget is in seconds, or else a number of evaluations."""

import math
import time

USABLE_SHARE = 0.92  # of a budget; the rest is for measuring the lanes, and for a stage that overruns

# The stages' shares of the budget. The search among models gets what they leave.
_TEXT_SHARE = 0.1
_TEXT_SHARE_WITHOUT_MEASUREMENTS = 0.5
_SCREENING_SHARE = 0.2
_RULES_SHARE = 0.22
_TREE_FITTING_SHARE = 0.25
_FIT_OVERHEAD = 0.4  # the time of the final fit that does not grow with its cells, in trial fits
_FITS_WITHOUT_A_CLOCK = 2
_RULES_SHARE_OF_EVALUATIONS = 0.6
_FITTING_MARGIN = 1.3  # times a trial fit: the least that is set aside for the final one


class Clock:
    """Divides a tuning's time budget among its stages, by giving each a deadline in `time.monotonic()` seconds.

    A stage's share of the budget counts from the moment when the stage asks for its deadline.
    """

    def __init__(self, budget_seconds: float) -> None:
        self.budget_seconds = budget_seconds
        self._deadline = time.monotonic() + USABLE_SHARE * budget_seconds

    def affordable_fits(self, trial_fit_seconds: float) -> float:
        """Return how many times the data of the trial fit the final fit can learn from, in the time that is left.

        The trial fit is the fit of the learned models on two thirds of the sample during the search, and took
        `trial_fit_seconds`. The final fit is that of the chosen steps on the whole sample. The result is at least 1.
        """
        return max((self._deadline - time.monotonic()) / trial_fit_seconds - _FIT_OVERHEAD, 1)

    def deadline_for_text(self, *, has_measurements: bool) -> float:
        """Return the `time.monotonic()` at which the search for text steps must end, if it starts now.

        The search gets a larger share of the budget if the sample has no measurements.
        """
        return self._after(_TEXT_SHARE if has_measurements else _TEXT_SHARE_WITHOUT_MEASUREMENTS)

    def deadline_for_screening(self) -> float:
        """Return the `time.monotonic()` at which the search for the sample's own faults must end, if it starts now."""
        return self._after(_SCREENING_SHARE)

    def deadline_for_rules(self) -> float:
        """Return the `time.monotonic()` at which the search among rule-based steps must end, if it starts now."""
        return self._after(_RULES_SHARE)

    def deadline_for_models(self, trial_fit_seconds: float, *, has_trees: bool) -> float:
        """Return the `time.monotonic()` at which the search among models must end, to leave time for the final fit.

        The final fit is that of the chosen steps on the whole sample. The time that is set aside for it is 1.3 times
        `trial_fit_seconds`, which is how long fitting the learned models on two thirds of the sample took. If boosted
        trees are fitted, it is at least a quarter of the budget.
        """
        set_aside = _FITTING_MARGIN * trial_fit_seconds
        if has_trees:
            set_aside = max(set_aside, _TREE_FITTING_SHARE * self.budget_seconds)
        return self._deadline - set_aside

    def _after(self, share: float) -> float:
        return time.monotonic() + share * self.budget_seconds


class Allowance:
    """Divides a fixed number of pipeline evaluations among a tuning's stages, in place of `Clock`.

    Each deadline is a number of evaluations, which each stage counts from 0. So the speed of the machine does not
    affect the result.
    """

    def __init__(self, evaluations: int) -> None:
        self._evaluations = evaluations

    def affordable_fits(self, trial_fit_seconds: float) -> float:
        """Return 2, which is how many times the data of the trial fit the final fit may learn from.

        The trial fit is the fit of the learned models during the search, and the final fit is that of the chosen steps
        on the whole sample. The number is a constant, so that it does not depend on the speed of the machine.
        """
        return _FITS_WITHOUT_A_CLOCK

    def deadline_for_text(self, *, has_measurements: bool) -> float:
        """Return the number of pipelines that the search for text steps may evaluate."""
        return self._evaluations * (_TEXT_SHARE if has_measurements else 1)

    def deadline_for_screening(self) -> float:
        """Return infinity, because the search for the sample's own faults evaluates no pipelines."""
        return math.inf

    def deadline_for_rules(self) -> float:
        """Return the number of pipelines that the search among rule-based steps may evaluate."""
        return self._evaluations * _RULES_SHARE_OF_EVALUATIONS

    def deadline_for_models(self, trial_fit_seconds: float, *, has_trees: bool) -> float:
        """Return the number of pipelines that the search among learned models may evaluate: 40% of the total."""
        return self._evaluations * (1 - _RULES_SHARE_OF_EVALUATIONS)
