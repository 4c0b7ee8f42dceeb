"""Test the two ways in which a lane (a cleaning pipeline) has rows cleaned a second time.

A row is redone when it breaks a check that the user wrote, or when the `cascade` lane finds it doubtful.
"""

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane.errors import WorkspaceError
from cleanlane.io.formats import read_body
from cleanlane.io.pandas_table import FrameTable
from cleanlane.pipeline.changelog.records import log_records
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.pipeline.preparing import arrange
from cleanlane.schema.checks import Check, Row
from tests.support import edit_stream

nan = np.nan


@pytest.mark.parametrize(
    ("rule", "broken"),
    [
        ("a <= PM2.5", [False, True, False, False]),
        ("0 < a < 3", [False, True, False, False]),
        ("abs(a - `PM2.5`) * 2 >= -(-2)", [False, False, False, True]),
        ("a + 0.2 == PM2.5", [True, True, False, False]),
        ("1 + 2 * a != 7", [False, True, False, False]),
        ("'PM2.5' / (a - 1) < 1e3", [True, False, False, False]),
    ],
)
def test_a_rule_is_arithmetic_and_a_gap_breaks_none(rule, broken):
    values = {"a": np.array([1, 3, nan, 0.1]), "PM2.5": np.array([2, 2, 2, 0.3])}
    assert Check(rule).is_broken(Row(values, {}, np.full(4, nan), None)).tolist() == broken


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("pm25 <=", "its end where a number or a column belongs"),
        ("pm25", "where a comparison belongs"),
        ("(pm25 < 3", "a closing bracket"),
        ("pm52 < pm10", 'Did you mean "pm25"'),
        ("sensor < 3", "no column of numbers"),
        ("1 < 2", "names no column"),
        ("__import__('os').system('true') < 1", "where a comparison belongs"),
        ("pm25 ** 9 < 1", "where a number or a column belongs"),
        ("(" * 400 + "pm25", "too long"),
    ],
)
def test_a_malformed_check_is_refused_when_the_workspace_is_loaded(own_workspace, rule, said):
    edit_stream(own_workspace, checks=[rule])
    with pytest.raises(WorkspaceError, match=r"streams\.readings\.checks") as error:
        cleanlane.load(own_workspace)
    assert said in str(error.value)


@pytest.fixture(scope="module")
def batch(frame):
    return frame[6000:6600].reset_index(drop=True)


def test_a_repair_that_breaks_a_check_is_redone_by_the_better_lane(own_workspace, cleaner, batch):
    gapped = batch.assign(pm25=batch.pm25.mask(batch.index.isin(range(100, 260))))
    fast, thorough = (cleaner.clean(gapped, lane).rows for lane in ("fast", "thorough"))
    breaks = fast.pm25 > 0.7 * fast.pm10
    assert breaks[100:260].sum() > 5 > (thorough.pm25 > 0.7 * thorough.pm10)[100:260].sum()

    edit_stream(own_workspace, checks=["pm25 <= 0.7 * pm10"])
    result = cleanlane.load(own_workspace).clean(gapped, "fast")
    pd.testing.assert_frame_equal(result.rows[~breaks], fast[~breaks])
    np.testing.assert_allclose(result.rows.pm25[breaks], thorough.pm25[breaks], atol=0.25)
    flagged = result.changes.query("step == 'check'")
    assert flagged.row.tolist() == np.flatnonzero(result.rows.pm25 > 0.7 * result.rows.pm10 + 1e-9).tolist()
    assert not flagged.applied.any()


def test_a_row_that_still_breaks_a_check_is_dropped_if_the_user_chose_so(own_workspace, batch):
    edit_stream(own_workspace, checks=[{"rule": "temperature < 18", "otherwise": "drop"}, "ozone > 0"])
    cleaner = cleanlane.load(own_workspace)
    result = cleaner.clean(batch.rename(columns={"temperature": "temp"}), "fast")
    assert 0 < len(result.rows) < len(batch)
    assert result.rows.index.tolist() == batch.query("temperature < 18").index.tolist()
    assert set(result.changes.reason) == {"breaks the check temperature < 18"}
    assert (
        len(cleaner.clean(batch, flag_only=True).rows)
        == len(cleaner.clean(batch.drop(columns="temperature")).rows)
        == 600
    )


def test_the_cascade_redoes_a_doubtful_stretch_and_little_else(stream, batch):
    cleaner = cleanlane.Cleaner(stream)
    gapped = batch.assign(pm25=batch.pm25.mask(batch.index.isin(range(100, 180, 4))))
    errors = {lane: (cleaner.clean(gapped, lane).rows.pm25 - batch.pm25).abs().sum() for lane in stream.lanes}
    assert errors["fast"] - errors["cascade"] > 0.9 * (errors["fast"] - errors["thorough"]) > 0
    assert set(cleaner.clean(gapped, "cascade").changes.query("applied").step) == {"fill_by_trees"}
    series = arrange(stream.schema.read(FrameTable(gapped)), 3600)[0]
    assert 20 <= stream.lane("cascade").trace(series).redone < 60


def test_a_batch_that_is_riddled_with_faults_is_redone_whole(stream, batches):
    table = read_body(batches[0].body)
    cascade, thorough = (
        clean_batch(stream.lane(lane), table, stream.schema.read(table), stream.schema)
        for lane in ("cascade", "thorough")
    )
    assert log_records(cascade, table, stream.schema) == log_records(thorough, table, stream.schema) != []


@pytest.fixture
def calm(frame):
    """Return readings of two stations, in alternating rows, for the tests of users' checks.

    The tests put values into these rows that only a user's check objects to, and no cleaning step.
    """
    return frame[6000:6400].query("sensor in ('station-1', 'station-2')").reset_index(drop=True)


def test_a_check_can_look_at_the_key_and_the_reading_before_and_blank_one_cell(own_workspace, calm):
    rule = "abs(pressure - previous(pressure)) / seconds() < 5 / 3600 if key == 'station-2'"
    edit_stream(own_workspace, checks=[{"rule": rule, "otherwise": "blank", "column": "pressure"}])
    calm.loc[[50, 51], "pressure"] += 5.5 + calm.pressure.diff(2).abs().max()
    result = cleanlane.load(own_workspace).clean(calm, "thorough", flags=True)
    blanked = result.changes.query("step == 'check'")
    assert blanked[["row", "column", "flag"]].to_numpy().tolist() == [[51, "pressure", "bad"]]
    assert np.flatnonzero(result.rows[calm.columns].isna().any(axis=1)).tolist() == [51]


def test_a_range_and_a_rate_of_change_can_be_one_sensors_own(own_workspace, calm):
    highest = calm.humidity[::2].max()
    fastest = calm.temperature[1::2].diff().abs().max()
    own = {
        "station-1": {"humidity": {"max": highest - 0.5}},
        "station-2": {"temperature": {"max_rate": (fastest - 0.05) / 3600}},
    }
    edit_stream(own_workspace, sensors=own)
    calm.loc[1::2, "humidity"] += highest - calm.humidity[1::2].max()
    log = cleanlane.load(own_workspace).clean(calm).changes
    assert set(log[["key", "column", "fault", "flag"]].itertuples(index=False)) == {
        ("station-1", "humidity", "out_of_range", "repaired"),
        ("station-2", "temperature", "too_fast", "suspect"),
    }
