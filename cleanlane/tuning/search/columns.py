"""The last stage of the search, which gives each column its own value of each setting of a pipeline's steps."""

from dataclasses import replace

import numpy as np

from cleanlane.tuning.objectives.base import Pipeline
from cleanlane.tuning.search.evaluator import Evaluator

_GRID = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)  # positions in a setting's range
_CLEAR_GAIN = 0.03  # of a column's loss; anything less is as likely luck with the planted faults


def tune_columns(evaluator: Evaluator, pipeline: Pipeline, deadline: float) -> Pipeline:
    """Return the pipeline with its steps' settings tuned for each column, one setting after another.

    The evaluator must already have scored the pipeline. If that score has no loss by column, the pipeline is returned
    unchanged.
    """
    if not evaluator.scores[pipeline].loss_by_column:
        return pipeline
    # Rules come to a pipeline with models already tuned, so the models go first, in case time is short.
    models = [position for position, step in enumerate(pipeline) if not step.is_rule]
    rules = [position for position, step in enumerate(pipeline) if step.is_rule]
    for position in models + rules:
        for name in pipeline[position].ranges():
            pipeline = _tune_setting(evaluator, pipeline, position, name, deadline)
    return pipeline


def _tune_setting(evaluator: Evaluator, pipeline: Pipeline, position: int, name: str, deadline: float) -> Pipeline:
    """Return the pipeline with the setting `name` of the step at `position` tuned for each column.

    A grid of values is tried. One evaluation scores a value for all columns at once. A column takes its best value only
    if that is clearly better than its current one.
    """
    step = pipeline[position]
    losses_to_beat = np.array(evaluator.scores[pipeline].loss_by_column) * (1 - _CLEAR_GAIN)
    values = np.full(len(losses_to_beat), getattr(step, name), dtype=np.float64)
    grid = map(step.ranges()[name].at, _GRID)
    value_of_trial = {_with_setting(pipeline, position, name, value): value for value in grid}
    for trial in evaluator.rank(value_of_trial, deadline):
        losses = np.array(evaluator.scores[trial].loss_by_column)
        is_better = losses < losses_to_beat
        values[is_better] = value_of_trial[trial]
        losses_to_beat[is_better] = losses[is_better]
    tuned = _with_setting(pipeline, position, name, tuple(values.tolist()))
    return evaluator.rank([pipeline, tuned], deadline)[0]


def _with_setting(pipeline: Pipeline, position: int, name: str, value: float | tuple[float, ...]) -> Pipeline:
    return (*pipeline[:position], replace(pipeline[position], **{name: value}), *pipeline[position + 1 :])
