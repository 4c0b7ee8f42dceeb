"""Test the cleaning steps for readings in time order: first the rules that all must obey, then each step's own job."""

import json
from dataclasses import replace

import numpy as np
import pytest

from cleanlane.pipeline.preparing import arrange
from cleanlane.steps import STEPS, FillByTrees, Step
from cleanlane.steps.faults import plant
from cleanlane.steps.fills import FillForward, Interpolate
from cleanlane.steps.learned.model import FillByModel, OutlierByModel
from cleanlane.steps.outliers import OutOfRange, Spike
from cleanlane.steps.series import Series, Timeline
from cleanlane.steps.stuck import Stuck
from cleanlane.steps.units import Offset, UnitSlip
from cleanlane.workspace.plain import from_plain, to_plain

nan = np.nan
STEPS_FOR_STREAMS = [name for name, step in STEPS.items() if issubclass(step, Step) and step.for_streams]


def series_of(*lines, times=None):
    values = np.array(lines, dtype=float)
    times = None if times is None else np.array(times, dtype=float)
    return Series(values, Timeline.of_sorted(times, np.zeros(values.shape[1], dtype=int), [""], 1.0))


@pytest.fixture(scope="module")
def good(fleet, stream):
    return arrange(stream.schema.read(fleet), 3600)[0]


@pytest.fixture(scope="module")
def dirty(good, stream):
    return good.with_values(plant(good, stream.sigma, np.ones(8, dtype=int), np.random.default_rng(1)).values)


@pytest.fixture(scope="module", params=STEPS_FOR_STREAMS)
def fitted(request, good):
    step = STEPS[request.param]()
    return step, step.fit(good)


def test_a_step_changes_dirty_data_but_not_its_input(fitted, dirty):
    step, state = fitted
    before = dirty.values.copy()
    result = step.apply(dirty, state)
    np.testing.assert_array_equal(dirty.values, before)
    assert result.shape == before.shape
    assert not np.array_equal(result, before, equal_nan=True)
    assert not np.isinf(result).any()


def test_a_step_leaves_good_data_alone(fitted, good):
    step, state = fitted
    assert np.mean(step.apply(good, state) != good.values) < 0.001


def test_a_fill_fills_every_gap_and_nothing_else_while_a_check_fills_none(fitted, dirty):
    step, state = fitted
    result = step.apply(dirty, state)
    gap = np.isnan(dirty.values)
    assert (np.isnan(result[gap]) != step.fills).all()
    assert (result[~gap] == dirty.values[~gap]).all() == step.fills


def test_a_step_does_the_same_after_saving(fitted, dirty):
    step, state = fitted
    arrays = {}
    settings, learned = json.loads(json.dumps([to_plain(step, arrays), to_plain(state, arrays)]))
    assert all(array.dtype != object for array in arrays.values())
    again = from_plain(type(step), settings, arrays).apply(dirty, from_plain(step.state_type, learned, arrays))
    np.testing.assert_array_equal(again, step.apply(dirty, state))


def test_a_sensor_does_not_reach_into_one_that_was_read_at_other_times(fitted, dirty):
    step, state = fitted
    years_apart = dirty.timeline.times + 365 * 86400 * dirty.timeline.key_of_row
    dirty = Series(dirty.values, replace(dirty.timeline, times=years_apart))
    rows = np.flatnonzero(dirty.timeline.key_of_row == 1)
    np.testing.assert_allclose(step.apply(dirty.take(rows), state), step.apply(dirty, state)[:, rows], atol=1e-6)


@pytest.mark.parametrize("rows", [1, 2, 5])
@pytest.mark.parametrize("value", [nan, 0.0, -1e300])
def test_a_step_takes_any_batch(fitted, good, rows, value):
    step, state = fitted
    batch = good.take(np.arange(rows)).with_values(np.full((8, rows), value))
    result = step.apply(batch, state)
    assert result.shape == (8, rows)
    assert not (step.fills and np.isnan(result).any())


def test_a_step_fits_a_poor_sample_and_takes_settings_by_column(fitted):
    poor = series_of([1] * 30, [nan] * 30, [*range(29), nan])
    step, _ = fitted
    step = replace(step, **{name: (span.high, span.low, span.low) for name, span in step.ranges().items()})
    assert step.apply(poor, step.fit(poor))[0].tolist() == [1] * 30


SAMPLE = series_of(20 + 5 * np.sin(np.arange(2000) / 20) + np.random.default_rng(0).normal(0, 0.2, 2000))


@pytest.mark.parametrize(
    ("step", "given", "expected"),
    [
        (Spike(), [20, 20.1, 29, 20.2, 20.3], [20, 20.1, nan, 20.2, 20.3]),
        (Spike(), [20, 20.1, 20, 29, 29.1, 29], [20, 20.1, 20, 29, 29.1, 29]),
        (UnitSlip(), [20, 20.1, 202, 20.3, 20.2], [20, 20.1, 20.2, 20.3, 20.2]),
        (UnitSlip(), [20, 20.1, 90, 20.3, 20.2], [20, 20.1, 90, 20.3, 20.2]),
        (UnitSlip(), [20, 20.1, 202, 203, 205, 204, 20.3], [20, 20.1, 20.2, 20.3, 20.5, 20.4, 20.3]),
        (UnitSlip(), [20, 20.1, 20.2, 20300, 20500], [20, 20.1, 20.2, 20.3, 20.5]),
        (Offset(), [20, 20.1, 25.2, 25.3, 25.1, 20.2, 20], [20, 20.1, 20.2, 20.3, 20.1, 20.2, 20]),
        (Offset(), [20, 20.1, 25.2, 25.3, 25.1, 25.2, 25], [20, 20.1, 25.2, 25.3, 25.1, 25.2, 25]),
        (Offset(), [*[20] * 4, 25, 20, 20, 20, 25, *[20] * 4], [*[20] * 4, 25, 20, 20, 20, 25, *[20] * 4]),
        (OutOfRange(), [*range(24, 40, 2), 20, 40, 42], [*range(24, 40, 2), 20, 40, 42]),
        (Stuck(), [20, 21, 21, 21, 21, 21, 22], [20, 21, nan, nan, nan, nan, 22]),
        (OutOfRange(), [20, 90, 91, 92, 21], [20, nan, nan, nan, 21]),
        (OutOfRange(), [24, 30, 36, 42, 48], [24, 30, 36, 42, 48]),
        (Interpolate(), [nan, 1, nan, nan, 4, nan], [1, 1, 2, 3, 4, 4]),
        (FillForward(), [nan, 1, nan, nan, 4, nan], [1, 1, 1, 1, 4, 4]),
    ],
)
def test_a_rule_mends_its_fault_and_spares_the_real_thing(step, given, expected):
    np.testing.assert_allclose(step.apply(series_of(given), step.fit(SAMPLE))[0], expected)


def test_interpolation_goes_by_time_not_by_row():
    filled = Interpolate().apply(series_of([0, nan, 10], times=[0, 1, 10]), Interpolate().fit(SAMPLE))
    assert filled.tolist() == [[0, 1, 10]]


def test_rain_is_neither_a_spike_nor_stuck():
    rng = np.random.default_rng(0)
    sample = series_of(np.where(rng.random(3000) < 0.04, rng.exponential(2, 3000), 0).round(1))
    storm = series_of([0] * 30 + [40] + [0] * 30)
    for step in (Spike(), Stuck(), UnitSlip(), OutOfRange()):
        np.testing.assert_array_equal(step.apply(storm, step.fit(sample)), storm.values)


@pytest.mark.parametrize("step", [FillByModel(), FillByTrees(effort=10_000)], ids=lambda step: step.name)
def test_a_gap_at_a_level_that_the_sample_lacks_is_filled_at_that_level(step):
    rng = np.random.default_rng(0)
    state = step.fit(series_of(32 + rng.normal(0, 0.5, 2000)))
    throttled = 27 + rng.normal(0, 0.5, 100)
    throttled[50:56] = nan
    np.testing.assert_allclose(step.apply(series_of(throttled), state)[0, 50:56], 27, atol=1.5)


def twins(seed):
    rng = np.random.default_rng(seed)
    source = rng.normal(0, 1, 3000)
    return series_of(source, 2 * source + rng.normal(0, 0.02, 3000))


def test_the_model_fills_a_gap_from_another_column():
    truth = twins(1)
    filled = FillByModel().apply(truth.with_values(truth.changed(np.arange(100, 130))), FillByModel().fit(twins(0)))
    np.testing.assert_allclose(filled, truth.values, atol=0.1)


def test_the_model_finds_a_value_that_is_plausible_in_its_own_column():
    truth = twins(1)
    spoiled = truth.with_values(truth.changed(np.array([100]), truth.values[0, 100] + 1))
    _, blanked_rows = np.nonzero(np.isnan(OutlierByModel().apply(spoiled, OutlierByModel().fit(twins(0)))))
    assert blanked_rows.tolist() == [100]
