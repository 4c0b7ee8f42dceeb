"""What the lanes mend and what they spare, on synthetic readings whose truth is known."""

import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane.lane.numbers import arrange
from cleanlane.steps.learned.judge import FaultByTrees
from cleanlane.steps.learned.refill import FillByTrees
from cleanlane.tables.frames import FrameTable
from cleanlane.tuning.sample import Sample


@pytest.fixture(scope="module")
def good(frame, stream):
    return arrange(stream.schema.read(FrameTable(frame[:8000])), 3600)[0]


@pytest.fixture(scope="module")
def later(frame, stream):
    return arrange(stream.schema.read(FrameTable(frame[8000:10000])), 3600)[0]


@pytest.fixture(scope="module")
def judge(good):
    return FaultByTrees(), FaultByTrees(effort=200_000).fit(good)


@pytest.mark.parametrize(
    ("reason", "spoil", "is_undone"),
    [
        ("slip of unit", lambda true, sigma: true * 10, True),
        ("offset", lambda true, sigma: (true + 1.5 * sigma).round(1), True),
        ("stuck", lambda true, sigma: np.full(len(true), true[0]), False),
        ("erratic", lambda true, sigma: (true + 2 * sigma * np.resize([1, -1, 0.7, -1.2], len(true))).round(1), False),
    ],
)
def test_the_trees_name_a_fault_that_lasts_and_undo_it_where_they_can(judge, later, stream, reason, spoil, is_undone):
    (step, state), run, values = judge, slice(200, 220), later.values.copy()
    values[4, run] = spoil(values[4, run], stream.sigma[4])
    mended, why = step.explain(later.with_values(values), state)
    assert step.reasons[np.bincount(why[4, run]).argmax()] == reason
    if is_undone:
        np.testing.assert_allclose(mended[4, run], later.values[4, run], atol=0.3 * stream.sigma[4])
    else:
        assert np.isnan(mended[4, run]).sum() >= 18
    assert np.count_nonzero(mended != values) <= 25


def test_a_gap_is_filled_better_beside_other_sensors_that_read_the_same_weather(good, later):
    state, rows = FillByTrees().fit(good), np.flatnonzero(later.timeline.key_of_row == 0)
    gapped = later.values.copy()
    gapped[:, rows[rows % 50 >= 25]] = np.nan
    gapped = later.with_values(gapped)
    together, alone = FillByTrees().apply(gapped, state)[2, rows], FillByTrees().apply(gapped.take(rows), state)[2]
    assert np.abs(together - later.values[2, rows]).mean() < 0.7 * np.abs(alone - later.values[2, rows]).mean()


def test_offsets_in_a_dirty_sample_are_found_and_a_clean_column_is_left_alone(frame, stream):
    rng, dirty = np.random.default_rng(0), frame[frame.sensor == "station-1"].reset_index(drop=True)
    is_offset = dirty.index % 700 >= 680
    dirty.loc[is_offset, "pm10"] += rng.integers(25, 50, 5).repeat(20)
    dirty.loc[rng.random(len(dirty)) < 0.01, "pm10"] *= 1000
    sample = Sample.of(stream.schema.read(FrameTable(dirty)), stream.schema).without_subtle_faults(100_000)
    blanked = np.isnan(sample.series.values)
    assert blanked[5, is_offset].mean() > 0.7
    assert blanked[5, ~is_offset].mean() < 0.02
    assert not np.delete(blanked, 5, axis=0).any()


def hours(**columns):
    return pd.DataFrame(columns).assign(time=lambda f: pd.date_range("2025-01-01", periods=len(f), freq="h"))


def test_a_failing_probe_is_caught_though_its_fits_fill_an_eighth_of_the_sample():
    rng = np.random.default_rng(0)
    sound, is_fit = (np.sin(np.arange(4000) / 150) + rng.normal(0, 0.005, 4000)).round(3), np.arange(4000) % 320 >= 280
    sample = hours(probe=np.where(is_fit, -rng.uniform(30, 100, 4000).round(3), sound))
    cleaner = cleanlane.tune(sample, budget=0.5)
    for lane in ("fast", "thorough"):
        cleaned = cleaner.clean(sample, lane).rows.probe
        assert (cleaned[is_fit] > -2).all()
        assert (cleaned[~is_fit] == sound[~is_fit]).mean() > 0.99


def test_a_machine_that_runs_an_eighth_of_the_time_is_no_failing_probe():
    rng, is_on = np.random.default_rng(0), np.arange(4000) % 320 >= 280
    sample = hours(power=np.where(is_on, rng.normal(900, 5, 4000), rng.normal(3, 0.05, 4000)).round(2))
    cleaner = cleanlane.tune(sample, budget=0.5)
    assert [len(cleaner.clean(sample, lane).changes) for lane in ("fast", "thorough")] == [0, 0]


def test_the_trees_spare_a_storm_that_is_heavier_than_any_in_the_sample(good):
    rng, values = np.random.default_rng(0), good.values.copy()
    values[3] = np.where(np.arange(len(good)) % 90 < 4, rng.exponential(1, len(good)), 0).round(1)
    state, storm = FaultByTrees().fit(good.with_values(values)), [2.1, 30.5, 18.0, 41.2, 0.3]
    values[3, 500:505], values[3, 600] = storm, -4
    judged = FaultByTrees().apply(good.with_values(values), state)[3]
    assert judged[500:505].tolist() == storm
    assert judged[600] != -4


def test_each_kind_of_column_gets_its_own_fill():
    rng, rows = np.random.default_rng(0), np.arange(3000)
    held = {
        "total": rows * 3,
        "heading": rows * 37.0 % 360,
        "door": rows // 50 % 2,
        "mode": rng.choice([1, 4, 9], 100).repeat(30),
    }
    cleaner = cleanlane.tune(hours(level=np.sin(rows / 30).round(2), **held), budget=0.1)
    gap = [np.nan] * 3
    batch = hours(level=[0.5] * 5, total=[10, *gap, 50], heading=[350, *gap, 10], door=[1, *gap, 0], mode=[1, *gap, 9])
    assert cleaner.clean(batch).rows[list(held)].to_numpy().T.tolist() == [
        [10, 20, 30, 40, 50],
        [350, 355, 0, 5, 10],
        [1, 1, 1, 1, 0],
        [1, 1, 1, 1, 9],
    ]


@pytest.mark.parametrize("lane", ["fast", "thorough"])
def test_confidence_is_how_often_such_a_repair_is_right(cleaner, stream, batches, lane):
    lines, said, right = {c.name: line for line, c in enumerate(stream.schema.measurements)}, [], []
    for batch in batches[:20]:
        log = cleaner.clean(pd.read_csv(io.BytesIO(batch.body)), lane).changes.dropna(subset="new")
        line = log.column.map(lines)
        said += log.confidence.tolist()
        before, after = (np.abs(cells - batch.truth[line, log.row]) for cells in (log.old.astype(float), log.new))
        right += ((after <= stream.sigma[line] / 4) & ~(before <= after)).tolist()
    said, right = np.array(said), np.array(right)
    for half in (said > np.median(said), said <= np.median(said)):
        assert said[half].mean() == pytest.approx(right[half].mean(), abs=0.1)
    assert right[said > np.median(said)].mean() > right[said <= np.median(said)].mean() + 0.05


def test_flagging_logs_the_same_repairs_and_makes_none(cleaner, batches):
    dirty = pd.read_csv(io.BytesIO(batches[0].body))
    repaired, flagged = cleaner.clean(dirty), cleaner.clean(dirty, flag_only=True)
    pd.testing.assert_frame_equal(flagged.rows, dirty)
    as_they_came = repaired.changes.flag.mask(repaired.changes.flag == "repaired", "suspect")
    flags = as_they_came.mask(repaired.changes.fault == "missing", "missing")
    pd.testing.assert_frame_equal(flagged.changes, repaired.changes.assign(applied=False, flag=flags))


def test_the_report_has_its_tables_and_pictures_and_keeps_text_as_text(frame, tmp_path):
    cleanlane.tune(frame[:3000].rename(columns=lambda name: name.replace("pm", "<script>")), budget=0.1).save(tmp_path)
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), words.append
    parser.feed((tmp_path / "report-readings.html").read_text())
    assert tags.count("script") == 0
    assert {"Lanes", "Error left by kind of planted fault", "Columns"} <= set(words)
    assert tags.count("svg") >= 8
    assert {"<script>10", "run of slips", "good cells changed"} <= set(words)
