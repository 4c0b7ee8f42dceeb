"""Test reading times as loggers, utilities and spreadsheets write them, including times of clocks that go back."""

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane.io.cells.clocks import in_sequence
from cleanlane.io.formats import read_body
from cleanlane.schema.inference.schema_search import Hints, find_schema

START = pd.date_range("2024-02-27", periods=400, freq="30min")
END = START + pd.Timedelta("30min")
DAYS = (START - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
WAYS = {
    "day of the year": {"Year": START.year, "DOY": START.day_of_year, "HHMM": START.strftime("%H%M")},
    "day of the year, named day": {
        "year": START.year,
        "day": START.day_of_year,
        "hour": START.hour + START.minute / 60,
    },
    "date, hour and minute": {"minute": START.minute, "date": START.strftime("%d.%m.%Y"), "hour": START.hour},
    "parts and a clock": {"Year": START.year, "Month": START.month, "Day": START.day, "Time": START.strftime("%H:%M")},
    "digits": {"date": START.strftime("%Y%m%d"), "time": START.strftime("%H%M%S")},
    "two clocks": {"DATE": START.date, "END TIME": END.strftime("%H:%M"), "START TIME": START.strftime("%H:%M")},
    "two dates": {"end": END, "start": START},
    "flux": {"TIMESTAMP_START": START.strftime("%Y%m%d%H%M"), "TIMESTAMP_END": END.strftime("%Y%m%d%H%M")},
    "span of dates": {"MTU": START.strftime("%d.%m.%Y %H:%M - ") + END.strftime("%d.%m.%Y %H:%M")},
    "span in ISO": {"period": START.strftime("%Y-%m-%dT%H:%MZ/") + END.strftime("%Y-%m-%dT%H:%MZ")},
    "span of clocks": {"date": START.date, "slot": START.strftime("%H:%M-") + END.strftime("%H:%M")},
    "spreadsheet days": {"DateTime": DAYS.to_numpy().round(6)},
}


def wave(count):
    return (50 + 10 * np.sin(np.arange(count) / 25) + np.random.default_rng(0).normal(0, 0.05, count)).round(2)


def as_table(frame):
    return read_body(frame.to_csv(index=False).encode())


def seconds(times):
    return times.as_unit("s").asi8.tolist()


@pytest.mark.parametrize("way", WAYS)
def test_a_time_is_found_unaided_and_its_columns_are_not_cleaned(way):
    table = as_table(pd.DataFrame(WAYS[way] | {"load": wave(len(START))}))
    schema = find_schema(table, Hints())
    assert schema.read(table).times.tolist() == seconds(START)
    assert [column.name for column in schema.cleanable] == ["load"]


def test_a_stream_of_dates_takes_spreadsheet_days_and_one_of_elapsed_seconds_does_not():
    batch = as_table(pd.DataFrame({"time": [45352.25], "load": [1]}))

    def read_after(times):
        return find_schema(as_table(pd.DataFrame({"time": times, "load": wave(400)})), Hints()).read(batch).times[0]

    assert read_after(START) == pd.Timestamp("2024-03-01 06:00").timestamp()
    assert read_after(45_000 + np.arange(400) / 10) == 45352.25


@pytest.mark.parametrize("order", ["as logged", "newest first", "sorted"])
@pytest.mark.parametrize("timezone", [None, "America/New_York"])
def test_the_two_passes_of_an_hour_are_told_apart_by_their_order(order, timezone):
    true = pd.date_range("2023-11-03", periods=3600, freq="min", tz="America/New_York")
    rows = pd.DataFrame({"time": true.tz_localize(None), "tank": wave(len(true))})
    cleaner = cleanlane.tune(rows[:2700], timezone=timezone, budget=0.001)
    night = rows[2700:]
    night = {"as logged": night, "newest first": night[::-1], "sorted": night.sort_values("time", kind="stable")}[order]
    assert cleaner.clean(night).changes.empty
    if timezone:
        table = as_table(night)
        assert find_schema(table, Hints(timezone=timezone)).read(table).times.tolist() == seconds(true[night.index])


def test_a_time_of_day_with_an_offset_is_not_moved_again_by_the_streams_zone():
    rows = {"date": START.strftime("%Y-%m-%d"), "time": START.strftime("%H:%M:%S+09:00"), "load": wave(400)}
    table = as_table(pd.DataFrame(rows))
    schema = find_schema(table, Hints(time=["date", "time"], timezone="Asia/Tokyo"))
    assert schema.read(table).times.tolist() == seconds(START.tz_localize("Asia/Tokyo"))


def test_an_unknown_zone_is_refused():
    with pytest.raises(cleanlane.InputError, match='"Berlin" is no time zone'):
        cleanlane.tune(pd.DataFrame({"time": START, "load": wave(400)}), timezone="Berlin")


def test_a_clock_that_restarts_keeps_its_runs_apart_and_rows_that_come_late_are_sorted_in():
    values = wave(300)[None]
    one_sensor = np.zeros(300, dtype=np.int64)
    assert (np.diff(in_sequence(np.tile(np.arange(100.0), 3), one_sensor, values)) > 0).all()

    late = np.concatenate([np.arange(0, 300, 2), np.arange(1, 300, 2)])
    assert in_sequence(1e9 + 60 * late, one_sensor, values[:, late]).tolist() == (1e9 + 60 * late).tolist()
