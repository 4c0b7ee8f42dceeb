"""Test reading data loggers' files that have the flaws of field use, such as repeated headers and cut-off lines."""

import pytest

from cleanlane import InputError
from cleanlane.io.cells.times import TimeFormat
from cleanlane.io.formats import read_body
from cleanlane.io.limits import DEFAULT_LIMITS
from cleanlane.io.parts import read_parts
from cleanlane.io.skipped_lines import COMMENT, CUT, EVENT, HEADER, read_skipping

NAMES = "time,temp,rh\n"
PREAMBLE = '"TOA5","Mast"\n' + NAMES + "TS,degC,%\n"


def lines(start, stop):
    return "".join(f"2024-03-01 00:{minute:02}:00,{minute}.5,{40 + minute}\n" for minute in range(start, stop))


def read(text, **options):
    return read_body(text.encode(), **options)


@pytest.mark.parametrize(
    ("text", "reasons"),
    [
        (NAMES + lines(0, 5) + NAMES + lines(5, 9), [HEADER]),
        (PREAMBLE + lines(0, 5) + "2024-03-01 00:0\n" + PREAMBLE + lines(5, 9), [CUT, HEADER, HEADER, HEADER]),
        (NAMES + lines(0, 5) + "# battery changed, by the gate\n" + lines(5, 9), [COMMENT]),
        (NAMES + lines(0, 5) + "2024-03-01 00:04:30,Logger restarted\nSD card OK\n" + lines(5, 9), [EVENT, EVENT]),
        (NAMES + lines(0, 9) + "2024-03-01 00:09:00,1", [CUT]),
        (NAMES + lines(0, 9) + '"2024-03-01 00', [CUT]),
        (NAMES + lines(0, 9) + "\0" * 300, []),
        (NAMES + ",-,-\n" + lines(0, 9), []),
    ],
)
def test_a_loggers_usual_marks_cost_no_row_and_are_reported(text, reasons):
    table = read(text)
    assert table.to_records() == read(NAMES + lines(0, 9)).to_records()
    assert sorted(one.reason for one in table.skipped) == sorted(reasons)


@pytest.mark.parametrize("part_bytes", [150, 10**6])
def test_after_a_header_with_other_columns_each_cell_stays_under_its_name(part_bytes, tmp_path):
    later = "".join(f"2024-03-01 01:{minute:02}:00,70,1.5,12\n" for minute in range(20))
    (tmp_path / "log").write_text(NAMES + lines(0, 9) + "time,rh,temp,volts\n" + later)
    rows = [row for part in read_parts(tmp_path / "log", (), DEFAULT_LIMITS, part_bytes) for row in part.to_records()]
    assert [(row["temp"], row["rh"], row["volts"]) for row in rows[9:]] == [("1.5", "70", "12")] * 20


@pytest.mark.parametrize("bad", ["2024-03-01 00:04:30,1", "1,2,3,4,5", '2024-03-01 00:04:30,"1,2', "2024\0\0\0,1,2"])
def test_a_bad_row_is_refused_or_skipped_as_the_user_chooses(bad):
    text = NAMES + lines(0, 5) + bad + "\n" + lines(5, 9)
    with pytest.raises(InputError, match=r"row 6 \(line 7\).*--bad-rows skip"):
        read(text)
    table = read(text, skips_bad_rows=True)
    assert (len(table), [one[:2] for one in table.skipped]) == (9, [(5, bad)])


def test_so_is_a_row_whose_time_cannot_be_read():
    table = read(NAMES + lines(0, 5) + "RESTART,,\n2024-13-45 00:00:00,1,2\n" + lines(5, 9))
    with pytest.raises(InputError, match=r"row 7.*is not a time.*--bad-rows skip"):
        read_skipping(table, TimeFormat(("time",)).read, skips_bad_rows=False)
    rest, times = read_skipping(table, TimeFormat(("time",)).read, skips_bad_rows=True)
    assert (len(times), [one.row for one in rest.skipped], rest.skipped[0].reason) == (9, [5, 5], EVENT)


def test_json_lines_may_have_comments_and_a_cut_end():
    table = read('# from the gateway\n{"t": 1}\n{"t": 2}\n{"t":')
    assert (table.column("t"), [one.reason for one in table.skipped]) == ([1, 2], [COMMENT, CUT])
    assert len(read('{"t": 1}\n{"t"\n{"t": 2}\n', skips_bad_rows=True)) == 2
