"""Test `cleanlane clean` on folders, in several processes and on Dask, and `tune` on a file that it only samples."""

import gzip
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from cleanlane.io.parts import PART_BYTES
from cleanlane.io.record_table import RecordTable
from cleanlane.io.sampling import SAMPLE_PARTS, sample_parts
from tests.support import cleanlane, free_port, started


@pytest.fixture
def scheduler():
    dask = Path(sys.executable).with_name("dask")
    port = free_port()
    local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    address = f"tcp://127.0.0.1:{port}"
    with (
        started([dask, "scheduler", "--port", port, *local], stderr=subprocess.DEVNULL),
        started([dask, "worker", address, "--nthreads", 2, "--no-nanny", *local], stderr=subprocess.DEVNULL),
    ):
        yield address


@pytest.fixture
def frozen(frame):
    rows = frame[6000:9000].copy()
    rows.loc[(rows.sensor == "station-2") & (rows.index >= 6400), "pm25"] = 21.7
    rows.loc[rows.index % 97 == 0, "wind"] = None
    return rows


@pytest.mark.slow
def test_a_large_file_gives_the_same_bytes_in_one_process_in_two_and_on_dask(
    own_workspace, frozen, scheduler, tmp_path
):
    settings = own_workspace / "cleanlane.toml"
    settings.write_text(settings.read_text().replace("\nstate = ", '\nchecks = ["wind < 9"]\nstate = '))
    frozen.assign(padding="x" * (PART_BYTES // 700)).to_csv(tmp_path / "in.csv", index=False)
    files = {"--out": tmp_path / "out.csv", "--changes": tmp_path / "log.csv", "--health": tmp_path / "health.csv"}

    def results(*options):
        outputs = [word for pair in files.items() for word in pair]
        cleanlane("clean", tmp_path / "in.csv", "--using", own_workspace, "--flags", *outputs, *options)
        return [path.read_bytes() for path in files.values()]

    alone = results("--processes", 1)
    assert b"wind < 9" in alone[1]
    assert b"frozen" in alone[2]
    assert results("--processes", 2) == alone
    assert results("--scheduler", scheduler) == alone


def test_daily_files_are_one_stream_and_another_loggers_start_anew(workspace, frozen, tmp_path):
    raw = tmp_path / "raw"
    (raw / "a").mkdir(parents=True)
    (raw / "b").mkdir()
    frozen[:1000].to_csv(raw / "a/1.csv", index=False)
    (raw / "a/2.csv.gz").write_bytes(gzip.compress(frozen[1000:1004].to_csv(index=False).encode()))
    frozen[:0].to_csv(raw / "a/3.csv", index=False)
    frozen[:300].to_parquet(raw / "b/1.parquet")
    (raw / "notes.md").write_text("Calibrated in May.")
    out = raw / "clean"
    options = "--using", workspace, "--flags", "--lane", "fast"
    reports = "--changes", tmp_path / "logs", "--health", out / "faults.csv"
    notes = cleanlane("clean", raw, *options, "--out", out, *reports, "--processes", 2).stderr

    assert '2, such as "notes.md", "3.csv"' in notes
    assert pd.read_csv(out / "a/2.csv").set_index("sensor").pm25_flag["station-2"] == "bad"
    assert pd.read_csv(tmp_path / "logs/a/2.csv").row.max() < 4
    assert "frozen" in set(pd.read_csv(out / "faults.csv").fault)
    cleanlane("clean", raw / "b/1.parquet", *options, "--out", tmp_path / "alone.parquet")
    assert (out / "b/1.parquet").read_bytes() == (tmp_path / "alone.parquet").read_bytes()

    (raw / "b/2.json").write_text('[{"wind": ')
    again = tmp_path / "again"
    assert "2.json" in cleanlane("clean", raw / "b", *options, "--out", again, "--processes", 2, status=2).stderr
    assert [file.name for file in again.iterdir()] == ["1.parquet"]


def test_a_folder_is_never_overwritten(workspace, frame, tmp_path):
    frame[:50].to_csv(tmp_path / "a.csv", index=False)
    options = "clean", tmp_path, "--using", workspace
    assert "Give --out a folder" in cleanlane(*options, status=2).stderr
    assert "could overwrite" in cleanlane(*options, "--out", tmp_path, status=2).stderr
    frame[:50].to_csv(tmp_path / "a.txt", index=False)
    assert "two results" in cleanlane(*options, "--out", tmp_path / "out", status=2).stderr


@pytest.mark.parametrize("parts", [1, SAMPLE_PARTS, SAMPLE_PARTS + 1, 12, 13, 100, 1000])
def test_a_sample_has_parts_from_all_over_a_file(parts):
    table, rows = sample_parts(RecordTable([{"part": number}]) for number in range(parts))
    taken = table.column("part")
    assert rows == parts
    assert taken == sorted(set(taken))
    assert len(taken) == min(parts, SAMPLE_PARTS)
    assert taken[0] == 0
    assert taken[-1] >= 0.8 * (parts - 1)


def test_tune_says_that_it_thins_a_large_file(frame, tmp_path):
    frame[:8000].assign(padding="x" * (PART_BYTES // 900)).to_csv(tmp_path / "in.csv", index=False)
    notes = cleanlane("tune", tmp_path / "in.csv", "--out", tmp_path / "workspace", "--budget", 0.1).stderr
    assert "The file has 8,000 rows. The sample is 5 stretches" in notes
