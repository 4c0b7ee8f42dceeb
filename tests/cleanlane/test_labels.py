"""Test verdicts, which are users' statements about a sensor and a period, such as `sound` or `faulty`.

The tests cover what each verdict does to the readings that it covers, what `tune` learns from verdicts, and how wrong
verdicts are handled.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane import InputError
from cleanlane.labels.label import Label, Labels, Verdict
from cleanlane.labels.review import Doubt, least_sure_first, settling_verdict
from cleanlane.labels.rows import LabelRow, entries_of
from cleanlane.workspace.folder import open_workspace
from cleanlane.workspace.labels import add_rows, stored_rows
from tests.support import edit_stream, write_labels

LANES = "fast", "cascade", "thorough"


@pytest.fixture
def batch(frame):
    """Return 25 days of readings of two stations, starting at 2025-03-04T12:00."""
    return frame[6000:8400].query("sensor in ('station-1', 'station-2')").reset_index(drop=True)


def of_station_1(rows, start, end):
    return (rows.sensor == "station-1") & rows.time.between(start, end)


def cleaned(workspace, batch, lane="thorough"):
    return cleanlane.load(workspace).clean(batch, lane, flags=True)


@pytest.mark.parametrize("lane", LANES)
@pytest.mark.parametrize(("verdict", "fault"), [("faulty", "labelled"), ("maintenance", "maintenance")])
def test_a_rejected_period_is_emptied_and_nothing_is_invented_for_it(own_workspace, batch, lane, verdict, fault):
    before = cleaned(own_workspace, batch, lane).rows
    write_labels(own_workspace, f"station-1,no2,2025-03-10T03:00,2025-03-10T06:00,{verdict},a loose tube")
    result = cleaned(own_workspace, batch, lane)
    is_covered = of_station_1(batch, "2025-03-10T03", "2025-03-10T06:00:00")
    assert result.rows.no2[is_covered].isna().tolist() == [True] * 4
    assert set(result.rows.no2_flag[is_covered]) == {"bad"}
    pd.testing.assert_frame_equal(result.rows[~is_covered], before[~is_covered])
    log = result.changes.query("step == 'label'")
    assert log.old.tolist() == batch.no2[is_covered].tolist()
    assert set(log.fault) == {fault}
    assert log.reason.str.endswith("a loose tube").all()
    assert (fault in set(result.health.fault)) <= (verdict == "faulty")


@pytest.mark.parametrize("lane", LANES)
def test_sound_rejects_a_repair_and_an_alarm(own_workspace, batch, lane):
    spike = batch.index[of_station_1(batch, "2025-03-06T00", "2025-03-06T01")][0]
    is_flat = of_station_1(batch, "2025-03-10", "2025-03-20")
    batch.loc[spike, "pressure"] = 1400
    batch.loc[is_flat, "pm25"] = 21.7
    doubted = cleaned(own_workspace, batch, lane)
    assert (doubted.rows.pressure_flag[spike], doubted.health.fault[0]) == ("repaired", "frozen")

    write_labels(
        own_workspace, "station-1,pressure,2025-03-06,2025-03-06,sound", "station-1,pm25,2025-03-09,2025-03-20,Sound"
    )
    result = cleaned(own_workspace, batch, lane)
    assert (result.rows.pressure[spike], result.rows.pressure_flag[spike]) == (1400, "good")
    assert set(result.rows.pm25_flag[is_flat]) == {"good"}
    assert "frozen" not in set(result.health.fault)


def test_after_a_recalibration_the_new_level_is_no_fault_but_a_later_one_is(own_workspace, batch):
    is_later = of_station_1(batch, "2025-03-10", "2026")
    batch.loc[is_later, "pressure"] += 60
    assert (cleaned(own_workspace, batch).rows.pressure_flag[is_later] != "good").mean() > 0.3
    write_labels(own_workspace, "station-1,pressure,2025-03-10T00:00,,recalibrated")
    rows = cleaned(own_workspace, batch).rows
    assert set(rows.pressure_flag[is_later]) == {"good"}

    batch.loc[of_station_1(batch, "2025-03-20", "2026"), "pressure"] += 90
    assert cleaned(own_workspace, batch).health.start.str[:10].tolist() == ["2025-03-20"]


def test_a_drift_is_taken_out_between_its_two_offsets(own_workspace, batch):
    true = batch.ozone.copy()
    is_covered = of_station_1(batch, "2025-03-10", "2025-03-20T00:00:00")
    batch.loc[is_covered, "ozone"] = (true[is_covered] + np.linspace(1, 7, is_covered.sum())).round(1)
    write_labels(own_workspace, "station-1,ozone,2025-03-10T00:00,2025-03-20T00:00,drift,,-1,-7")
    rows = cleaned(own_workspace, batch).rows
    assert rows.ozone.to_numpy() == pytest.approx(true.to_numpy(), abs=0.101)
    assert set(rows.ozone_flag[is_covered]) == {"repaired"}


def test_with_flag_only_a_verdict_changes_no_value(own_workspace, batch):
    write_labels(
        own_workspace, "station-1,,2025-03-10,2025-03-11,faulty", "station-2,no2,2025-03-10,2025-03-20,drift,,0,5"
    )
    result = cleanlane.load(own_workspace).clean(batch, flag_only=True)
    pd.testing.assert_frame_equal(result.rows, batch)
    assert set(result.changes.flag) == {"bad", "suspect"}


def test_a_rejected_reading_is_not_read_again_as_a_signed_number(tmp_path):
    celsius = (60 * np.sin(np.arange(2000) / 40)).round() % 65536
    table = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=2000, freq="min"), "raw": celsius})
    cleanlane.tune(table, budget=0.001).save(tmp_path)
    assert cleaned(tmp_path, table, "fast").rows.raw[180:183].tolist() == (celsius[180:183] - 65536).tolist()
    write_labels(tmp_path, ",raw,2025-01-01T03:00,2025-01-01T03:02,faulty")
    assert cleaned(tmp_path, table, "fast").rows.raw[180:183].isna().all()


def test_a_verdict_without_an_offset_is_in_the_streams_time_zone(own_workspace, batch):
    edit_stream(own_workspace, timezone="Asia/Tokyo")
    write_labels(own_workspace, "station-1,no2,2025-03-10T09:00,2025-03-10T00:00Z,faulty")
    assert batch.time[cleaned(own_workspace, batch).rows.no2.isna()].tolist() == ["2025-03-10T09:00:00"]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("station-1,no3,2025-03-10,,faulty", 'row 2: "no3" is no column of numbers. Did you mean "no2"'),
        ("station-1,no2,2025-03-10,,fualty", 'row 2: "fualty" is no verdict. Did you mean "faulty"'),
        ("station-1,no2,yesterday,,faulty", "row 2: .*yesterday"),
        ("station-1,no2,2025-03-10,2025-03-01,faulty", "row 2: it ends at .* before its start"),
        ("station-1,,2025-03-02,2025-03-09,faulty", 'row 2 says "faulty" of a time for which .*row 1 says "sound"'),
        (",wind,,,maintenance", 'row 1 says "sound" of a time for which .*row 2 says "maintenance"'),
        ("station-1,no2,2025-03-10,,drift,,0,1", "row 2: a drift needs"),
        ("station-1,no2,2025-03-10,2025-03-11,drift,,0,much", 'row 2: end_offset cannot be "much"'),
        ("station-1,no2,,,recalibrated", "row 2: a recalibration has no start"),
    ],
)
def test_a_wrong_row_is_named(own_workspace, row, said):
    write_labels(own_workspace, "station-1,wind,2025-03-01,2025-03-05,sound", row)
    with pytest.raises(InputError, match=f"labels.csv, {said}"):
        cleanlane.load(own_workspace)


def test_a_note_stays_text_and_a_users_own_columns_stay(own_workspace):
    (own_workspace / "labels.csv").write_text(
        "Key;Column;Start;End;Verdict;who\r\nstation-1;no2;2025-03-01;;faulty;me\r\n"
    )
    add_rows(open_workspace(own_workspace), [LabelRow(key="station-2", verdict="sound", note='=1+1, "x"')])
    assert "'=1+1" in (own_workspace / "labels.csv").read_text()
    first, second = stored_rows(own_workspace)
    assert (first.others, second.note) == ((("who", "me"),), '=1+1, "x"')


def test_tune_refuses_a_verdict_on_a_sensor_that_the_sample_lacks(frame):
    labels = pd.DataFrame({"key": ["station-1", "staton-2"], "column": "", "start": "", "end": "", "verdict": "sound"})
    with pytest.raises(InputError, match=r'row 2: no sensor "staton-2" is known. Did you mean "station-2"'):
        cleanlane.tune(frame[:1000], labels=labels, budget=0.001)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda rows: rows.assign(pm25=(rows.pm25 > 30).astype(int)), 'row 15 has 0 in "pm25".* only flags'),
        (lambda rows: rows[::-1], "row 1 has another sensor or time"),
        (lambda rows: rows.assign(pm25="ok"), 'row 1 has text in "pm25"'),
        (lambda rows: rows[1:], "999 rows and the sample 1,000"),
    ],
)
def test_a_truth_that_is_none_is_refused(frame, spoil, said):
    with pytest.raises(InputError, match=said):
        cleanlane.tune(frame[:1000], truth=spoil(frame[:1000]), budget=0.001)


def test_an_alarm_that_was_called_sound_twice_is_held_back_for_another_sensor_but_not_for_ever(frame):
    def with_rests(rows, sensor, *periods):
        rows = rows.copy()
        for start, end in periods:
            rows.loc[(rows.sensor == sensor) & rows.time.between(start, end), "wind"] = 2.5
        return rows

    calms = ("2025-01-10", "2025-01-14"), ("2025-02-10", "2025-02-14")
    sample = with_rests(frame[:6000], "station-1", *calms)
    labels = pd.DataFrame(calms, columns=["start", "end"]).assign(key="station-1", column="wind", verdict="sound")
    later = with_rests(frame[6000:12000], "station-3", ("2025-03-10", "2025-03-14"), ("2025-04-01", "2025-04-25"))

    def alarms(**options):
        return cleanlane.tune(sample, budget=0.001, **options).clean(later).health.end.str[:7].tolist()

    assert alarms() == ["2025-03", "2025-04"]
    assert alarms(labels=labels) == ["2025-04"]


def test_the_least_sure_episodes_come_first_and_of_many_kinds():
    drifts = [Doubt("s", "a", "x", 0, length, "suspect", "drift") for length in (10, 30, 20)]
    noisy = Doubt("s", "a", "x", 0, 5, "suspect", "noisy")
    frozen = Doubt("s", "a", "x", 0, 1000, "bad", "frozen")
    assert least_sure_first([frozen, noisy, *drifts]) == [drifts[1], drifts[2], noisy, drifts[0], frozen]
    labels = Labels([Label(Verdict.SOUND, "a", None, 2, 12), Label(Verdict.FAULTY, "b")])
    assert [settling_verdict(episode, labels) for episode in drifts] == ["sound", None, "sound"]
    assert settling_verdict(Doubt("s", "a", "x", 2, 1000, "suspect", "drift"), labels) == "sound", "it has grown since"


def test_an_offset_may_have_a_decimal_comma_unless_it_could_mark_thousands(stream):
    row = LabelRow(key="a", column="no2", start="2025-01-01", end="2025-02-01", verdict="drift", end_offset="-0,125")
    assert entries_of([row], stream.schema)[0].label.end_offset == -0.125
    with pytest.raises(InputError, match='cannot be "1,250"'):
        entries_of([replace(row, end_offset="1,250")], stream.schema)
