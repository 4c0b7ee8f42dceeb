"""Test reading and writing a file one part at a time, so that it is never held in memory whole."""

import gzip
import io

import pandas as pd
import pyarrow as pa
import pytest

from cleanlane import InputError
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.formats import Format, read_body
from cleanlane.io.limits import Limits
from cleanlane.io.parts import PART_BYTES, PartWriter, read_parts
from cleanlane.io.record_table import RecordTable
from tests.support import GENERAL_FORMATS, cleanlane

FRAME = pd.DataFrame({"n": range(300), "note": ['two\nlines, "quoted"', "é", "plain"] * 100})
TEXT = FRAME.to_csv(index=False)


@pytest.mark.parametrize(
    "body",
    [
        TEXT.encode(),
        ("A title\r\n\r\n" + FRAME.to_csv(index=False, sep=";", lineterminator="\r\n")).encode("cp1252"),
        TEXT.encode("utf-16"),
        gzip.compress(TEXT.encode()),
        FRAME.to_json(orient="records", lines=True).encode(),
    ],
    ids=range(5),
)
def test_the_parts_are_the_whole(body, tmp_path):
    file = tmp_path / "file"
    file.write_bytes(body)
    parts = list(read_parts(file, ("n", "note"), Limits(), part_bytes=501))
    assert len(parts) > 5
    assert [row for part in parts for row in part.to_records()] == read_body(body, None, ("n", "note")).to_records()


@pytest.mark.parametrize("format", GENERAL_FORMATS)
def test_parts_are_written_as_one_file_though_their_types_differ(format):
    file = io.BytesIO()
    writer = PartWriter(file, format)
    for cells in ([], [None], [1], [], [2.5]):
        writer.write(ColumnTable({"n": pa.array([7] * len(cells), pa.int64()), "x": pa.array(cells)}))
    writer.finish()
    assert [row["x"] and float(row["x"]) for row in read_body(file.getvalue(), format).to_records()] == [None, 1, 2.5]


def test_a_field_that_a_written_header_lacks_is_not_dropped_in_silence():
    writer = PartWriter(io.BytesIO(), Format.CSV)
    writer.write(RecordTable([{"a": 1}]))
    with pytest.raises(InputError, match=r'"b" first comes far into the file.*\.jsonl'):
        writer.write(RecordTable([{"a": 1, "b": 2}]))


def test_clean_counts_rows_across_parts_and_keeps_the_old_result_if_one_fails(workspace, frame, tmp_path):
    rows = frame[:4000].assign(padding="x" * (PART_BYTES // 3000))
    rows.loc[3990, "wind"] = None
    file = tmp_path / "in.csv"
    rows.to_csv(file, index=False)
    outputs = ("--out", tmp_path / "out.parquet", "--changes", tmp_path / "log.csv")
    options = ("--using", workspace, "--lane", "fast", *outputs)
    cleanlane("clean", file, *options)
    assert [3990, "wind"] in pd.read_csv(tmp_path / "log.csv")[["row", "column"]].to_numpy().tolist()
    with file.open("a") as text:
        text.write("1,2\n")
    assert "counting after its first" in cleanlane("clean", file, *options, status=2).stderr
    assert pd.read_parquet(tmp_path / "out.parquet").wind.count() == 4000
