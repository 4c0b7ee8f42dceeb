import math
import random
import time

import numpy as np
import pytest

from cleanlane.steps.faults import loss, plant
from cleanlane.steps.fills import Interpolate
from cleanlane.steps.learned.model import FillByModel, OutlierByModel
from cleanlane.steps.outliers import Spike
from cleanlane.steps.stuck import Stuck
from cleanlane.tuning.objectives.base import Score
from cleanlane.tuning.sample.screened_sample import Sample
from cleanlane.tuning.sample.screening import without_evident_faults
from cleanlane.tuning.search.columns import tune_columns
from cleanlane.tuning.search.evaluator import Evaluator, EvaluatorSettings
from cleanlane.tuning.search.frontier import choose_lanes, priced
from cleanlane.tuning.search.hyperband import hyperband, schedule
from cleanlane.tuning.search.lanes import steps_for_lanes
from cleanlane.tuning.search.sequences import Space, evolve


class KnownAnswer:
    """A tuning objective whose best pipeline is known in advance, for testing the search.

    It rewards the steps `stuck`, `spike` and `interpolate`, in that order. It scores two columns, and the best `k` of
    `spike` is 2 for the first and 20 for the second.
    """

    def score(self, pipeline):
        names = iter(step.name for step in pipeline)
        in_order = sum(name in names for name in ("stuck", "spike", "interpolate"))
        present = len({step.name for step in pipeline} & {"stuck", "spike", "interpolate"})
        k = next((step.k for step in pipeline if step.name == "spike"), 2.5)
        by_column = 7 - in_order - present + 0.1 * np.log(np.full(2, k) / [2, 20]) ** 2
        return Score(float(by_column.sum()), 0.0, 0.0, tuple(by_column))


def test_the_three_stages_find_the_best_of_another_objective():
    evaluator, rng = Evaluator(KnownAnswer(), EvaluatorSettings()), random.Random(0)
    steps = steps_for_lanes(has_time=True)
    sequences = evolve(evaluator, Space(steps, lambda _: True, priced), [(step,) for step in steps], rng, math.inf)
    assert [step.name for step in sequences[0]] == ["stuck", "spike", "interpolate"]
    tuned = hyperband(evaluator, sequences[:1], 50, rng, math.inf)[0]
    assert tuned[1].k == pytest.approx(math.sqrt(2 * 20), rel=0.3)
    assert tune_columns(evaluator, tuned, math.inf)[1].k == pytest.approx((2, 20), rel=0.5)


def test_hyperbands_buckets_are_those_of_the_papers_table_2():
    assert schedule(pipelines=120, resources=50) == [
        [(24, 50)],
        [(24, 20), (12, 40)],
        [(24, 7), (12, 15), (6, 30)],
        [(24, 2), (12, 5), (6, 10), (3, 20)],
        [(24, 1), (12, 2), (6, 4), (3, 8), (1, 16)],
    ]


def test_nothing_is_started_after_the_deadline():
    evaluator = Evaluator(KnownAnswer(), EvaluatorSettings())
    assert evaluator.rank([(Spike(),)], time.monotonic() - 1) == []


def test_lanes_are_taken_from_the_frontier():
    rules, padded = (Spike(), Interpolate()), (Spike(), Stuck(), Interpolate())
    middle, full = (Spike(), FillByModel()), (Spike(), OutlierByModel(), FillByModel())
    points = {rules: (0.4, 1), padded: (0.399, 2), middle: (0.2, 4), full: (0.15, 12)}
    scores = {pipeline: Score(left, left, seconds) for pipeline, (left, seconds) in points.items()}
    assert choose_lanes(scores) == {"fast": rules, "balanced": middle, "thorough": full}
    assert choose_lanes(scores | {middle: Score(0.35, 0.35, 4)}) == {"fast": rules, "thorough": full}
    assert choose_lanes(scores | {rules: Score(0.1, 0.1, 1)}) == {"fast": rules, "thorough": rules}


def test_loss_is_capped_and_unknown_truth_is_free():
    values, truth = np.array([[1, 2, 90, np.nan, 5]]), np.array([[1, 1, 1, 1, np.nan]])
    assert loss(values, truth, np.array([4.0])).tolist() == [[0, 0.25, 1, 1, 0]]


def test_a_dirty_samples_faults_do_not_inflate_sigma(fleet, stream):
    sample = Sample.of(stream.schema.read(fleet), stream.schema)
    dirty = plant(sample.series, sample.sigma, sample.decimals, np.random.default_rng(0)).values
    assert np.mean(dirty != sample.series.values) == pytest.approx(0.05, abs=0.005)
    assert (np.nanstd(dirty, axis=1) > 10 * sample.sigma).all()
    np.testing.assert_allclose(
        np.nanstd(without_evident_faults(sample.series.with_values(dirty)).values, axis=1), sample.sigma, rtol=0.25
    )
