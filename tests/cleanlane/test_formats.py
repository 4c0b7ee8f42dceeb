"""Test reading and writing a whole request body or file at once, in each supported format."""

import gzip
import json
from contextlib import suppress
from datetime import datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cleanlane import InputError
from cleanlane.io.csv.plain_table import PlainTable
from cleanlane.io.formats import Format, read_body, write_table
from cleanlane.io.json import strict_json
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import spell
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.pipeline.output.cleaned_table import cleaned_table
from cleanlane.schema.inference.schema_search import Hints, find_schema
from tests.bodies import mangled_bodies, workbook
from tests.support import GENERAL_FORMATS

ROWS = [{"id": "007", "t": "21.5"}, {"id": "07", "t": "22"}, {"id": "7", "t": None}]


def read(body, expected=()):
    body = body.encode() if isinstance(body, str) else body
    return read_body(body, None, expected).to_records()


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
        "id,t\n007,21.5\n07,22\n7,\n".encode("utf-16-be"),
        gzip.compress(b"id,t\n007,21.5\n") + gzip.compress(b"07,22\n7,\n"),
        workbook(notes=[["Read me"]], data=[["Exported"], [], ["id", "t"], ["007", 21.5], ["07", 22], ["7"]]),
    ],
    ids=lambda body: f"{len(body) // 100}00 bytes",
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


def test_ascii_is_never_taken_for_another_encoding():
    assert read("+/v8 a,b\n1,2\n") == [{"+/v8 a": "1", "b": "2"}]  # this starts like the signature of UTF-7


@given(st.text("°µ³±§¿‰€éüã", min_size=1, max_size=4), st.sampled_from(["utf-8", "utf-16", "utf-16-le", "utf-32"]))
def test_a_short_table_of_symbols_is_not_taken_for_another_encoding(name, encoding):
    assert read(f"t,{name}\n1,2\n".encode(encoding)) == [{"t": "1", name: "2"}]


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
        ("a,b\n1,2\n".encode("utf-16")[:-1], "not text in UTF-8, UTF-16"),
        ('[{"a": 1}, {"a": }]', "row 2 is not valid JSON"),
        ('{"a": 1}\n{"a": 2\n{"a": 3}', "row 2 is not valid JSON"),
        ('[{"a": 1}, 5]', "row 2 .* not an object"),
        ('{"a":' * 40 + "1" + "}" * 40, "nested"),
        (gzip.compress(b"a,b\n1,2\n")[:-5], "cut short"),
        (workbook(one=[["a"], [1], [2]], two=[["a"], [3], [4]]), '"one", "two" all hold data'),
        (workbook(one=[["a"], [1]])[:-30], "no readable .xlsx"),
        (b"PAR1 but no more", "not valid Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_malformed_table_is_refused_with_its_row_and_cause(body, words):
    with pytest.raises(InputError, match=words):
        read(body)


def test_nan_and_infinity_are_read_as_missing():
    assert read('[{"t": NaN}, {"t": -Infinity}, {"t": 1e999}]') == [{"t": None}] * 3


@pytest.mark.parametrize("number", [9007199254740993, 2**70, -(2**63) - 1])
def test_a_large_integer_survives_digit_for_digit(number):
    table = read_body(json.dumps([{"id": number}, {"id": None}]).encode(), Format.JSON)
    assert json.loads(write_table(table, Format.JSON)) == [{"id": number}, {"id": None}]
    assert str(number).encode() in write_table(table, Format.CSV)


@pytest.mark.parametrize("cell", ["plain", "},{" * 20, [{"a": 1}, {"a": 2}] * 5, 2**70], ids=range(4))
@pytest.mark.parametrize("format", [Format.JSON, Format.JSON_LINES])
def test_json_that_is_handled_in_slices_is_the_same_as_a_whole(cell, format):
    rows = [{"n": number, "cell": cell, "padding": "x" * 40} for number in range(20_000)]
    body = write_table(RecordTable(rows), format)
    assert rows == (json.loads(body) if format is Format.JSON else list(map(json.loads, body.splitlines())))
    assert read(body) == rows


def test_a_long_array_is_not_parsed_in_one_call(monkeypatch):
    """Check that a long JSON array is handed to the parser in slices of less than 1 MiB.

    A call of the parser holds the GIL throughout, so one long call would keep an event loop in the same process
    waiting.
    """
    sizes = []
    monkeypatch.setattr(strict_json.orjson, "loads", lambda text: sizes.append(len(text)) or json.loads(text))
    body = json.dumps([{"t": 21.5, "padding": "x" * 100}] * 30_000, indent=1).encode()
    assert len(read_body(body)) == 30_000
    assert max(sizes) < 2**20 < len(body)


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"rows": rows}], ids=["array", "object"])
def test_long_json_that_cannot_be_cut_is_not_given_to_orjson_whole(wrap, monkeypatch):
    sizes = [0]
    monkeypatch.setattr(strict_json.orjson, "loads", lambda text: sizes.append(len(text)) or json.loads(text))
    content = wrap([{"samples": [{"t": 21.5}] * 1000}] * 300)
    body = json.dumps(content).encode()
    assert strict_json.loads(body) == content
    assert max(sizes) < 2**20 < len(body)


@pytest.mark.parametrize("escape", [rb"\ud800", rb"\uDC00"])
def test_half_a_surrogate_pair_is_refused(escape):
    with pytest.raises(InputError, match="not valid JSON"):
        read(b'{"note": "' + escape + b'"}')


def test_rows_of_unequal_width_are_read_across_slices():
    body = "a,b,c\n" + "1,2\n" * 30_000 + "3,4,5,,\n"
    assert read(body) == [{"a": "1", "b": "2", "c": None}] * 30_000 + [{"a": "3", "b": "4", "c": "5"}]
    with pytest.raises(InputError, match=r"row 30002 \(line 30003\) has 4 fields"):
        read(body + "6,7,8,9\n")


def test_an_error_far_into_a_long_array_names_its_row():
    with pytest.raises(InputError, match="row 100001 is not valid JSON"):
        read(b"[" + b'{"t": 21.5},' * 100_000 + b'{"t": }]')


def test_parquet_that_pandas_wrote_is_read():
    frame = pd.DataFrame({"s": pd.Categorical(["a", "b"]), "t": [1.5, None]})
    assert read(frame.to_parquet()) == [{"s": "a", "t": 1.5}, {"s": "b", "t": None}]


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1), min_size=1, max_size=5),
    st.sampled_from(GENERAL_FORMATS),
)
def test_any_text_survives_writing_and_reading(texts, format):
    rows = [{"n": str(number), "note": text} for number, text in enumerate(texts)]
    assert read_body(write_table(RecordTable(rows), format), format, ("n", "note")).to_records() == rows


def test_a_workbooks_dates_are_iso_and_its_numbers_as_they_are_shown():
    rows = [["when", "t"], [datetime(2024, 4, 3, 18, 30), 0.1 + 0.2], [datetime(2024, 4, 4), 2]]
    assert read(workbook(data=rows)) == [{"when": "2024-04-03T18:30:00", "t": "0.3"}, {"when": "2024-04-04", "t": "2"}]


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)
KINDS = (TEXT, st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False, allow_infinity=False), st.booleans())


@st.composite
def tables(draw):
    names = draw(st.lists(TEXT.filter(lambda name: name == name.strip()), min_size=1, max_size=5, unique=True))
    cells = {name: st.none() | draw(st.sampled_from(KINDS)) for name in names}
    return draw(st.lists(st.fixed_dictionaries(cells | {"row number": st.integers(0, 99)}), min_size=1, max_size=8))


@settings(max_examples=200)
@given(tables(), st.sampled_from(GENERAL_FORMATS), st.sampled_from([bytes, gzip.compress]))
def test_any_table_survives_writing_and_reading(rows, format, pack):
    again = read_body(pack(write_table(RecordTable(rows), format)), format, tuple(rows[0])).to_records()
    if format is Format.CSV:  # which has no types
        rows = [{name: spell(cell) for name, cell in row.items()} for row in rows]
    assert again == rows


@settings(max_examples=500)
@given(mangled_bodies)
def test_no_bytes_cause_anything_but_a_message(stream, body):
    with suppress(InputError):
        table = read_body(body, None, stream.schema.names)
        changes = clean_batch(stream.lane("fast"), table, stream.schema.read(table), stream.schema)
        for format in Format:
            assert write_table(cleaned_table(table, changes, stream.schema, format), format)
        assert len(find_schema(table, Hints()).columns) == len(table.names)


def by_both_readers(names, rows, separator, line_end="\n"):
    """Parse the same CSV rows twice, and return both tables, so that the two CSV readers can be compared.

    The first text is the rows with their header. The second also has a title line on top, which keeps it from being
    read as a `PlainTable`, the fast path.
    """
    lines = line_end.join(map(separator.join, [names, *rows]))
    return (read_body(text.encode(), Format.CSV, names) for text in (lines, f"title{line_end}{lines}"))


plain_cells = st.text("1aé. -", max_size=3)


@settings(max_examples=300)
@given(
    st.lists(st.lists(plain_cells | plain_cells.map('"{}"'.format), min_size=3, max_size=3), max_size=6),
    st.sampled_from(["3", '"3,;"', '"3""3"', '"3\n3"']),
    st.sampled_from(",;"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_plain_batch_is_read_as_any_other_is(rows, third, separator, line_end):
    plain, other = by_both_readers("abc", [*[["1", "2", third]] * 8, *rows], separator, line_end)
    cells = [[cell.strip('"') or None for cell in row] for row in rows]
    assert isinstance(plain, PlainTable) == (third == "3" and all(map(any, cells)))
    assert plain.to_records() == other.to_records()
    assert plain.to_records()[8:] == [dict(zip("abc", row, strict=True)) for row in cells if any(row)]


@given(
    st.lists(
        st.sampled_from(["21.5", "022", "", "ERR", " 23", "1'020", "-999", "2e1", "9999"]), min_size=4, max_size=12
    ),
    st.sampled_from(["north", "north pier", "Süd"]),
    st.sampled_from([",", ";", "\t"]),
)
def test_a_plain_batch_comes_out_as_any_other_does(stream, cells, note, separator):
    rows = [["20", "37", note, "1"], *(["21", cell, note, cell] for cell in cells)]
    tables = list(by_both_readers(("pm25", "pm10", "note", "no2"), rows, separator))
    assert [isinstance(table, PlainTable) for table in tables] == [True, False]
    changes = clean_batch(stream.lane("fast"), tables[1], stream.schema.read(tables[1]), stream.schema)
    for format in (Format.CSV, Format.JSON):
        plain, other = (write_table(cleaned_table(table, changes, stream.schema, format), format) for table in tables)
        assert plain == other
