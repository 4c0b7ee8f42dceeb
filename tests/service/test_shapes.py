"""Test a running service on long tables (one row for each value), loggers' files and InfluxDB's line protocol."""

import json

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane.io.formats import Format, read_body
from tests import support
from tests.shapes import line_protocol, long_table, wave, with_spikes
from tests.support import edit_stream, metric, serving, until
from tests.topics import header

TABLE = long_table(pd.date_range("2024-03-01", periods=700, freq="h").strftime("%Y-%m-%dT%H:%M:%SZ"))
FAST = "--workers", 1, "--lane", "fast"


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    cleanlane.tune(TABLE[:3600], budget=0.001).save(folder)
    edit_stream(folder, flags=True, drop_duplicates=True, insert_missing=True, bad_rows="skip")
    return folder


def test_a_long_table_over_http_with_a_bad_row_a_missing_row_and_a_repeat_after_a_restart(long, tmp_path):
    batch = TABLE[3600:3900].astype({"value": object})
    batch.loc[[3700, 3710], "value"] = [None, "<0.001"]
    lines = batch.drop(3800).to_csv(index=False).splitlines(keepends=True)
    lines.insert(50, "yesterday,North,co,of co,1\n")
    with serving(long, tmp_path, *FAST) as server:
        result = server.clean("".join(lines))
        rows = pd.DataFrame(result["rows"]).set_index(["utc", "location", "parameter"])
        rows = rows.loc[pd.MultiIndex.from_frame(batch[list(rows.index.names)])].set_axis(batch.index)
        assert rows.value_flag[rows.value_flag != "good"].to_dict() == {
            3700: "repaired",
            3710: "suspect",
            3800: "repaired",
        }
        assert rows.value[3710] == "<0.001"
        assert rows.value.drop(3710).tolist() == pytest.approx(TABLE.value[batch.index].drop(3710).tolist(), rel=0.02)
        log = server.get(f"/v1/batches/{result['id']}/changes").json()
        assert [(entry["row"], "yesterday" in entry["old"]) for entry in log if entry["step"] == "skip"] == [(49, True)]
        assert {(one["key"], one["column"]) for one in server.get("/v1/sensors").json()} == set(
            zip(TABLE.location, TABLE.parameter, strict=True)
        )
        until(lambda: metric(server, "values_total") == 299)
        assert metric(server, "missing_rows_total") == 1
        server.kill()
    with serving(long, tmp_path, *FAST) as server:
        assert len(server.clean(TABLE[3850:3960].to_csv(index=False))["rows"]) == 60


def test_single_values_of_a_long_table_on_kafka_with_one_that_is_missing(long, topics, tmp_path):
    batch = TABLE[3600:3900].copy()
    batch.loc[3700, "value"] = np.nan
    sent = batch.drop(3800)
    sources = topics.produce([(row.location, row.to_json()) for _, row in sent.iterrows()])
    with serving(long, tmp_path, *FAST, "--kafka", topics.broker, **topics.settings):
        out = topics.read("out.readings", 300)
    values = [json.loads(out[source].value)["value"] for source in sources]
    assert values == pytest.approx(TABLE.value[sent.index].tolist(), rel=0.02)
    (inserted,) = (record for source, record in out.items() if source not in sources)
    following = out[header(inserted, "source").removesuffix(":missing:1")]
    assert (inserted.partition, inserted.offset + 1) == (following.partition, following.offset)
    expected = TABLE.loc[3800].to_dict() | {"value_flag": "repaired"}
    assert json.loads(inserted.value) == expected | {"value": pytest.approx(expected["value"], rel=0.02)}


def test_line_protocol_on_kafka_comes_out_as_line_protocol(topics, tmp_path):
    true = wave(1200, 20, 3).reshape(2, -1).T.ravel()
    lines = line_protocol(with_spikes(true)[0])
    (tmp_path / "sample").write_text("".join(lines[:800]))
    support.cleanlane("tune", tmp_path / "sample", "--out", tmp_path / "workspace", "--budget", 0.001, "--no-flags")
    sources = topics.produce([("edge", line) for line in [*lines[800:1000], "".join(lines[1000:])]])
    with serving(tmp_path / "workspace", tmp_path / "data", *FAST, "--kafka", topics.broker, **topics.settings):
        out = topics.read("out.readings", len(sources))
    text = b"".join(out[source].value for source in sources)
    values = read_body(text, Format.LINE_PROTOCOL).column("temp")
    assert values == pytest.approx(true[800:], abs=0.2)
    assert text.decode() == "".join(line_protocol([*true[:800], *values])[800:])
