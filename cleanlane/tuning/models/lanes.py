"""Builds the lanes for `tune --target` from the pipelines that serve a predictive model best.

A lane takes only those steps of a pipeline that keep the table's rows and columns.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cleanlane.io.table import Table
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.pipelines import PlainPipeline
from cleanlane.pipeline.text_repairs import TextRepairs
from cleanlane.schema.model import Schema
from cleanlane.steps import Dataset, FillMedian, Primitive, Step, TextStep
from cleanlane.steps.base import Stage
from cleanlane.tuning.models.api import Chain
from cleanlane.tuning.models.search import Effort, ScoredPipeline, SearchOutcome, search_for_model, top_k
from cleanlane.tuning.models.task import Features, Target
from cleanlane.tuning.models.validation import Model
from cleanlane.tuning.objectives.base import Pipeline, describe
from cleanlane.tuning.options import Options
from cleanlane.tuning.report.page import ERROR_LEFT, Report, ReportSection

_PIPELINES_SHOWN = 3


def tune_for_target(
    table: Table, schema: Schema, options: Options, on_score: Callable[[], None]
) -> tuple[list[Lane], Report]:
    """Tune a fast and a thorough lane for predicting the schema's target column; return them and a report.

    `thorough` comes from the pipeline that serves a linear model best. `fast` comes from the best pipeline whose
    repairs are all rules, which are the cheap steps.

    A lane's F is the model's error with the pipeline, divided by its error on the dirty data. The error is 1 −
    accuracy, or 1 − R². Nothing says whether a single repair is right, so the repairs have no confidence.
    """
    assert schema.target is not None
    effort = Effort(
        budget=options.budget, seed=options.seed, scheduler=options.scheduler, evaluations=options.evaluations
    )
    features = Features.of(table, schema)
    target = Target.of(table.column(schema.target))
    training = target.given_to(features.read(table))
    model = Model(estimator=None, scoring=None, classes=target.classes)
    outcome = search_for_model(training, model, (), effort, replace(effort.evaluator_settings(), on_score=on_score))

    def lane(name: str, chosen: ScoredPipeline) -> Lane:
        chain, _ = Chain.fit(_steps_for_a_lane(chosen.pipeline, training), training)
        for_numbers = tuple((step, state) for step, state in chain.stages if isinstance(step, Step))
        for_text = tuple((step, state) for step, state in chain.stages if isinstance(step, TextStep))
        return Lane(
            name=name,
            pipeline=PlainPipeline(stages=for_numbers, is_keyed=bool(schema.key)),
            text=TextRepairs(for_text, confidence=np.full(len(for_text), np.nan)) if for_text else None,
            failure=chosen.score.failure / outcome.dirty.failure if outcome.dirty.failure > 0 else 1.0,
        )

    best = top_k(outcome, _PIPELINES_SHOWN)
    no_cleaning = ScoredPipeline((), outcome.dirty)
    by_rules = [entry for entry in (*best, *outcome.ranked) if _repairs_by_rules(entry.pipeline)]
    fast = lane("fast", by_rules[0] if by_rules else no_cleaning)
    thorough = lane("thorough", best[0] if best else no_cleaning)
    return [fast, thorough], _report(outcome, best, schema.target, is_regression=target.classes is None)


def _repairs_by_rules(pipeline: Pipeline) -> bool:
    return all(step.is_rule for step in pipeline if step.stage <= Stage.REPAIR)


def _steps_for_a_lane(pipeline: Pipeline, training: Dataset) -> list[Primitive[Any]]:
    """Return the steps of a model's pipeline that a lane runs, which are those up to its last repair.

    If there are measurements and the steps do not end in a fill, a median fill is added. A later batch may have gaps
    even though the sample had none.
    """
    steps = list(pipeline)
    while steps and steps[-1].stage > Stage.REPAIR:
        steps.pop()
    ends_in_a_fill = bool(steps) and steps[-1].fills
    if training.measurements and not ends_in_a_fill:
        steps.append(FillMedian())
    return steps


def _report(outcome: SearchOutcome, best: list[ScoredPipeline], target: str, *, is_regression: bool) -> Report:
    metric = "R²" if is_regression else "accuracy"
    method = (
        f"Tuned for a linear model of {target}, by its {metric} in three-fold cross-validation: "
        f"{outcome.evaluated} pipelines evaluated, {outcome.pruned} pruned, {len(outcome.dropped)} dropped. "
        "A lane has the steps that keep rows and columns. "
        "Error left is the model's loss with the whole pipeline, over its loss with none."
    )
    rows = [[f"{-score.loss:.4f}", describe(pipeline)] for pipeline, score in best]
    rows.append([f"{-outcome.dirty.loss:.4f}", describe(())])
    facts = {
        "dirty_score": -outcome.dirty.loss,
        "dropped": len(outcome.dropped),
        "pipelines": [{"score": -score.loss, "steps": describe(pipeline)} for pipeline, score in best],
    }
    section = ReportSection("The best pipelines", [f">{metric}", "steps"], rows)
    return Report(method=method, sections=[section], facts=facts, measure=ERROR_LEFT)
