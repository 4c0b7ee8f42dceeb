"""Test that a lasting fault is flagged back to its first reading, and ends only on evidence of recovery.

The readings are synthetic.
"""

import numpy as np
import pandas as pd
import pytest

import cleanlane
from tests.support import cleanlane as command
from tests.support import edit_stream, serving

ONE = "sensor == 'station-2'"


@pytest.fixture(scope="module")
def one(frame):
    """Return 2,400 later readings of one sensor that was also in the tuning sample."""
    return frame[6000:].query(ONE)[:2400].reset_index(drop=True)


def spoiled(batch, column, spoil, rows=slice(300, None)):
    dirty = batch.copy()
    dirty.loc[dirty.index[rows], column] = np.round(spoil(batch[column].to_numpy()[rows]), 1)
    return dirty


def frozen(true):
    return np.full(len(true), true[0] + 0.1)


def episodes_of(result, column):
    return result.health[result.health.column == column]


@pytest.mark.parametrize("lane", ["fast", "thorough"])
@pytest.mark.parametrize("spoil", [frozen, lambda true: true + 30], ids=["frozen", "offset"])
def test_the_flags_reach_back_to_the_first_reading_of_a_fault(cleaner, one, spoil, lane):
    result = cleaner.clean(spoiled(one[:600], "pressure", spoil), lane, flags=True)
    assert set(result.rows.pressure_flag[:300]) == {"good"}
    assert set(result.rows.pressure_flag[300:]) <= {"suspect", "bad"}
    [episode] = episodes_of(result, "pressure").itertuples()
    assert episode.start == one.time[300] < episode.found


def test_the_flags_reach_back_from_one_part_of_a_large_file_into_the_part_before(workspace, one, tmp_path):
    """Check that a fault which is found in one part of a large file is also flagged where it began, in the part before.

    A file is cleaned in parts of 8 MiB, so with this test's long rows the second part begins at about row 1,040.
    """
    dirty = one[:1500].assign(note="x" * 8000)
    first_of_the_next_part = np.searchsorted(
        np.cumsum([len(line) + 1 for line in dirty.to_csv(index=False).splitlines()]), 2**23
    )
    start = first_of_the_next_part - 6
    spoiled(dirty, "pressure", frozen, slice(start, None)).to_csv(tmp_path / "in.csv", index=False)
    command("clean", tmp_path / "in.csv", "--using", workspace, "--flags", "--out", tmp_path / "out.csv")
    flags = pd.read_csv(tmp_path / "out.csv").pressure_flag
    assert (set(flags[:start]), set(flags[start + 1 :])) == ({"good"}, {"bad"})


def test_an_offset_does_not_turn_good_with_time(cleaner, one):
    result = cleaner.clean(spoiled(one, "pressure", lambda true: true + 30), "fast", flags=True)
    assert set(result.rows.pressure_flag[300:]) == {"suspect"}
    assert episodes_of(result, "pressure").ongoing.tolist() == [True]


@pytest.mark.parametrize("spoil", [frozen, lambda true: true + 30], ids=["frozen", "offset"])
def test_any_number_of_late_readings_leaves_an_open_fault_as_it_is(cleaner, one, spoil):
    dirty = spoiled(one, "pressure", spoil, slice(1000, None))
    feed = cleaner.feed()
    feed.clean(dirty[900:1200], "fast")
    for start in range(0, 900, 100):
        feed.clean(dirty[start : start + 100], "fast")
    result = feed.clean(dirty[1200:1205], "fast", flags=True)
    assert "good" not in set(result.rows.pressure_flag)
    assert episodes_of(result, "pressure").ongoing.tolist() == [True]


def test_a_batch_that_is_sent_again_and_again_is_no_flat_line(cleaner, one):
    feed = cleaner.feed()
    feed.clean(one[900:1200], "fast")
    for _ in range(60):
        assert feed.clean(one[1200:1230], "fast").changes.empty


def test_an_open_fault_survives_a_new_tuning_a_restart_and_a_rollback(own_workspace, frame, one, tmp_path):
    edit_stream(own_workspace, flags=True)
    dirty = spoiled(spoiled(one, "pressure", lambda true: true + 30), "temperature", frozen)
    sent = iter(range(500, 2400, 2))

    def next_reading(server):
        start = next(sent)
        record = server.clean(dirty[start : start + 2].to_csv(index=False))
        assert {(row["pressure_flag"], row["temperature_flag"]) for row in record["rows"]} == {("suspect", "bad")}
        return record["model"]

    options = "--workers", 1, "--lane", "fast"
    with serving(own_workspace, tmp_path / "data", *options) as server:
        server.clean(dirty[:500].to_csv(index=False))
        first = next_reading(server)
        cleanlane.tune(frame[:5000], missing=-999, budget=0.001).save(own_workspace)
        while next_reading(server) == first:
            pass
    command("tunings", "rollback", "--using", own_workspace)
    with serving(own_workspace, tmp_path / "data", *options) as server:
        assert next_reading(server) == first
        broken = {sensor["column"] for sensor in server.get("/v1/sensors").json() if sensor["state"] != "good"}
    assert broken >= {"pressure", "temperature"}


@pytest.mark.parametrize("column", ["temperature", "pressure"])
@pytest.mark.parametrize(
    "spoil", [frozen, lambda true: true + 30, lambda true: true * 100], ids=["frozen", "offset", "unit"]
)
def test_a_sensor_that_recovers_gets_no_second_episode(cleaner, one, column, spoil):
    result = cleaner.clean(spoiled(one[:900], column, spoil, slice(300, 500)), "fast", flags=True)
    assert episodes_of(result, column).ongoing.tolist() == [False]
    assert set(result.rows[f"{column}_flag"][502:]) == {"good"}


def test_the_episodes_of_a_column_do_not_overlap(cleaner, one):
    dirty = spoiled(one[:900], "pressure", lambda true: true + 30, slice(300, 400))
    dirty = spoiled(dirty, "pressure", frozen, slice(403, 500))
    dirty = spoiled(dirty, "pressure", lambda true: true + np.random.default_rng(0).normal(0, 8, 200), slice(503, 703))
    episodes = episodes_of(cleaner.clean(dirty, "fast"), "pressure")
    assert len(episodes) >= 2
    assert (episodes.start.to_numpy()[1:] > episodes.end.to_numpy()[:-1]).all()


def test_a_sensor_that_is_mostly_outside_its_declared_range_gets_an_episode_and_no_estimates(own_workspace, one):
    edit_stream(own_workspace, columns={"no2": {"min": 0, "max": 400}})
    is_wild = np.random.default_rng(0).random(600) < 0.7
    dirty = spoiled(one[:900], "no2", lambda true: np.where(is_wild, 900 + true, true))
    result = cleanlane.load(own_workspace).clean(dirty, flags=True)
    assert set(result.rows.no2_flag[300:][is_wild]) == {"bad"}
    assert episodes_of(result, "no2").fault.tolist() == ["out_of_range"]


@pytest.mark.parametrize(
    ("column", "convert", "unit"),
    [
        ("wind", lambda true: true * 3.6, "km/h"),
        ("temperature", lambda true: true * 1.8 + 32, "°F"),
        ("pressure", lambda true: true * 100, "Pa"),
    ],
)
def test_a_new_unit_is_named_and_its_values_are_kept(cleaner, one, column, convert, unit):
    dirty = spoiled(one[:1200], column, convert)
    result = cleaner.clean(dirty, flags=True)
    assert result.rows[column].equals(dirty[column])
    log = result.changes.query(f"column == '{column}' and row >= 300")
    assert (log.fault == "unit").sum() > 0.95 * 900
    assert f"looks like {unit}." in log.reason.iloc[-1] and "tune again" in log.reason.iloc[-1]


@pytest.mark.parametrize("lane", ["fast", "thorough"])
def test_a_healthy_new_site_at_twelve_times_the_level_keeps_its_values(cleaner, one, lane):
    site = one.assign(sensor="new", no2=(12 * one.no2).round(1))
    assert (cleaner.clean(site, lane).rows.no2 != site.no2).mean() <= 0.0005
