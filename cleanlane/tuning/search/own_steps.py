"""Users' own steps. The search may not come to them in its time, so each gets a trial in every lane at its end."""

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
    """The lanes with each such step that earns its place or is `required`, and the report's table of the trials."""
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
    """The lane's pipeline after the trial, and the rest of the table's row."""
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
