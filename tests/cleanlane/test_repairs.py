"""Test which values the cleaning lanes repair and which they leave, on synthetic readings whose truth is known."""

import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane.io.pandas_table import FrameTable
from cleanlane.pipeline.preparing import arrange
from cleanlane.steps import FaultByTrees, FillByTrees
from cleanlane.steps.faults import plant
from cleanlane.steps.learned import equations
from cleanlane.steps.learned.candidate_features import describe_candidates
from cleanlane.steps.learned.candidates import CandidateKind
from cleanlane.steps.learned.gap_features import describe_gaps
from cleanlane.tuning.sample.screened_sample import Sample


@pytest.fixture(scope="module")
def good(frame, stream):
    return arrange(stream.schema.read(FrameTable(frame[:8000])), 3600)[0]


@pytest.fixture(scope="module")
def later(frame, stream):
    return arrange(stream.schema.read(FrameTable(frame[8000:10000])), 3600)[0]


@pytest.fixture(scope="module")
def detector(good):
    return FaultByTrees(effort=200_000).fit(good)


@pytest.fixture(scope="module")
def corrector(good):
    return FillByTrees().fit(good)


def test_a_slip_is_described_by_its_features(detector, later):
    values = later.values.copy()
    values[4, 200:205] *= 10
    described = describe_candidates(later.with_values(values), detector.model, detector.norms)
    features = pd.DataFrame(described.features.values, columns=described.features.names)
    (slip,) = features.query(f"column == 4 and length == 5 and kind == {CandidateKind.SLIP.value}").itertuples()
    assert (slip.log_factor, slip.lacking_neighbours, slip.gap_to_neighbours) == (1, 0, 1)
    assert slip.above_range == pytest.approx((values[4].max() - detector.norms.high[4]) / detector.norms.sigma[4])


def described_with_faults(later, detector, stream, rows=slice(None)):
    planted = plant(later, stream.sigma, np.ones(8, dtype=int), np.random.default_rng(0)).values
    return describe_candidates(
        later.with_values(planted).take(np.arange(len(later))[rows]), detector.model, detector.norms
    )


def test_the_solvers_rounding_does_not_reach_the_trees(detector, later, stream, monkeypatch):
    banded = described_with_faults(later, detector, stream).features
    monkeypatch.setattr(equations, "_WIDEST_BAND", 0)
    sparse = described_with_faults(later, detector, stream).features
    assert len(banded) > 1000
    np.testing.assert_allclose(detector.trees.predict(sparse), detector.trees.predict(banded))


def test_a_candidates_features_do_not_depend_on_the_other_candidates_of_its_batch(detector, later, stream):
    one_sensor = np.count_nonzero(later.timeline.key_of_row == 0)
    alone = described_with_faults(later, detector, stream, slice(one_sensor))
    among = described_with_faults(later, detector, stream)
    is_own = among.track.cells[among.candidates.first] % len(later) < one_sensor
    for name in set(alone.features.names) - {"from_peers", "repaired_from_peers"}:
        np.testing.assert_allclose(
            among.features.named(name)[is_own], alone.features.named(name), atol=1e-5, err_msg=name
        )


def test_a_gap_is_described_by_its_features(corrector, later):
    values = later.values.copy()
    values[2, 100:103] = np.nan
    _, matrix = describe_gaps(later.with_values(values), corrector.model).blended(
        corrector.alternatives, corrector.blend
    )
    features = pd.DataFrame(matrix.values, columns=matrix.names)
    assert features[["column", "rows_since", "rows_until", "depth", "width"]].to_numpy().tolist() == [
        [2, 1, 3, 1, 4],
        [2, 2, 2, 2, 4],
        [2, 3, 1, 1, 4],
    ]
    for name, row in {"third_before": 97, "before": 99, "after": 103, "second_after": 104}.items():
        np.testing.assert_allclose(
            (features[name] + features.estimate) * corrector.model.sigma[2], values[2, row], rtol=1e-5
        )


@pytest.mark.parametrize(
    ("reason", "spoil", "is_undone"),
    [
        ("slip of unit", lambda true, sigma: true * 10, True),
        ("offset", lambda true, sigma: (true + 1.5 * sigma).round(1), True),
        ("stuck", lambda true, sigma: np.full(len(true), true[0]), False),
        ("erratic", lambda true, sigma: (true + 2 * sigma * np.resize([1, -1, 0.7, -1.2], len(true))).round(1), False),
    ],
)
def test_the_trees_name_a_fault_that_lasts_and_undo_it_where_they_can(
    detector, later, stream, reason, spoil, is_undone
):
    step = FaultByTrees()
    run = slice(200, 220)
    values = later.values.copy()
    values[4, run] = spoil(values[4, run], stream.sigma[4])
    mended, why = step.explain(later.with_values(values), detector)
    assert step.reasons[np.bincount(why[4, run]).argmax()] == reason
    if is_undone:
        np.testing.assert_allclose(mended[4, run], later.values[4, run], atol=0.3 * stream.sigma[4])
    else:
        assert np.isnan(mended[4, run]).sum() >= 18
    assert np.count_nonzero(mended != values) <= 25


def test_a_gap_is_filled_better_beside_other_sensors_that_read_the_same_weather(corrector, later):
    rows = np.flatnonzero(later.timeline.key_of_row == 0)
    values = later.values.copy()
    values[:, rows[rows % 50 >= 25]] = np.nan
    gapped = later.with_values(values)
    together = FillByTrees().apply(gapped, corrector)[2, rows]
    alone = FillByTrees().apply(gapped.take(rows), corrector)[2]
    truth = later.values[2, rows]
    assert np.abs(together - truth).mean() < 0.7 * np.abs(alone - truth).mean()


def test_offsets_in_a_dirty_sample_are_found_and_a_clean_column_is_left_alone(frame, stream):
    rng = np.random.default_rng(0)
    dirty = frame[frame.sensor == "station-1"].reset_index(drop=True)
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


def test_a_failing_probe_is_caught_though_its_failures_fill_an_eighth_of_the_sample():
    rng = np.random.default_rng(0)
    sound = (np.sin(np.arange(4000) / 150) + rng.normal(0, 0.005, 4000)).round(3)
    is_failing = np.arange(4000) % 320 >= 280
    sample = hours(probe=np.where(is_failing, -rng.uniform(30, 100, 4000).round(3), sound))
    cleaner = cleanlane.tune(sample, budget=0.5)
    for lane in ("fast", "thorough"):
        rows = cleaner.clean(sample, lane, flags=True).rows
        cleaned = rows.probe
        assert "good" not in set(rows.probe_flag[is_failing])
        assert (cleaned[is_failing] < -2).mean() < 0.1, "only the first readings of a run, before it is proven, stay"
        assert (cleaned[~is_failing] == sound[~is_failing]).mean() > 0.99


def test_a_machine_that_runs_an_eighth_of_the_time_is_no_failing_probe():
    rng = np.random.default_rng(0)
    is_on = np.arange(4000) % 320 >= 280
    sample = hours(power=np.where(is_on, rng.normal(900, 5, 4000), rng.normal(3, 0.05, 4000)).round(2))
    cleaner = cleanlane.tune(sample, budget=0.5)
    assert [len(cleaner.clean(sample, lane).changes) for lane in ("fast", "thorough")] == [0, 0]


def test_the_trees_spare_a_storm_that_is_heavier_than_any_in_the_sample(good):
    rng = np.random.default_rng(0)
    values = good.values.copy()
    values[3] = np.where(np.arange(len(good)) % 90 < 4, rng.exponential(1, len(good)), 0).round(1)
    state = FaultByTrees().fit(good.with_values(values))
    storm = [2.1, 30.5, 18.0, 41.2, 0.3]
    values[3, 500:505] = storm
    values[3, 600] = -4
    result = FaultByTrees().apply(good.with_values(values), state)[3]
    assert result[500:505].tolist() == storm
    assert result[600] != -4


def test_each_kind_of_column_gets_its_own_fill():
    rng = np.random.default_rng(0)
    rows = np.arange(3000)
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
    lines = {column.name: line for line, column in enumerate(stream.schema.measurements)}
    confidence = []
    is_right = []
    for batch in batches[:20]:
        log = cleaner.clean(pd.read_csv(io.BytesIO(batch.body)), lane).changes.dropna(subset="new")
        line = log.column.map(lines)
        truth = batch.truth[line, log.row]
        error_before = np.abs(log.old.astype(float) - truth)
        error_after = np.abs(log.new - truth)
        confidence += log.confidence.tolist()
        is_right += ((error_after <= stream.sigma[line] / 4) & ~(error_before <= error_after)).tolist()
    confidence = np.array(confidence)
    is_right = np.array(is_right)
    is_sure = confidence > np.median(confidence)
    for half in (is_sure, ~is_sure):
        assert confidence[half].mean() == pytest.approx(is_right[half].mean(), abs=0.1)
    assert is_right[is_sure].mean() > is_right[~is_sure].mean() + 0.05


def test_flagging_logs_the_same_repairs_and_makes_none(cleaner, batches):
    dirty = pd.read_csv(io.BytesIO(batches[0].body))
    repaired = cleaner.clean(dirty)
    flagged = cleaner.clean(dirty, flag_only=True)
    pd.testing.assert_frame_equal(flagged.rows, dirty)
    as_they_came = repaired.changes.flag.mask(repaired.changes.flag == "repaired", "suspect")
    flags = as_they_came.mask(repaired.changes.fault == "missing", "missing")
    pd.testing.assert_frame_equal(flagged.changes, repaired.changes.assign(applied=False, flag=flags))


def test_the_report_has_its_tables_and_pictures_and_keeps_text_as_text(frame, tmp_path):
    cleanlane.tune(frame[:3000].rename(columns=lambda name: name.replace("pm", "<script>")), budget=0.1).save(tmp_path)
    tags = []
    words = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_data = words.append
    parser.feed((tmp_path / "report-readings.html").read_text())
    assert tags.count("script") == 0
    assert {"Lanes", "Error left by kind of planted fault", "Columns"} <= set(words)
    assert tags.count("svg") >= 8
    assert {"<script>10", "run of slips", "good cells changed"} <= set(words)
