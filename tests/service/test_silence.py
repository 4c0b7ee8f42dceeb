"""Test the rule that decides when a sensor has not reported for so long that it counts as silent."""

import numpy as np
import pytest

from service.fleet.sightings import SIGHTING, advanced, are_silent

START = 1_700_000_000.0


def after(arrivals, interval=np.nan):
    """Return one sensor's `SIGHTING` record, which says when and how often it reports, after the given arrivals.

    An arrival is a tuple: when a batch came, the times of its first and last readings, and their count. Times are in
    seconds after `START`. `interval` is the stream's usual number of seconds between readings.
    """
    sighting = np.full(1, np.nan, SIGHTING)
    for now, first, last, count in arrivals:
        times = np.array([START + first]), np.array([START + last])
        sighting = advanced(sighting, *times, np.array([count]), interval, START + now)
    return sighting


def live(times):
    return [(time, time, time, 1) for time in times]


def replayed(seconds, ahead=0):
    return after([(n, ahead - 10**7 + 3600 * n, ahead - 10**7 + 3600 * n, 1) for n in range(seconds)])


def silent(sightings, now, listening_since=0, started=0):
    times = START + now, START + started, START + listening_since
    return are_silent(sightings, 5, *times, np.zeros(len(sightings))).tolist()


@pytest.mark.parametrize("interval", [5, 900, 86_400])
def test_a_sensor_is_silent_after_five_of_its_own_intervals(interval):
    sighting = after(live(range(0, 20 * interval, interval)), interval=60)
    assert silent(sighting, 22 * interval) == [False]
    assert silent(sighting, 19 * interval + 5.1 * max(interval, 60)) == [True]


def test_a_gateway_that_uploads_once_a_day_is_not_silent_in_between():
    day = 86_400
    uploads = [
        (n * day + part, (n - 1) * day + part * 900, (n - 1) * day + part * 900, 1)
        for n in range(1, 5)
        for part in range(96)
    ]
    sighting = after(uploads, interval=900)
    assert silent(sighting, 5 * day) == [False]
    assert silent(sighting, 10 * day) == [True]


def test_an_outage_is_not_taken_for_the_habit():
    sighting = after(live([*range(0, 6000, 60), *range(10**6, 10**6 + 600, 60)]))
    assert silent(sighting, 10**6 + 3600) == [True]


def test_silence_does_not_count_until_the_sensor_has_had_a_turn_to_be_heard():
    sighting = after(live(range(0, 6000, 60)))
    assert silent(sighting, 9000, listening_since=8970) == [False]
    assert silent(sighting, 9000, listening_since=8900) == [True]


def test_in_a_replay_the_other_sensors_tell_the_time_but_one_with_a_wrong_clock_does_not():
    assert silent(np.concatenate([replayed(30), replayed(60), replayed(60)]), 60) == [True, False, False]
    assert silent(np.concatenate([replayed(60), replayed(60), replayed(60, ahead=10**9)]), 200) == [False] * 3


def test_a_sighting_that_a_crash_left_out_of_date_is_not_judged_by_the_others_time():
    sightings = np.concatenate([replayed(30), replayed(60), replayed(60)])
    assert silent(sightings, 60, listening_since=40, started=40) == [False] * 3
    assert silent(sightings, 6 * 3600, listening_since=40, started=40) == [True] * 3
