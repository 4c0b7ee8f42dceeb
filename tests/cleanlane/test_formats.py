import io
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cleanlane import InputError
from cleanlane.tables.formats import Format, read_table, sniff_format, write_table
from cleanlane.tables.records import RecordTable

ROWS = [{"id": "007", "t": "21.5"}, {"id": "07", "t": "22"}, {"id": "7", "t": None}]


def read(body, expected=()):
    body = body.encode() if isinstance(body, str) else body
    return read_table(body, sniff_format(body), expected).to_records()


@pytest.mark.parametrize(
    "body",
    [
        "id,t\n007,21.5\n07,22\n7,\n",
        "id;t;;\r\n007;21.5;;\r\n07;22;;\r\n7;;;\r\n;;;\r\n",
        "id\tt\n007\t21.5\n\n07\t22\n7\t",
        "id|t\r007|21.5\r07|22\r7|\r",
        'Exported on Monday\n\n"id"," t "\n"007",21.5\n07,22,,\n7,\n',
        "\ufeffid,t\n007,21.5\n07,22\n7,\n",
        "id,t\n007,21.5\n07,22\n7,\n".encode("utf-16"),
    ],
)
@pytest.mark.parametrize("expected", [(), ("id", "t")])
def test_a_table_reads_the_same_however_it_was_saved(body, expected):
    assert read(body, expected) == ROWS


def test_columns_aligned_with_spaces_are_read():
    assert read("WD   WSPD\n108  2.1\n 51 13.4\n") == [{"WD": "108", "WSPD": "2.1"}, {"WD": "51", "WSPD": "13.4"}]


def test_a_date_with_a_space_does_not_make_the_space_a_separator():
    assert read("time\n2024-01-01 10:00\n2024-01-01 11:00\n")[0] == {"time": "2024-01-01 10:00"}


@pytest.mark.parametrize("expected", [(), ("a", "b")])
def test_a_line_of_units_is_not_data(expected):
    assert read("a,b\nhPa,m/s\n1,2\n3,4\n", expected) == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]


def test_row_numbers_without_a_name_do_not_shift_the_columns():
    assert read('"a","b"\n"1",5,6\n"2",7,8\n')[1] == {"row": "2", "a": "7", "b": "8"}


def test_windows_text_keeps_its_letters():
    assert read("°C,où\n1,2\n".encode("cp1252")) == [{"°C": "1", "où": "2"}]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 2 .line 3. has 3 fields"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "row 2 .line 3. has 2 fields"),
        ('a,b\n1,2\n3,"4\n5,6\n', "row 2 .* Close its quotes"),
        ("1,2\n3,4\n", "no header"),
        ("a,a\n1,2\n", 'two columns are named "a"'),
        ("", "nothing to read"),
        (b"\x00\x01\x02", "binary"),
        ('[{"a": 1}, {"a": }]', "row 2 is not valid JSON"),
        ('{"a": 1}\n{"a": 2\n{"a": 3}', "row 2 is not valid JSON"),
        ('[{"a": 1}, 5]', "row 2 .* not an object"),
        ('{"a":' * 40 + "1" + "}" * 40, "nested"),
        (b"PAR1 but no more", "not valid Parquet"),
    ],
)
def test_a_malformed_table_is_refused_with_its_row_and_cause(body, words):
    with pytest.raises(InputError, match=words):
        read(body)


def test_nan_and_infinity_are_read_as_missing():
    assert read('[{"t": NaN}, {"t": -Infinity}, {"t": 1e999}]') == [{"t": None}] * 3


@pytest.mark.parametrize("number", [9007199254740993, 2**70, -(2**63) - 1])
def test_a_large_integer_survives_digit_for_digit(number):
    table = read_table(json.dumps([{"id": number}, {"id": None}]).encode(), Format.JSON)
    assert json.loads(write_table(table, Format.JSON)) == [{"id": number}, {"id": None}]
    assert str(number).encode() in write_table(table, Format.CSV)


def test_parquet_that_pandas_wrote_is_read():
    frame, file = pd.DataFrame({"s": pd.Categorical(["a", "b"]), "t": [1.5, None]}), io.BytesIO()
    frame.to_parquet(file)
    assert read(file.getvalue()) == [{"s": "a", "t": 1.5}, {"s": "b", "t": None}]


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1), min_size=1, max_size=5),
    st.sampled_from(Format),
)
def test_any_text_survives_writing_and_reading(texts, format):
    rows = [{"n": str(number), "note": text} for number, text in enumerate(texts)]
    assert read_table(write_table(RecordTable(rows), format), format, ("n", "note")).to_records() == rows
