"""Test that cleaning changes a value only where the value is proven to be faulty."""

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane.pipeline.evidence.second_opinion import with_second_opinion
from cleanlane.pipeline.trace import UNTOUCHED, Trace
from cleanlane.steps import OutOfRange, UnitSlip
from cleanlane.steps.series import Series, Timeline


@pytest.fixture(params=["fast", "thorough"])
def lane(request):
    return request.param


@pytest.mark.parametrize("size", [4, 8, 16, 60])
def test_a_spike_is_judged_alike_alone_among_many_faults_and_in_a_short_batch(cleaner, frame, lane, size):
    alone = frame[frame.sensor == "station-1"][2000:2300].reset_index(drop=True)
    alone.loc[150, "pressure"] += size
    riddled = alone.copy()
    for place, column in enumerate(["temperature", "humidity", "wind", "no2"]):
        riddled.loc[12 + 7 * place :: 40, column] *= 1000
    batches = alone, riddled, alone[120:180]
    assert len({cleaner.clean(batch, lane, flags=True).rows.pressure_flag[150] for batch in batches}) == 1


def test_a_spike_that_related_columns_share_is_not_changed(cleaner, frame, lane):
    event = frame[frame.sensor == "station-1"][2000:2300].reset_index(drop=True)
    event.loc[150, ["pm25", "pm10", "no2"]] += [150, 180, 150]
    rows = cleaner.clean(event, lane, flags=True).rows
    assert rows[event.columns].equals(event)
    assert rows.pm25_flag[150] == "suspect"


def test_the_peak_of_an_event_that_dies_away_is_not_changed(cleaner, frame, lane):
    event = frame[frame.sensor == "station-1"][2000:2300].reset_index(drop=True)
    event.loc[149:153, "pressure"] += [8, 70, 28, 14, 5]
    assert cleaner.clean(event, lane).rows.pressure.equals(event.pressure)


def test_an_evident_spike_is_repaired_alone(cleaner, frame, lane):
    true = frame[frame.sensor == "station-1"][2000:2300].reset_index(drop=True)
    dirty = true.assign(pressure=true.pressure.mask(true.index == 150, true.pressure + 60))
    assert cleaner.clean(dirty, lane).rows.pressure[150] == pytest.approx(true.pressure[150], abs=2)


def test_a_device_that_is_lifted_out_and_put_back_is_suspect_and_is_not_changed(cleaner, frame, lane):
    lifted = frame[frame.sensor == "station-1"][2000:2300].reset_index(drop=True)
    columns = ["temperature", "pressure", "pm25", "pm10", "no2"]
    lifted.loc[150:154, columns] += [25, 40, 400, 500, 300]
    rows = cleaner.clean(lifted, lane, flags=True).rows
    assert rows[lifted.columns].equals(lifted)
    for column in columns:
        assert rows.index[rows[f"{column}_flag"] == "suspect"].tolist() == list(range(150, 156))


def test_columns_that_leap_together_and_stay_are_no_disturbance(cleaner, frame, lane):
    moved = frame[frame.sensor == "station-1"][2000:2300].reset_index(drop=True)
    moved.loc[150:, ["temperature", "pressure", "pm25", "pm10", "no2"]] += [25, 40, 400, 500, 300]
    assert "disturbance" not in set(cleaner.clean(moved, lane).changes.step)


def walk(seconds, seed):
    """Return a synthetic trajectory: a walk at 1.5 m/s round a circle that is 600 m across.

    The table has one row a second, with the position `x`, `y` in metres.
    """
    rng, angle = np.random.default_rng(seed), np.arange(seconds) * 1.5 / 300
    x, y = (300 * wave(angle) + rng.normal(0, 0.1, seconds) for wave in (np.cos, np.sin))
    return pd.DataFrame({"time": np.arange(seconds), "x": x.round(2), "y": y.round(2)})


def test_a_track_is_held_to_its_speed_though_its_errors_are_a_twentieth_of_its_sigma(lane):
    cleaner, true = cleanlane.tune(walk(4000, 0), time="time", budget=0.001), walk(1000, 1)
    dirty = true.copy()
    dirty.loc[200:208, "y"] += 10
    dirty.loc[500:503, "x"] += [14, 9, 5, 2]
    dirty.loc[800:, "x"] += 40  # it does not come back, so it is a real move
    rows = cleaner.clean(dirty, lane).rows
    assert (rows - true)[:800].abs().max(axis=None) < 1
    assert rows[800:].equals(dirty[800:])
    assert rows.x[190:220].equals(dirty.x[190:220]), "the column that was on the path is left alone"


def test_a_total_that_dips_and_comes_back_is_repaired_and_a_reset_is_kept(frame, lane):
    one = frame[frame.sensor == "station-1"].reset_index(drop=True)
    true = one.assign(total=5000 + np.random.default_rng(0).integers(1, 6, len(one)).cumsum())
    cleaner, batch = cleanlane.tune(true[:2000], budget=0.001), true[2000:2300].reset_index(drop=True)
    batch.loc[200:, "total"] -= batch.total[200]
    dirty = batch.assign(total=batch.total.mask(batch.index.isin([50, 51, 52, 60]), 0))
    result = cleaner.clean(dirty, lane)
    assert result.changes.query("column == 'total'").row.tolist() == [50, 51, 52, 60]
    assert (result.rows.total - batch.total).abs().max() <= 4


def test_a_sensor_that_was_calm_in_the_sample_may_move_as_much_as_the_others(frame, lane):
    is_calm = frame.sensor == "station-1"
    level = frame.pressure.median()
    calmed = frame.pressure.mask(is_calm, level + (frame.pressure - level) / 50).round(2)
    cleaner = cleanlane.tune(frame.assign(pressure=calmed)[:6000], budget=0.001)
    later = frame[is_calm][2000:2300].reset_index(drop=True).assign(pressure=calmed[is_calm][2000:2300].to_numpy())
    later.loc[150, "pressure"] += 1.5  # a usual step of the others
    assert cleaner.clean(later, lane).rows.pressure.equals(later.pressure)


def by_unit_slip(sample, values):
    def series(line):
        return Series(np.array([line], float), Timeline.of_sorted(None, np.zeros(len(line), int), [""], None))

    step = UnitSlip(k=0.5, tolerance=1.3)
    return step.apply(series(values), step.fit(series(sample)))[0].tolist()


def test_a_good_run_beside_spikes_is_no_slip_of_unit():
    sample = np.round(45 + 35 * np.sin(np.arange(2000) / 3), 1)
    between = [81, 85.3, 845, 84.4, 83.8, 82.5, 76.2, 74.9, 81.2, 815, 84.1, 83.9]
    assert by_unit_slip(sample, between)[3:9] == between[3:9]
    after = [11.5, 12.1, 11.2, 119, 68.5, 61.2, 54.3, 45.5, 38.7, 41.2]
    assert by_unit_slip(sample, after)[4:] == after[4:]


def test_a_cell_that_one_pipeline_only_doubts_is_settled_by_another_that_is_sure():
    timeline = Timeline.of_sorted(None, np.zeros(6, dtype=np.int64), [""], None)
    sample = Series(np.array([[1.0, 2, 3, 2, 1, 2]]), timeline)
    dirty = sample.with_values(np.array([[1.0, -100, 3, 2, 100, 2]]))
    sure = Trace.of([(OutOfRange(), OutOfRange().fit(sample))], dirty, ())
    doubts_only_the_first = sure.with_suspects(np.array([1, 4])).without_doubts_of(np.array([4]))
    np.testing.assert_equal(with_second_opinion(doubts_only_the_first, sure).values, [[1, np.nan, 3, 2, 100, 2]])


@pytest.mark.parametrize(("reason", "stays_suspect"), [("spike", True), ("erratic", False), ("offset", False)])
def test_an_unproven_run_needs_both_lanes_to_doubt_it_and_a_spike_needs_one(reason, stays_suspect):
    timeline = Timeline.of_sorted(None, np.zeros(6, dtype=np.int64), [""], None)
    silent = Trace.of([], Series(np.array([[1.0, 2, 9, 2, 1, 2]]), timeline), ())
    doubting = silent.with_cells_doubted(np.array([2]), ("a_step", reason))
    assert (with_second_opinion(doubting, silent).found_by[0, 2] != UNTOUCHED) == stays_suspect
    assert with_second_opinion(doubting, doubting).found_by[0, 2] != UNTOUCHED
    assert with_second_opinion(silent, doubting).found_by[0, 2] != UNTOUCHED


@pytest.fixture(scope="module")
def slow_signal():
    """Return a slow wave on a drifting level, rounded to two decimals, and a cleaner that was tuned on it."""
    rng = np.random.default_rng(0)
    values = 8.6 + 0.25 * np.sin(2 * np.pi * np.arange(4000) / 96) + rng.normal(0, 0.004, 4000).cumsum()
    readings = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=4000, freq="15min"), "level": values.round(2)})
    return readings, cleanlane.tune(readings, budget=0.001)


@pytest.mark.parametrize("rows", [80, 200], ids=["the batch ends within the run", "it ends after the run"])
def test_a_slow_signal_that_rests_where_it_turns_is_not_changed(slow_signal, lane, rows):
    readings, cleaner = slow_signal
    beyond_the_rest = np.maximum(np.abs(np.arange(200) - 72) - 12, 0)
    turning = readings[:200].assign(level=(8.45 + 0.01 * np.minimum(beyond_the_rest, 30)).round(2))[30:rows][:85]
    assert cleaner.clean(turning, lane).rows.level.tolist() == turning.level.tolist()


def test_a_slow_signal_that_sticks_and_then_catches_up_is_repaired(slow_signal, lane):
    readings, cleaner = slow_signal
    true = readings[:200]
    stuck = true.assign(level=true.level.mask(true.index.isin(range(87, 105)), true.level[86]))
    assert cleaner.clean(stuck, lane).rows.level[104] == pytest.approx(true.level[104], abs=0.05)
