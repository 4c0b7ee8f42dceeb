"""Test each limit on input size, at its default value, against a body that is made to exhaust memory or time."""

import gzip
import io
import resource
import subprocess
import sys

import openpyxl
import psutil
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from cleanlane.errors import TooLargeError
from cleanlane.io.formats import read_body, read_file
from cleanlane.io.limits import Limits
from tests.bodies import workbook
from tests.support import ROOT, cleanlane

MEGA = 2**20


def as_parquet(**columns):
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file, store_schema=False)
    return file.getvalue()


def far_corner():
    """Return the bytes of an .xlsx file whose only two cells lie so far apart that they span 200 million cells."""
    book = openpyxl.Workbook()
    book.active["A1"] = "wind"
    book.active["ALL200000"] = 1
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


OVERSIZED = [
    ("max_body_bytes", lambda: gzip.compress(b"1\n" * MEGA, 1) * 2000),
    ("max_body_bytes", lambda: as_parquet(a=pa.DictionaryArray.from_arrays([0] * 200_000, ["x" * 100_000]))),
    ("max_rows", lambda: b"wind\n" + b"1\n" * 15 * MEGA),
    ("max_rows", lambda: b"[" + b"{}," * 10 * MEGA + b"{}]"),
    ("max_rows", lambda: b'{"a":1}\n' * 3 * MEGA),
    ("max_rows", lambda: as_parquet(a=pa.nulls(50_000_000, pa.int8()))),
    ("max_columns", lambda: b"a," * 15 * MEGA + b"\n1"),
    ("max_columns", lambda: b"a,b\n" + b"1,2\n" * 100 + b"1," * 4 * MEGA),
    ("max_columns", lambda: b"[" + b",".join(b'{"c%d":1}' % n for n in range(100_000)) + b"]"),
    ("max_cells", lambda: b"[" + b",".join(b'{"c%d":1}' % (n % 1900) for n in range(200_000)) + b"]"),
    ("max_cells", lambda: b",".join(b"c%d" % n for n in range(1900)) + b"\n" + b"1\n" * 200_000),
    ("max_cells", lambda: b'{"a":[' + b"[]," * 10 * MEGA + b"[]]}"),
    ("max_cells", far_corner),
    ("max_nesting", lambda: b'{"a":' * 100_000 + b"1" + b"}" * 100_000),
    ("max_nesting", lambda: b'{"a":' * 33 + b"1" + b"}" * 33),
    ("max_cell_bytes", lambda: b"a,b\n1," + b"x" * 30 * MEGA),
    ("max_cell_bytes", lambda: b'a,b\n1,"' + b"x\n" * 10 * (MEGA // 100) + b"x" * MEGA + b'"\n'),
    ("max_cell_bytes", lambda: b'{"a":{"b":"' + b"x" * 30 * MEGA + b'"}}'),
    ("max_cell_bytes", lambda: as_parquet(a=["x" * 2 * MEGA])),
]


def refusals():
    """Read each oversized body under caps on memory and CPU time, and print the error with which it is refused.

    Each body may take 400 MB and 10 s of CPU time beyond what the process had used before. The caps apply to the whole
    process, so run this function in a process of its own.
    """
    read_body(as_parquet(a=["warm"]))
    for _, make in OVERSIZED:
        resource.setrlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
        body = make()
        process = psutil.Process()
        resource.setrlimit(resource.RLIMIT_DATA, (process.memory_info().data + 400 * MEGA, resource.RLIM_INFINITY))
        resource.setrlimit(resource.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + 10, resource.RLIM_INFINITY))
        with pytest.raises(TooLargeError) as refusal:
            read_body(body)
        print(refusal.value, flush=True)


def test_each_limit_refuses_by_its_name_within_a_cap_on_memory_and_time():
    command = [sys.executable, "-c", "from tests.cleanlane.test_limits import refusals; refusals()"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    named = [line.partition("limits.")[2].split()[0] for line in done.stdout.splitlines()]
    assert named == [limit for limit, _ in OVERSIZED], done.stderr


@pytest.mark.parametrize(
    ("body", "limit", "needed"),
    [
        (b"a,b\n1,2\n3,4\n5,6\n", "max_rows", 3),
        (b"a,b\n1,2\n3,4\n5,6\n", "max_cells", 6),
        (b'[{"a":1},{"b":{"c":1,"d":2}}]', "max_columns", 3),
        (b'{"a":{"b":[1]}}', "max_nesting", 3),
        (b"a,b\n1,22222\n", "max_cell_bytes", 5),
        (workbook(one=[["a"], [1], [2]]), "max_rows", 3),
    ],
    ids=range(6),
)
def test_a_table_at_a_limit_is_read_and_one_past_it_is_not(body, limit, needed):
    assert len(read_body(body, limits=Limits(**{limit: needed})))
    with pytest.raises(TooLargeError, match=limit):
        read_body(body, limits=Limits(**{limit: needed - 1}))


def test_a_file_may_be_larger_than_a_batch_and_has_a_limit_of_its_own(tmp_path):
    file = tmp_path / "long.csv.gz"
    file.write_bytes(gzip.compress(b"wind\n" + b"1\n" * 600_000))
    assert len(read_file(file)) == 600_000
    refusal = cleanlane("inspect", file, env={"CLEANLANE_LIMITS_MAX_FILE_BYTES": "1000000"}, status=2).stderr
    assert "long.csv.gz: it takes over 1,000,000 bytes" in refusal
