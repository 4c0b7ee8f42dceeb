"""Test the cleaning lanes for tables with text columns.

The lanes are tuned in three ways: on planted faults, on the known true values, or for predicting a target column.
"""

import io
import json

import numpy as np
import pandas as pd
import pytest

import cleanlane
from benchmarks.pairs import repair_scores
from tests.support import cleanlane as command
from tests.support import serving, until


def test_text_is_repaired_without_labels_and_logged(orders, true_orders, tmp_path):
    cleanlane.tune(orders, budget=2).save(tmp_path)
    result = cleanlane.load(tmp_path).clean(orders, "fast")
    for name in ("town", "carrier", "zip"):
        wrong_before, wrong_after = (rows[name].fillna("") != true_orders[name] for rows in (orders, result.rows))
        assert wrong_after.sum() <= 0.2 * wrong_before.sum()
        log = result.changes[result.changes.column == name]
        assert (log.new.tolist(), log.old.fillna("").tolist()) == (
            result.rows[name][log.row].tolist(),
            orders[name][log.row].fillna("").tolist(),
        )
    assert result.rows.late.equals(orders.late)
    assert result.rows.dtypes.equals(orders.dtypes)


def test_the_service_repairs_a_table_of_text_alone_in_any_format(orders, tmp_path):
    rows = orders[["zip", "town", "carrier"]]
    cleanlane.tune(rows, budget=1, flags=False).save(tmp_path)
    batch = pd.DataFrame({"zip": ["80331", "04109"], "town": ["=munich", None], "carrier": ["Bargez", "Rail Cargo"]})
    with serving(tmp_path, tmp_path / "data", "--workers", 1) as server:
        for body in (batch.to_csv(index=False), batch.to_json(orient="records"), batch.to_parquet()):
            record = server.clean(body, type="application/octet-stream")
            assert [list(row.values()) for row in record["rows"]] == [
                ["80331", "munich", "Barges"],
                ["04109", "leipzig", "Rail Cargo"],
            ]
        log = pd.read_csv(io.BytesIO(server.get(f"/v1/batches/{record['id']}/changes", Accept="text/csv").data))
        assert log[["old", "new"]].fillna("").to_numpy().tolist() == [
            ["'=munich", "munich"],
            ["Bargez", "Barges"],
            ["", "leipzig"],
        ]
        assert until(lambda: server.get("/dashboard/state").json()["repairs"])
        assert server.get("/dashboard/sensor?stream=readings").status == 200


def test_sound_text_beside_readings_is_not_searched(frame):
    states = np.where(frame.index[:3000] % 97 == 0, "alarm", "fine")
    assert not any(lane.text for lane in cleanlane.tune(frame[:3000].assign(state=states), budget=0.1).lanes)


def test_with_the_truth_lanes_are_scored_on_the_real_faults(frame):
    truth = frame[:4000]
    dirty = truth.assign(pm10=truth.pm10.mask(truth.index % 41 == 0, truth.pm10 * 1000))
    assert (
        cleanlane.tune(dirty, truth=truth.rename(columns=lambda name: f"true {name}"), budget=1).lanes[0].failure < 0.05
    )
    with pytest.raises(cleanlane.InputError, match="the same rows"):
        cleanlane.tune(dirty, truth=truth[1:])


def test_tuning_for_a_target_gives_the_top_k_and_lanes_that_keep_rows_and_columns(orders, tmp_path):
    orders.to_csv(file := tmp_path / "orders.csv", index=False)
    tuned = json.loads(command("tune", file, "--out", tmp_path, "--target", "late", "--budget", 4, "--json").stdout)
    assert [pipeline["score"] > tuned["dirty_score"] for pipeline in tuned["pipelines"]] == [True] * 3
    assert {lane["name"]: lane["failure"] < 1 for lane in tuned["lanes"]}.items() <= {
        "fast": True,
        "thorough": True,
    }.items()
    assert tuned["lanes"][-1]["name"] == "thorough"
    cleaned = cleanlane.load(tmp_path).clean(orders.drop(columns="late")).rows
    assert (list(cleaned), cleaned.weight.count()) == (list(orders)[:-1], len(orders))
    assert 'Did you mean "late"' in command("tune", file, "--out", tmp_path, "--target", "lat", status=2).stderr


def test_the_hospital_table_is_repaired_without_labels(shared):
    assert (
        repair_scores(*(shared / f"data/pairs/hospital/{name}.csv" for name in ("dirty", "clean")), "--budget", "3")[2]
        >= 0.73
    )
