"""Test the detection of lasting faults, such as a frozen sensor, on synthetic readings whose truth is known."""

import re
from itertools import cycle, pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cleanlane

FAULT = slice(300, 500)  # of one station's readings


@pytest.fixture(scope="module")
def later(frame):
    return frame[6000:9200].reset_index(drop=True)


def spoiled(batch, column, spoil, sensor="station-2", readings=FAULT):
    """Return a copy of the batch with a fault in one column of one sensor, and the index of the faulty rows.

    `readings` selects among that sensor's rows, and the function `spoil` turns their values into faulty ones.
    """
    rows = batch.index[batch.sensor == sensor][readings]
    dirty = batch.copy()
    dirty.loc[rows, column] = np.round(spoil(batch[column][rows].to_numpy()), 1)
    return dirty, rows


def noise(size):
    return np.random.default_rng(0).normal(0, size, 200)


# For each: the column to spoil, how to spoil it, and the names that the fault may be given.
KINDS = {
    "frozen": ("temperature", lambda true: np.full(200, true[0]), {"frozen"}),
    "frozen with noise": ("temperature", lambda true: true[0] + noise(0.1), {"frozen"}),
    "dead": ("pressure", lambda true: 0 * true, {"dead"}),
    "out of range": ("pressure", lambda true: true + 2000, {"out_of_range"}),
    "offset": ("pressure", lambda true: true + 30, {"offset"}),
    "unit": ("pressure", lambda true: true * 100, {"unit"}),
    "drift": ("temperature", lambda true: true + np.linspace(2, 20, 200), {"drift", "out_of_step"}),
    "noisy": ("pressure", lambda true: true + noise(6), {"noisy"}),
    "intermittent": ("pressure", lambda true: np.where(noise(1) > 0.7, true + 25, true), {"intermittent"}),
    "out of step": ("pm10", lambda true: true[::-1], {"out_of_step", "drift"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_lasting_fault_is_named_and_dated_and_the_other_sensors_stay_good(cleaner, later, kind):
    column, spoil, names = KINDS[kind]
    dirty, rows = spoiled(later, column, spoil)
    result = cleaner.clean(dirty, "fast", flags=True)
    episode = result.health.sort_values("readings").iloc[-1]
    assert (episode.key, episode.column) == ("station-2", column)
    assert episode.fault in names
    assert later.time[rows[0] - 4 * 48] <= episode.start <= episode.found <= later.time[rows[100]]
    assert (result.rows[f"{column}_flag"][rows] != "good").mean() > 0.6
    assert (result.rows[dirty.sensor != "station-2"].filter(like="_flag") == "good").mean(axis=None) > 0.995


def test_a_dead_sensor_is_emptied_and_logged_and_recovers(cleaner, later):
    dirty, rows = spoiled(later, "pressure", lambda true: 0 * true)
    result = cleaner.clean(dirty, flags=True)
    assert result.rows.pressure[rows].isna().all()
    assert set(result.rows.pressure_flag[rows]) == {"bad"}
    assert result.changes.query("column == 'pressure' and old == 0").row.tolist() == rows.tolist()
    assert result.rows.pressure.drop(rows).equals(later.pressure.drop(rows))
    assert result.rows.pressure_flag[rows[-1] + 4] == "good"
    assert not result.health.query("column == 'pressure'").ongoing.any()


@pytest.mark.parametrize("lane", ["fast", "thorough"])
@pytest.mark.parametrize("kind", ["frozen", "dead", "offset", "noisy"])
@pytest.mark.parametrize("after", [70, 150])
def test_old_readings_that_come_again_do_not_end_a_fault(cleaner, later, lane, kind, after):
    column, spoil, _ = KINDS[kind]
    dirty, rows = spoiled(later, column, spoil)
    head, tail, old = dirty[: rows[after]], dirty[rows[after] :], dirty[40:120]
    undisturbed, disturbed = cleaner.feed(), cleaner.feed()
    undisturbed.clean(head, lane)
    disturbed.clean(head, lane)
    again = disturbed.clean(old, lane, flags=True).rows
    assert again[column].equals(old[column])
    assert set(again[f"{column}_flag"][old.sensor == "station-2"]) == {"unchecked"}

    expected, found = (feed.clean(tail, lane, flags=True) for feed in (undisturbed, disturbed))
    assert found.rows[f"{column}_flag"][rows[after:]].equals(expected.rows[f"{column}_flag"][rows[after:]])
    assert len(found.health.query(f"key == 'station-2' and column == '{column}'")) == 1


def test_a_backlog_that_is_sent_between_the_readings_does_not_hide_a_frozen_sensor(cleaner, later):
    dirty, rows = spoiled(later, "temperature", KINDS["frozen"][1])
    backlog = dirty.index[dirty.sensor == "station-2"][:20]
    feed = cleaner.feed()
    feed.clean(dirty[: rows[0]], "fast")
    for start in range(0, 100, 5):
        feed.clean(dirty.loc[[backlog[start // 5]]], "fast")
        result = feed.clean(dirty.loc[rows[start : start + 5]], "fast", flags=True)
    assert set(result.rows.temperature_flag) == {"bad"}


def test_a_dead_reading_that_comes_again_is_still_bad(cleaner, later):
    dirty, rows = spoiled(later, "pressure", lambda true: 0 * true)
    feed = cleaner.feed()
    feed.clean(dirty[: rows[150]])
    assert set(feed.clean(dirty.loc[rows[5:15]], flags=True).rows.pressure_flag) == {"bad"}


def test_a_sound_sensor_whose_clock_was_set_back_is_still_watched(cleaner, later):
    dirty, rows = spoiled(later, "temperature", KINDS["frozen"][1])
    feed = cleaner.feed()
    feed.clean(later[2400:])
    assert set(feed.clean(dirty[:2400], flags=True).rows.temperature_flag[rows[1:]]) == {"bad"}


def test_a_suspect_value_leaves_as_it_came(cleaner, later):
    dirty, rows = spoiled(later, "pressure", lambda true: true + 30)
    result = cleaner.clean(dirty, flags=True)
    assert result.rows.pressure.equals(dirty.pressure)
    logged = result.changes.query("column == 'pressure'")
    assert len(logged) > 190 and set(logged.row) <= set(rows)
    assert set(logged.flag) == {"suspect"}
    assert set(logged.applied) == {False}
    assert logged.new.isna().all()


def test_all_sensors_changing_together_is_weather_and_one_alone_is_a_fault(cleaner, later):
    front = np.clip((later.index - 1200) / 400, 0, 1) * 14
    together = later.assign(pressure=(later.pressure + front).round(1))
    alone = later.assign(pressure=together.pressure.where(later.sensor == "station-2", later.pressure))
    for batch, is_fault in ((together, False), (alone, True)):
        found = cleaner.clean(batch, "fast").health.query("column == 'pressure' and readings > 48")
        assert set(found.key) == ({"station-2"} if is_fault else set())


def test_columns_that_jump_with_a_failing_one_are_suspect(cleaner, later):
    dirty, rows = spoiled(later, "pressure", lambda true: 0 * true + 500)
    for column, shift in (("temperature", 9), ("humidity", -22)):  # as the two usually move together
        dirty, _ = spoiled(dirty, column, lambda true, shift=shift: true + shift)
    flags = cleaner.clean(dirty, "fast", flags=True).rows.loc[rows[10:]]
    assert set(flags.temperature_flag) == set(flags.humidity_flag) == {"suspect"}
    assert (flags.wind_flag == "good").mean() > 0.95


@given(st.lists(st.integers(1, 1999), max_size=12, unique=True), st.sampled_from(list(KINDS)))
@settings(max_examples=15)
def test_the_episodes_are_the_same_in_any_lane_however_the_stream_is_cut(cleaner, later, cuts, kind):
    column, spoil, _ = KINDS[kind]
    dirty, _ = spoiled(later[:2000], column, spoil)
    feed = cleaner.feed()
    bounds = [0, *sorted(cuts), len(dirty)]
    for (start, stop), lane in zip(pairwise(bounds), cycle(["fast", "thorough"])):
        result = feed.clean(dirty[start:stop], lane)
    assert len(result.health)
    pd.testing.assert_frame_equal(result.health, cleaner.clean(dirty, "fast").health)


@pytest.mark.parametrize("rows", [1, 4, 30])
@pytest.mark.parametrize(
    "spoil", [lambda true: np.full(140, true[0]), lambda true: true + 500, lambda true: true * np.nan]
)
def test_nothing_is_filled_past_max_fill_however_small_the_batches(cleaner, later, spoil, rows):
    one = later[later.sensor == "station-2"][:200].reset_index(drop=True)
    dirty, _ = spoiled(one, "pressure", spoil, readings=slice(60, 200))
    feed = cleaner.feed()
    cleaned = [feed.clean(dirty[start : start + rows], "fast", flags=True).rows for start in range(0, 200, rows)]
    flags = pd.concat(cleaned).pressure_flag
    assert "repaired" not in set(flags[60 + 49 :])
    assert set(flags[60 + 53 :]) <= {"bad", "suspect", "missing"}


def test_a_value_that_is_frozen_in_the_sample_is_reported_and_is_no_resting_value(frame, later, tmp_path):
    sample, rows = spoiled(frame[:6000], "temperature", lambda true: np.full(600, 11.1), readings=slice(500, 1100))
    cleaner = cleanlane.tune(sample, budget=0.001)
    cleaner.save(tmp_path)
    report = re.sub("<td [^>]*>", "<td>", (tmp_path / "report-readings.html").read_text())
    assert "</td><td>".join(["station-2", "temperature", "bad", "frozen", sample.time[rows[0]]]) in report
    dirty, rows = spoiled(later, "temperature", lambda true: np.full(200, 11.1), sensor="station-3")
    assert set(cleaner.clean(dirty, "fast", flags=True).rows.temperature_flag[rows[50:]]) == {"bad"}


@pytest.mark.parametrize("lane", ["fast", "thorough"])
def test_the_wild_readings_of_a_loose_contact_do_not_stay_though_the_sample_is_full_of_them(lane):
    rng = np.random.default_rng(0)
    hour = np.arange(4000)
    true = 5 + np.sin(hour / 300) + rng.normal(0, 0.01, 4000)
    is_wild = (hour % 800 >= 500) & (rng.random(4000) < 0.4)
    dirty = pd.DataFrame({"depth": np.where(is_wild, rng.uniform(-100, -20, 4000), true).round(2)})
    rows = cleanlane.tune(dirty, budget=0.001).clean(dirty, lane, flags=True).rows
    depth = rows.depth
    assert (depth[is_wild] < 0).mean() < 0.05 and "good" not in set(rows.depth_flag[is_wild])
    assert (depth == dirty.depth)[~is_wild].mean() > 0.99


def test_a_coarse_sensor_that_flickers_between_two_readings_keeps_both():
    rng = np.random.default_rng(0)
    flow = 32 + (rng.random(3000) < 0.15) + rng.normal(0, 0.001, 3000) - 2 * (np.arange(3000) > 2700)
    readings = pd.DataFrame({"flow": flow.round(4)})
    assert cleanlane.tune(readings[:1000], budget=0.001).clean(readings, "fast").rows.flow.notna().all()


def test_a_sensor_that_was_dead_all_through_the_sample_is_learned_once_it_is_mended(frame, later):
    sample, _ = spoiled(frame[:6000], "pressure", lambda true: 0 * true, readings=slice(None))
    rows = cleanlane.tune(sample, budget=0.001).clean(later, flags=True).rows
    assert rows.pressure.equals(later.pressure)
    assert set(rows.query("sensor == 'station-2'").pressure_flag[:40]) == {"unchecked"}


def test_a_dry_spell_and_a_dark_night_are_no_faults():
    rng = np.random.default_rng(0)
    hour = np.arange(6000)
    sun = np.maximum(np.sin(2 * np.pi * hour / 24), 0) * rng.uniform(400, 900, 6000)
    rain = np.where((rng.random(6000) < 0.05) & (hour < 4000), rng.exponential(2, 6000), 0)
    readings = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=6000, freq="h"), "sun": sun, "rain": rain})
    readings = readings.round({"sun": 0, "rain": 1})
    cleaner = cleanlane.tune(readings[:4000], budget=0.001)
    assert cleaner.clean(readings[4000:]).health.empty
    covered = readings[4000:].assign(sun=0.0)
    assert cleaner.clean(covered).health[["column", "fault"]].to_numpy().tolist() == [["sun", "dead"]]


@pytest.mark.parametrize("lane", ["fast", "thorough"])
def test_sensors_that_differ_a_thousandfold_are_each_judged_by_their_own_scale(frame, later, lane):
    def fleet(batch):
        gain = batch.sensor.map({"station-1": 0.001, "station-2": 1, "station-3": 1, "station-4": 1000})
        return batch[["time", "sensor"]].assign(level=(batch.pressure - 900) * gain)

    cleaner = cleanlane.tune(fleet(frame[:6000]), budget=0.001)
    true = fleet(later)
    dirty = true.assign(level=true.level.mask(true.index.isin(range(1000, 1004)), true.level * 1.4))
    np.testing.assert_allclose(cleaner.clean(dirty, lane).rows.level, true.level, rtol=0.05)


def test_a_sensor_that_stops_reading_is_an_episode(cleaner, later):
    dirty, rows = spoiled(later, "wind", lambda true: true * np.nan, readings=slice(700, None))
    (episode,) = cleaner.clean(dirty, "fast").health.query("column == 'wind'").itertuples()
    assert (episode.state, episode.start, episode.ongoing) == ("missing", later.time[rows[0]], True)


@pytest.mark.parametrize("lane", ["fast", "thorough"])
def test_a_new_sensor_that_is_calm_at_its_detection_limit_keeps_its_readings(lane):
    rng = np.random.default_rng(0)
    hours = np.arange(4000)
    polluted = 25 * np.sin(hours / 30) + 15 * np.sin(hours / 7.3) + rng.normal(0, 2, len(hours)) + 20
    times = pd.date_range("2024-01-01", periods=len(hours), freq="h")
    sample = pd.DataFrame({"time": times, "site": "city", "so2": np.maximum(polluted, 2).round()})
    cleaner = cleanlane.tune(sample, key="site", budget=3)
    calm = pd.DataFrame({"time": times[:120], "site": "hills", "so2": np.tile([2.0] * 17 + [3.0] * 3, 6)})

    result = cleaner.clean(calm, lane)

    assert result.rows["so2"].tolist() == calm["so2"].tolist()
