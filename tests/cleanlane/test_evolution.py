"""Test how schema changes are detected, how a stream adapts to them, and how its schema versions are kept."""

from collections import Counter, namedtuple
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cleanlane
from benchmarks.renames import judge, trials
from cleanlane.errors import ForeignError, InputError, WorkspaceError
from cleanlane.evolution import decisions
from cleanlane.evolution.names import CONTAINED, SAME, likeness
from cleanlane.evolution.tracker import Tracker
from cleanlane.io.pandas_table import FrameTable
from cleanlane.io.record_table import RecordTable
from cleanlane.pipeline.changelog.records import log_records
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.pipeline.output.cleaned_table import cleaned_table
from cleanlane.tuning.refit import refit_version
from cleanlane.workspace.folder import open_workspace
from tests.support import edit_stream

Cleaned = namedtuple("Cleaned", "rows log")


@pytest.fixture(scope="module")
def later(frame):
    return frame[6000:].reset_index(drop=True)


@pytest.fixture(scope="module")
def batch(later):
    """Return a batch of 400 rows, with one gap and one spike in each of the columns `temperature` and `pm25`."""
    batch = later[:400].copy()
    batch.loc[101, ["temperature", "pm25"]] = np.nan
    batch.loc[202, ["temperature", "pm25"]] = 900
    return batch


def tracker_of(workspace):
    return Tracker(open_workspace(workspace).stream())


def clean(tracker, table, lane="fast", **options):
    adaptation, table = tracker.adapt(table if hasattr(table, "names") else FrameTable(table), **options)
    schema = adaptation.stream.schema
    changes = clean_batch(adaptation.stream.lane(lane), table, schema.read(table), schema)
    return Cleaned(rows=cleaned_table(table, changes, schema), log=log_records(changes, table, schema))


def changes_of(tracker):
    return [[str(change) for change in version.changes] for version in tracker.store.history.versions[1:]]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Province/State", "Province_State", SAME),
        ("Longitude", "Long_", SAME),
        ("temperature", "Temp (°C)", SAME),
        ("YY", "YYYY", SAME),
        ("wind", "windSpeed", CONTAINED),
        ("NO2", "SO2", 0),
        ("PM1", "PM10", 0),
    ],
)
def test_names_are_alike_by_their_words_and_not_by_their_letters(old, new, expected):
    assert likeness(old, new) == expected


@pytest.mark.parametrize("lane", ["fast", "thorough"])
def test_renamed_and_reordered_columns_get_the_same_repairs_under_their_new_names(cleaner, batch, lane):
    names = {name: f"c{number}" for number, name in enumerate(batch.columns)}
    result = cleaner.clean(batch.rename(columns=names).iloc[:, ::-1], lane)
    pd.testing.assert_frame_equal(result.rows, cleaner.clean(batch, lane).rows.rename(columns=names).iloc[:, ::-1])
    assert set(result.changes.column) >= {"c2", "c6"}


def test_a_setting_gives_columns_the_workspaces_names(own_workspace, cleaner, batch):
    edit_stream(own_workspace, names="workspace")
    sent = batch.rename(columns={"pm25": "fine_dust", "sensor": "id"})
    pd.testing.assert_frame_equal(cleanlane.load(own_workspace).clean(sent).rows, cleaner.clean(batch).rows)
    nested = [{"air": {"pm_25": row.pop("pm25")}, **row} for row in batch[:60].to_dict("records")]
    assert clean(tracker_of(own_workspace), RecordTable(nested)).rows.to_records() == batch[:60].to_dict("records")


@pytest.mark.parametrize(
    ("name", "old", "convert"),
    [
        ("temp_f", "temperature", lambda x: (1.8 * x + 32).round(1)),
        ("temp", "temperature", lambda x: x + 273.15),
        ("q7", "pressure", lambda x: (x / 10).round(2)),
        ("wind_speed", "wind", lambda x: (3.6 * x).round(1)),
    ],
)
def test_a_rename_with_a_new_unit_is_not_repaired_into_the_old(cleaner, batch, name, old, convert):
    sent = batch.assign(**{name: convert(batch[old])}).drop(columns=old)
    result = cleaner.clean(sent)
    assert result.schema_changes == [f'RENAME "{old}" to "{name}" with a change of unit']
    pd.testing.assert_series_equal(result.rows[name], sent[name])


def test_nine_renames_in_ten_are_found_and_hardly_any_is_wrong(stream, later):
    total = sum((judge(stream, trial) for trial in trials(later, 4, 500, np.random.default_rng(0))), Counter())
    assert total["found"] >= 0.9 * total["renames"] > 60
    assert total["wrong"] <= 0.02 * total["found"]


def test_a_doubtful_rename_passes_through_until_the_user_settles_it(own_workspace, batch):
    twins = batch.assign(a=batch.pm25, b=(batch.pm25 + 0.1).round(1)).drop(columns="pm25")
    tracker = tracker_of(own_workspace)
    assert clean(tracker, twins).rows.frame[["a", "b"]].equals(twins[["a", "b"]])
    assert [change.old for change in decisions.questions(tracker.store.history)] == ["pm25"]
    with pytest.raises(InputError, match="cannot stand for"):
        decisions.confirm(tracker.store.history, "a", "ozone")

    tracker_of(own_workspace).store.change(lambda history: decisions.confirm(history, "b", "pm25"))
    tracker.refresh()
    rows = clean(tracker, twins).rows.frame
    assert rows.a[202] == 900
    assert rows.b[202] < 100
    assert decisions.questions(tracker.store.history) == []

    for undo in (decisions.roll_back, lambda history: decisions.reject(decisions.restore(history), "b")):
        tracker.store.change(undo)
        tracker.refresh()
        assert clean(tracker, twins).rows.frame.b[202] == 900.1
    assert sorted(changes_of(tracker)[0]) == ['ADD "a"', 'ADD "b"', 'DELETE "pm25"']


def test_an_omitted_field_is_missing_until_it_has_been_so_for_long(own_workspace, later):
    tracker = tracker_of(own_workspace)
    readings = later[:300].drop(columns="ozone").to_dict("records")
    for reading in (*readings[:150], later.iloc[150].to_dict(), *readings[151:]):
        tracker.adapt(RecordTable([reading]), is_gathered=True)
    assert changes_of(tracker) == []
    for reading in readings[:60]:
        tracker.adapt(RecordTable([reading]), is_gathered=True)
    assert changes_of(tracker) == [['DELETE "ozone"']]


def test_a_rename_that_one_reading_cannot_prove_is_settled_by_those_that_follow(own_workspace, later):
    tracker = tracker_of(own_workspace)
    first, *rest = later[:300].rename(columns={"humidity": "v4"}).to_dict("records")
    assert "humidity" not in clean(tracker, RecordTable([first]), is_gathered=True).rows.to_records()[0]
    assert changes_of(tracker) == [['RENAME "humidity" to "v4" (doubtful)']]
    for reading in rest:
        tracker.adapt(RecordTable([reading]), is_gathered=True)
    assert changes_of(tracker) == [['RENAME "humidity" to "v4"']]


def test_old_and_new_firmware_share_one_batch_and_each_row_keeps_its_own_names(own_workspace, cleaner, batch):
    def with_new_names(row):
        new_names = {"temperature": "temp", "sensor": "device"}
        return {new_names.get(name, name): value for name, value in row.items()}

    def as_sent(frame):
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
        return [with_new_names(row) if row["sensor"] == "station-3" else row for row in rows]

    rows, log = clean(tracker_of(own_workspace), RecordTable(as_sent(batch)))
    assert rows.to_records() == as_sent(cleaner.clean(batch, "fast").rows)
    assert {(101, "temperature"), (202, "temp")} <= {(change["row"], change["column"]) for change in log}


def test_a_batch_of_another_stream_is_refused_and_changes_no_version(own_workspace, later):
    rng = np.random.default_rng(0)
    tracker = tracker_of(own_workspace)
    foreign = pd.DataFrame({"price": rng.gamma(2, 900, 300).round(2), "units": rng.integers(9, size=300), "shop": "x"})
    for other in (foreign, foreign.assign(time=later.time[:300]), later[["time", "sensor"]]):
        with pytest.raises(ForeignError, match="none of this stream's measurements"):
            tracker.adapt(FrameTable(other))
    with pytest.raises(InputError, match="is not a time"):
        tracker.adapt(FrameTable(later[:9].assign(time="soon", extra=1)))
    assert changes_of(tracker_of(own_workspace)) == []


def test_versions_are_stored_and_bounded_and_one_in_use_outlasts_the_rest(own_workspace, batch):
    edit_stream(own_workspace, max_versions=4)
    tracker = tracker_of(own_workspace)
    firmware = batch.rename(columns={"wind": "wind_speed"})
    for number in range(12):
        assert tracker.adapt(FrameTable(firmware))[0].version.number == 2
        tracker.adapt(FrameTable(firmware[:5]))
        tracker.adapt(FrameTable(batch[:5].assign(**{f"note {number}": "text" * number}).drop(columns="no2")))
    again = tracker_of(own_workspace)
    assert [version.number for version in again.store.history.versions] == [1, 2, 13, 14]
    assert again.adapt(FrameTable(firmware[:1]))[0].version.number == 2

    next(own_workspace.glob("streams/*/versions.json")).write_text("{")
    with pytest.raises(WorkspaceError, match=r"versions\.json is damaged.*delete it"):
        cleanlane.load(own_workspace)


def test_a_refit_cleans_a_new_column_and_uses_it_only_where_it_helps(own_workspace, later):
    rng = np.random.default_rng(0)
    rows = later[:4000].assign(gust=(1.4 * later.wind[:4000]).round(2), hum=rng.normal(230, 1, 4000).round(1))
    tracker = tracker_of(own_workspace)
    adaptation, _ = tracker.adapt(FrameTable(rows))
    done = refit_version(tracker.store, adaptation.version, FrameTable(rows[:3000]), seconds=0.001)
    assert "wind" in done.improved and "pressure" not in done.improved

    edit_stream(own_workspace, columns={"hum": {"min": 200}})
    batch = rows[3000:3400].reset_index(drop=True)
    batch.loc[100:180, "wind"] = np.nan
    batch.loc[7, "hum"] = 199
    after = cleanlane.load(own_workspace).clean(batch).rows
    assert after.hum[7] == pytest.approx(230, abs=3)
    assert np.abs(after.wind - rows.wind[3000:3400].to_numpy()).max() < 0.35


def next_schema(earlier, change, number):
    """Return the last of the `earlier` batches, with one schema change applied to it.

    `change` is "add", "delete", "rename" or "shuffle". Any other value returns one of the earlier batches as it was.
    `number` picks the column, and any other detail of the change.
    """
    now = earlier[-1]
    column = now.columns[number % len(now.columns)]
    new_name = f"n{len(earlier)}"
    if change == "add":
        contents = [number * 0.5, "word", None, now[column]]
        return now.assign(**{new_name: contents[number % len(contents)]})
    if change == "delete":
        return now.drop(columns=column)
    if change == "rename":
        return now.rename(columns={column: new_name})
    if change == "shuffle":
        return now.sample(frac=1, axis=1, random_state=number)
    return earlier[number % len(earlier)]


CHANGES = st.tuples(st.sampled_from(["add", "delete", "rename", "shuffle", "back"]), st.integers(0, 99))


@given(st.lists(CHANGES, max_size=7), st.data())
@settings(max_examples=25)
def test_no_sequence_of_changes_loses_a_row_or_a_column(stream, batch, changes, data):
    tracker = Tracker(replace(stream, folder=None))
    schemas = [batch]
    for change, number in changes:
        schemas.append(next_schema(schemas, change, number))
        sent = schemas[-1][: data.draw(st.sampled_from([1, 30, 400]))]
        table = RecordTable(sent.to_dict("records")) if data.draw(st.booleans()) else FrameTable(sent)
        rows, log = clean(tracker, table, data.draw(st.sampled_from(["fast", "thorough"])))
        assert len(rows) == len(sent)
        assert rows.names == list(sent.columns)
        expected = sent.astype(object)
        for entry in log:
            expected.loc[entry["row"], entry["column"]] = entry["new"]
        assert pd.DataFrame(rows.to_records()).fillna(-1).equals(pd.DataFrame(expected.to_dict("records")).fillna(-1))
