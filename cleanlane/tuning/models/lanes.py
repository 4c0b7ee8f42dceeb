"""Lanes for `tune --target`: of the best pipelines for a model, the steps that keep rows and columns."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cleanlane.lane.lane import Lane
from cleanlane.lane.pipelines import PlainPipeline
from cleanlane.lane.text import TextRepairs
from cleanlane.steps import FillMedian, Step, TextStep
from cleanlane.steps.base import Stage
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Table
from cleanlane.tuning.models.api import Chain
from cleanlane.tuning.models.search import Effort, find, top_k
from cleanlane.tuning.models.task import Features, Target
from cleanlane.tuning.models.validation import Model
from cleanlane.tuning.objective import Pipeline, Score, describe
from cleanlane.tuning.report import Report, Section

_K = 3


def tune_for_target(
    table: Table, schema: Schema, effort: Effort, on_score: Callable[[], None]
) -> tuple[list[Lane], Report]:
    """`thorough` comes from the best pipeline, and `fast` from the best whose own steps are all rules.

    F is the model's loss over its loss on the dirty data. Nothing says whether one repair is right, so none has a
    confidence.
    """
    assert schema.target is not None
    features, target = Features.of(table, schema), Target.of(table.column(schema.target))
    training = target.given_to(features.read(table))
    outcome = find(training, Model(None, None, target.classes), (), effort, replace(effort.terms(), on_score=on_score))
    best, dirty = top_k(outcome, _K), ((), outcome.dirty)
    of_rules = (
        entry for entry in [*best, *outcome.ranked] if all(s.is_rule or s.stage > Stage.REPAIR for s in entry[0])
    )

    def lane(name: str, pipeline: Pipeline, score: Score) -> Lane:
        kept = max((place for place, step in enumerate(pipeline, 1) if step.stage <= Stage.REPAIR), default=0)
        # A batch may have gaps though the sample had none.
        steps = [
            *pipeline[:kept],
            *[FillMedian()] * (training.measurements > 0 and not (kept and pipeline[kept - 1].fills)),
        ]
        stages = Chain.fit(steps, training)[0].stages
        text = tuple((step, state) for step, state in stages if isinstance(step, TextStep))
        repairs = tuple((step, state) for step, state in stages if isinstance(step, Step))
        failure = score.failure / outcome.dirty.failure if outcome.dirty.failure > 0 else 1.0
        return Lane(
            name=name,
            pipeline=PlainPipeline(repairs, is_keyed=bool(schema.key)),
            text=TextRepairs(text, np.full(len(text), np.nan)) if text else None,
            failure=failure,
        )

    measure = "R²" if target.classes is None else "accuracy"
    rows = [[f"{-score.loss:.4f}", describe(pipeline)] for pipeline, score in (*best, dirty)]
    method = (
        f"Tuned for a linear model of {schema.target}, by its {measure} in three-fold cross-validation: "
        f"{outcome.evaluated} pipelines evaluated, {outcome.pruned} pruned, {len(outcome.dropped)} dropped. "
        "A lane has the steps that keep rows and columns. "
        "Error left is the model's loss with the whole pipeline, over its loss with none."
    )
    facts = {"dirty_score": -outcome.dirty.loss, "dropped": len(outcome.dropped)}
    facts |= {"pipelines": [{"score": -score.loss, "steps": describe(pipeline)} for pipeline, score in best]}  # type: ignore[dict-item]
    lanes = [lane("fast", *next(of_rules, dirty)), lane("thorough", *next(iter(best), dirty))]
    return lanes, Report(
        "", method, [Section("The best pipelines", [f">{measure}", "steps"], rows)], facts, measure="error left"
    )
