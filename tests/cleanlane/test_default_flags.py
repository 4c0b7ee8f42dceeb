"""Test that a newly tuned stream's output has quality flags unless the user opts out.

This default must not affect any other stream, or any Python program.
"""

import io
import shutil
import tomllib

import pandas as pd
import pytest
import tomlkit

import cleanlane
from tests.support import cleanlane as command


@pytest.fixture(scope="module")
def sample(frame, tmp_path_factory):
    frame[:600].to_csv(file := tmp_path_factory.mktemp("sample") / "sample.csv", index=False)
    return file


@pytest.fixture(scope="module")
def tuned(sample, tmp_path_factory):
    """Return the folder of a workspace that `cleanlane tune` wrote with no option about flags."""
    command("tune", sample, "--out", folder := tmp_path_factory.mktemp("default"), "--budget", 0.001)
    return folder


def setting(workspace, stream="readings"):
    return tomllib.loads((workspace / "cleanlane.toml").read_text())["streams"][stream].get("flags")


def with_setting(workspace, copy, flags):
    """Copy the workspace to the folder `copy`, set the stream's `flags` setting there, and return that folder.

    The copy has no `python_flags` setting. If `flags` is None, it has no `flags` setting either.
    """
    file = shutil.copytree(workspace, copy) / "cleanlane.toml"
    document = tomlkit.parse(file.read_text())
    entry = document["streams"]["readings"]
    for key in ("flags", "python_flags"):
        entry.pop(key, None)
    if flags is not None:
        entry["flags"] = flags
    file.write_text(tomlkit.dumps(document))
    return copy


def header(sample, workspace, *options):
    return command("clean", sample, "--using", workspace, "--lane", "fast", *options).stdout.splitlines()[0].split(",")


def test_a_stream_that_is_tuned_with_no_options_has_flags(tuned, sample):
    assert setting(tuned) is True
    assert "pressure_flag" in header(sample, tuned)


def test_no_flags_opts_out_and_clean_can_still_ask(sample, frame, tmp_path):
    command("tune", sample, "--out", tmp_path, "--budget", 0.001, "--no-flags")
    assert header(sample, tmp_path) == list(frame)
    assert "pressure_flag" in header(sample, tmp_path, "--flags")


def test_python_saves_flags_and_its_rows_keep_their_columns(cleaner, tuned, frame, tmp_path):
    cleaner.save(tmp_path / "saved")
    cleanlane.load(tuned).save(tmp_path / "copied")
    assert setting(tmp_path / "saved") is setting(tmp_path / "copied") is True
    for one in (cleaner, *map(cleanlane.load, (tuned, tmp_path / "saved", tmp_path / "copied"))):
        assert list(one.clean(frame[:50], "fast").rows) == list(frame)
        assert "pressure_flag" in one.clean(frame[:50], "fast", flags=True).rows


@pytest.mark.parametrize("flags", [True, False])
def test_python_can_choose_when_it_tunes(flags, frame, tmp_path):
    cleaner = cleanlane.tune(frame[:600], budget=0.001, flags=flags)
    cleaner.save(tmp_path)
    assert setting(tmp_path) is flags
    for one in (cleaner, cleanlane.load(tmp_path)):
        assert ("pressure_flag" in one.clean(frame[:50], "fast").rows) is flags


@pytest.mark.parametrize("flags", [None, False, True, "qartod"])
def test_an_existing_stream_keeps_its_setting_in_python_too(flags, tuned, cleaner, frame, tmp_path):
    workspace = with_setting(tuned, tmp_path / "workspace", flags)
    cleaner.save(workspace)
    assert setting(workspace) == flags
    assert ("pressure_flag" in cleanlane.load(workspace).clean(frame[:50], "fast").rows) is bool(flags)
    cleanlane.load(workspace).save(tmp_path / "copied")
    assert setting(tmp_path / "copied") == (flags or False)


def test_tuning_again_changes_the_setting_only_when_told(tuned, sample, frame, tmp_path):
    workspace = with_setting(tuned, tmp_path / "workspace", None)
    tune = "tune", sample, "--out", workspace, "--budget", 0.001
    command(*tune)
    command(*tune, "--stream", "other")
    assert (setting(workspace), setting(workspace, "other")) == (None, True)
    command(*tune, "--stream", "other", "--flags")
    assert "pressure_flag" in cleanlane.load(workspace, "other").clean(frame[:50], "fast").rows
    command(*tune, "--stream", "other", "--no-flags")
    assert setting(workspace, "other") is False


def test_a_column_of_a_flags_name_is_kept_beside_the_flag(tuned, frame, tmp_path):
    batch = frame[:50].assign(wind_flag="V")
    workspace = shutil.copytree(tuned, tmp_path / "workspace")
    in_python = cleanlane.load(workspace).clean(batch, "fast", flags=True).rows
    from_a_file = command("clean", "-", "--using", workspace, stdin=batch.to_csv(index=False)).stdout
    for rows in (in_python, pd.read_csv(io.StringIO(from_a_file))):
        assert set(rows.wind_flag) == {"V"}
        assert "good" in set(rows.wind_cleanlane_flag)
