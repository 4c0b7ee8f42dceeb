"""Test that damaged or oversized input gives a result or an `InputError`, and never another error or a hang."""

import io
import json
import random
import signal
import zipfile
from contextlib import contextmanager, suppress

import pandas as pd
import pytest

import cleanlane
from cleanlane import InputError
from cleanlane.io.formats import Format, read_body, write_table
from cleanlane.schema.checks import Check
from cleanlane.schema.inference.schema_search import Hints, find_schema
from tests.shapes import line_protocol, wave

GUARD_SECONDS = 20  # of this process's CPU time, which other work on the machine does not use up
LONG = 200_000  # characters. A linear parser needs milliseconds for so many, and a quadratic one minutes
VALUES = wave(12, 20, 3).tolist()
ROWS = [{"time": f"2024-03-01T{hour:02}:00:00", "room": "lab", "temp": value} for hour, value in enumerate(VALUES)]
PACK = [{"bn": "lab/", "bt": 1_709_251_200, "bv": 20, "bs": 5, "n": "temp", "v": 0, "s": 1}]
PACK += [{"n": "temp", "t": 600 * number, "v": value} for number, value in enumerate(VALUES, start=1)]
SAMPLES = {
    "csv": pd.DataFrame(ROWS).to_csv(index=False),
    "logger": "Title\nDate;Time;Temp\n;;°C\n" + "".join(f"25.03.2024;{hour}:30 PM;2{hour},5\n" for hour in range(1, 9)),
    "json": json.dumps([row | {"gps": {"lat": 48.1}} for row in ROWS]),
    "json_lines": "# note\n" + "".join(json.dumps(row) + "\n" for row in ROWS),
    "line_protocol": "".join(line_protocol(VALUES)),
    "senml": json.dumps(PACK),
}
PIECES = [
    *'"\\,;= \t\n\r\0#{}[]:.-+eiuTZ<%é٣²\ufeff',
    *("", "1e999", "9" * 25, "9" * 400, "9" * 5000, "-0", "null", "NaN", "true", "[]", "{}", '"a"', "\\ud800"),
    *("24:00", "+99:99", "0000", "31 Feb", "_time", "room", " °C"),
]
LONG_CELLS = {
    "digits": "1" * LONG + "x",
    "spaces": "1" + " " * LONG + "x",
    "date_and_spaces": "2024-03-01 1" + " " * LONG + "x",
    "dashes": "-" * LONG + "a",
    "stars": "*" * LONG + "a",
    "spans": "1 - " * LONG + "\nx",
    "groups": "1" + ",000" * (LONG // 4) + "x",
    "words": "a " * (LONG // 2) + "1",
}


@contextmanager
def guarded(what):
    """Fail the test if the `with` block hangs, or raises anything but an `InputError`.

    A hang is `GUARD_SECONDS` of CPU time. `what` is the input under test, and is quoted in the failure.
    """

    def give_up(*_):
        pytest.fail(f"a parser hangs on {what!r:.300}", pytrace=False)

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, GUARD_SECONDS)
    try:
        with suppress(InputError):
            yield
    except Exception as error:
        error.add_note(f"The input was {what!r:.2000}")
        raise
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def damaged(text, draw):
    """Return the text with random pieces inserted or substituted at one to three places.

    One time in ten, the text is also cut short. `draw` is the random number generator.
    """
    for _ in range(draw.randint(1, 3)):
        start = draw.randrange(len(text))
        text = text[:start] + draw.choice(PIECES) + text[start + draw.choice([0, 0, 1, 2, 4, 10]) :]
    return text[: draw.randrange(len(text))] if draw.random() < 0.1 else text


def read_and_write(body, schema=None):
    """Run a request body through all the code that parses it, both as a batch to clean and as a tuning sample."""
    table = read_body(body, skips_bad_rows=True)
    for format in Format:
        with suppress(InputError):
            write_table(table, format)
    if schema:
        with suppress(InputError):
            schema.read(table)
            schema.time_speller(table)
    find_schema(table, Hints())


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_body_is_read_or_refused(name):
    schema = find_schema(read_body(SAMPLES[name].encode()), Hints())
    draw = random.Random(name)
    for _ in range(150):
        body = damaged(SAMPLES[name], draw).encode()
        with guarded(body):
            read_and_write(body, schema)


def test_a_damaged_check_is_parsed_or_refused():
    draw = random.Random(0)
    for _ in range(1000):
        rule = damaged("abs(temp - previous(temp)) / seconds() <= 1.5e-2 * `a b` if key not in ('x', 'y')", draw)
        with guarded(rule):
            assert Check(rule).columns


@pytest.fixture(scope="module")
def cleaner():
    times = pd.date_range("2024-03-01", periods=300, freq="h").strftime("%Y-%m-%dT%H:%M:%S")
    return cleanlane.tune(pd.DataFrame({"time": times, "room": "lab", "temp": wave(300, 20, 3)}), budget=0.001)


@pytest.mark.parametrize("name", LONG_CELLS)
def test_a_long_cell_hangs_nothing_wherever_it_stands(cleaner, name):
    cell = LONG_CELLS[name]
    sound = pd.DataFrame(ROWS).astype(str)
    for column in sound:
        for batch in sound.assign(**{column: [cell, *sound[column][1:]]}), sound.rename(columns={column: cell}):
            with guarded((column, name)):
                cleaner.clean(batch, "fast")
            with guarded((column, name)):
                read_and_write(batch.to_csv(index=False).encode())


def workbook_of(sheet):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", sheet)
    return packed.getvalue()


LONG_BODIES = {
    "digits_in_a_field": lambda: b"m a=1\nm a=" + b"1" * LONG + b"x\n",
    "whole_number_in_a_field": lambda: b"m a=" + b"1" * LONG + b"i\n",
    "fields_before_a_bad_one": lambda: b"m " + b"a=1111," * 40 + b"b=x\n",
    "quotes_that_stay_open": lambda: b"a,b\n1,2\n" + b'1","2\n' * 50_000,
    "comments": lambda: b"# a\n" * LONG + b"x",
    "references_in_a_workbook": lambda: workbook_of(b' r="A1"' * 1_000_000),
}


@pytest.mark.parametrize("name", LONG_BODIES)
def test_a_body_that_repeats_one_piece_hangs_nothing(name):
    body = LONG_BODIES[name]()
    with guarded(name):
        read_body(body, skips_bad_rows=True)
