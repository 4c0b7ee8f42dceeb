"""Test that numbers and times are read correctly from a table's cells, however they are spelled."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cleanlane import InputError
from cleanlane.io.cells.numbers import read_numbers, read_together
from cleanlane.io.cells.times import TimeFormat
from cleanlane.io.csv.plain_table import PlainTable
from cleanlane.io.record_table import RecordTable

MOMENT = datetime(2024, 4, 3, 18, 30, tzinfo=UTC).timestamp()


def test_one_column_may_mix_spellings():
    numbers = read_numbers([21.5, "21.5", "21,5", " 21.5 ", "ERR", "", "  ", None, True])
    np.testing.assert_array_equal(numbers.values, [21.5] * 4 + [np.nan] * 5)
    assert np.flatnonzero(numbers.unreadable).tolist() == [4, 8]


@pytest.mark.parametrize(
    ("texts", "decimal", "values"),
    [
        (["1,234.5", "1,234"], None, [1234.5, 1234]),
        (["1.234,5", "1.234"], ",", [1234.5, 1234]),
        (["1,234", "2,5"], None, [1.234, 2.5]),
        (["1 234,5"], None, [1234.5]),
        (["1,234"], ",", [1.234]),
        (["1,234"], ".", [1234]),
        (["1.234", "2.5"], ",", [1.234, 2.5]),
    ],
)
def test_other_cells_or_the_workspace_settle_what_a_comma_means(texts, decimal, values):
    assert read_numbers(pa.array(texts), decimal).values.tolist() == values


def test_a_comma_that_nothing_settles_is_not_guessed():
    with pytest.raises(InputError, match=r"1\.234 or 1234"):
        read_numbers(pa.array(["1,234"]))


@pytest.mark.parametrize(
    "cell",
    [
        int(MOMENT),
        int(MOMENT) * 1000,
        int(MOMENT) * 10**9,
        str(int(MOMENT) * 1000),
        "2024-04-03T18:30:00",
        "2024-04-03 18:30",
        "2024-04-03T18:30:00Z",
        "2024-04-03T20:30:00+02:00",
        "2024/04/03 6:30 PM",
        "03.04.2024 18:30:00",
        "3 April 2024 18:30",
    ],
)
def test_every_spelling_of_a_time_is_the_same_instant(cell):
    format = TimeFormat(("time",), "dmy")
    assert seconds(format, [cell]) == [MOMENT]
    assert seconds(format, [cell, "2024-04-03 18:30", int(MOMENT)]) == [MOMENT] * 3
    iso = datetime.fromisoformat((format.as_iso([cell]) or pa.array([cell]))[0].as_py())
    assert iso.replace(tzinfo=iso.tzinfo or UTC).timestamp() == MOMENT


def seconds(format, *columns):
    rows = [dict(zip(format.columns, row, strict=True)) for row in zip(*columns, strict=True)]
    return format.read(RecordTable(rows)).tolist()


def test_a_time_may_be_split_over_columns():
    assert seconds(TimeFormat(("d", "t"), "dmy"), ["03/04/2024"], ["18.30.00"]) == [MOMENT]
    assert seconds(TimeFormat(tuple("ymdhM")), [24], [4], ["03"], [18], [30]) == [MOMENT]


@pytest.mark.parametrize(
    ("cell", "iso"),
    [
        ("02/04/2024 24:00", "2024-04-03T00:00:00"),
        ("31.12.2016 23:59:60", "2017-01-01T00:00:00"),
        ("3-4-24 18:30:00,123456789 +02", "2024-04-03T16:30:00.123456789Z"),
        ("3-4-69", "1969-04-03T00:00:00"),
        ("20240403T1830Z", "2024-04-03T18:30:00Z"),
    ],
)
def test_the_rarer_spellings_of_loggers_are_read(cell, iso):
    assert TimeFormat(("time",), "dmy").as_iso([cell]).to_pylist() == [iso]


def test_a_compact_date_with_no_such_hour_is_not_taken_for_an_epoch_number():
    with pytest.raises(InputError, match="is not a time"):
        seconds(TimeFormat(("time",), compact=True), ["2024013130"])


def test_a_later_row_settles_the_order_of_a_date():
    assert TimeFormat(("day",)).as_iso(["03/04/2024", "25/04/2024"])[0].as_py() == "2024-04-03T00:00:00"


@pytest.mark.parametrize(
    ("order", "cells", "words"),
    [
        (None, ["03/04/2024"], "3 April or 4 March.*--date-order"),
        ("dmy", ["03/04/2024", "04/25/2024"], "row 2.*not in the order dmy"),
        (None, ["2024-01-01", "2024-02-30"], "row 2.*not a time"),
        (None, ["1 Jan 2020 10:00 EST"], "zone name EST"),
        (None, [1e300], "not a time"),
        (None, ["2024-01-01", "soon"], 'row 2, column "day": "soon" is not a time'),
    ],
)
def test_a_time_that_cannot_be_read_names_its_row(order, cells, words):
    with pytest.raises(InputError, match=words):
        seconds(TimeFormat(("day",), order), cells)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.from_regex(r"-?[0-9]{0,10}\.?[0-9]{0,10}|NA|[-+.e15]{1,4}", fullmatch=True), min_size=1, max_size=6))
def test_the_compiled_reader_of_decimals_agrees_with_the_general_one(cells):
    table = PlainTable.of(["value", "key"], "".join(f"{cell},a\n" for cell in cells).encode(), ",")
    general = read_numbers(cells)
    together = read_together(table, ["value"], None)
    if together is None:
        assert any(not re.fullmatch(r"-?[0-9]+\.?[0-9]*|NA|", cell) for cell in cells)
    else:
        assert not general.unreadable.any()
        assert list(map(repr, together[0].values)) == list(map(repr, general.values))
