"""Test exporting sensors, episodes of faults and readings from the service, as JSON and as CSV."""

import io

import numpy as np
import pandas as pd
import pytest

import cleanlane
from tests.databases import until_settled
from tests.shapes import long_table
from tests.support import serving

FORMULA = "=HYPERLINK(1)"
FAST = "--workers", 1, "--lane", "fast"


@pytest.fixture(scope="module")
def served(frame, tmp_path_factory):
    """Yield a running service that has cleaned many batches, the rows that it was sent, and the rows that it returned.

    The column `pm25` of station-2 freezes, which makes the service correct earlier batches. The last batch is late, and
    brings a new sensor.
    """
    folder = tmp_path_factory.mktemp("exports")
    cleanlane.tune(frame[:6000], key="sensor", budget=0.001).save(folder)
    rows = frame[6000:16_000].copy()
    rows.loc[(rows.sensor == "station-2") & (rows.index >= 15_000), "pm25"] = 21.7
    rows.loc[7000, "wind"] = np.nan
    late = rows[100:116:4].assign(sensor=FORMULA)
    with serving(folder, folder / "data", *FAST, service_silent_intervals=0) as server:
        parts = [rows[start : start + 100] for start in range(0, len(rows), 100)] + [late]
        ids = [server.clean(part.to_csv(index=False))["id"] for part in parts]
        until_settled(server)
        results = pd.DataFrame([row for id in ids for row in server.get(f"/v1/batches/{id}/rows").json()])
        yield server, pd.concat(parts), results


def as_csv(server, path):
    answer = server.get(path, Accept="text/csv")
    assert (answer.status, answer.headers["Content-Type"]) == (200, "text/csv; charset=utf-8")
    return pd.read_csv(io.BytesIO(answer.data))


def test_each_value_is_exported_once_with_its_latest_result(served):
    server, sent, results = served
    table = pd.DataFrame(server.get("/v1/readings").json())
    assert len(table) == 8 * len(sent)
    assert set(table.flag) >= {"good", "bad", "repaired", "unchecked"}
    for name, own in table.groupby("column"):
        assert own.groupby("key").time.is_monotonic_increasing.all()
        own = own.set_index(["key", "time"]).loc[list(zip(sent.sensor, sent.time + "Z", strict=True))]
        np.testing.assert_array_equal(own.raw.astype(float), sent[name])
        np.testing.assert_array_equal(own.value.astype(float), results[name].astype(float))
        assert own.flag.tolist() == results[f"{name}_flag"].tolist()
    assert table.reason[table.flag == "bad"].str.contains("has not moved").all()


def test_readings_are_filtered_and_csv_says_the_same_as_json(served):
    server, *_ = served
    path = "/v1/readings?stream=readings&key=station-2&column=pm25&start=2025-06-05T12:00Z&end=2025-06-07"
    table = as_csv(server, path)
    assert (len(table), table.time[0], set(table.flag)) == (60, "2025-06-05T12:00:00Z", {"good", "suspect", "bad"})
    pd.testing.assert_frame_equal(table, pd.DataFrame(server.get(path).json()))
    assert server.get("/v1/readings?key=nobody").json() == []
    assert as_csv(server, "/v1/readings?key=nobody").columns.tolist() == table.columns.tolist()


def test_episodes_and_sensors_are_exported_and_text_stays_text(served):
    server, *_ = served
    episodes = as_csv(server, "/v1/episodes?key=station-2&start=2025-06-10")
    assert episodes[["column", "fault", "ongoing"]].values.tolist() == [["pm25", "frozen", True]]
    assert server.get("/v1/episodes?key=station-2&column=pm25&end=2025-03-01").json() == []
    for path in ("/v1/sensors", "/v1/readings?column=wind"):
        assert set(as_csv(server, path).key) == {f"station-{n}" for n in (1, 2, 3, 4)} | {"'" + FORMULA}
        assert FORMULA in {one["key"] for one in server.get(path).json()}


@pytest.mark.parametrize(
    ("query", "status", "words"),
    [("stream=reading", 404, "readings"), ("column=pm52", 404, "pm25"), ("start=soon", 400, "is not a time")],
)
def test_a_mistake_in_the_query_is_named(served, query, status, words):
    answer = served[0].get(f"/v1/readings?{query}")
    assert answer.status == status
    assert words in answer.json()["detail"]


def test_a_long_table_exports_only_the_values_that_it_had(tmp_path):
    table = long_table(pd.date_range("2024-03-01", periods=400, freq="h").strftime("%Y-%m-%dT%H:%M:%SZ"))
    cleanlane.tune(table[:1800], budget=0.001).save(tmp_path)
    sent = table[1800:].drop(range(1900, 2000, 7))
    with serving(tmp_path, tmp_path / "data", *FAST) as server:
        server.clean(sent.to_csv(index=False))
        assert sorted(one["raw"] for one in server.get("/v1/readings").json()) == sorted(sent.value)
