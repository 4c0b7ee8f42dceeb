"""Test the Python API, and the guarantees that every lane (cleaning pipeline) must keep."""

import io

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane.io.pandas_table import FrameTable
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.pipeline.history.last_readings import History


@pytest.fixture
def batch(frame):
    return frame[frame.sensor == "station-1"][2000:2200].copy()


@pytest.fixture(params=["fast", "thorough"])
def lane(request):
    return request.param


def test_every_changed_cell_is_in_the_log_and_no_other(cleaner, batches, lane):
    dirty = pd.read_csv(io.BytesIO(batches[0].body))
    untouched = dirty.copy()
    result = cleaner.clean(dirty, lane)
    pd.testing.assert_frame_equal(dirty, untouched)
    replayed = dirty.copy()
    for change in result.changes.query("applied").itertuples():
        assert change.old == dirty[change.column][change.row] or pd.isna(change.old)
        assert change.old != change.new
        replayed.loc[change.row, change.column] = change.new
    assert len(result.changes) > 100
    pd.testing.assert_frame_equal(result.rows, replayed)


def test_thorough_leaves_less_error_than_fast_on_unseen_data(cleaner, batches):
    def failure(lane):
        logs = (cleaner.clean(pd.read_csv(io.BytesIO(batch.body)), lane).changes for batch in batches)
        planted, left = np.sum([b.errors(log.to_dict("records")) for b, log in zip(batches, logs, strict=True)], axis=0)
        return left / planted

    assert failure("thorough") < 0.7 * failure("fast") < 0.4


def test_rows_are_cleaned_in_time_order_and_returned_as_given(cleaner, batches, lane):
    dirty = pd.read_csv(io.BytesIO(batches[0].body))
    shuffled = dirty.sample(frac=1, random_state=0)
    result = cleaner.clean(shuffled, lane).rows
    pd.testing.assert_frame_equal(result, cleaner.clean(dirty, lane).rows.loc[shuffled.index])


def test_a_gap_of_48_is_filled_and_one_of_49_stays_missing(cleaner, batch, lane):
    batch.iloc[10:58, batch.columns.get_loc("no2")] = np.nan
    batch.iloc[100:149, batch.columns.get_loc("pm10")] = -999
    result = cleaner.clean(batch, lane)
    assert result.rows.isna().sum().to_dict() == dict.fromkeys(batch.columns, 0) | {"pm10": 49}
    assert result.unrepaired == 49
    emptied = result.changes[result.changes.column == "pm10"]
    assert (emptied.old == -999).sum() == emptied.reason.str.contains("left missing").sum() == 49


def test_text_in_a_numeric_column_is_logged_as_it_came(cleaner, batch, lane):
    batch = batch[:20].astype({"pm25": object})
    true = batch.pm25.to_numpy(dtype=float)
    batch.iloc[[3, 4, 5], batch.columns.get_loc("pm25")] = [str(true[3]), str(true[4]).replace(".", ","), "ERR"]
    result = cleaner.clean(batch, lane)
    assert result.changes[["row", "old"]].to_numpy().tolist() == [[5, "ERR"]]
    assert result.rows.pm25.drop(batch.index[5]).tolist() == np.delete(true, 5).tolist()


def test_repairs_keep_the_precision_and_the_type(cleaner, batch, lane):
    batch = batch.astype({"humidity": "int64", "pm25": "Float64"})
    batch.iloc[50, batch.columns.get_loc("humidity")] = 5000
    batch.iloc[60, batch.columns.get_loc("pm25")] = pd.NA
    rows = cleaner.clean(batch, lane).rows
    assert rows.dtypes.equals(batch.dtypes)
    assert rows.humidity.max() <= 100
    assert rows.pm25.iloc[60] == round(rows.pm25.iloc[60], 1)


def test_unknown_columns_pass_and_absent_ones_are_not_invented(cleaner, batch, lane):
    batch = batch.drop(columns="ozone").assign(note="=1+1", extra=np.nan)
    assert list(cleaner.clean(batch, lane).rows) == list(batch)


def test_a_column_that_a_sensor_has_never_read_is_not_invented(cleaner, batch, lane):
    result = cleaner.clean(batch[:20].assign(sensor="new", pressure=np.nan), lane)
    assert result.rows.pressure.isna().all()


def test_counters_flags_and_angles_are_not_repaired_as_measurements(frame):
    one = frame[frame.sensor == "station-1"]
    rows = np.arange(len(one))
    sample = one.assign(total=rows * 3, door=(rows % 400 == 7).astype(int), heading=(rows * 37.0) % 360)
    cleaner = cleanlane.tune(sample, budget=0.1)
    batch = sample[:20].assign(total=[*range(19), 10**6], heading=[359, np.nan, 1, *range(2, 19)])
    changes = cleaner.clean(batch).changes
    changes = changes[changes.column.isin(["total", "door", "heading"])]
    assert changes[changes.applied].new.tolist() == [0], "between 359 and 1"
    assert changes[~changes.applied].old.tolist() == [10**6]


def test_a_time_index_is_the_time(frame):
    one = frame[frame.sensor == "station-1"]
    walks = np.random.default_rng(0).normal(0, 1, (len(one), 2)).cumsum(axis=0).round(1)
    sample = pd.DataFrame(walks, columns=["pm10", "pm25"], index=pd.to_datetime(one.time).rename(None))
    batch = sample.iloc[[0, 1, 10]].assign(pm10=[0.0, np.nan, 2.0])
    assert cleanlane.tune(sample, budget=0.1).clean(batch, "fast").rows.pm10.iloc[1] == pytest.approx(0.2, abs=0.11)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda cleaner, frame: cleaner.clean(frame, "thorugh"), 'Did you mean "thorough"'),
        (lambda cleaner, frame: cleaner.clean(pd.DataFrame({"a": [1]})), "none of this stream's measurements"),
        (lambda cleaner, frame: cleaner.clean([1]), "DataFrame"),
        (lambda cleaner, frame: cleanlane.tune(frame[:5]), "too few"),
        (lambda cleaner, frame: cleanlane.tune(frame[["sensor"]]), "no column holds measurements"),
        (lambda cleaner, frame: cleanlane.tune(frame, stream="a/b"), "cannot name a stream"),
    ],
)
def test_a_mistake_gets_its_cause(cleaner, frame, call, words):
    with pytest.raises(cleanlane.InputError, match=words):
        call(cleaner, frame)


def one_at_a_time(stream, frame):
    history = History(len(stream.schema.numbers), depth=8, max_keys=4)
    for row in range(len(frame)):
        table = FrameTable(frame[row : row + 1])
        readings = stream.schema.read(table)
        yield clean_batch(stream.lane("fast"), table, readings, stream.schema, history.advance(readings))


def test_history_lets_a_single_reading_be_judged(stream, batch):
    batch.iloc[30, batch.columns.get_loc("pressure")] += 25
    changes = list(one_at_a_time(stream, batch[:40]))
    assert changes[30].new.tolist() == [batch.pressure.iloc[29]]


def test_a_long_outage_is_not_filled_for_ever_though_history_is_short(stream, batch):
    batch.iloc[10:, batch.columns.get_loc("wind")] = np.nan
    assert [changes.unrepaired for changes in one_at_a_time(stream, batch[:70])] == [0] * 58 + [1] * 12


def test_history_holds_only_earlier_readings_of_the_same_key(stream, frame):
    history = History(8, depth=3, max_keys=4)

    def advance(rows):
        return history.advance(stream.schema.read(FrameTable(rows)))

    assert advance(frame[:20]).cold_starts == 4
    assert advance(frame[21:22]).values[0, :, 0].tolist() == frame.temperature[[9, 13, 17]].tolist()
    assert advance(frame[12:13]).last(3).values[0, :, 0].tolist() == [frame.temperature[8]]
    for row in (0, 4):  # it gets a slot when it comes again
        assert advance(frame[row : row + 1].assign(sensor="fifth")).cold_starts == 1
    assert advance(frame[22:23]).cold_starts == 1, "the longest silent key has made room"
