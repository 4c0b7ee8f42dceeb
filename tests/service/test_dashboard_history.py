"""Test the history of counts and readings that the dashboard keeps in the service's data folder."""

from contextlib import closing

import numpy as np
import pytest

from cleanlane.faults import Flag
from cleanlane.io.formats import read_body
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.pipeline.output.flags import flags_of
from service.dashboard import timeline
from service.dashboard.archive import Archive
from service.dashboard.results import ShownBatch
from service.dashboard.storage import DASHBOARD
from service.dashboard.totals import RunningTotals
from service.dashboard.trace import trace_of
from service.jobs.outcomes import Status
from service.storage.database import Database

NOW = 1_800_000_000


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path, DASHBOARD)) as database:
        yield database


def result_of(stream, batch, schema=None):
    schema = schema or stream.schema
    table = read_body(batch.body)
    readings = schema.read(table)
    changes = clean_batch(stream.lane("fast"), table, readings, schema)
    return ShownBatch("readings", 0, schema, readings, Status.CLEANED, changes, is_first=True)


@pytest.mark.parametrize("flag_only", [False, True])
def test_the_counted_flags_are_those_that_come_out(stream, batches, flag_only):
    schema = stream.schema.flagging_only() if flag_only else stream.schema
    result = result_of(stream, batches[0], schema)
    flags = np.concatenate(list(flags_of(read_body(batches[0].body), result.changes, schema).values()))
    assert result.flag_counts().tolist() == np.bincount(flags, minlength=len(Flag)).tolist()
    assert np.count_nonzero(result.flag_counts()) > 1


def test_the_readings_are_bounded_and_the_newest_stay(database, stream, batches):
    archive = Archive(database)
    for batch in batches[:20]:
        archive.add([result := result_of(stream, batch)])
        archive.expire(written_before=0, max_bytes=300_000)
    [(size,)] = database.query("SELECT total(length(readings) + length(marks)) FROM segments")
    assert 150_000 < size <= 300_000
    trace = trace_of(archive.of_sensor("readings", "station-1"), "wind", None, None)
    assert 125 <= trace["readings"] < 20 * 125
    assert trace["end"] == result.readings.times.max()


@pytest.mark.parametrize("gap", [10, 900])
def test_the_tiles_and_the_charts_follow_a_slow_pace_and_old_totals_go(database, gap):
    totals = RunningTotals(database)
    tick = gap // 10
    with database.write():
        for time in range(NOW - 200 * gap, NOW, tick):
            batch = {"timed": 1, "time": 0.02, "lane:fast": 1} if time % gap == 0 else {}
            totals.add(time, {"seconds": tick, **batch})
    pace = timeline.pace_of(totals)
    present = timeline.present(totals, pace, NOW)
    assert present["rate"] == pytest.approx(1 / gap)
    assert present["figures"].response_time == pytest.approx(0.02)
    points = timeline.history(totals, pace, NOW, None)["points"]
    assert len(points) > 10
    assert all(point.response_time for point in points[1:-1])
    assert timeline.present(totals, pace, NOW + 5 * gap)["figures"] is None
    assert totals.times_with("seconds", 1)[0] >= NOW - 3600 - tick
