"""Test revising a cleaned batch after the user's labels (stored verdicts) have changed.

The revision must equal the result that those labels would have given from the start, and must clean only the affected
rows again.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cleanlane
from cleanlane.io.pandas_table import FrameTable
from cleanlane.labels.label import Label, Labels, Verdict
from cleanlane.pipeline.changelog.by_row import rows_that_differ
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.pipeline.revision.revising import Earlier, revise_batch
from cleanlane.sequencer import Sequencer
from cleanlane.workspace.folder import open_workspace

HOUR = 3600
SPIKE = pd.Timestamp("2025-03-25", tz="UTC").timestamp()
CASES = {
    "faulty beside a repair": Label(Verdict.FAULTY, "station-2", "no2", SPIKE + HOUR, SPIKE + 9 * HOUR),
    "a repair rejected": Label(Verdict.SOUND, "station-2", None, SPIKE, SPIKE),
    "drift": Label(Verdict.DRIFT, "station-2", "no2", SPIKE - 99 * HOUR, SPIKE + 9 * HOUR, "", 0, 3),
    "every sensor": Label(Verdict.MAINTENANCE, None, "wind", SPIKE - 9 * HOUR, SPIKE),
    "the last of the history": Label(Verdict.FAULTY, "station-1", None, 0, SPIKE - 409 * HOUR),
}


def melted(rows):
    return rows.melt(["time", "sensor"], var_name="parameter", ignore_index=False).sort_index(kind="stable")


@pytest.fixture(scope="module", params=["wide", "long"])
def sequenced(request, stream, frame, tmp_path_factory):
    """Return a stream, a batch that starts on 2025-03-08, the batch's parsed readings, and its context.

    The context is the sensors' history and health, as a `Sequencer` gives them after the days before the batch. The
    fixture's parameter says whether the table is long, with one row for each value.
    """
    shaped = melted if request.param == "long" else lambda rows: rows
    if request.param == "long":
        cleanlane.tune(melted(frame[:6000]), budget=0.001).save(folder := tmp_path_factory.mktemp("long"))
        stream = open_workspace(folder).stream()
    rows = frame[6000:10000].copy()
    rows.loc[(rows.time == "2025-03-25T00:00:00") & (rows.sensor == "station-2"), "no2"] = 4000
    rows.loc[(rows.time == "2025-03-08T00:00:00") & (rows.sensor == "station-1"), "no2"] = np.nan
    sequencer = Sequencer()
    for part in (rows[rows.time < "2025-03-08"], rows[rows.time >= "2025-03-08"]):
        table = FrameTable(shaped(part).reset_index(drop=True))
        readings = stream.schema.read(table)
        context = sequencer.advance(stream, readings, stream.schema)
    return stream, table, readings, context


@pytest.mark.parametrize("lane", ["fast", "thorough"])
@pytest.mark.parametrize("case", CASES)
def test_a_revision_is_what_the_label_would_have_given_and_can_be_undone(sequenced, lane, case):
    stream, table, readings, plain = sequenced
    batch = stream.lane(lane), table, readings, stream.schema
    labelled = plain.labelled(Labels([CASES[case]]), readings)
    first = clean_batch(*batch, plain)
    expected = clean_batch(*batch, labelled)
    assert rows_that_differ(first, expected, len(table))

    revised = revise_batch(*batch, labelled, Earlier(first, ()))
    assert (rows_that_differ(revised, expected, len(table)), revised.unrepaired) == (set(), expected.unrepaired)
    undone = revise_batch(*batch, plain, Earlier(revised, labelled.labels))
    assert (rows_that_differ(undone, first, len(table)), undone.unrepaired) == (set(), first.unrepaired)


def test_a_row_that_the_label_does_not_affect_keeps_its_result(sequenced):
    stream, table, readings, plain = sequenced
    by_fast = Earlier(clean_batch(stream.lane("fast"), table, readings, stream.schema, plain), ())
    batch = stream.lane("thorough"), table, readings, stream.schema

    revised = revise_batch(*batch, replace(plain, labels=(CASES["a repair rejected"],)), by_fast)
    rows = readings.row_of_table_row[list(rows_that_differ(revised, by_fast.changes, len(table)))]
    assert {readings.keys[key] for key in readings.key_of_row[rows]} == {"station-2"}
    elsewhere = replace(CASES["drift"], key="station-9")
    assert revise_batch(*batch, replace(plain, labels=(elsewhere,)), by_fast) is by_fast.changes
