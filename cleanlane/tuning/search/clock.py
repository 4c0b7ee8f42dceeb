"""Dividing the tuner's budget among its stages: seconds, or else a number of evaluations."""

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
    """Tells each stage when to stop, by `time.monotonic()`. A stage's share counts from when it asks."""

    def __init__(self, budget_seconds: float) -> None:
        self.budget_seconds = budget_seconds
        self._deadline = time.monotonic() + USABLE_SHARE * budget_seconds

    def affordable_fits(self, trial_fit_seconds: float) -> float:
        """How many times the cells of a trial fit the final one has time for."""
        return max((self._deadline - time.monotonic()) / trial_fit_seconds - _FIT_OVERHEAD, 1)

    def deadline_for_text(self, *, has_measurements: bool) -> float:
        """When the search for the steps for text ends."""
        return self._after(_TEXT_SHARE if has_measurements else _TEXT_SHARE_WITHOUT_MEASUREMENTS)

    def deadline_for_screening(self) -> float:
        """When the search for the sample's own faults ends."""
        return self._after(_SCREENING_SHARE)

    def deadline_for_rules(self) -> float:
        """When the search among rules ends."""
        return self._after(_RULES_SHARE)

    def deadline_for_models(self, trial_fit_seconds: float, *, has_trees: bool) -> float:
        """When the search among models ends, so that there is time left for the final fit."""
        set_aside = _FITTING_MARGIN * trial_fit_seconds
        if has_trees:
            set_aside = max(set_aside, _TREE_FITTING_SHARE * self.budget_seconds)
        return self._deadline - set_aside

    def _after(self, share: float) -> float:
        return time.monotonic() + share * self.budget_seconds


class Allowance:
    """The same in evaluations, which each stage counts from 0. The speed of the machine has no say."""

    def __init__(self, evaluations: int) -> None:
        self._evaluations = evaluations

    def affordable_fits(self, trial_fit_seconds: float) -> float:
        """Always the same."""
        return _FITS_WITHOUT_A_CLOCK

    def deadline_for_text(self, *, has_measurements: bool) -> float:
        """The evaluations for the steps for text."""
        return self._evaluations * (_TEXT_SHARE if has_measurements else 1)

    def deadline_for_screening(self) -> float:
        """Screening evaluates nothing, and runs to its end."""
        return math.inf

    def deadline_for_rules(self) -> float:
        """The evaluations for the search among rules."""
        return self._evaluations * _RULES_SHARE_OF_EVALUATIONS

    def deadline_for_models(self, trial_fit_seconds: float, *, has_trees: bool) -> float:
        """The evaluations that are left."""
        return self._evaluations * (1 - _RULES_SHARE_OF_EVALUATIONS)
