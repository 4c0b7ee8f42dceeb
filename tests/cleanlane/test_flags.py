"""Test the values' quality flags, the fields of the change log, and how a result is displayed in a notebook."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import cleanlane
from tests.support import cleanlane as command
from tests.support import edit_stream

WORDS = ["good", "unchecked", "suspect", "repaired", "bad", "missing"]


@pytest.fixture(scope="module")
def batch(frame):
    """Return a batch with enough kinds of fault that cleaning it gives every quality flag.

    The stations' readings are in alternating rows.
    """
    batch = frame[6000:7200].reset_index(drop=True)
    station = {name: batch.index[batch.sensor == name] for name in batch.sensor.unique()}
    batch.loc[station["station-1"][100:], "pressure"] = 0
    batch.loc[station["station-2"][100:], "pressure"] += 30
    batch.loc[station["station-3"][100:200], "wind"] = -999
    batch.loc[station["station-3"][20], "no2"] = np.nan
    return batch.replace({"sensor": {"station-4": "=new"}})


def test_every_value_has_the_flag_of_what_became_of_it(cleaner, batch):
    result = cleaner.clean(batch, flags=True)
    assert list(result.rows)[:6] == ["time", "sensor", "temperature", "temperature_flag", "humidity", "humidity_flag"]
    given = batch.iloc[:, 2:].to_numpy()
    values, flags = (result.rows.iloc[:, first::2].to_numpy() for first in (2, 3))
    assert set(flags.ravel()) == set(WORDS)
    assert ((values == given) == np.isin(flags, ["good", "unchecked", "suspect"])).all()
    assert (np.isnan(values) == np.isin(flags, ["bad", "missing"])).all()
    logged = np.full(flags.shape, None)
    logged[result.changes.row, batch.columns[2:].get_indexer(result.changes.column)] = result.changes.flag
    assert (logged == flags)[np.isin(flags, ["suspect", "repaired", "bad"])].all()
    assert result.summary().sum().to_dict() == {word: (flags == word).sum() for word in WORDS}


def test_qartod_codes_stand_for_the_words(cleaner, batch):
    words, codes = (cleaner.clean(batch, "fast", flags=flags).rows.filter(like="_flag") for flags in (True, "qartod"))
    meaning = dict(zip(WORDS, [1, 2, 3, 3, 4, 9], strict=True))
    assert (words.map(meaning.get) == codes).all(axis=None)


def test_with_flag_only_no_flag_claims_a_repair(cleaner, batch):
    rows = cleaner.clean(batch, "fast", flag_only=True, flags=True).rows
    pd.testing.assert_frame_equal(rows[batch.columns], batch)
    assert set(rows.filter(like="_flag").to_numpy().ravel()) == set(WORDS) - {"repaired"}


def test_the_log_says_whose_value_it_was_when_and_by_which_tuning(workspace, batch):
    log = cleanlane.load(workspace).clean(batch, "fast").changes
    assert log.key.tolist() == batch.sensor[log.row].tolist()
    assert log.time.tolist() == batch.time[log.row].tolist()
    assert set(log.model) == {folder.name for folder in workspace.glob("streams/*/")}
    assert {"dead", "offset", "missing"} <= set(log.fault)


@pytest.mark.parametrize(
    ("spell", "expected"),
    [
        (lambda time: time.dt.strftime("%Y-%m-%dT%H:%M:%S+02:00"), "2025-03-04T10:00:00Z"),
        (lambda time: time.astype("datetime64[ms]").astype("int64") + 250, "2025-03-04T12:00:00.25Z"),
        (lambda time: time.dt.strftime("%d %b %Y %H:%M"), "2025-03-04T12:00:00"),
    ],
)
def test_the_log_has_a_zone_only_if_the_times_had_one(cleaner, batch, spell, expected):
    few = batch[:12].assign(time=spell(pd.to_datetime(batch.time[:12])), wind=batch.wind.mask(batch.index == 0))
    assert cleaner.clean(few, "fast").changes.time[0] == expected


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_the_command_gives_the_flags_and_the_episodes_that_python_does(cleaner, workspace, batch, tmp_path, suffix):
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet}.get(
        suffix, lambda path: pd.DataFrame(map(json.loads, path.read_text().splitlines()))
    )
    out, health = tmp_path / f"out.{suffix}", tmp_path / f"health.{suffix}"
    options = "--lane", "fast", "--flags", "--out", out, "--health", health
    done = command("clean", "-", "--using", workspace, *options, stdin=batch.to_csv(index=False))
    expected = cleaner.clean(pd.read_csv(io.StringIO(batch.to_csv(index=False))), "fast", flags=True)
    assert list(read(out)) == list(expected.rows)
    assert (read(out).filter(like="_flag") == expected.rows.filter(like="_flag")).all(axis=None)
    assert read(health).to_dict("records") == expected.health.to_dict("records")
    assert 'the longest is in "pressure" of "station-' in " ".join(done.stderr.split())


def test_a_key_that_a_spreadsheet_would_run_stays_text_in_both_reports(workspace, batch, tmp_path):
    named = batch.replace({"sensor": {"station-1": "=1+1"}})
    options = "--changes", tmp_path / "log.csv", "--health", tmp_path / "health.csv"
    command("clean", "-", "--using", workspace, "--lane", "fast", *options, stdin=named.to_csv(index=False))
    for report in ("log.csv", "health.csv"):
        assert "'=1+1" in set(pd.read_csv(tmp_path / report).key)


def test_a_nested_field_gets_its_flag_beside_it_and_a_new_one_is_unchecked(frame, tmp_path):
    one = frame[frame.sensor == "station-1"]
    records = [{"time": row.time, "air": {"pm25": row.pm25, "pm10": row.pm10}} for row in one[:600].itertuples()]
    command("tune", "-", "--out", tmp_path, "--budget", 0.01, stdin=json.dumps(records))
    edit_stream(tmp_path, flags="qartod")
    records[1]["air"]["pm25"] = None
    sent = json.dumps([record | {"volts": 3} for record in records[:3]])
    command("clean", "-", "--using", tmp_path, "--out", tmp_path / "out.json", stdin=sent)
    row = json.loads((tmp_path / "out.json").read_text())[1]
    assert list(row["air"]) == ["pm25", "pm25_flag", "pm10", "pm10_flag"]
    assert (row["air"]["pm25_flag"], row["air"]["pm10_flag"], row["volts_flag"]) == (3, 1, 2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda cleaner, batch: cleaner.clean(batch, flags="yes"), "Give True, False or"),
        (lambda cleaner, batch: cleaner.clean(batch, "fast").plot("presure"), 'Did you mean "pressure"'),
        (lambda cleaner, batch: cleaner.clean(batch, "fast").plot(key="station-9"), "no sensor"),
    ],
)
def test_a_mistake_gets_its_cause(cleaner, batch, call, words):
    with pytest.raises(cleanlane.InputError, match=words):
        call(cleaner, batch)


def test_a_result_shows_itself_in_a_few_lines_and_draws_its_flags(cleaner, batch):
    result = cleaner.clean(batch, "fast")
    lines = repr(result).splitlines()
    assert len(lines) <= 7 and "1,200 rows" in lines[0] and "dead from" in repr(result)
    (axes,) = result.plot("pressure", key="station-1").axes
    assert {line.get_label(): len(line.get_xdata()) for line in axes.lines}["bad"] == 200
    assert repr(cleaner.clean(batch[:0])) == "<Result: 0 rows. Values: none>"
