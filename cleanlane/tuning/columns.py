"""The last stage of the search: giving each column its own value of each setting."""

from dataclasses import replace

import numpy as np

from cleanlane.tuning.evaluator import Evaluator
from cleanlane.tuning.objective import Pipeline

_GRID = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
_CLEAR_GAIN = 0.03  # of a column's loss; anything less is as likely luck with the planted faults


def tune_columns(evaluator: Evaluator, pipeline: Pipeline, deadline: float) -> Pipeline:
    """Try a grid of values for one setting after another. One evaluation of a value scores it for all columns."""
    if not evaluator.scores[pipeline].loss_by_column:
        return pipeline
    settings = [(position, name) for position, step in enumerate(pipeline) for name in step.ranges()]
    # Rules come to a pipeline with models already tuned, so where time is short the models go first.
    for position, name in sorted(settings, key=lambda setting: pipeline[setting[0]].is_rule):
        span, step = pipeline[position].ranges()[name], pipeline[position]
        losses = np.array(evaluator.scores[pipeline].loss_by_column) * (1 - _CLEAR_GAIN)
        values = np.full(len(losses), getattr(step, name), dtype=np.float64)
        trials = {_with(pipeline, position, name, value): value for value in map(span.at, _GRID)}
        for trial in evaluator.rank(trials, deadline):
            better = np.array(evaluator.scores[trial].loss_by_column) < losses
            values[better], losses[better] = trials[trial], np.array(evaluator.scores[trial].loss_by_column)[better]
        pipeline = evaluator.rank([pipeline, _with(pipeline, position, name, tuple(values.tolist()))], deadline)[0]
    return pipeline


def _with(pipeline: Pipeline, position: int, name: str, value: float | tuple[float, ...]) -> Pipeline:
    return (*pipeline[:position], replace(pipeline[position], **{name: value}), *pipeline[position + 1 :])
