"""Test the rules that every registered step must obey on a whole table, then the steps for tables and text.

The tests of single steps use small examples that are worked out by hand.
"""

import copy
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN
from sklearn.decomposition import PCA

import cleanlane
from cleanlane import steps
from cleanlane.io.pandas_table import FrameTable
from cleanlane.schema.inference.schema_search import Hints
from cleanlane.steps import STEPS, Dataset
from cleanlane.steps.base import Stage
from cleanlane.steps.texts import Words
from cleanlane.tuning.models.task import Features, Target
from cleanlane.workspace.plain import from_plain, to_plain
from tests.support import ROOT

nan = np.nan
OWN_STEPS = dict(STEPS)


@pytest.fixture(scope="module")
def table(orders):
    rows = FrameTable(orders.assign(time=pd.date_range("2025-01-01", periods=len(orders), freq="h")))
    return Target.of(rows.column("late")).given_to(Features.found_in(rows, Hints(target="late")).read(rows))


@pytest.fixture(scope="module", params=[name for name in OWN_STEPS if "trees" not in name])
def fitted(request, table):
    step = STEPS[request.param]()
    return step, step.learn(table)


def test_a_step_leaves_its_input_alone_and_does_the_same_after_saving(fitted, table):
    step, state = fitted
    before = copy.deepcopy(table)
    arrays = {}
    trained = step.train(table, state)
    result = step.transform(table, state)
    assert table.is_same(before)
    assert (trained.names, list(trained.texts), len(trained.labels)) == (result.names, list(result.texts), len(trained))
    settings, learned = json.loads(json.dumps([to_plain(step, arrays), to_plain(state, arrays)]))
    again = from_plain(type(step), settings, arrays).transform(table, from_plain(step.state_type, learned, arrays))
    assert again.is_same(result)


def test_a_step_keeps_every_row_that_is_to_be_predicted_and_needs_no_target_for_it(fitted, table):
    step, state = fitted
    unseen = {name: Words(["never seen"], np.array([0, -1])) for name in table.texts}
    odd = replace(table.take(np.arange(2)), numbers=np.full((len(table.numbers), 2), [nan, 1e9]), texts=unseen)
    for rows in (table, odd):
        result = step.transform(replace(rows, target=None), state)
        assert (len(result), result.names) == (len(rows), step.transform(table, state).names)
        assert not np.isinf(result.numbers).any()
        assert step.stage > Stage.REPAIR or (result.names, list(result.texts)) == (rows.names, list(rows.texts))


def count_changes(step, table):
    """Return the number of changes that a step makes to a table.

    If the step changes the table's shape, count the rows and text columns that it removes. Otherwise count the cells
    and target labels that it changes.
    """
    result = after(step, table)
    if (len(result), result.names) != (len(table), table.names):
        return len(table) - len(result) + len(table.texts) - len(result.texts)
    changed_numbers = np.count_nonzero(np.nan_to_num(result.numbers) != np.nan_to_num(table.numbers))
    changed_labels = np.count_nonzero(result.labels != table.labels)
    changed_words = sum(len(column.differs(result.texts[name])) for name, column in table.texts.items())
    return changed_numbers + changed_labels + changed_words


def test_a_milder_setting_changes_no_more(fitted, table):
    step, _ = fitted
    for name, span in step.ranges().items():
        if span.milder:
            lowest, highest = replace(step, **{name: span.low}), replace(step, **{name: span.high})
            harsh, mild = (lowest, highest) if span.milder > 0 else (highest, lowest)
            assert mild.is_milder_than(harsh) and not harsh.is_milder_than(mild)
            assert count_changes(mild, table) <= count_changes(harsh, table)


@pytest.mark.parametrize("name", OWN_STEPS)
def test_a_step_is_in_the_manual_and_can_be_imported(name):
    assert f"`{name}`" in (ROOT / "docs/steps.md").read_text()
    assert getattr(steps, STEPS[name].__name__) is STEPS[name]


def numbers(*lines, target=None, classes=2):
    return Dataset(
        names=[f"c{number}" for number in range(len(lines))],
        numbers=np.array(lines, dtype=float),
        measurements=len(lines),
        texts={},
        times=None,
        target=None if target is None else np.array(target, dtype=float),
        classes=classes,
    )


def after(step, table):
    return step.train(table, step.learn(table))


@pytest.mark.parametrize(
    ("step", "given", "expected"),
    [
        (steps.OutlierByIqr(k=1.5), [1, 2, 3, 4, 7, 20], [1, 2, 3, 4, 7, nan]),
        (steps.OutlierBySd(k=2), [0, 0, 0, 0, 0, 12], [0, 0, 0, 0, 0, nan]),
        (steps.Winsorize(0.2, 0.2), [1, 2, 3, 4, 7, 20], [2, 2, 3, 4, 7, 7]),
        (steps.FillDefault(-1), [1, nan], [1, -1]),
        (steps.FillMean(), [1, 2, 9, nan], [1, 2, 9, 4]),
        (steps.FillMedian(), [1, 2, 9, nan], [1, 2, 9, 2]),
        (steps.Scale(), [2, 6, nan], [-1, 1, nan]),
        (steps.Scale(), [0, 1, 1], [0, 1, 1]),
        (steps.Normalize(), [2, 3, 6], [0, 0.25, 1]),
    ],
)
def test_a_step_for_numbers_by_hand(step, given, expected):
    np.testing.assert_allclose(after(step, numbers(given)).numbers[0], expected)


def test_chained_equations_and_probabilistic_pca_see_through_gaps():
    source = np.random.default_rng(0).normal(size=500)
    whole = np.array([source, 2 * source + 1, -source])
    gapped = whole.copy()
    gapped[1, ::5] = gapped[2, 1::7] = nan
    np.testing.assert_allclose(after(steps.FillByMice(3), numbers(*gapped)).numbers, whole, atol=0.2)
    errors = [
        1 - abs(np.corrcoef(after(step, numbers(*gapped)).numbers[0], source)[0, 1])
        for step in (steps.Ppca(0.3), steps.Pca(0.3))
    ]
    assert errors[0] < errors[1] / 3
    np.testing.assert_allclose(
        np.abs(after(steps.Pca(0.3), numbers(*whole)).numbers.T), np.abs(PCA(1).fit_transform(whole.T))
    )


def test_dbscan_drops_the_rows_that_scikit_learn_calls_noise():
    table = numbers(*np.random.default_rng(0).standard_t(3, (2, 400)), target=range(400), classes=0)
    cases = table.standardised()
    radius = 2 * np.median(np.sort(np.linalg.norm(cases[:, None] - cases, axis=2))[:, 4])
    kept = np.flatnonzero(DBSCAN(radius, min_samples=5).fit(cases).labels_ >= 0)
    assert 300 < len(kept) < 400
    assert after(steps.Dbscan(), table).labels.tolist() == kept.tolist()


@pytest.mark.parametrize(
    ("step", "sizes"),
    [
        (steps.Smote(more=1), [60, 40]),
        (steps.Smote(more=5), [60, 60]),
        (steps.UnderSample(share=0.5), [30, 20]),
        (steps.TomekLinks(), [59, 20]),
        (steps.Abstain(), [60, 19]),
        (steps.FlipLabels(), [61, 19]),
    ],
)
def test_classes_are_balanced_and_a_wrong_label_is_found(step, sizes):
    table = numbers([*np.linspace(0, 1, 60), *np.linspace(2, 3, 19), 0.0501], target=[0] * 60 + [1] * 20)
    assert np.bincount(after(step, table).labels.astype(int)).tolist() == sizes


def texts(target=None, **columns):
    rows = len(next(iter(columns.values())))
    words = {name: Words.read(cells) for name, cells in columns.items()}
    return Dataset(
        names=[], numbers=np.empty((0, rows)), measurements=0, texts=words, times=None, target=target, classes=2
    )


@pytest.mark.parametrize(
    ("step", "given", "expected"),
    [
        (
            steps.CorrectTypos(),
            ["sunny"] * 20 + ["cloudy"] * 20 + ["sumny", "clody", "snow"],
            ["sunny", "cloudy", "snow"],
        ),
        (
            steps.CorrectTypos(),
            ["probe-1"] * 40 + ["prxbe-1", "probe-x", "probe-2", "probe-11"],
            ["probe-1", "probe-1", "probe-2", "probe-11"],
        ),
        (
            steps.CorrectTypos(),
            ["anna"] * 9 + ["anne", "hanna", "bert", "carl", "dora"],
            ["anne", "hanna", "bert", "carl", "dora"],
        ),
        (steps.FixType(), ["12"] * 20 + ["13.5", "n/a"], ["13.5", None]),
        (steps.FixType(), ["12"] * 40 + [".5", "1e-3"], [".5", "1e-3"]),
        (steps.FixLength(0.9), ["abc"] * 20 + ["xyz", "ab"], ["xyz", None]),
        (steps.FixLength(1, (("a", 1, 2),)), ["a", "ab", "abc"], ["a", "ab", None]),
        (steps.LowerCase(), ["New  York", "new york"], ["new york"] * 2),
        (steps.Stem(), ["2 years", "Running"], ["2 year", "run"]),
        (steps.FillMode(), ["b", "a", "a", None], ["a"]),
    ],
)
def test_a_step_for_text_by_hand(step, given, expected):
    assert after(step, texts(a=given)).texts["a"].cells()[-len(expected) :] == expected


def test_a_dependency_repairs_but_does_not_erase_a_rare_state_or_overrule_news():
    sensor = ["a"] * 30 + ["b"] * 30
    site = ["north"] * 29 + [None] + ["south"] * 28 + ["north", "soutx"]
    table = texts(sensor=sensor, site=site, state=["fine"] * 59 + ["alarm"])
    repaired = after(steps.FillByDependency(), table).texts
    assert repaired["site"].cells() == ["north"] * 30 + ["south"] * 28 + ["north", "south"]
    assert repaired["state"].cells()[-1] == "alarm"
    with_a_third_column = texts(sensor=sensor, site=site, serial=[name * 2 for name in sensor])
    assert after(steps.FillByDependency(), with_a_third_column).texts["site"].cells()[-2] == "south"
    assert after(steps.FillByDependency(overrules=False), with_a_third_column).texts["site"].cells()[-2:] == [
        "north",
        "south",
    ]
    assert after(steps.FillByDependency(declared=(("sensor", "site"),)), table).texts["site"].cells()[-2] == "south"


def test_swapped_cells_go_back():
    table = after(steps.SwapValues(), texts(colour=["red"] * 5 + ["cat", "cat"], pet=["cat"] * 5 + ["red", "cat"]))
    assert [column.cells()[-2:] for column in table.texts.values()] == [["red", "cat"], ["cat", "cat"]]


def test_words_are_encoded_and_evidence_does_not_leak_a_rows_own_label():
    table = texts(np.array([1.0, 1, 0, 0, 1]), a=["x", "x", "y", None, "x"])
    one_hot = after(steps.EncodeOneHot(least=2), table)
    assert dict(zip(one_hot.names, one_hot.numbers.tolist(), strict=True)) == {
        "a=x": [1, 1, 0, 0, 1],
        "a=(empty)": [0, 0, 0, 1, 0],
        "a=(other)": [0, 0, 1, 0, 0],
    }
    np.testing.assert_allclose(np.exp(after(steps.EncodeFrequency(levels=1), table).numbers[0]), [3, 3, 1, 1, 3])
    labels = np.random.default_rng(0).integers(0, 2, 500) * 1.0
    table = texts(
        labels, unique=list(map(str, range(500))), telling=[f"{label}{n % 30}" for n, label in enumerate(labels)]
    )
    noise, signal = after(steps.WeightOfEvidence(), table).numbers
    assert not noise.any()
    assert np.corrcoef(signal, labels)[0, 1] > 0.9


def test_a_date_becomes_its_place_in_the_day():
    rows = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=12, freq="6h"), "y": [0, 1] * 6})
    features = cleanlane.fit_pipeline([steps.EncodeDate()], rows, "y").rows
    np.testing.assert_allclose(features["time of day sine"][:4], [0, 1, 0, -1], atol=1e-6)


def test_a_cell_is_swapped_only_once_so_that_no_word_is_lost():
    table = after(steps.SwapValues(), texts(a=["x", "y"] * 5 + ["p"], b=["p"] * 10 + ["x"], c=["p"] * 10 + ["y"]))
    assert [table.texts[name].cells()[-1] for name in "abc"] == ["x", "p", "y"]
