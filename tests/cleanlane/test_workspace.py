import io
import re

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane import WorkspaceError


def edit(workspace, pattern, replacement):
    file = workspace / "cleanlane.toml"
    text, count = re.subn(pattern, replacement, file.read_text(), flags=re.MULTILINE)
    assert count
    file.write_text(text)


def test_a_loaded_cleaner_does_what_the_tuned_one_did(cleaner, workspace, batches):
    dirty = pd.read_csv(io.BytesIO(batches[0].body))
    for lane in cleaner.lanes:
        pd.testing.assert_frame_equal(
            cleanlane.load(workspace).clean(dirty, lane.name).rows, cleaner.clean(dirty, lane.name).rows
        )


def test_the_users_rules_for_columns_are_followed(own_workspace, frame):
    edit(own_workspace, r"^humidity = .*", "humidity = { min = 0, max = 60 }")
    edit(own_workspace, r"^wind = .*", "wind = { clean = false }")
    edit(own_workspace, r"^no2 = .*", "no2 = { max_fill = 2, missing = [7777] }")
    edit(own_workspace, r"^ozone = .*", "ozone = { flag_only = true }")
    batch = frame[frame.sensor == "station-1"][:100].reset_index(drop=True)
    batch.loc[40, "ozone"] = 9000
    batch.loc[10, "wind"], batch.loc[20:22, "no2"], batch.loc[30:31, "no2"] = 9000, 7777, np.nan
    result = cleanlane.load(own_workspace).clean(batch)
    assert result.rows.humidity.max() <= 60 < batch.humidity.max()
    assert result.rows[["wind", "ozone"]].equals(batch[["wind", "ozone"]])
    only_flagged = result.changes[~result.changes.applied].query("column != 'humidity'")
    assert only_flagged[["row", "column"]].to_numpy().tolist() == [[40, "ozone"]]
    assert np.flatnonzero(result.rows.no2.isna()).tolist() == [20, 21, 22]


def test_tuning_again_keeps_edits_and_other_streams(own_workspace, frame):
    edit(own_workspace, r"^humidity = .*", "humidity = { max = 100 }  # per cent")
    cleanlane.tune(frame[:500], stream="other", budget=0.1).save(own_workspace)
    cleanlane.tune(frame[:600], budget=0.1).save(own_workspace)
    assert re.search(r"max = 100 }  # per cent", (own_workspace / "cleanlane.toml").read_text())
    kept = sorted(folder.name.split("-")[0] for folder in own_workspace.glob("streams/*/"))
    assert kept == ["other", "readings", "readings"]
    assert "'other'" in repr(cleanlane.load(own_workspace, "other"))


def test_odd_column_names_survive_the_settings_file(frame, tmp_path):
    odd = frame[:500].rename(columns={"pm10": 'a "b"/c\n[d]', "no2": "<b>.x"})
    cleanlane.tune(odd, budget=0.1).save(tmp_path)
    odd.iloc[5, [7, 8]] = np.nan
    assert set(cleanlane.load(tmp_path).clean(odd).changes.column) >= {'a "b"/c\n[d]', "<b>.x"}


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        ("^max_fill", "max_fil", 'streams.readings.max_fil is not a known key. Did you mean "max_fill"'),
        ("^wind = .*", "wind = { mn = 0 }", 'columns.wind.mn .* Did you mean "min"'),
        ("^wind = ", "wnd = ", 'Did you mean "wind"'),
        ("^wind = .*", "wind = { min = 5, max = 1 }", "min is above max"),
        ("^max_fill = 48", 'max_fill = "many"', 'max_fill cannot be "many"'),
        ("^format = 1", "format = 99", "Upgrade cleanlane"),
        ("^format = 1", "format = ", "line 2"),
        ('^state = "', 'state = "../', "state cannot be"),
        ('^state = "', 'state = "gone', "damaged"),
    ],
)
def test_a_mistake_in_the_settings_is_named(own_workspace, pattern, replacement, words):
    edit(own_workspace, pattern, replacement)
    with pytest.raises(WorkspaceError, match=words):
        cleanlane.load(own_workspace)


def test_a_pickle_in_a_workspace_is_never_run(own_workspace):
    [archive] = own_workspace.glob("streams/*/arrays.npz")
    np.savez(archive, **{"0": np.array([{"any": "object"}])})
    with pytest.raises(WorkspaceError, match="damaged"):
        cleanlane.load(own_workspace)


def test_a_cleaner_that_was_just_tuned_judges_by_the_same_norms_as_its_saved_copy(frame, tmp_path):
    blank_at_night = frame.assign(ozone=frame.ozone.mask(frame.index // 4 % 24 < 8))
    tuned = cleanlane.tune(blank_at_night[:6000], budget=0.001)
    tuned.save(tmp_path)
    batch = blank_at_night[6000:6800]
    pd.testing.assert_frame_equal(tuned.clean(batch).rows, cleanlane.load(tmp_path).clean(batch).rows)
