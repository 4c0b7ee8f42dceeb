"""Test cleaning messages as devices send them: with SI prefixes, lists of channels, or a network server's envelope."""

import json

import numpy as np
import pandas as pd
import pytest

from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Patch
from tests.support import cleanlane


def cleaned(folder, ending, tmp_path, batch=None):
    said = cleanlane("tune", folder / f"sample.{ending}", "--out", tmp_path, "--budget", 2).stderr
    cleanlane("clean", batch or folder / f"batch.{ending}", "--using", tmp_path, "--out", tmp_path / f"out.{ending}")
    return tmp_path / f"out.{ending}", said


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_numbers_with_different_si_prefixes_come_out_in_one_unit(shared, tmp_path):
    folder = shared / "inputs/si-prefix"
    out = pd.read_csv(cleaned(folder, "csv", tmp_path)[0])
    number, unit = pd.read_csv(folder / "truth.csv").Power.str.split(expand=True).T.values
    truth = number.astype(float) * np.where(unit == "kW", 1000, 1)
    assert set(unit) == {"W", "kW"}
    assert out.Power.tolist() == pytest.approx(truth, rel=0.1)
    assert (out.Power_flag == "good").mean() > 0.99


def test_each_channel_of_a_list_is_cleaned_and_the_list_keeps_its_shape(shared, tmp_path):
    folder = shared / "inputs/json-arrays"
    out, sent, truth = (
        [record["ENERGY"] for record in records_in(path)]
        for path in (cleaned(folder, "jsonl", tmp_path)[0], folder / "batch.jsonl", folder / "truth.jsonl")
    )
    for name in ("Power", "Current"):
        came, sent_as, true = (np.array([one[name] for one in rows], dtype=float) for rows in (out, sent, truth))
        flags = np.array([one[f"{name}_flag"] for one in out])
        assert came.shape == flags.shape == (600, 2)
        assert (came == true)[sent_as == true].all()
        assert set(flags[sent_as != true]) <= {"repaired"}
        np.testing.assert_allclose(came, true, rtol=0.1)
    assert sent != truth


def test_a_list_is_never_made_longer_and_other_lists_stay_one_cell():
    records = [{"a": {"p": [1, 2]}, "tags": ["x"]}, {"a": {"p": [3]}}, {"a": {}}, {}, {"wave": list(range(65))}]
    table = RecordTable(records)
    assert table.names == ["a.p[0]", "a.p[1]", "tags", "wave"]
    patched = table.aligned(["b[0]"], {}).patched(
        {name: Patch(np.arange(5), np.full(5, 9.0)) for name in ("a.p[1]", "b[0]")}
    )
    assert patched.records == [{"a": {"p": [1, 9]}, "tags": ["x"]}, *records[1:]]


def test_a_network_servers_envelope_leaves_as_it_came_and_the_device_is_the_key(shared, tmp_path):
    folder = shared / "inputs/lorawan-uplink"
    path, said = cleaned(folder, "jsonl", tmp_path)
    assert "Key: end_device_ids.device_id." in " ".join(said.split())
    assert "uplink_message.f_cnt" in said
    out, sent, truth = map(records_in, (path, folder / "batch.jsonl", folder / "truth.jsonl"))
    payloads, _, true = ([one["uplink_message"].pop("decoded_payload") for one in rows] for rows in (out, sent, truth))
    assert list(map(json.dumps, out)) == list(map(json.dumps, sent))
    payloads, true = pd.DataFrame(payloads), pd.DataFrame(true)
    assert set(payloads.temperature_flag) | set(payloads.humidity_flag) <= {"good", "repaired"}
    np.testing.assert_allclose(payloads[list(true)], true, rtol=0.05)


def test_tune_names_the_numbers_that_it_passes_over(tmp_path):
    records = [
        {"time": 1_700_000_000 + 60 * n, "level": round(np.sin(n / 9), 2), "cells": [{"volts": n % 7}]}
        for n in range(300)
    ]
    (tmp_path / "in.json").write_text(json.dumps(records))
    said = cleanlane("tune", tmp_path / "in.json", "--out", tmp_path, "--budget", 0.01).stderr
    assert '"cells" holds numbers in lists' in said


@pytest.mark.parametrize("title", ["Logger 7\nSite: north, upper field\n\n", "Daily values\n", "# made by a logger\n"])
@pytest.mark.parametrize("start", ["2024-03-01 00:00   ", "2024  3  1  ", ""])
def test_a_file_with_title_lines_and_no_header_is_refused_with_that_cause(title, start, tmp_path):
    (tmp_path / "in.txt").write_text(
        title + "".join(f"{start}{n / 7:7.2f} {n % 5:4d} 3.5 {n}.1 0 1 2\n" for n in range(99))
    )
    assert "no header" in cleanlane("tune", tmp_path / "in.txt", "--out", tmp_path, status=2).stderr
