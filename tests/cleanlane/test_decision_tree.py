"""Each leaf of "Evolving Gracefully", Figure 6, on the paper's running example; then its eight operators at work."""

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane import steps
from cleanlane.evolution.tree import decide
from cleanlane.steps.scope import Category, Roles
from cleanlane.steps.texts import Words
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
    assert (decide(step, change), decide(step, change).is_robust) == (leaf, is_robust)


def test_the_eight_operators_have_the_categories_of_table_1():
    names = (
        "fill_mean fill_by_dependency drop_duplicates outlier_by_iqr outside_set out_of_range fix_type drop_not_unique"
    )
    assert " ".join(steps.STEPS[name].category for name in names.split()) == "PC MP R PC PC PC SP PC"
    assert all(isinstance(step.category, Category) for step in steps.STEPS.values())


@pytest.fixture(scope="module")
def example():
    """Synthetic readings in the shape of the paper's Figure 2."""
    rng, rows = np.random.default_rng(0), 600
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
    assert (result.rows["Sensor-ID"][:2].tolist(), result.rows.Pollution[2]) == (["936A92", "???"], 32)
    assert result.changes.query("step == 'outside_set'").applied.tolist() == [True, False]
