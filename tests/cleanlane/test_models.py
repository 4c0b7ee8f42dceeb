"""Test cleaning pipelines that are tuned for a machine-learning model.

The tests cover `topk_cleaning`, `fit_pipeline` and `apply_pipeline`, the estimator, and running the search in other
processes or on Dask.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import cleanlane
from cleanlane import steps
from cleanlane.io.pandas_table import FrameTable
from cleanlane.schema.inference.schema_search import Hints
from cleanlane.tuning.models.search import Effort, search
from cleanlane.tuning.models.task import Features, Target
from cleanlane.tuning.models.validation import CrossValidation, Model
from cleanlane.tuning.objectives.base import Score
from cleanlane.tuning.search.evaluator import Evaluator, EvaluatorSettings
from cleanlane.tuning.search.pools import PoolSettings
from tests.support import free_port, started

SEARCH = {"target": "late", "evaluations": 45, "seed": 3}


@pytest.fixture(scope="module")
def best(orders):
    return cleanlane.topk_cleaning(orders[:600], **SEARCH, processes=1)


def test_the_top_k_are_distinct_beat_the_dirty_data_and_hold_up_on_unseen_rows(best, orders):
    assert len({tuple(step.name for step in pipeline.steps) for pipeline in best}) == 3
    assert best[0].score >= best[1].score >= best[2].score > best.dirty_score + 0.1
    fitted, test = cleanlane.fit_pipeline(best[0], orders[:600]), orders[600:]
    rows = cleanlane.apply_pipeline(fitted, test)
    assert rows.late.equals(test.late)
    model = LogisticRegression(max_iter=2000).fit(fitted.rows.drop(columns="late"), fitted.rows.late)
    assert model.score(cleanlane.apply_pipeline(fitted, test.drop(columns="late")), test.late) > 0.85


def test_a_pipeline_prints_as_python_and_can_be_edited(best, orders):
    assert eval(repr(best[0]), vars(steps)) == best[0].steps
    edited = replace(best[0], steps=[*best[0].steps, steps.UnderSample(0.5)])
    fitted = cleanlane.fit_pipeline(edited, orders)
    assert len(fitted.rows) < 0.75 * len(orders)
    assert len(cleanlane.apply_pipeline(fitted, orders)) == len(orders)


@pytest.mark.slow
def test_several_processes_and_a_dask_cluster_that_loses_a_worker_find_the_same(best, orders):
    assert cleanlane.topk_cleaning(orders[:600], **SEARCH, processes=2) == best
    dask, address = Path(sys.executable).with_name("dask"), f"tcp://127.0.0.1:{(port := free_port())}"
    with ExitStack() as stack:
        quiet, local = (
            {"stderr": subprocess.DEVNULL},
            ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
        )
        stack.enter_context(started([dask, "scheduler", "--port", port, *local], **quiet))
        worker = [dask, "worker", address, "--nthreads", 1, "--no-nanny", *local]
        doomed, _ = (stack.enter_context(started(worker, **quiet)) for _ in range(2))

        def accuracy(model, X, y, doomed=doomed.pid):
            if os.getpid() == doomed:
                os.kill(doomed, 9)
            return model.score(X, y)

        from distributed import Client

        stack.enter_context(Client(address, timeout=60, set_as_default=False)).wait_for_workers(2, timeout=60)
        remote = cleanlane.topk_cleaning(orders[:600], **SEARCH, scoring=accuracy, scheduler=address, budget=240)
        assert (remote, remote.dropped, doomed.poll()) == (best, {}, -9)


def test_pruning_and_reuse_save_work_and_change_no_score(orders):
    rows = FrameTable(orders[:300])
    target = Target.of(rows.column("late"))
    table, effort = (
        target.given_to(Features.found_in(rows, Hints(target="late")).read(rows)),
        Effort(evaluations=60, processes=1),
    )
    saving, plain = (
        search(
            CrossValidation(table, Model(None, None, target.classes), 0, reuses=on),
            table,
            (),
            effort,
            replace(effort.evaluator_settings(), prunes=on),
        )
        for on in (True, False)
    )
    assert [(pipeline, score.loss) for pipeline, score in saving.ranked] == [
        (pipeline, score.loss) for pipeline, score in plain.ranked
    ]
    assert saving.evaluated + saving.pruned == plain.evaluated > saving.evaluated


def test_nothing_is_learned_from_the_rows_that_are_scored():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame({"word": rng.integers(0, 200, 600).astype(str), "y": rng.integers(0, 2, 600)})
    best = cleanlane.topk_cleaning(
        noise, "y", evaluations=40, constraints=cleanlane.Constraints(types={"word": "text"})
    )
    assert max([best.dirty_score, *(pipeline.score for pipeline in best)]) < 0.6


def test_constraints_lead_every_pipeline_and_are_enforced(orders):
    constraints = cleanlane.Constraints(dependencies=[("zip", "town")], lengths={"zip": 5}, types={"weight": "text"})
    best = cleanlane.topk_cleaning(orders, "late", evaluations=8, constraints=constraints)
    assert all(tuple(pipeline.steps[:2]) == constraints.steps() for pipeline in best)
    columns = cleanlane.fit_pipeline(
        replace(best[0], steps=[*constraints.steps(), steps.EncodeOneHot(2)]), orders
    ).rows.columns
    assert "zip=unknown" not in columns and "town=(empty)" not in columns and "weight=(empty)" in columns


def test_a_users_own_step_is_searched():
    @dataclass(frozen=True)
    class Fold(steps.Step[None]):
        name = "fold"

        def fit(self, series):
            return None

        def apply(self, series, state):
            return np.abs(series.values)

    try:
        x = np.random.default_rng(0).normal(size=300)
        [best] = cleanlane.topk_cleaning(pd.DataFrame({"x": x, "y": np.abs(x)}), "y", k=1, evaluations=40)
    finally:
        del steps.STEPS["fold"]
    assert Fold() in best.steps and best.score > 0.99


@pytest.mark.parametrize("processes", [1, 2])
def test_a_candidate_that_fails_hangs_or_crashes_is_dropped_and_the_rest_are_scored(processes):
    class Treacherous:
        def score(self, pipeline):
            {1: lambda: 1 / 0, 2: lambda: time.sleep(60), 3: lambda: os._exit(1)}.get(pipeline[0].k, int)()
            return Score(pipeline[0].k, 0, 0)

    pipelines = [(steps.OutlierBySd(k),) for k in (5, 1, 6, 2, 7, 3 if processes > 1 else 1, 8)]
    with Evaluator(
        Treacherous(), EvaluatorSettings(PoolSettings(processes), timeout=3 if processes > 1 else 0.3)
    ) as evaluator:
        assert [pipeline[0].k for pipeline in evaluator.rank(pipelines, float("inf"))] == [5, 6, 7, 8]
    reasons = [evaluator.dropped[(steps.OutlierBySd(k),)] for k in range(1, processes + 2)]
    assert all(
        words in reason
        for words, reason in zip(("ZeroDivision", "took over", "ended the process"), reasons, strict=False)
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows.rename(columns={"late": "lat"}), 'no column "late" to predict. Did you mean "lat"'),
        (lambda rows: rows.assign(late="yes"), "only one class"),
        (lambda rows: rows[:5], "too few"),
        (lambda rows: rows.assign(late=None), "too few"),
        (lambda rows: rows[["late"]], "Give some features"),
    ],
)
def test_a_table_that_no_model_can_learn_from_gets_a_message(orders, change, words):
    with pytest.raises(cleanlane.InputError, match=words):
        cleanlane.topk_cleaning(change(orders), "late")


def test_the_estimator_takes_any_model_and_scorer_and_tells_a_regression_by_its_target(orders):
    X, y = orders.drop(columns="late"), orders.late
    tree = cleanlane.CleaningSearchCV(DecisionTreeClassifier(max_depth=3), scoring="roc_auc", evaluations=5).fit(X, y)
    assert tree.score(X, y) > 0.9
    assert tree.predict_proba(X).shape == (900, 2)
    weight = cleanlane.CleaningSearchCV(evaluations=5).fit(X.drop(columns="weight"), X.weight)
    assert weight.predict(X.drop(columns="weight")).dtype == float and not hasattr(weight, "classes_")


# These are also listed in docs/python.md.
EXCEPTIONS = {
    "check_supervised_y_no_nan": "a row whose target is NaN is left out, not refused",
}


@pytest.mark.parametrize("estimator", [None, LogisticRegression(), Ridge()], ids=repr)
def test_scikit_learns_estimator_checks_pass(estimator):
    search = cleanlane.CleaningSearchCV(estimator, evaluations=2, random_state=0)
    results = check_estimator(search, expected_failed_checks=EXCEPTIONS, on_fail=None, on_skip=None)
    assert {r["check_name"]: repr(r["exception"])[:300] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 30
