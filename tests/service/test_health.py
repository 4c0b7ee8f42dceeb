"""Test the detection of lasting sensor faults, and the quality flags, through a running service."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import cleanlane
from tests.support import edit_stream, serving

PINNED = "--workers", 1, "--lane", "thorough"


def send(server, frame, rows):
    """Post the DataFrame to the service in batches of `rows` rows, and return all the cleaned rows as a DataFrame.

    Each batch is sent only after the one before it has been accepted.
    """
    ids = [server.post(frame[n : n + rows].to_csv(index=False)).json()["id"] for n in range(0, len(frame), rows)]
    server.finished(ids[-1])
    return pd.DataFrame([row for id in ids for row in server.get(f"/v1/batches/{id}/rows").json()], index=frame.index)


@pytest.fixture(scope="module")
def server(cleaner, tmp_path_factory):
    cleaner.save(folder := tmp_path_factory.mktemp("flagging"))
    edit_stream(folder, flags=True)
    with serving(folder, folder / "data", *PINNED, service_max_queue_seconds=1000) as running:
        yield running


def station(frame, name):
    return frame[frame.sensor == name][2000:2700].reset_index(drop=True)


def test_a_frozen_sensor_that_is_sent_four_readings_a_batch_gets_no_invented_values(server, frame):
    frozen = station(frame, "station-1")
    frozen.loc[160:, "temperature"] = frozen.temperature[160]
    flags = send(server, frozen, 4).temperature_flag[161:]
    assert set(flags[48:]) == {"bad"}
    assert (flags == "good").sum() <= 6


def test_a_healthy_new_site_at_another_altitude_is_learned_and_not_corrected(server, frame):
    site = station(frame, "station-2").assign(sensor="summit", pressure=lambda rows: (rows.pressure - 170).round(1))
    dirty = site.assign(pressure=site.pressure.mask(site.index == 405, 900).mask(site.index == 505))
    rows = send(server, dirty, 10)
    assert rows.pressure.drop([405, 505]).equals(site.pressure.drop([405, 505]))
    np.testing.assert_allclose(rows.pressure[[405, 505]], site.pressure[[405, 505]], atol=2)
    assert set(rows.pressure_flag[:48]) == {"unchecked"}
    assert (rows.pressure_flag[48:] == "good").mean() > 0.98


def test_a_flag_does_not_overwrite_a_column_of_its_name(server, frame):
    row = server.clean(frame[:8].assign(sensor="own-flags", wind_flag="V").to_csv(index=False))["rows"][0]
    assert (row["wind_flag"], "wind_cleanlane_flag" in row) == ("V", True)


def test_a_slip_near_the_end_of_a_batch_does_not_spoil_the_next(shared, tmp_path):
    folder = shared / "inputs/lone-slip"
    workspace = shutil.copytree(folder / "workspace", tmp_path / "workspace", copy_function=shutil.copyfile)
    readings = pd.read_csv(folder / "readings.csv")
    with serving(workspace, tmp_path / "data", *PINNED, service_max_queue_seconds=1000) as server:
        rows = send(server, readings, 100)
    own = readings.index[(readings.sensor == "station-2") & (readings.time >= "2025-06-11T11")][:25]
    assert rows.temperature[own].tolist() == readings.temperature[own].tolist()
    before = own[0] - 4 * np.arange(1, 6)
    assert np.ptp(rows.temperature[before]) < 10 < np.ptp(readings.temperature[before]), "the slip is repaired"


@pytest.mark.parametrize("lane", ["fast", "thorough"])
def test_real_turbidity_that_leaps_tenfold_is_not_rescaled(river, lane):
    readings, workspace = river
    (row,) = readings.index[(readings.turb == 353.6) & (readings.key == "MainStreet")]
    for rows in (50, 500):
        assert cleanlane.load(workspace).clean(readings[row - rows : row + rows], lane).rows.turb[row] == 353.6


@pytest.mark.slow
def test_a_real_sonde_that_freezes_gets_the_judgements_of_the_file_in_batches_of_any_size(river, tmp_path):
    readings, workspace = river
    onset = readings[readings.key == "Mendon"][3400:3900]
    expected = cleanlane.load(workspace).clean(onset).rows.filter(like="_flag")
    assert (expected.cond_flag == "bad").sum() > 200
    for rows in (1, 10, 500):
        with serving(workspace, tmp_path / str(rows), "--workers", 1, "--lane", "fast") as server:
            flags = send(server, onset, rows).filter(like="_flag")
        assert flags[-200:].equals(expected[-200:].astype(flags.dtypes))


def test_flags_and_the_new_fields_come_out_on_kafka_and_a_discarded_reading_is_unchecked(
    own_workspace, topics, frame, tmp_path
):
    edit_stream(own_workspace, flags=True)
    readings = frame[frame.sensor == "station-1"][:80].assign(pressure=lambda rows: rows.pressure * (rows.index < 40))
    bodies = [json.dumps(reading).encode() for reading in readings.to_dict("records")]
    options = "--kafka", topics.broker, "--workers", 1
    with serving(own_workspace, tmp_path / "one", *options, **topics.settings):
        last = topics.send(*bodies)[-1]
        row = json.loads(topics.read("out.readings", 80)[last].value)
        (entry,) = json.loads(topics.read("changes.readings", 70)[last].value)
    assert (row["pressure"], row["pressure_flag"], row["wind_flag"]) == (None, "bad", "good")
    assert (entry["key"], entry["time"], entry["fault"]) == ("station-1", row["time"], "dead")

    discarding = {"routing_discard": "true", "routing_beta": 0}
    with serving(own_workspace, tmp_path / "other", *options, **topics.settings, **discarding):
        (source,) = topics.send(bodies[0])
        assert json.loads(topics.read("out.readings", 81)[source].value)["pressure_flag"] == "unchecked"
