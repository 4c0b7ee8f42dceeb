"""Test inferring a schema from a sample, such as each column's kind, its codes for missing values, and the key."""

import numpy as np
import pandas as pd
import pytest

from cleanlane import InputError
from cleanlane.io.formats import read_file
from cleanlane.io.pandas_table import FrameTable
from cleanlane.schema.inference.schema_search import Hints, find_schema


def schema_of(frame, **hints):
    return find_schema(FrameTable(frame), Hints(**hints))


def test_each_kind_of_column_is_told_apart():
    rng = np.random.default_rng(0)
    walk = np.cumsum(rng.normal(size=2000))
    kinds = {
        "measurement": walk.round(2),
        "counter": np.cumsum(rng.integers(0, 5, 2000)),
        "flag": rng.integers(0, 2, 2000),
        "constant": np.full(2000, 3.3),
        "angle": (walk * 25).round() % 360,
        "identifier": 2**60 + rng.integers(0, 10**6, 2000),
        "category": rng.choice(["007", "07", "7"], 2000),
        "text": [f"note number {number}" for number in range(2000)],
    }
    frame = pd.DataFrame({f"c{n}": values for n, values in enumerate(kinds.values())})
    assert [column.kind for column in schema_of(frame).columns] == list(kinds)


def test_faults_in_the_sample_do_not_change_a_columns_kind():
    rng = np.random.default_rng(0)
    kinds = {
        "measurement": np.exp(3.6 + np.sin(np.arange(3000) / 30) + rng.normal(0, 0.6, 3000)).round(),  # up to about 360
        "counter": np.cumsum(rng.integers(0, 5, 3000)),
        "flag": np.arange(3000) // 40 % 2,
        "angle": (np.cumsum(rng.normal(0, 25, 3000)).round() + 180) % 360 - 180,
        "category": rng.choice([1, 2, 5, 7], 100).repeat(30),
    }
    frame = pd.DataFrame({f"c{n}": values for n, values in enumerate(kinds.values())})
    spikes = (rng.random(frame.shape) < 0.02) * rng.integers(300, 3000, frame.shape)
    assert [column.kind for column in schema_of(frame + spikes).columns] == list(kinds)


@pytest.mark.parametrize("code", [-200, 999, -9999, -555])
def test_a_code_for_missing_is_found_in_its_column(frame, code):
    coded = frame.assign(temperature=frame.temperature.mask(frame.index % 50 == 0, code))
    codes = {column.name: column.missing for column in schema_of(coded).columns}
    assert codes["temperature"] == (code,)
    assert codes["pressure"] == (() if code > 0 else (code,)), "only a code that cannot be a reading is shared"


def test_a_customary_code_among_real_values_is_a_reading(frame):
    assert (frame.pressure == 999).any()
    assert not any(column.missing for column in schema_of(frame).columns)


def test_the_key_is_found_from_the_data_when_its_name_says_nothing(frame):
    schema = schema_of(frame.rename(columns={"sensor": "q", "time": "w"}).assign(colour=["red", "blue"] * 8000))
    assert (schema.key, schema.time.columns, schema.interval) == ("q", ("w",), 3600)


def test_a_table_may_have_neither_key_nor_time(frame):
    schema = schema_of(frame[["pm10", "no2"]])
    assert (schema.key, schema.time) == (None, None)


def test_a_misspelt_column_is_answered_with_the_nearest(frame):
    with pytest.raises(InputError, match='Did you mean "sensor"'):
        schema_of(frame, key="Sensr")


@pytest.mark.parametrize(
    ("file", "rows", "time", "interval"),
    [
        ("sensors/AirQualityUCI.csv", 9357, ("Date", "Time"), 3600),
        ("sensors/PRSA_Data_Dongsi_20130301-20170228.csv", 35064, ("year", "month", "day", "hour"), 3600),
        ("sensors/ETTh1.csv", 17420, ("date",), 3600),
        ("sensors/occupancy_datatraining.txt", 8143, ("date",), 60),
        ("sensors/nab_machine_temperature_system_failure.csv", 22695, ("timestamp",), 300),
        ("sensors/promice_toa5_raw1.txt", 4464, ("TIMESTAMP",), 600),
        ("drift/buoy/buoy_data_2005.txt", 8251, ("YYYY", "MM", "DD", "hh", "mm"), 3600),
        ("drift/buoy/buoy_data_2000.txt", 8172, ("YYYY", "MM", "DD", "hh"), 3600),
    ],
)
def test_real_files_are_read_as_they_are(shared, file, rows, time, interval):
    table = read_file(shared / "data" / file)
    schema = find_schema(table, Hints())
    assert (len(table), schema.time.columns, schema.interval) == (rows, time, interval)
