"""Gives users' own steps a trial in the lanes after the search has ended.

The search itself may run out of time before it tries those steps.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

from cleanlane.errors import InputError, quoted
from cleanlane.plugins import is_own
from cleanlane.steps import STEPS, Step
from cleanlane.tuning.objectives.base import Pipeline
from cleanlane.tuning.report.page import ReportSection, percent
from cleanlane.tuning.search.evaluator import Evaluator
from cleanlane.tuning.search.frontier import priced


def with_own_steps(
    evaluator: Evaluator, by_lane: dict[str, Pipeline], searched: Sequence[Step[Any]], required: Collection[str]
) -> tuple[dict[str, Pipeline], list[ReportSection]]:
    """Try the user's own steps in the lanes, and return the new pipelines and the report's table of the trials.

    A step from a plugin is kept in a lane if it lowers the loss enough. It is tried in `fast` only if its `is_rule`
    says that it is cheap enough. A step that is named in `required` is put into every lane.
    """
    steps = [step for step in searched if is_own(type(step)) and step.name not in required]
    by_lane = dict(by_lane)
    rows = []
    for step in (*steps, *(STEPS[name]() for name in dict.fromkeys(required))):
        assert isinstance(step, Step)
        for lane, pipeline in by_lane.items():
            if lane == "fast" and not (step.is_rule or step.name in required):
                continue
            by_lane[lane], cells = _trial(evaluator, pipeline, step, is_required=step.name in required)
            rows.append([step.name, lane, *cells])
    headings = ["step", "lane", ">error left without", ">with", "outcome"]
    return by_lane, [ReportSection("Your own steps", headings, rows)] if rows else []


def _trial(
    evaluator: Evaluator, pipeline: Pipeline, step: Step[Any], *, is_required: bool
) -> tuple[Pipeline, list[str]]:
    """Try one step in a lane's pipeline, and return the pipeline to use and three cells for the report's table.

    The step is kept if the search has already chosen it, if it lowers the loss enough, or if it `is_required`. The
    cells are the error left without the step, the error left with it, and the outcome in words.
    """
    others = tuple(other for other in pipeline if other.name != step.name)
    if others != pipeline:
        figures = [
            evaluator.scores[one].failure if evaluator.rank([one], math.inf) else None for one in (others, pipeline)
        ]
        return pipeline, [*map(percent, figures), "chosen by the search"]

    candidates = [(*pipeline[:-1], step)] if step.fills else [(step, *pipeline), (*pipeline[:-1], step, pipeline[-1])]
    ranked = evaluator.rank(candidates, math.inf)
    without = evaluator.scores[pipeline]
    if not ranked:
        why = evaluator.dropped[candidates[0]]
        if is_required:
            raise InputError(f"the step {quoted(step.name)} fails on the sample: {why}. Mend it, or tune without it.")
        return pipeline, [percent(without.failure), "", f"it failed: {why}"]
    best = ranked[0]
    cells = [percent(without.failure), percent(evaluator.scores[best].failure)]
    if is_required:
        return best, [*cells, "kept, as you asked"]
    if priced(best, evaluator.scores[best]) < priced(pipeline, without):
        return best, [*cells, "kept, as it lowers the error"]
    return pipeline, [*cells, f"left out, as it gains too little. To keep it, give --step {step.name}"]
