"""Test the compiled loops of the learned steps against general implementations, such as LightGBM's predictions."""

import subprocess
import sys

import lightgbm
import numpy as np
import pytest

from cleanlane.steps.learned import equations
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.forest import Forest
from cleanlane.steps.learned.trees import FeatureMatrix, Trees
from cleanlane.steps.series import Series, Timeline


def cases(rng, count, columns):
    features = {
        "column": rng.integers(columns, size=count),
        "whole": rng.normal(size=count),
        "gappy": np.where(rng.random(count) < 0.2, np.nan, rng.normal(size=count)),
        "often_zero": rng.integers(-1, 2, size=count),
    }
    return FeatureMatrix(tuple(features), np.column_stack(list(features.values())))


def target_of(features):
    column, whole, gappy, often_zero = features.values.T
    return np.sin(column) + whole * often_zero + np.nan_to_num(gappy, nan=2)


@pytest.mark.parametrize("columns", [1, 5, 70])
@pytest.mark.parametrize("objective", ["binary", "l1"])
def test_trees_give_lightgbms_own_answers(objective, columns):
    rng = np.random.default_rng(columns)
    seen = cases(rng, 8000, columns)
    target = target_of(seen) > 0.5 if objective == "binary" else target_of(seen)
    settings = {"objective": objective, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(seen.values, target, categorical_feature=[0]), 40)
    unseen = cases(rng, 1000, columns + 80).values
    unseen[::7, 1] = np.nan  # which training never met
    unseen[::11, 2] = np.inf

    expected = booster.predict(unseen)
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(Forest.parse(booster.model_to_string()).predict(unseen), expected, rtol=1e-12)


def test_trees_find_their_features_by_name():
    seen = cases(np.random.default_rng(0), 2000, 3)
    trees = Trees.median(seen, target_of(seen), rounds=10)
    shuffled = FeatureMatrix(("new", *seen.names[::-1]), np.column_stack([np.ones(2000), seen.values[:, ::-1]]))
    assert np.ptp(trees.predict(seen)) > 1
    assert trees.predict(shuffled).tolist() == trees.predict(seen).tolist()


def test_a_model_that_found_no_split_is_read():
    features = FeatureMatrix(("column", "flat"), np.ones((300, 2)))
    trees = Trees.median(features, np.arange(300.0) % 3, rounds=5)
    assert trees.predict(features).tolist() == [1] * 300


@pytest.mark.parametrize("missing", [0.001, 0.05, 0.5, 1])
@pytest.mark.parametrize("columns", [1, 4, 30])
def test_the_banded_solver_agrees_with_the_sparse_one(columns, missing, monkeypatch):
    rng = np.random.default_rng(columns)
    key_of_row = np.repeat([0, 1, 2, 3], [1500, 1, 5, 200])
    timeline = Timeline.of_sorted(3600.0 * np.arange(len(key_of_row)), key_of_row, list("abcd"), 3600.0)
    values = rng.normal(size=(columns, columns)) @ rng.normal(size=(columns, len(key_of_row))).cumsum(axis=1)
    model = Autoregression.fit(Series(values, timeline))
    is_blank = rng.random(values.shape) < missing
    is_blank[:, :1300] = False
    is_blank[0, -1] = True
    gapped = model.standard(Series(np.where(is_blank, np.nan, values), timeline))
    monkeypatch.setattr(equations, "_WIDEST_BAND", np.inf)
    banded = model.complete(gapped)
    monkeypatch.setattr(equations, "_WIDEST_BAND", 0)
    np.testing.assert_allclose(banded, model.complete(gapped), atol=1e-7)


COUNT_THE_COMPILED = """
import gc, sys, numba, pandas, cleanlane
from cleanlane.machine_code import load_for_lanes

def counts():
    loops = (one for one in gc.get_objects() if type(one) is numba.core.registry.CPUDispatcher)
    return {loop.__name__: len(loop.signatures) for loop in loops if loop.__module__.startswith("cleanlane")}

load_for_lanes()
before = counts()
assert len(before) > 10 and all(before.values()), before
for lane in ("fast", "cascade", "thorough"):
    cleanlane.load(sys.argv[1]).clean(pandas.read_csv(sys.argv[2]), lane)
assert counts() == before, counts().items() - before.items()
"""


def test_no_loop_is_left_for_a_batch_to_compile(cleaner, frame, tmp_path):
    cleaner.save(tmp_path / "workspace")
    batch = frame[6000:6500]
    batch.assign(pressure=batch.pressure.mask(batch.index % 50 == 0, 10 * batch.pressure)).to_csv(
        tmp_path / "batch.csv", index=False
    )
    subprocess.run(
        [sys.executable, "-c", COUNT_THE_COMPILED, tmp_path / "workspace", tmp_path / "batch.csv"], check=True
    )
