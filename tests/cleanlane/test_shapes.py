"""Test cleaning synthetic sensor data that has the shapes of real data, such as long tables and running totals."""

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane.io.pandas_table import FrameTable
from cleanlane.schema.column import Kind
from cleanlane.schema.inference.schema_search import Hints, find_schema
from tests.shapes import QUANTITIES, long_table, wave
from tests.support import edit_stream

HOURS = pd.date_range("2024-03-01", periods=900, freq="h")


def tuned(sample, **options):
    return cleanlane.tune(sample, budget=0.001, **options)


def with_settings(sample, folder, **settings):
    tuned(sample, flags=False).save(folder)
    edit_stream(folder, **settings)
    return cleanlane.load(folder)


@pytest.fixture(scope="module")
def long():
    table = long_table(HOURS)
    return tuned(table[:3600]), table[3600:].reset_index(drop=True)


@pytest.mark.parametrize("order", ["by time", "by series"])
def test_each_station_and_quantity_of_a_long_table_is_a_series_of_its_own(long, order):
    cleaner, truth = long
    if order == "by series":
        truth = truth.sort_values(["location", "parameter"], kind="stable", ignore_index=True)
    scale = truth.parameter.map(QUANTITIES)
    dirty = truth.copy()
    dirty.loc[100::97, "value"] = np.nan
    dirty.loc[150::211, "value"] += 3 * scale
    result = cleaner.clean(dirty, flags=True)
    is_faulty = dirty.value != truth.value
    assert ((result.rows.value - truth.value).abs() <= 0.05 * scale * is_faulty).all()
    assert result.rows.drop(columns=["value", "value_flag"]).equals(truth.drop(columns="value"))
    assert (result.rows.value_flag == "repaired").equals(is_faulty)
    assert result.changes.key.tolist() == (truth.location + "," + truth.parameter)[is_faulty].tolist()
    assert len(result.plot("o3", key="North").axes) == 1


def test_a_long_table_may_be_cut_between_the_quantities_of_one_time(long):
    cleaner, truth = long
    dirty = truth[:300].copy()
    dirty.loc[200, "value"] = np.nan
    feed = cleaner.feed()
    rows = pd.concat([feed.clean(dirty[row : row + 1], "fast", flags=True).rows for row in range(300)])
    assert rows.value_flag.value_counts().to_dict() == {"good": 299, "repaired": 1}
    assert rows.value[200] == pytest.approx(truth.value[200], rel=0.05)


def test_a_quantity_that_the_sample_lacks_passes_through_unchecked(long):
    cleaner, truth = long
    rows = cleaner.clean(truth.replace({"parameter": {"o3": "so2"}}), flags=True).rows
    assert set(rows.value_flag[rows.parameter == "so2"]) == {"unchecked"}
    assert rows.value.equals(truth.value)


@pytest.mark.parametrize("more", [0, 12])
def test_each_entity_has_its_own_scale_kind_and_codes(more, tmp_path):
    rng = np.random.default_rng(0)
    series = {
        "cell": wave(900, 3, 0.01, 3),
        "heat_pump": wave(900, 1000, 300, 0),
        "room": np.where(np.arange(900) % 50 == 7, 999, wave(900, 20, 2, 1)),
        "meter": np.cumsum(rng.uniform(0.1, 0.2, 900)).round(3),
        "door": rng.choice(["open", "closed"], 900),
        **{f"other {number}": wave(900, 50 + number, 5, 1, seed=number) for number in range(more)},
    }
    series["heat_pump"][700] = 999
    parts = [
        pd.DataFrame({"entity_id": name, "state": values.astype(str), "last_changed": HOURS + jitter})
        for name, values in series.items()
        for jitter in [pd.to_timedelta(rng.uniform(0, 60, 900), "s")]
    ]
    table = pd.concat(parts).sort_values("last_changed")
    tuned(table[table.index < 600]).save(tmp_path)
    batch = table[table.index >= 600].reset_index(names="hour")
    at = batch.set_index(["entity_id", "hour"]).index.get_loc
    batch.loc[at(("cell", 650)), "state"] = "3.2"
    batch.loc[at(("room", 660)), "state"] = "unavailable"
    changes = cleanlane.load(tmp_path).clean(batch.drop(columns="hour")).changes.set_index("row")
    changes = changes[changes.applied & (changes.key != "heat_pump")]
    codes = batch.index[(batch.entity_id == "room") & (batch.state == "999.0")]
    assert set(changes.index) == {at(("cell", 650)), at(("room", 660)), *codes}
    assert changes.new[at(("cell", 650))] == pytest.approx(series["cell"][650], abs=0.003)
    assert changes.old[at(("room", 660))] == "unavailable"
    readings = cleanlane.load(tmp_path).clean(batch.drop(columns="hour"), flag_only=True).changes
    assert "missing" not in set(readings.fault[readings.key == "heat_pump"])


def test_a_key_of_several_columns_is_found_unaided():
    parts = [
        pd.DataFrame(
            {"time": HOURS, "site": site, "depth": depth, "temp": wave(900, 10 - depth, 1, 2), "ph": wave(900)}
        )
        for site in ("upper", "lower")
        for depth in (0.5, 2.0, 5.0)
    ]
    schema = find_schema(FrameTable(pd.concat(parts)), Hints())
    assert (schema.key_columns, schema.long) == (("site", "depth"), None)


def test_a_plug_that_reports_on_change_keeps_its_heating_phases():
    rng = np.random.default_rng(0)
    steps = []
    for _ in range(70):
        steps += [(watts, rng.uniform(10, 60)) for watts in rng.normal(60, 15, 8)] + [(rng.normal(2050, 20), 200)]
        steps += [(watts, rng.uniform(25, 55)) for watts in rng.normal(100, 15, 30)] + [(0, rng.uniform(1e5, 2e5))]
    watts, stood = np.array(steps).T
    table = pd.DataFrame({"time": HOURS[0] + pd.to_timedelta(stood.cumsum() - stood, "s"), "power": watts.round(1)})
    result = tuned(table[:2000]).clean(table[2000:])
    assert result.rows.equals(table[2000:])
    assert result.missing_rows == 0


def test_a_clock_that_was_reset_leaves_no_rows_missing():
    table = pd.DataFrame({"time": HOURS, "level": wave(900)})
    cleaner = tuned(table[:600])
    table.loc[700:720, "time"] = pd.date_range("2000-01-01", periods=21, freq="h", tz=HOURS.tz)
    assert cleaner.clean(table[600:]).missing_rows == 21


def test_time_says_what_is_a_gap_and_what_is_stuck():
    table = pd.DataFrame({"time": HOURS, "level": wave(900)})
    cleaner = tuned(table[:600])
    far_apart = table.iloc[[*range(600, 620), 660, *range(700, 720)]].reset_index(drop=True)
    far_apart.loc[20, "level"] = np.nan
    assert cleaner.clean(far_apart).unrepaired == 1

    burst = pd.DataFrame({"time": HOURS[700] + pd.to_timedelta(range(1, 100), "s"), "level": table.level[700]})
    assert cleaner.clean(pd.concat([table[600:701], burst, table[701:]])).changes.empty


def test_a_stream_of_totals_alone_has_its_dips_and_jumps_repaired_and_keeps_resets_and_rollovers():
    true = (np.cumsum(np.random.default_rng(0).uniform(1, 2, 900)) + 8800).round(2) % 10_000
    true[850:] = (true[850:] - true[850]).round(2)
    table = pd.DataFrame({"time": HOURS, "total": true})
    with pytest.warns(cleanlane.TuningWarning, match="there is one lane"):
        cleaner = tuned(table[:600])
    dirty = table[600:].copy()
    dirty.loc[[620, 650, 651, 700], "total"] = [0, 0, 0, 99_999.5]
    result = cleaner.clean(dirty)
    assert result.changes.row.tolist() == [20, 50, 51, 100]
    assert result.rows.total.to_numpy() == pytest.approx(true[600:], abs=1)
    assert cleaner.clean(dirty[:21], flags=True).rows.total_flag.tolist() == [*["good"] * 20, "suspect"]


def test_a_total_that_starts_anew_each_day_is_a_counter():
    today = pd.Series(np.random.default_rng(0).uniform(1, 2, 900)).groupby(HOURS.date).cumsum().round(1)
    table = pd.DataFrame({"time": HOURS, "today": today})
    assert find_schema(FrameTable(table), Hints()).numbers[0].kind is Kind.COUNTER
    assert tuned(table).clean(table[:890]).changes.empty


@pytest.mark.parametrize("time", ["times", "index", "text", "milliseconds", "parts"])
def test_missing_rows_are_counted_and_by_a_setting_inserted_and_flagged(time, tmp_path):
    columns = {
        "times": {"time": HOURS},
        "index": {"time": HOURS},
        "text": {"time": HOURS.strftime("%Y-%m-%dT%H:%M:%SZ")},
        "milliseconds": {"time": HOURS.as_unit("ms").asi8},
        "parts": {"year": HOURS.year, "month": HOURS.month, "day": HOURS.day, "hour": HOURS.hour},
    }[time]
    table = pd.DataFrame(columns | {"sensor": "a", "level": wave(900)})
    table = table.set_index("time") if time == "index" else table
    gone = [620, 621, 699, *range(750, 810)]
    batches = [table.iloc[np.setdiff1d(range(start, stop), gone)] for start, stop in ((600, 700), (700, 900))]
    counting = tuned(table[:600]).feed()
    assert [counting.clean(batch).missing_rows for batch in batches] == [2, 61]

    feed = with_settings(table[:600], tmp_path, insert_missing=True, flags=True).feed()
    results = [feed.clean(batch) for batch in batches]
    rows = pd.concat([result.rows for result in results]).reset_index(drop=time != "index")
    expected = table[600:].reset_index(drop=time != "index")
    assert rows[[*columns, "sensor"]].to_dict("list") == expected[[*columns, "sensor"]].to_dict("list")
    assert rows.level_flag[np.array(gone) - 600].tolist() == ["repaired"] * 3 + ["missing"] * 60
    assert (rows.level - expected.level).abs().max() < 0.3
    assert results[0].changes.time.str[:19].tolist() == HOURS[620:622].strftime("%Y-%m-%dT%H:%M:%S").tolist()


def test_an_inserted_row_says_that_it_is_in_utc_if_the_time_of_day_has_an_offset(tmp_path):
    table = pd.DataFrame({"date": HOURS.strftime("%Y-%m-%d"), "time": HOURS.strftime("%H:%M:%S+02:00")})
    table["level"] = wave(900)
    rows = with_settings(table[:600], tmp_path, insert_missing=True).clean(table[600:].drop(620)).rows
    assert pd.Timestamp(f"{rows.date.iloc[20]}T{rows.time.iloc[20]}") == pd.Timestamp(f"{HOURS[620]:%FT%T}+02:00")


def test_a_long_table_gets_the_row_of_the_one_quantity_that_is_missing(tmp_path):
    table = long_table(HOURS)
    rows = with_settings(table[:3600], tmp_path, insert_missing=True).clean(table[3600:].drop(4000)).rows
    rows = rows.set_index(["utc", "location", "parameter", "unit"]).value
    assert len(rows) == 1800
    assert rows[tuple(table.loc[4000, list(rows.index.names)])] == pytest.approx(table.value[4000], rel=0.05)


@pytest.mark.parametrize("shape", ["wide", "long"])
def test_readings_that_a_gateway_sends_again_are_dropped_across_batches(shape, tmp_path):
    table = long_table(HOURS) if shape == "long" else pd.DataFrame({"time": HOURS, "level": wave(900)})
    feed = with_settings(table[:600], tmp_path, drop_duplicates=True).feed()
    feed.clean(table[600:800])
    again = feed.clean(table[650:900])
    assert again.rows.equals(table[800:900])
    assert set(again.changes.fault) == {"duplicate"}


@pytest.fixture(scope="module")
def nitrate():
    table = pd.DataFrame({"time": HOURS, "nitrate": wave(900, 1.2, 0.8, 2), "temp": wave(900, seed=1)})
    table["nitrate"] = table.nitrate.astype(object).where(table.nitrate >= 0.5, "<0.5")
    return tuned(table[:600]), table[600:].reset_index(drop=True)


def test_a_value_below_a_limit_of_detection_is_kept_and_flagged(nitrate):
    cleaner, batch = nitrate
    result = cleaner.clean(batch, flags=True)
    assert result.rows.nitrate.equals(batch.nitrate)
    assert (result.rows.nitrate_flag == "suspect").equals(batch.nitrate == "<0.5")
    assert set(zip(result.changes.old, result.changes.fault, strict=True)) == {("<0.5", "censored")}


def test_a_unit_is_read_but_another_unit_and_text_in_bulk_are_kept_and_flagged(nitrate):
    cleaner, batch = nitrate
    temp = [f"{value} °C" for value in batch.temp]
    temp[10:13] = ["68 °F", "21.5 (est.)", "ERR"]
    temp[100:120] = ["heater on"] * 20
    result = cleaner.clean(batch.assign(temp=temp), flags=True)
    assert result.rows.temp[20:100].tolist() == batch.temp[20:100].tolist()
    assert result.rows.temp[[10, 11, 100]].tolist() == ["68 °F", "21.5 (est.)", "heater on"]
    assert result.rows.temp_flag[[9, 10, 11, 12, 100]].tolist() == ["good", "suspect", "suspect", "repaired", "suspect"]


def test_a_sources_own_quality_column_is_respected(tmp_path):
    table = pd.DataFrame({"time": HOURS, "level": wave(900), "qc": 1.0})
    cleaner = with_settings(table[:600], tmp_path, quality={"column": "qc", "good": [1], "bad": [4]}, flags=True)
    batch = table[600:].reset_index(drop=True)
    batch.loc[[10, 20, 30], "qc"] = [3, 4, np.nan]
    rows = cleaner.clean(batch).rows
    assert rows.level_flag[[10, 20, 30]].tolist() == ["suspect", "bad", "good"]
    assert rows.level.equals(batch.level.mask(batch.qc == 4))
    assert rows.qc.equals(batch.qc)


def test_a_table_of_text_loses_its_units_and_placeholders_and_has_no_number_invented():
    rng = np.random.default_rng(0)
    sizes = rng.choice([8.4, 12, 16, 24, 32], 600)
    table = pd.DataFrame(
        {
            "name": [f"item {number}" for number in range(600)],
            "style": rng.choice(["pale", "dark", "sour", "N/A"], 600),
            "town": rng.choice(["Bend", "Gary"], 600),
            "size": [f"{size} {rng.choice(['oz', 'oz.', 'ounce', 'OZ.'])}" for size in sizes],
            "bitterness": np.where(rng.random(600) < 0.3, "N/A", rng.integers(4, 138, 600).astype(str)),
        }
    )
    rows = tuned(table).clean(table).rows
    assert rows["size"].tolist() == sizes.tolist()
    assert pd.to_numeric(rows.bitterness).equals(pd.to_numeric(table.bitterness, errors="coerce"))
    assert rows["style"].tolist() == table["style"].replace("N/A", "").tolist()


def test_sources_that_disagree_on_one_thing_are_outvoted():
    rng = np.random.default_rng(0)

    def clocks(count):
        return np.array([f"{minute // 60}h{minute % 60:02}" for minute in rng.integers(0, 1440, count)], dtype=object)

    truth = pd.DataFrame({"flight": [f"F{number}" for number in range(80)], "out": clocks(80), "in": clocks(80)})
    truth = truth.merge(pd.DataFrame({"site": list("abcdefghij")}), how="cross")
    dirty = truth.copy()
    for name in ("out", "in"):
        is_wrong = rng.random(800) < np.where(truth.site < "e", 0.05, 0.45)
        dirty.loc[is_wrong, name] = clocks(is_wrong.sum())
    assert (dirty != truth).to_numpy().sum() > 400
    assert (tuned(dirty).clean(dirty).rows != truth).to_numpy().sum() < 10


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda table: table.assign(time=HOURS.normalize()), "repeat their sensor's time"),
        (lambda table: pd.DataFrame({"line": "t:" + table.level.astype(str)}), "one cell of text"),
        (lambda table: table.assign(pair=table.level.astype(str) + "|1.5"), "holds numbers among text"),
        (lambda table: table.drop(columns="time"), "no time was found"),
    ],
)
def test_tune_warns_of_what_it_may_have_misunderstood(change, warning):
    with pytest.warns(cleanlane.TuningWarning, match=warning):
        tuned(change(pd.DataFrame({"time": HOURS, "level": wave(900)})))
