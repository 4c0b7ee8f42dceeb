"""Test that cleaning keeps normal values, and does not pass impossible ones.

What is normal or impossible follows from the physical quantity, the tuning sample, the other sensors of the fleet and
the settings.
"""

import json

import numpy as np
import pandas as pd
import pytest

import cleanlane
from benchmarks.common import import_shared_script
from tests.support import cleanlane as command
from tests.support import edit_stream


def cleaned(shared, name):
    """Tune on the sample of the small example data set `name`, and clean that set's batch.

    Return the raw batch, its true values, and the result of cleaning it with flags.
    """
    sample, batch, truth = (
        pd.read_csv(shared / "inputs" / name / f"{part}.csv") for part in ("sample", "batch", "truth")
    )
    return batch, truth, cleanlane.tune(sample, budget=0.001).clean(batch, flags=True)


def is_flagged(result, column):
    return ~result.rows[f"{column}_flag"].isin(["good", "missing"])


@pytest.mark.parametrize("name", ["power-off", "tank-refill", "clipping", "saturated-humidity", "night-blanks"])
def test_behaviour_is_neither_changed_nor_doubted(shared, name):
    batch, _, result = cleaned(shared, name)
    assert result.rows[batch.columns].equals(batch)
    assert len(result.changes) <= 0.005 * len(batch) and result.health.empty


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("daily-total", "energy_today"),
        ("sign-flip", "power"),
        ("signed-wrap-in-sample", "outdoor"),
        ("repeated-rows", "temp"),
    ],
)
def test_a_fault_is_flagged_even_if_the_sample_has_it_too(shared, name, column):
    batch, truth, result = cleaned(shared, name)
    is_wrong = batch[column] != truth[column]
    assert is_flagged(result, column)[is_wrong].all()
    assert is_flagged(result, column)[~is_wrong].mean() < 0.02


def test_a_flipped_sign_is_not_blamed_on_the_companion_and_a_wrapped_value_is_restored(shared):
    assert not is_flagged(cleaned(shared, "sign-flip")[2], "power_apparent").any()
    _, truth, result = cleaned(shared, "signed-wrap-in-sample")
    np.testing.assert_allclose(result.rows.outdoor, truth.outdoor, atol=0.011)


def test_a_time_far_ahead_is_doubted_and_no_value_is_replaced(shared):
    batch, _, result = cleaned(shared, "future-time")
    assert result.rows[batch.columns].equals(batch)
    assert (set(result.changes.fault), set(result.changes.row)) == ({"time"}, {100, 420, 700, 1000, 1200})


def every(minutes, rows):
    return pd.date_range("2025-01-06", periods=rows, freq=f"{minutes}min")


def test_the_readings_of_a_slower_series_are_not_invented_and_a_lost_one_is_filled():
    rng = np.random.default_rng(0)
    wave = np.sin(np.arange(3000) / 50)
    readings = pd.DataFrame(
        {"time": every(5, 3000), "a": 20 + wave + rng.normal(0, 0.02, 3000), "b": 3 + wave / 9}
    ).round({"a": 2, "b": 3})
    readings.loc[readings.index % 10 > 0, "b"] = np.nan
    batch = readings[2000:].assign(a=readings.a.mask(readings.index == 2500))
    rows = cleanlane.tune(readings[:2000], budget=0.001).clean(batch).rows
    assert rows.b.equals(batch.b) and rows.a.notna().all()


def test_a_gauge_on_an_uneven_clock_still_cannot_be_negative():
    rng = np.random.default_rng(0)
    minutes = np.cumsum(rng.choice([10, 10, 10, 45, 300], 1500))
    tank = pd.DataFrame(
        {
            "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(minutes, "min"),
            "tank_level": 90 - np.arange(1500) % 400 / 5,
        }
    )
    tank.loc[1300:1303, "tank_level"] = -50
    rows = cleanlane.tune(tank[:1200], budget=0.001).clean(tank[1200:], flags=True).rows
    assert not (rows.tank_level < 0).any()
    assert rows.tank_level.drop(range(1300, 1304)).equals(tank.tank_level[1200:].drop(range(1300, 1304)))


def fleet_of(values):
    """Return a table with the columns `time`, `key` and `x`, from a matrix that has one row of values per sensor.

    The name `x` is chosen because no physical quantity can be guessed from it.
    """
    sensors, rows = values.shape
    keys = np.repeat([f"s{number}" for number in range(sensors)], rows)
    table = pd.DataFrame({"time": np.tile(every(10, rows), sensors), "key": keys, "x": values.ravel().round(2)})
    return table.sort_values("time", kind="stable", ignore_index=True)


def calm(sensors, rows):
    rng = np.random.default_rng(0)
    return 20 + np.sin(np.arange(rows) / 23 + rng.uniform(0, 6, (sensors, 1))) + rng.normal(0, 0.03, (sensors, rows))


def test_a_sensor_that_is_broken_throughout_is_found_against_its_peers_until_it_is_mended():
    values = calm(12, 1500)
    values[3, :1200] += 300
    readings = fleet_of(values)
    result = cleanlane.tune(readings[:9000], key="key", budget=0.001).clean(readings, flags=True)
    assert result.health[["key", "fault", "ongoing"]].to_numpy().tolist() == [["s3", "unlike_peers", False]]
    assert set(result.rows.query("key == 's3'").x_flag[:1200]) == {"suspect"}


def test_a_jump_that_other_sensors_make_is_normal_for_one_that_never_has():
    values = calm(12, 1500)
    for sensor in range(1, 12):
        values[sensor, 50 * sensor : 50 * sensor + 40] += 9
    values[0, 1200:1300] += 9
    alone = np.vstack([values[:1], calm(12, 1500)[1:]])
    found = [
        cleanlane.tune(own[:9000], key="key", budget=0.001).clean(own).health for own in map(fleet_of, (values, alone))
    ]
    assert [list(health.key) for health in found] == [[], ["s0"]]


def test_a_test_that_fires_all_over_the_sample_is_loosened_and_reported(tmp_path):
    values = calm(1, 6000)
    for start in range(200, 6000, 500):
        values[0, start : start + 40] += np.random.default_rng(start).normal(0, 0.4, 40)
    fleet_of(values).drop(columns="key").to_csv(tmp_path / "in.csv", index=False)
    told = json.loads(command("tune", tmp_path / "in.csv", "--out", tmp_path / "w", "--budget", 0.001, "--json").stdout)
    [expected] = told["expected"]
    assert "roughness" in expected["loosened"] and expected["alarms_per_sensor_week"] < 0.5


def test_inspect_shows_the_guessed_quantity_and_the_settings_can_overrule_it(own_workspace, frame, tmp_path):
    frame[:2000].to_csv(tmp_path / "in.csv", index=False)
    columns = json.loads(command("inspect", tmp_path / "in.csv", "--json").stdout)["columns"]
    assert {"temperature": "air_temperature", "sensor": None}.items() <= {
        one["name"]: one["quantity"] for one in columns
    }.items()

    oven = frame[6000:].query("sensor == 'station-1'")[:400].reset_index(drop=True)
    oven["temperature"] = (oven.temperature + np.linspace(0, 300, 400)).round(1)
    assert cleanlane.load(own_workspace).clean(oven).rows.temperature.max() < 90
    for settings in ({"quantity": "none"}, {"min": -50, "max": 500}):
        edit_stream(own_workspace, columns={"temperature": settings})
        assert cleanlane.load(own_workspace).clean(oven).rows.temperature.equals(oven.temperature)

    edit_stream(own_workspace, columns={"temperature": {"quantity": "air_temprature"}})
    with pytest.raises(cleanlane.CleanlaneError, match="air_temperature"):
        cleanlane.load(own_workspace)


def test_a_test_can_be_turned_off_for_a_column_or_for_one_sensor(own_workspace, frame):
    batch = frame[6000:8000].reset_index(drop=True)
    batch.loc[(batch.index > 1000) & batch.sensor.isin(["station-1", "station-2"]), "pressure"] += 30
    off = {"pressure": {"ignore": ["offset", "drift", "out_of_step"]}}

    def alarmed(**settings):
        edit_stream(own_workspace, **settings)
        return set(cleanlane.load(own_workspace).clean(batch, "fast").health.query("column == 'pressure'").key)

    assert alarmed() == {"station-1", "station-2"}
    assert alarmed(sensors={"station-1": off}) == {"station-2"}
    assert alarmed(columns=off) == set()


@pytest.fixture(scope="module")
def rooms(shared):
    return pd.read_csv(shared / "data/faults/rooms/raw.csv.gz")


@pytest.mark.slow
def test_tuned_on_one_hour_it_warns_and_erases_no_motion(rooms):
    with pytest.warns(cleanlane.TuningWarning, match="too thin"):
        cleaner = cleanlane.tune(rooms[rooms.time < rooms.time.min()[:11] + "23:59"], budget=0.001)
    week = rooms[rooms.key.isin(rooms.key.unique()[:10]) & (rooms.key != "r419")]
    rows = cleaner.clean(week).rows
    for column in ("pir", "light"):
        assert (rows[column] != week[column])[week[column].notna()].mean() < 0.0005


@pytest.mark.slow
def test_tuned_on_a_whole_building_it_names_the_three_broken_sensors_and_little_else(rooms):
    episodes = cleanlane.tune(rooms, budget=0.001).clean(rooms, "fast").health.query("fault != 'missing'")
    readings = episodes.groupby(["key", "column"]).readings.sum()
    broken = [("r419", "temperature"), ("r648", "co2"), ("r668", "light")]
    assert (readings[broken] > 0.75 * rooms.groupby("key").size().max()).all()
    assert sum(place not in broken for place in zip(episodes.key, episodes.column, strict=True)) <= 20


@pytest.mark.slow
def test_the_headline_figures_hold_on_the_later_sets_of_real_faults(shared):
    import_shared_script("repair")
    bench = import_shared_script("real_faults")
    scores = []
    for name in bench.LATER_CASES:
        case = bench.Case.read(name)
        table = case.text.assign(**case.values)
        cleaner = cleanlane.tune(
            table[case.in_sample], key="key" if "key" in table else None, time="time", budget=0.001
        )
        result = cleaner.clean(table, "fast", flags=True)
        flags = result.rows.reindex(columns=case.labels.columns + "_flag").set_axis(case.labels.columns, axis=1)
        scores.append(bench.score(case, flags.isin(["suspect", "repaired", "bad"]), result.rows[case.labels.columns]))
    total = bench.summary(scores)
    assert total["F1"] >= 0.45 and total["doubted"] <= 0.0075 and total["false"] <= 160, total
    assert max(score["changed"] for score in scores) <= 0.0005
