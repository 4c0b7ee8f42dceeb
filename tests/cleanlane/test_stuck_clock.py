"""Test cleaning a sensor whose clock is stuck, so that many of its rows have the same timestamp.

Such rows must be taken as consecutive readings, in the order given. Rows that share a time because they come from
several sensors with no key column must not.
"""

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane.steps import FillPath, Series, TooFast
from cleanlane.steps.series import Timeline

SAMPLE_HOURS = 1300
BATCH_HOURS = 200
SPIKED_READINGS = [40, 100, 150]
STUCK_READINGS = {"throughout": slice(0, None), "to the end": slice(90, None), "for a while": slice(30, 160)}

on_both_lanes = pytest.mark.parametrize("lane", ["fast", "thorough"])
however_long = pytest.mark.parametrize("stuck", STUCK_READINGS)


def readings(sensors):
    """Return hourly temperatures of the given number of sensors, in time order.

    All the sensors follow the same weather, and each reads 4 degrees higher than the one before.
    """
    hour = np.arange(SAMPLE_HOURS + BATCH_HOURS).repeat(sensors)
    sensor = np.arange(len(hour)) % sensors
    noise = np.random.default_rng(0).normal(0, 0.2, len(hour))
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(hour, unit="h"),
            "sensor": [f"s{number}" for number in sensor],
            "temperature": (20 + 4 * sensor + 5 * np.sin(hour / 20) + noise).round(2),
        }
    )


def next_batch(sensors):
    return readings(sensors)[SAMPLE_HOURS * sensors :].reset_index(drop=True)


@pytest.fixture(scope="module")
def keyless_cleaner():
    return cleanlane.tune(readings(1)[:SAMPLE_HOURS].drop(columns="sensor"), budget=0.001)


@pytest.fixture(scope="module")
def keyed_cleaners():
    """Return two cleaners tuned with a key column, in a dict by the number of sensors in the sample: 1 or 3."""
    return {
        sensors: cleanlane.tune(readings(sensors)[: SAMPLE_HOURS * sensors], key="sensor", budget=0.001)
        for sensors in (1, 3)
    }


def with_stuck_clock_and_spikes(batch, stuck):
    """Return a copy of the batch in which sensor s0 has a stuck clock and spikes, and the index of the spikes' rows."""
    batch = batch.copy()
    own_rows = batch.index[batch.sensor == "s0"]
    stuck_rows = own_rows[STUCK_READINGS[stuck]]
    batch.loc[stuck_rows, "time"] = batch.time[stuck_rows[0]]
    batch.loc[own_rows[SPIKED_READINGS], "temperature"] += 12
    return batch, own_rows[SPIKED_READINGS]


def assert_only_these_are_repaired(result, rows, truth):
    assert sorted(result.changes.row[result.changes.flag == "repaired"]) == list(rows)
    np.testing.assert_allclose(result.rows.temperature, truth.temperature, atol=1)


@on_both_lanes
@however_long
def test_spikes_are_repaired_in_a_stream_that_never_had_a_key(keyless_cleaner, lane, stuck):
    truth = next_batch(1)
    batch, spikes = with_stuck_clock_and_spikes(truth, stuck)
    assert_only_these_are_repaired(keyless_cleaner.clean(batch.drop(columns="sensor"), lane), spikes, truth)


@on_both_lanes
@however_long
@pytest.mark.parametrize("dropped", [[], ["sensor"]], ids=["with key", "without key"])
@pytest.mark.parametrize("sensors_in_sample", [1, 3])
def test_spikes_are_repaired_in_a_batch_of_one_sensor(keyed_cleaners, sensors_in_sample, dropped, lane, stuck):
    truth = next_batch(1)
    batch, spikes = with_stuck_clock_and_spikes(truth, stuck)
    result = keyed_cleaners[sensors_in_sample].clean(batch.drop(columns=dropped), lane)
    assert_only_these_are_repaired(result, spikes, truth)


@on_both_lanes
@however_long
def test_spikes_are_repaired_in_one_sensor_of_a_fleets_batch(keyed_cleaners, lane, stuck):
    truth = next_batch(3)
    batch, spikes = with_stuck_clock_and_spikes(truth, stuck)
    assert_only_these_are_repaired(keyed_cleaners[3].clean(batch, lane), spikes, truth)


@on_both_lanes
def test_spikes_are_repaired_in_one_sensor_of_a_fleet_that_has_lost_its_key(keyed_cleaners, lane):
    truth = next_batch(3)
    batch, spikes = with_stuck_clock_and_spikes(truth, "throughout")
    assert_only_these_are_repaired(keyed_cleaners[3].clean(batch.drop(columns="sensor"), lane), spikes, truth)


@on_both_lanes
def test_a_gap_is_filled_in_the_order_of_the_rows(keyed_cleaners, lane):
    truth = next_batch(1)
    batch = truth.assign(time=truth.time[0])
    batch.loc[80:89, "temperature"] = np.nan  # where it rises by over 2 degrees
    np.testing.assert_allclose(keyed_cleaners[1].clean(batch, lane).rows.temperature, truth.temperature, atol=0.7)


def keyless_fleets():
    fleet = next_batch(3).drop(columns="sensor")
    levels = np.random.default_rng(0).choice([20, 24, 28], 300)
    one_reading_each = pd.DataFrame({"time": fleet.time[0], "temperature": levels + np.linspace(0, 0.5, 300).round(3)})
    return {
        "with running clocks": fleet,
        "with one stuck clock for all": fleet.assign(time=fleet.time[0]),
        "read once": one_reading_each,
        "read once, and one of them again": pd.concat([one_reading_each, fleet[3:4]], ignore_index=True),
    }


@on_both_lanes
@pytest.mark.parametrize("fleet", keyless_fleets())
def test_the_sensors_of_a_fleet_that_has_lost_its_key_are_not_repaired_by_each_other(keyed_cleaners, fleet, lane):
    batch = keyless_fleets()[fleet]
    pd.testing.assert_frame_equal(keyed_cleaners[3].clean(batch, lane).rows, batch)


def one_column(values, times):
    return Series(values[None], Timeline.of_sorted(times, np.zeros(len(times), dtype=int), [""], interval=1.0))


@pytest.mark.parametrize("fleet", keyless_fleets())
def test_no_row_of_such_a_fleet_follows_another(fleet):
    batch = keyless_fleets()[fleet]
    hours = (batch.time - batch.time[0]) / pd.Timedelta(hours=1)
    assert one_column(batch.temperature.to_numpy(), hours.to_numpy()).without_key().timeline.starts.all()


@however_long
def test_a_spike_on_a_track_is_put_back_on_its_path(stuck):
    times = np.arange(2000.0)
    truth = np.cumsum(1 + 0.3 * np.sin(times / 30))
    speeds = TooFast().fit(one_column(truth, times))

    positions = truth[:BATCH_HOURS].copy()
    positions[SPIKED_READINGS] += 8
    stuck_times = times[:BATCH_HOURS].copy()
    stuck_times[STUCK_READINGS[stuck]] = STUCK_READINGS[stuck].start
    given = one_column(positions, stuck_times)

    blanked = TooFast().apply(given, speeds)
    assert np.flatnonzero(np.isnan(blanked)).tolist() == SPIKED_READINGS
    np.testing.assert_allclose(FillPath().apply(given.with_values(blanked), speeds)[0], truth[:BATCH_HOURS], atol=0.05)
