"""Test cleaning Kafka messages from topic to topic, when their schemas or the schema registry are strict.

No message may be lost, and no value that cleaning has emptied may come out as a number.
"""

import io
import json
import math
import secrets
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import fastavro
import jsonschema_rs
import numpy as np
import pytest

from tests.registry import guarded_registry, protobuf_class, record
from tests.support import cleanlane, edit_stream, serving, until
from tests.topics import Topics, header

START = datetime(2026, 3, 1, tzinfo=UTC)
MISSING = -999.0
GAP, LAST = 20, 59
REFUSALS = {"incompatible": (409, 409), "read-only": (422, 42205), "forbidden": (403, 40301)}


def readings(count=LAST + 1, is_spoiled=True):
    """Return one sensor's temperature records, one a minute, with missing values if `is_spoiled` is true.

    The single missing value at index `GAP` gets an estimate. The outage from index 40 to the end, which is `LAST` by
    default, is too long for that.
    """
    noise = np.random.default_rng(1).normal(0, 0.2, count)
    values = np.round(20 + 3 * np.sin(np.arange(count) / 20) + noise, 1).tolist()
    if is_spoiled:
        values[GAP] = MISSING
        values[40:] = [MISSING] * (count - 40)
    times = [(START + timedelta(minutes=number)).isoformat() for number in range(count)]
    return [{"time": time, "temp": value} for time, value in zip(times, values, strict=True)]


@contextmanager
def served(sample, broker, folder):
    (folder / "sample.json").write_text(json.dumps(sample))
    cleanlane("tune", folder / "sample.json", "--out", folder / "workspace", "--missing", MISSING, "--budget", 0.001)
    edit_stream(folder / "workspace", flags=True, max_fill=3)
    topics = Topics(broker)
    options = "--kafka", broker, "--workers", 1, "--lane", "fast"
    with guarded_registry() as registry:
        settings = topics.settings | {"kafka_schema_registry": registry.url, "kafka_partitions": 1}
        with serving(folder / "workspace", folder / "data", *options, **settings):
            yield SimpleNamespace(topics=topics, registry=registry)


@pytest.fixture(scope="module")
def service(broker, tmp_path_factory):
    with served(readings(1500, is_spoiled=False), broker, tmp_path_factory.mktemp("strict")) as running:
        yield running


def outcomes(service, values, key=None):
    """Send the values as Kafka messages, and wait until each has a result or has become a dead letter.

    Return a list with each value's output message, or None if it has none, and a list of the dead letters' reasons.
    Unless `key` is given, the messages come from a new sensor.
    """
    key = key or secrets.token_hex(4)
    sources = service.topics.produce([(key, value) for value in values])

    def settled():
        out = {header(one, "source"): one for one in service.topics.consume("out.readings")}
        dead = {header(one, "source"): header(one, "reason") for one in service.topics.consume("dead")}
        if all(source in out or source in dead for source in sources):
            return [out.get(source) for source in sources], [dead[source] for source in sources if source in dead]
        return None

    return until(settled)


def results(service, values, key=None):
    out, reasons = outcomes(service, values, key)
    assert not reasons
    return out


def flags_in_header(message):
    return json.loads(header(message, "flags"))


def as_json(service, schema, rows):
    start = service.registry.add("JSON", json.dumps(schema))
    return [start + json.dumps(row).encode() for row in rows]


def from_json(service, message):
    """Return the reading in a JSON Schema message, after validating it against the schema that the message names."""
    reading = json.loads(message.value[5:])
    jsonschema_rs.validate(json.loads(service.registry.text_of(message.value)), reading)
    return reading


def as_avro(service, schema, rows):
    start = service.registry.add("AVRO", json.dumps(schema))
    streams = [io.BytesIO() for _ in rows]
    for stream, row in zip(streams, rows, strict=True):
        fastavro.schemaless_writer(stream, schema, row)
    return [start + stream.getvalue() for stream in streams]


def from_avro(service, message):
    schema = json.loads(service.registry.text_of(message.value))
    return fastavro.schemaless_reader(io.BytesIO(message.value[5:]), schema)


def object_of(title="Reading", **properties):
    usual = {"time": {"type": "string"}, "temp": {"type": "number"}}
    return {"title": title, "type": "object", "properties": usual | properties}


def test_readings_and_estimates_are_multiples_of_a_decimal_step(service):
    rows = readings()
    out = results(service, as_json(service, object_of(temp={"type": "number", "multipleOf": 0.1}), rows))
    cleaned = [from_json(service, message) for message in out]
    assert cleaned[GAP]["temp_flag"] == "repaired"
    assert [row["temp"] for row in cleaned[:10]] == [row["temp"] for row in rows[:10]]


@pytest.mark.parametrize("pattern", [r"^\P{L}+\p{L}", r"^\Q2026\E", r"^[\w-.:+]+$"])
def test_a_pattern_that_java_reads_costs_no_message(service, pattern):
    results(service, as_json(service, object_of(time={"type": "string", "pattern": pattern}), readings(3, False)))


def test_flags_that_a_json_schema_forbids_travel_in_a_header(service):
    schema = object_of() | {"additionalProperties": False, "maxProperties": 2}
    out = results(service, as_json(service, schema, readings()))
    assert from_json(service, out[GAP])["temp"] == pytest.approx(22.5, abs=1.5)
    assert flags_in_header(out[GAP]) == {"temp": "repaired"}
    assert from_json(service, out[LAST])["temp"] is None


def test_a_field_that_a_pattern_declares_can_be_emptied(service):
    schema = {"properties": {"time": {"type": "string"}}, "patternProperties": {"^temp": {"type": "number"}}}
    out = results(service, as_json(service, schema, readings()))
    assert flags_in_header(out[GAP]) == {"temp": "repaired"}
    assert from_json(service, out[LAST])["temp"] is None


@pytest.mark.parametrize("temp", [{"type": "number", "default": 15}, {"$ref": "#/definitions/temp"}], ids=str)
def test_an_emptied_json_field_keeps_no_default(service, temp):
    schema = object_of(temp=temp) | {
        "definitions": {"temp": {"type": "number", "default": 15}} if "$ref" in temp else {}
    }
    last = results(service, as_json(service, schema, readings()))[LAST]
    assert from_json(service, last)["temp"] is None
    assert "15" not in service.registry.text_of(last.value)


@pytest.mark.parametrize("type", ["double", [{"type": "double", "connect.default": 15.0}, "null"]], ids=str)
def test_an_emptied_avro_field_keeps_no_default(service, type):
    schema = record("Reading", time="string", temp=type)
    schema["fields"][1]["default"] = 15.0
    last = results(service, as_avro(service, schema, readings()))[LAST]
    assert from_avro(service, last)["temp"] is None
    assert "15" not in service.registry.text_of(last.value)


def as_protobuf(service, name, text):
    kind = protobuf_class(name, text)
    start = service.registry.add("PROTOBUF", text) + b"\0"
    return [start + kind(**row).SerializeToString() for row in readings()]


def from_protobuf(service, name, message):
    return protobuf_class(name, service.registry.text_of(message.value)).FromString(message.value[6:])


def test_an_emptied_protobuf_field_keeps_no_default(service):
    text = 'syntax = "proto2"; message Old { optional string time = 1; optional double temp = 2 [default = 15]; }'
    last = from_protobuf(service, "Old", results(service, as_protobuf(service, "Old", text))[LAST])
    assert not last.HasField("temp") and last.temp != 15


def test_a_registry_that_refuses_only_flags_still_gets_nullable_fields(service):
    service.registry.refusals["Picky.*_flag"] = REFUSALS["incompatible"]
    out = results(service, as_avro(service, record("Picky", time="string", temp="double"), readings()))
    assert flags_in_header(out[GAP]) == {"temp": "repaired"}
    assert from_avro(service, out[LAST])["temp"] is None


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_registry_that_takes_no_schema_costs_no_message(service, refusal):
    name = "Refused" + refusal.replace("-", "")
    service.registry.refusals[name] = REFUSALS[refusal]
    avro = results(service, as_avro(service, record(name, time="string", temp="double"), readings()))
    text = f'syntax = "proto3"; message {name} {{ string time = 1; double temp = 2; }}'
    protobuf = results(service, as_protobuf(service, name, text))
    closed = results(service, as_json(service, object_of(name) | {"additionalProperties": False}, readings()))
    for out in (avro, protobuf, closed):
        assert flags_in_header(out[GAP]) == {"temp": "repaired"}
        assert flags_in_header(out[LAST])["temp"] in ("bad", "missing")
    assert math.isnan(from_avro(service, avro[LAST])["temp"])
    assert math.isnan(from_protobuf(service, name, protobuf[LAST]).temp)
    assert "temp" not in from_json(service, closed[LAST])


def test_an_emptied_value_that_could_only_be_a_number_is_a_dead_letter(service):
    service.registry.refusals["Stubborn"] = REFUSALS["incompatible"]
    schema = object_of("Stubborn", temp={"type": "number", "default": 15})
    out, reasons = outcomes(service, as_json(service, schema, readings()))
    assert out[GAP] and not out[LAST]
    assert all("registry refuses" in reason for reason in reasons)


def test_a_protobuf_schema_with_no_room_for_flags_sends_them_in_a_header(service):
    text = 'syntax = "proto3"; message Full { string time = 1; double temp = 2; string note = 100002; }'
    out = results(service, as_protobuf(service, "Full", text))
    assert flags_in_header(out[GAP])["temp"] == "repaired"
    assert not from_protobuf(service, "Full", out[LAST]).HasField("temp")


def test_a_keys_schema_is_registered_for_the_output_and_a_refusal_costs_nothing(service):
    service.registry.refusals["Locked"] = REFUSALS["forbidden"]
    values = [json.dumps(row) for row in readings(3, False)]
    for name in ("Open", "Locked"):
        [key] = as_avro(service, record(name, id="string"), [{"id": name}])
        assert {message.key for message in results(service, values, key)} == {key}
    registered = service.registry.subjects[f"{service.topics.prefix}.out.readings-key"]
    assert registered == {json.dumps(record("Open", id="string"))}


def struct_of(**fields):
    return {"type": "struct", "fields": [{"field": name} | schema for name, schema in fields.items()]}


DOUBLE = {"type": "double", "optional": False, "default": 15.0}


def test_a_connect_envelope_keeps_no_default_and_no_flag_that_its_converter_would_misread(broker, tmp_path):
    schema = struct_of(
        time={"type": "string"}, temp=DOUBLE, more={"type": "map", "keys": {"type": "string"}, "values": DOUBLE}
    )

    def envelopes(rows):
        return [{"schema": schema, "payload": row | {"more": {"inside": row["temp"]}}} for row in rows]

    with served(envelopes(readings(1500, is_spoiled=False)), broker, tmp_path) as service:
        out = [json.loads(one.value) for one in results(service, map(json.dumps, envelopes(readings())))]
        [single] = results(service, [json.dumps({"schema": {"type": "double"}, "payload": 21.5})])
        whole_map = {"schema": {"type": "map", "values": DOUBLE}, "payload": {"temp": 21.5}}
        [mapped] = results(service, [json.dumps(whole_map)])
    assert out[LAST]["payload"]["temp"] is None
    assert out[LAST]["payload"]["more"] == {"inside": None}
    assert "default" not in json.dumps(out[LAST]["schema"])
    assert out[GAP]["payload"]["more_flag"] == {"inside": "repaired"}
    assert {field["field"] for field in out[GAP]["schema"]["fields"]} == out[GAP]["payload"].keys()
    assert json.loads(single.value) == {"schema": {"type": "double"}, "payload": 21.5}
    assert flags_in_header(single) == {"payload": "unchecked"}
    assert json.loads(mapped.value)["payload"]["temp"] == 21.5
    assert "_flag" not in mapped.value.decode()
    assert "payload.temp" in flags_in_header(mapped)


# These come last, because a service that fails them is hung or gone.


def test_a_vast_protobuf_decimal_does_not_hang_its_repair(service):
    text = """syntax = "proto3"; import "confluent/type/decimal.proto";
        message Exact { string time = 1; confluent.type.Decimal temp = 2; }"""
    kind = protobuf_class("Exact", text)
    start = service.registry.add("PROTOBUF", text) + b"\0"
    values = []
    for row in readings()[:30]:
        temp = {"value": round(10 * row["temp"]).to_bytes(2, signed=True), "scale": 1, "precision": 2**32 - 1}
        values.append(start + kind(time=row["time"], temp=temp).SerializeToString())
    assert from_protobuf(service, "Exact", results(service, values)[GAP]).temp_flag == "repaired"


def test_a_pattern_that_would_backtrack_does_not_hang(service):
    schema = object_of(note={"type": "string", "pattern": "^(a+)+$"})
    [row] = readings(1, False)
    _, [reason] = outcomes(service, as_json(service, schema, [row | {"note": "a" * 30_000 + "!"}]))
    assert "$.note" in reason


@pytest.mark.parametrize(
    ("type", "sound", "damaged"),
    [
        (["null", "Damaged"], b"\0", b"\x02\0\0\0\0\0" * 150_000),
        ({"type": "array", "items": "null"}, b"\x04\0", b"\x80\x80\x80\x08\0"),  # 2 nulls, and 8 million
        ({"type": "array", "items": record("Empty")}, b"\x04\0", b"\x80\x80\x80\x01\0"),
    ],
    ids=["deep", "nulls", "empty records"],
)
def test_avro_that_would_exhaust_the_stack_or_the_memory_is_a_dead_letter(service, type, sound, damaged):
    start = service.registry.add("AVRO", json.dumps(record("Damaged", time="string", temp="float", rest=type)))
    time = START.isoformat().encode()
    start += bytes([2 * len(time)]) + time + b"\0\0\xa0\x41"
    out, [reason] = outcomes(service, [start + damaged, start + sound])
    assert "does not fit its schema" in reason
    assert from_avro(service, out[1])["temp"] == 20
