"""Test the record of which readings each sensor has already sent, by which repeated readings are recognised."""

import pandas as pd

from cleanlane.io.pandas_table import FrameTable
from cleanlane.pipeline.history.sent_before import Recent
from cleanlane.schema.inference.schema_search import Hints, find_schema


def test_a_sensor_that_had_no_room_is_not_handed_over_with_the_readings_of_another():
    rows = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=30, freq="min"), "level": range(30)})
    first, second = (FrameTable(rows.assign(sensor=name)) for name in "ab")
    schema = find_schema(first, Hints(key="sensor"))
    full, successor = Recent(max_keys=1), Recent(max_keys=2)
    full.advance(schema.read(first))
    successor.merge(["a", "b"], full.part(["a", "b"]))
    assert successor.advance(schema.read(first)).all()
    assert not successor.advance(schema.read(second)).any()
