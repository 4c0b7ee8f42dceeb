"""Test the decision tree that chooses how a cleaning step adapts to a schema change.

The tree is Figure 6 of the paper "Evolving Gracefully". Each of its leaves is tested on the paper's running example,
and then the paper's eight cleaning operators are tested at work.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane import steps
from cleanlane.evolution import operators
from cleanlane.evolution.adaptation import effects
from cleanlane.evolution.tracker import Tracker
from cleanlane.evolution.tree import Leaf, decide
from cleanlane.io.pandas_table import FrameTable
from cleanlane.io.record_table import RecordTable
from cleanlane.steps.scope import Category, Roles
from cleanlane.steps.texts import Words
from cleanlane.workspace.folder import open_workspace
from cleanlane.workspace.versions import Change, Operation
from tests.support import edit_stream

ROLES = Roles(("Pollution", "Temperature"), ("Sensor-ID", "Location"), key=("Location",), time=("Time",))
TEXTS = {"Sensor-ID": Words.read(["936A92", "A92639"] * 5), "Location": Words.read(["countryside", "city"] * 5)}


def operator(step, column=None, state=None):
    return next(one for one in step.operators(ROLES, state) if column in (None, *one.cleans))


DEDUPLICATION = operator(steps.DropDuplicates())
OUTLIERS = operator(steps.OutlierByIqr(), "Temperature")
WRONG_TYPE = operator(steps.FixType(), "Sensor-ID")
MEAN_BY_LOCATION = operator(steps.FillLevel(), "Pollution")
IMPUTATION = operator(steps.FillByMice(), "Pollution")
DEPENDENCY = operator(steps.FillByDependency(), state=steps.FillByDependency().fit(TEXTS))
RENAME = Change(Operation.RENAME, "ID", "Sensor-ID")


def add(column, *informs):
    return Change(Operation.ADD, column, informs=informs)


def delete(column):
    return Change(Operation.DELETE, column)


@pytest.mark.parametrize(
    ("leaf", "is_robust", "step", "change"),
    [
        (1, True, DEDUPLICATION, RENAME),
        (1, True, DEDUPLICATION, delete("Pollution")),
        (2, True, OUTLIERS, RENAME),
        (2, True, OUTLIERS, delete("Location")),
        (3, True, WRONG_TYPE, add("Manufacturer")),
        (3, True, DEPENDENCY, add("Location", "Sensor-ID")),
        (4, True, IMPUTATION, add("Manufacturer")),
        (5, False, IMPUTATION, add("Location", "Pollution")),
        (6, False, WRONG_TYPE, RENAME),
        (6, False, MEAN_BY_LOCATION, Change(Operation.RENAME, "Place", "Location")),
        (7, True, WRONG_TYPE, delete("Sensor-ID")),
        (8, True, DEPENDENCY, delete("Sensor-ID")),
        (8, True, DEPENDENCY, delete("Location")),
        (9, True, MEAN_BY_LOCATION, delete("Pollution")),
        (10, False, MEAN_BY_LOCATION, delete("Location")),
    ],
)
def test_the_papers_examples_reach_the_papers_leaves(leaf, is_robust, step, change):
    assert decide(step, change) == leaf
    assert decide(step, change).is_robust == is_robust


def test_the_eight_operators_have_the_categories_of_table_1():
    expected = {
        "fill_mean": "PC",
        "fill_by_dependency": "MP",
        "drop_duplicates": "R",
        "outlier_by_iqr": "PC",
        "outside_set": "PC",
        "out_of_range": "PC",
        "fix_type": "SP",
        "drop_not_unique": "PC",
    }
    assert {name: steps.STEPS[name].category for name in expected} == expected
    assert all(isinstance(step.category, Category) for step in steps.STEPS.values())


@pytest.fixture(scope="module")
def example():
    """Return synthetic readings of two sensors, with the columns of Figure 2 in the paper "Evolving Gracefully"."""
    rng = np.random.default_rng(0)
    rows = 600
    in_city = np.arange(rows) % 2 == 1
    return pd.DataFrame(
        {
            "Sensor-ID": np.where(in_city, "A92639", "936A92"),
            "Time": pd.date_range("2025-07-02", periods=rows // 2, freq="30min").repeat(2).astype(str),
            "Location": np.where(in_city, "city", "countryside"),
            "Pollution": (np.where(in_city, 84, 32) + rng.normal(0, 1, rows)).round(1),
            "Temperature": (25 + 4 * in_city + rng.normal(0, 0.5, rows)).round(1),
        }
    )


@pytest.fixture
def example_workspace(example, tmp_path):
    cleanlane.tune(example, key="Location", time="Time", budget=0.001).save(tmp_path)
    return tmp_path


def adapted(stream, table, **options):
    """Adapt the stream to the table's columns, with a new schema `Tracker` that saves nothing to disk.

    Return the tracker, the adaptation that it made, and the table as it was prepared for cleaning.
    """
    tracker = Tracker(replace(stream, folder=None))
    return tracker, *tracker.adapt(table, **options)


def is_refit_wanted(stream, batch):
    tracker, adaptation, _ = adapted(stream, FrameTable(batch))
    return tracker.rows_to_refit_on(adaptation.version) > 0


@pytest.mark.parametrize(
    ("leaf", "expected"),
    [
        (1, "nothing"),
        (2, "nothing"),
        (3, "refit"),
        (4, "refit"),
        (5, "refit"),
        (6, "alias"),
        (7, "stop"),
        (8, "stop"),
        (9, "stop"),
        (10, "refit"),
    ],
)
def test_what_is_shown_and_what_is_done_both_follow_the_leaf(stream, frame, monkeypatch, leaf, expected):
    """Check that the decision tree's leaf alone decides what is reported and done about a schema change.

    The test patches the tree to give one fixed leaf for every change. That leaf's action must be taken, and no other.
    """
    monkeypatch.setattr(operators, "decide", lambda operator, change: Leaf(leaf))
    batch = frame[6000:6200]

    _, renamed, _ = adapted(stream, FrameTable(batch.rename(columns={"wind": "wind_speed"})))
    (change,) = renamed.version.changes
    assert list(effects(change, stream)) == [leaf]
    assert (("wind", "wind_speed") in renamed.stream.schema.aliases) == (expected == "alias")

    without_ozone = batch.drop(columns="ozone")
    _, _, prepared = adapted(stream, RecordTable(without_ozone.to_dict("records")), is_gathered=True)
    assert ("ozone" not in prepared.names) == (expected == "stop")

    assert is_refit_wanted(stream, without_ozone) == (expected == "refit")
    assert is_refit_wanted(stream, batch.assign(gust=1.5)) == (expected == "refit")


def test_a_column_that_no_step_cleans_still_follows_a_rename_and_needs_no_refit_when_deleted(example, tmp_path):
    numbered = example.assign(id=np.arange(len(example)))
    cleanlane.tune(numbered, key="Location", time="Time", budget=0.001).save(tmp_path)
    stream = open_workspace(tmp_path).stream()

    _, renamed, _ = adapted(stream, FrameTable(numbered.rename(columns={"id": "id_value"})))
    (change,) = renamed.version.changes
    assert list(effects(change, stream)) == [Leaf.UNAFFECTED]
    assert renamed.renames == {"id_value": "id"}
    assert not is_refit_wanted(stream, example)


def test_without_its_context_an_imputation_falls_back_and_harms_nothing(example, example_workspace):
    batch = example[:40].assign(Pollution=example.Pollution[:40].mask(example.index[:40] == 11))
    cleaner = cleanlane.load(example_workspace)
    assert cleaner.clean(batch, "fast").rows.Pollution[11] == pytest.approx(84, abs=3)
    without = cleaner.clean(batch.drop(columns="Location"), "fast")
    assert without.schema_changes == ['DELETE "Location"']
    assert without.changes.row.tolist() == [11]
    assert 30 < without.rows.Pollution[11] < 86


def test_rows_are_dropped_only_on_request_and_are_then_whole_in_the_log(example, example_workspace):
    batch = example.iloc[[0, 1, 1, 2, 3, 3]].reset_index(drop=True)
    batch.loc[5, "Pollution"] += 0.1
    assert len(cleanlane.load(example_workspace).clean(batch).rows) == 6
    edit_stream(example_workspace, drop_duplicates=True)
    assert cleanlane.load(example_workspace).clean(batch).rows.index.tolist() == [0, 1, 3, 4, 5]
    edit_stream(example_workspace, unique=["Sensor-ID", "Time"])
    result = cleanlane.load(example_workspace).clean(batch.rename(columns={"Sensor-ID": "ID"}))
    assert result.rows.index.tolist() == [0, 1, 3, 4]
    assert result.changes[["row", "step"]].to_numpy().tolist() == [[2, "drop_duplicates"], [5, "drop_not_unique"]]
    assert f'"Pollution":{batch.Pollution[5]}' in result.changes.old[1]
    assert len(cleanlane.load(example_workspace).clean(batch, flag_only=True).rows) == 6
    assert len(cleanlane.load(example_workspace).clean(batch.drop(columns="Time")).rows) == 5


def test_a_value_outside_its_set_is_mended_if_one_is_near_and_flagged_if_not(example, example_workspace):
    edit_stream(
        example_workspace, columns={"Sensor-ID": {"allowed": ["936A92", "A92639"]}, "Pollution": {"allowed": [32, 84]}}
    )
    batch = example[:6].assign(Pollution=[32, 84, 50, 84, 32, 84])
    batch.loc[[0, 1], "Sensor-ID"] = "936a92 ", "???"
    result = cleanlane.load(example_workspace).clean(batch)
    assert result.rows["Sensor-ID"][:2].tolist() == ["936A92", "???"]
    assert result.rows.Pollution[2] == 32
    assert result.changes.query("step == 'outside_set'").applied.tolist() == [True, False]
