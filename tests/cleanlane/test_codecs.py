"""Test the registry of data formats: registering one codec must be all that a new format needs."""

import copy
import gzip
import pickle
from types import SimpleNamespace

import orjson
import pytest

from cleanlane.io.codecs import CODECS
from cleanlane.io.codecs.base import Codec
from cleanlane.io.formats import Format, format_of_name, open_body, read_body, read_file, write_table
from cleanlane.io.limits import Limits
from cleanlane.io.parts import PartWriter, read_parts
from cleanlane.io.record_table import RecordTable
from service.http.negotiation import accepted_format
from service.sources.bodies import declared_format
from service.sources.messages import incoming_of, unpacked
from tests.bodies import workbook

ROWS = [{"id": "a", "t": "21.5"}, {"id": "b", "t": "22"}]
BODY = b"#pairs\nid=a t=21.5\nid=b t=22\n"


class PairsCodec(Codec):
    """A codec for a toy format, which has the signature line `#pairs` and then one line of name=value pairs per row."""

    name = "PAIRS"
    media_types = ("text/x-pairs", "text/pairs")
    suffixes = (".pairs",)

    def recognises(self, body):
        return body.startswith(b"#pairs\n")

    def read(self, body, expected, limits):
        lines = body.decode().splitlines()[1:]
        return RecordTable([dict(pair.split("=") for pair in line.split()) for line in lines], limits)

    def write(self, table):
        lines = [" ".join(f"{name}={cell}" for name, cell in row.items()) for row in table.to_records()]
        return "\n".join(["#pairs", *lines, ""]).encode()


PAIRS = PairsCodec()


@pytest.fixture
def registered():
    CODECS.append(PAIRS)
    yield
    CODECS.remove(PAIRS)
    accepted_format.cache_clear()


def test_a_registered_codec_is_a_format(registered):
    assert list(Format)[-1] is Format.PAIRS is Format("text/x-pairs")


def test_a_new_format_is_written_by_its_ending_and_read_by_its_content(registered, tmp_path):
    path = tmp_path / "readings.pairs"
    with path.open("wb") as file:
        writer = PartWriter(file, format_of_name(path))
        for row in ROWS:
            writer.write(RecordTable([row]))
        writer.finish()
    assert path.read_bytes() == BODY
    assert read_file(path).to_records() == ROWS
    assert [part.to_records() for part in read_parts(path, (), Limits(), part_bytes=10)] == [ROWS]


def test_a_new_format_is_named_by_http_headers(registered):
    request = SimpleNamespace(headers={"content-type": "Text/Pairs; charset=utf-8"})
    table = read_body(BODY, declared_format(request))
    assert table.to_records() == ROWS
    assert write_table(table, accepted_format("application/json;q=0.5, text/x-pairs")) == BODY


@pytest.mark.parametrize("headers", [[], [("content-type", b"text/x-pairs")]])
def test_a_kafka_message_in_a_new_format_keeps_that_format(registered, headers):
    record = SimpleNamespace(
        topic="in", partition=0, offset=0, key=None, value=gzip.compress(BODY), headers=headers, timestamp=0
    )
    incoming = unpacked(incoming_of(record, "in"), Limits(), registry=None)
    assert incoming.message.format is Format.PAIRS
    assert read_body(incoming.body, incoming.message.format).to_records() == ROWS


@pytest.mark.parametrize("format", list(Format))
def test_a_format_is_stored_as_its_media_type(format):
    assert f"{format}" == format.value == orjson.loads(orjson.dumps(format))
    assert Format(format.value) is pickle.loads(pickle.dumps(format)) is copy.deepcopy(format) is format


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match="text/html"):
        Format("text/html")
    assert not hasattr(Format, "HTML")


@pytest.mark.parametrize("declared", [None, Format.JSON])
def test_a_workbook_is_opened_as_csv_whatever_is_declared(declared):
    assert open_body(workbook(data=[["t"], [1], [2]]), declared, Limits()) == (b"t\r\n1\r\n2\r\n", Format.CSV)
