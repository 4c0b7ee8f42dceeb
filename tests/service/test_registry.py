"""Test decoding and encoding Avro, Protobuf and JSON Schema messages, with a real schema registry.

confluent-kafka's serializers write the input, and its deserializers read the output.
"""

import base64
import copy
import io
import json
import math
import random
import struct
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from cleanlane.errors import InputError
from service.errors import UnavailableError
from service.registry import Registry, is_framed
from tests.registry import protobuf_class, record, schema_registry
from tests.registry_topics import Topics
from tests.support import free_port

pytestmark = pytest.mark.kafka

NOON = datetime(2026, 3, 1, 12, 0, 0, 250_000, tzinfo=UTC)


@pytest.fixture(scope="module")
def url():
    with schema_registry() as address:
        yield address


@pytest.fixture
def topics(url):
    return Topics(url)


AVRO = record(
    "Reading",
    sensor="string",
    time={"type": "long", "logicalType": "timestamp-millis"},
    day={"type": "int", "logicalType": "date"},
    temp="float",
    count="int",
    wind="double",
    rain={"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
    state={"type": "enum", "name": "State", "symbols": ["OK", "LOW"]},
    raw="bytes",
    gps=["null", record("Gps", lat="double", lon="double")],
    extra={"type": "map", "values": "double"},
    tags={"type": "array", "items": "string"},
)
AVRO_RECORD = {
    "sensor": "a1",
    "time": NOON,
    "day": date(2026, 3, 1),
    "temp": 21.3,
    "count": 7,
    "wind": math.inf,
    "rain": Decimal("1.25"),
    "state": "LOW",
    "raw": b"\xff\x00",
    "gps": {"lat": 51.5, "lon": -0.1},
    "extra": {"co2": 410.0, "no2": 9.0},
    "tags": ["roof"],
}


def test_avro_is_read_as_plain_values(topics):
    assert topics.registry.decode(topics.avro(AVRO, AVRO_RECORD)).reading == AVRO_RECORD | {
        "time": "2026-03-01T12:00:00.250Z",
        "day": "2026-03-01",
        "wind": None,
        "rain": 1.25,
        "raw": "/wA=",
    }


def test_untouched_avro_goes_out_as_it_came_under_the_output_subject(topics):
    value = topics.avro(AVRO, AVRO_RECORD)
    assert topics.clean(value) == value
    assert topics.versions() == [1]


def test_avro_takes_repairs_in_the_types_of_its_fields(topics):
    value = topics.avro(AVRO, AVRO_RECORD)
    repairs = {"temp": 20.5, "count": 7.6, "rain": 2.339, "state": "OK", "gps.lat": 52, "extra.co2": None}
    assert topics.read_avro(topics.clean(value, repairs)) == AVRO_RECORD | {
        "temp": 20.5,
        "count": 8,
        "rain": Decimal("2.34"),
        "state": "OK",
        "gps": {"lat": 52.0, "lon": -0.1},
        "extra": {"no2": 9.0},
    }


@pytest.mark.parametrize(
    "repairs", [{"count": 2**31}, {"temp": 1e39}, {"rain": 1000}, {"state": "OFF"}, {"count": None}], ids=str
)
def test_a_repair_that_avro_cannot_hold_is_refused(topics, repairs):
    with pytest.raises(InputError, match=f'"{next(iter(repairs))}"'):
        topics.clean(topics.avro(AVRO, AVRO_RECORD), repairs)


def test_avro_has_one_derived_schema_whatever_is_emptied_or_flagged(topics):
    options = {"measurements": ["temp", "count", "gps.lat"], "flags": True}
    value = topics.avro(AVRO, AVRO_RECORD)
    flags = {"temp": "missing", "gps.lat": "good", "extra.co2": "suspect"}
    emptied = topics.clean(value, {"temp": None, "count": None}, flags, **options)
    bare = topics.clean(topics.avro(AVRO, AVRO_RECORD | {"gps": None}), {"gps": {"lat": 1.0}}, **options)
    assert emptied[:5] == bare[:5] != value[:5]
    assert topics.versions() == [1]
    result = topics.read_avro(emptied)
    assert (result["temp"], result["temp_flag"], result["count"], result["time"]) == (None, "missing", None, NOON)
    assert result["gps"] == {"lat": 51.5, "lat_flag": "good", "lon": -0.1, "lon_flag": None}
    assert result["extra_flag"] == {"co2": "suspect"}
    assert topics.read_avro(bare)["gps"] is None


def test_nullable_measurements_need_no_derived_schema(topics):
    value = topics.avro(record("Lean", time="long", temp=["null", "double"]), {"time": 1, "temp": 2.0})
    cleaned = topics.clean(value, {"temp": None}, measurements=["temp"])
    assert cleaned[:5] == value[:5]
    assert topics.read_avro(cleaned) == {"time": 1, "temp": None}


def test_avro_unions_keep_their_branches(topics):
    numbers = ["null", "int", "long", "float", "double"]
    schema = record(
        "Mixed",
        kept=numbers,
        mended=numbers,
        widened=["int", "double"],
        place=[record("Roof", height="double"), record("Mast", height="double")],
        others={"type": "array", "items": ["int", "Mast"]},
        named={"type": "map", "values": ["int", "long"]},
    )

    def body(mended, widened, named):
        stream = io.BytesIO()
        mast = ("fleet.Mast", {"height": 2.0})
        datum = {"kept": ("long", 1), "place": mast, "others": [mast], "named": {"a": ("long", named)}}
        fastavro.schemaless_writer(stream, schema, datum | {"mended": mended, "widened": widened})
        return stream.getvalue()

    value = topics.framed("AVRO", json.dumps(schema), body(("long", 5), ("int", 1), 3))
    cleaned = topics.clean(value, {"mended": 6, "widened": 1.5, "named.a": 4})
    assert cleaned[5:] == body(("long", 6), ("double", 1.5), 4)
    flagged = topics.read_avro(topics.clean(value, {"place.height": None}, {"place.height": 9}))
    assert flagged["place"] == {"height": None, "height_flag": 9}
    assert flagged["others"] == [{"height": 2.0, "height_flag": None}]


def test_derived_avro_stays_compatible_as_the_input_evolves(topics):
    first = record("Evolving", temp="float", count="int", gone="double")
    second = record("Evolving", temp="double", count="long")
    second["fields"].append({"name": "rh", "type": "float", "default": 50.0})
    options = {"measurements": ["temp", "count"], "flags": "qartod"}
    old = topics.avro(first, {"temp": 1.0, "count": 1, "gone": 2.0})
    topics.clean(old, **options)
    new = topics.clean(topics.avro(second, {"temp": 1.0, "count": 1, "rh": 40.0}), {"rh": None}, {"rh": 9}, **options)
    assert topics.read_avro(new)["rh_flag"] == 9
    topics.clean(old, measurements=["temp", "count", "gone"], flags="qartod")
    assert topics.versions() == [1, 2]


def test_an_incompatible_output_schema_leaves_a_message_under_its_own(topics):
    topics.client.register_schema(f"{topics.output}-value", Schema(json.dumps(record("Other", x="int")), "AVRO"))
    value = topics.avro(AVRO, AVRO_RECORD)
    assert topics.clean(value, flagged={"temp": "good"}) == value
    with pytest.raises(InputError, match=f"refuses a schema .*{topics.output}-value.*compatibility"):
        topics.clean(value, {"count": None}, measurements=["count"])


def test_a_renamed_field_is_refused_and_a_field_that_the_schema_lacks_is_left_out(topics):
    value = topics.avro(record("Renamed", dust="double"), {"dust": 900.0})
    with pytest.raises(InputError, match='lacks the field "dust"'):
        topics.registry.encode(value, {"pm25": 9.0}, topics.output)
    assert topics.registry.encode(value, {"dust": 900.0, "dropped": 1.0}, topics.output).value == value


GPS_PROTO = 'syntax = "proto3"; package fleet; message Gps { double lat = 1; double lon = 2; }'
PROTO = """
syntax = "proto3";
package fleet;
import "gps.proto";
import "confluent/meta.proto";
import "confluent/type/decimal.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/latlng.proto";
message Unused {}
message Station {
  map<string, string> labels = 1;
  message Reading {
    enum State { OK = 0; LOW = 1; }
    string sensor = 1;
    google.protobuf.Timestamp time = 2;
    float temp = 3 [(confluent.field_meta) = {doc: "Celsius"}];
    uint32 count = 4;
    optional double wind = 5;
    google.protobuf.FloatValue rh = 6;
    State state = 7;
    bytes raw = 8;
    Gps gps = 9;
    map<string, double> extra = 10;
    repeated Gps track = 11;
    oneof power { double volts = 12; bool mains = 13; }
    confluent.type.Decimal rain = 14;
    google.type.LatLng site = 15;
    google.protobuf.Struct more = 16;
  }
}
"""
UNKNOWN_FIELD = b"\xf8\x07\x2a"  # number 127, with the value 42


@pytest.fixture(scope="module")
def message():
    return protobuf_class("fleet.Station.Reading", PROTO, {"gps.proto": GPS_PROTO})(
        sensor="a1",
        time=NOON,
        temp=21.3,
        rh={"value": 40.1},
        state="LOW",
        raw=b"\xff\x00",
        gps={"lat": 51.5},
        extra={"co2": 410.0, "no2": 9.0},
        track=[{"lat": 1.0}],
        mains=True,
        rain={"value": b"\x7d", "scale": 2},
        site={"latitude": 3.0},
        more={"noise": 30},
    )


@pytest.fixture(params=["compiled", "text"])
def protobuf_value(request, topics, message):
    """Return the bytes of a Protobuf message, once for each way in which its schema can be registered.

    Python's serializer registers a compiled schema, and Java's registers text. The bytes end with an unknown field.
    """
    if request.param == "compiled":
        return topics.protobuf(message) + UNKNOWN_FIELD
    indexes = b"\x04\x02\x02"  # two of them: the second message, and its second nested type after the map's
    references = [topics.reference("gps.proto", "PROTOBUF", GPS_PROTO)]
    return topics.framed("PROTOBUF", PROTO, indexes + message.SerializeToString() + UNKNOWN_FIELD, references)


def test_protobuf_is_read_as_plain_values_and_written_with_its_repairs(topics, message, protobuf_value):
    assert topics.registry.decode(protobuf_value).reading == {
        "sensor": "a1",
        "time": "2026-03-01T12:00:00.250000000Z",
        "temp": 21.3,
        "count": 0,
        "wind": None,
        "rh": 40.1,
        "state": "LOW",
        "raw": "/wA=",
        "gps": {"lat": 51.5, "lon": 0.0},
        "extra": {"co2": 410.0, "no2": 9.0},
        "track": [{"lat": 1.0, "lon": 0.0}],
        "mains": True,
        "rain": 1.25,
        "site": {"latitude": 3.0, "longitude": 0.0},
        "more": {"noise": 30},
    }
    repairs = {"count": 2.7, "wind": 3, "rh": None, "extra.co2": None, "rain": 0.5, "more.noise": 31, "volts": 5}
    cleaned = topics.clean(protobuf_value, repairs)
    expected = copy.deepcopy(message)
    expected.MergeFrom(type(message)(count=3, wind=3.0, rain={"value": b"\x32"}, more={"noise": 31}))
    expected.MergeFromString(UNKNOWN_FIELD)
    expected.ClearField("rh")
    del expected.extra["co2"]
    assert cleaned[:5] == protobuf_value[:5]
    assert topics.read_protobuf(type(message), cleaned) == expected
    emptied = topics.read_protobuf(type(message), topics.clean(protobuf_value, {"temp": None, "site.latitude": None}))
    assert math.isnan(emptied.temp) and math.isnan(emptied.site.latitude)
    for repairs in ({"count": None}, {"count": -1}):
        with pytest.raises(InputError, match=r"cannot be null|cannot hold"):
            topics.clean(protobuf_value, repairs)


def test_derived_protobuf_tells_an_empty_value_from_a_zero(url, topics, message, protobuf_value):
    flags = {"temp": "missing", "gps.lat": "missing", "extra.co2": "good", "site.latitude": "suspect"}
    cleaned = topics.clean(protobuf_value, {"temp": None, "gps.lat": None}, flags, measurements=["temp", "count"])
    reading = Registry(url).decode(cleaned).reading
    assert (reading["temp"], reading["temp_flag"], reading["count"]) == (None, "missing", 0)
    assert reading["gps"] == {"lat": None, "lon": 0.0, "lat_flag": "missing", "lon_flag": ""}
    assert reading["track"][0]["lon"] == 0.0
    assert (reading["extra_flag"], reading["site_flag"]) == ({"co2": "good"}, {"latitude": "suspect"})
    assert cleaned.endswith(UNKNOWN_FIELD)
    assert topics.read_protobuf(type(message), cleaned).time == message.time


def test_confluents_deserializer_reads_derived_protobuf_through_the_registry(topics):
    plain = protobuf_class("Plain", 'syntax = "proto3"; message Plain { float temp = 1; float rh = 2; }')
    text = """syntax = "proto3";
        message Plain {
          optional float temp = 1; optional float rh = 2; int32 temp_flag = 100001; int32 rh_flag = 100002;
        }"""
    flagged = protobuf_class("Plain", text)
    cleaned = topics.clean(topics.protobuf(plain(temp=99)), {"temp": None}, {"temp": 9, "rh": 1})
    deserializer = ProtobufDeserializer(flagged, {"subject.name.strategy.type": "TOPIC"}, topics.client)
    assert deserializer(cleaned, topics.consuming) == flagged(rh=0, temp_flag=9, rh_flag=1)
    registered = FileDescriptorProto.FromString(base64.b64decode(topics.output_schema().schema_str))
    assert {field.name: field.number for field in registered.message_type[0].field}["temp_flag"] == 100_001


def test_derived_protobuf_stays_compatible_as_the_input_evolves(topics):
    first = 'syntax = "proto3"; message Evolving { float temp = 1; reserved 2; }'
    second = 'syntax = "proto3"; message Evolving { float temp = 1; reserved 2; double rh = 3; }'
    for text in (first, second):
        topics.clean(topics.framed("PROTOBUF", text, b"\0"), flagged={"temp": "good"})
    assert topics.versions() == [1, 2]
    assert "reserved 100002;" in topics.output_schema().schema_str


def test_a_required_protobuf_field_becomes_optional(url, topics):
    text = """syntax = "proto2"; option java_package = "org.fleet"; option optimize_for = CODE_SIZE;
        message Old { required int32 count = 1; optional string unit = 2 [default = "°C"]; extensions 50 to 60; }"""
    cleaned = topics.clean(topics.framed("PROTOBUF", text, b"\0\x08\x05"), {"count": None}, measurements=["count"])
    assert Registry(url).decode(cleaned).reading == {"count": None, "unit": None}
    derived = topics.output_schema().schema_str
    assert 'option java_package = "org.fleet";' in derived
    assert 'optional string unit = 2 [default = "°C"];' in derived


def closed(**properties):
    return {"title": "Reading", "type": "object", "properties": properties, "additionalProperties": False}


JSON = closed(
    sensor={"type": "string"},
    temp={"type": "number", "maximum": 60},
    count={"type": "integer"},
    gps={"$ref": "#/definitions/gps"},
    extra={"type": "object", "additionalProperties": {"type": "number"}},
) | {"required": ["sensor", "temp", "count"], "definitions": {"gps": closed(lat={"type": "number"})}}
JSON_RECORD = {"sensor": "a1", "temp": 21.3, "count": 7, "gps": {"lat": 51.5}, "extra": {"co2": 410}}


def test_json_goes_out_under_its_own_schema_with_every_digit(topics):
    value = topics.json(JSON, JSON_RECORD)
    assert topics.registry.decode(value).reading == JSON_RECORD
    assert topics.clean(value) == value
    precise = value.replace(b"21.3", b"21.300000000000000000001")
    cleaned = topics.clean(precise, {"count": 7.6, "dropped": 1})
    assert b"21.300000000000000000001" in cleaned
    assert topics.read_json(cleaned) == JSON_RECORD | {"count": 8}
    for repair in (None, 61):
        with pytest.raises(InputError, match=r"breaks its schema at .*temp"):
            topics.clean(value, {"temp": repair})


def test_a_json_repair_is_rounded_to_its_fields_step(topics):
    value = topics.json(closed(temp={"type": "number", "multipleOf": 0.5}), {"temp": 99})
    assert topics.read_json(topics.clean(value, {"temp": 21.4})) == {"temp": 21.5}


def test_derived_json_allows_nulls_and_flags_and_stays_compatible(topics):
    repairs = {"count": None, "gps.lat": None, "extra.co2": None}
    flags = {"count": "missing", "gps.lat": "missing", "extra.co2": "missing"}
    later = JSON | {"properties": JSON["properties"] | {"rh": {"type": "number"}}}
    for schema in (JSON, later):
        cleaned = topics.clean(topics.json(schema, JSON_RECORD), repairs, flags, measurements=["count"])
        assert topics.read_json(cleaned) == JSON_RECORD | {
            "count": None,
            "count_flag": "missing",
            "gps": {"lat": None, "lat_flag": "missing"},
            "extra": {"co2": None, "co2_flag": "missing"},
        }
    assert topics.versions() == [1, 2]


def test_a_json_reference_is_derived_under_a_subject_of_its_own(topics):
    reference = topics.reference("gps.json", "JSON", json.dumps(closed(lat={"type": "number"})))
    schema = json.dumps(closed(gps={"$ref": "gps.json"}))
    value = topics.framed("JSON", schema, b'{"gps": {"lat": 99}}', [reference])
    cleaned = topics.clean(value, {"gps.lat": None}, {"gps.lat": 9})
    assert topics.read_json(cleaned) == {"gps": {"lat": None, "lat_flag": 9}}
    assert topics.client.get_versions(reference.subject) == [1]


@pytest.mark.parametrize(
    ("schema", "key", "text"),
    [
        ("string", "a1", "a1"),
        ("long", 17, "17"),
        (record("Key", id="string"), {"id": "a1"}, "a1"),
        (record("Pair", site="string", mast="int"), {"site": "x", "mast": 2}, '{"site":"x","mast":2}'),
    ],
)
def test_a_key_is_read_as_text(topics, schema, key, text):
    assert topics.registry.decode_key(topics.avro(schema, key)) == text


def test_damaged_messages_are_input_errors(topics, url):
    avro = topics.avro(AVRO, AVRO_RECORD)
    text = Topics(url).json(JSON, JSON_RECORD)
    protobuf = Topics(url).framed("PROTOBUF", GPS_PROTO, b"")
    damaged = [avro[:-3], avro + b"x", avro[:5] + b"\xfe" * 9 + b"\x01", text[:-1], text[:5] + b"[1]", b"{}"]
    damaged += [protobuf + body for body in (b"", b"\x01", b"\x02\x08", b"\0\x09\x01", b"\xff" * 9)]
    for value in damaged:
        with pytest.raises(InputError):
            topics.registry.decode(value)
    with pytest.raises(InputError, match="cannot give schema 999999"):
        topics.registry.decode(struct.pack(">BI", 0, 999_999))


def test_mutated_messages_are_read_and_written_or_are_input_errors(url, message):
    draw = random.Random(0)
    for write in (
        lambda own: own.avro(AVRO, AVRO_RECORD),
        lambda own: own.json(JSON, JSON_RECORD),
        lambda own: own.protobuf(message),
    ):
        topics = Topics(url)
        sound = write(topics)
        for _ in range(1000):
            start = draw.randrange(5, len(sound))
            noise = draw.choice([draw.randbytes(draw.randrange(4)), b"\xfe" * draw.randrange(10) + b"\x01"])
            value = sound[:start] + noise + sound[start + draw.randrange(3) :]
            with suppress(InputError):
                cleaned = topics.registry.decode(value).reading | {"temp": None, "rain": 0.5}
                topics.registry.encode(value, cleaned, topics.output, ["temp"], flags=True)


def test_only_the_wire_format_is_framed():
    assert is_framed(b"\0\0\0\0\x01")
    assert not any(map(is_framed, [b"", b"\0\0", b'{"temp": 1}', b"time,temp\n"]))


def test_a_registry_that_is_down_or_elsewhere_is_unavailable(url):
    for address in (f"http://127.0.0.1:{free_port()}", f"{url}/wrong"):
        with pytest.raises(UnavailableError):
            Registry(address).decode(b"\0\0\0\0\x01")
