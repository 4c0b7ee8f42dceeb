"""Test cleaning Avro, Protobuf and JSON Schema messages from topic to topic, with a real broker and registry."""

import json

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.registry import protobuf_class, schema_registry
from tests.support import cleanlane, edit_stream, serving, variables
from tests.topics import header

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
FAST = "--workers", 1, "--lane", "fast"
MISSING = -999.0


@pytest.fixture(scope="module")
def url():
    with schema_registry() as address:
        yield address


def avro(client, names=("temperature", "wind")):
    fields = [{"name": "time", "type": "string"}, *({"name": name, "type": "double", "default": 0} for name in names)]
    schema = json.dumps({"type": "record", "name": "Reading", "fields": fields})
    return AvroSerializer(client, schema, conf=BY_TOPIC), AvroDeserializer(client, conf=BY_TOPIC)


def json_schema(client):
    properties = {"time": {"type": "string"}, "temperature": {"type": "number"}, "wind": {"type": "number"}}
    schema = json.dumps({"title": "Reading", "type": "object", "properties": properties})
    reader = JSONDeserializer(None, schema_registry_client=client, conf=BY_TOPIC)
    return JSONSerializer(schema, client, conf=BY_TOPIC), reader


def protobuf(client):
    kind = protobuf_class(
        "Reading", 'syntax = "proto3"; message Reading { string time = 1; double temperature = 2; double wind = 3; }'
    )
    writer = ProtobufSerializer(kind, client, conf=BY_TOPIC)

    def read(value, context):
        message = ProtobufDeserializer(kind)(value, context)
        return {field.name: getattr(message, field.name) for field in kind.DESCRIPTOR.fields}

    return lambda reading, context: writer(kind(**reading), context), read


def readings_of(frame, start, stop):
    return frame.query("sensor == 'station-1'")[["time", "temperature", "wind"]][start:stop].to_dict("records")


def send(topics, write, readings):
    context = SerializationContext(topics.input, MessageField.VALUE)
    return topics.produce([("station-1", write(reading, context)) for reading in readings], compression="lz4")


def read_all(topics, read, count):
    context = SerializationContext(f"{topics.prefix}.out.readings", MessageField.VALUE)
    return [read(record.value, context) for record in topics.consume("out.readings", count)]


@pytest.mark.parametrize("format", [avro, json_schema, protobuf])
def test_a_reading_comes_out_cleaned_in_the_format_that_it_came_in(own_workspace, frame, topics, url, tmp_path, format):
    write, read = format(SchemaRegistryClient({"url": url}))
    readings = readings_of(frame, 1500, 1540)
    truth = readings[20]["temperature"]
    readings[20]["temperature"] = MISSING
    with serving(
        own_workspace, tmp_path, "--kafka", topics.broker, *FAST, kafka_schema_registry=url, **topics.settings
    ):
        send(topics, write, readings)
        [unknown] = topics.produce([("station-1", b"\x00\x00\x0f\xff\xff\x02")])
        out = read_all(topics, read, 40)
        assert "schema" in header(topics.read("dead", 1)[unknown], "reason")
    assert out[20]["temperature"] == pytest.approx(truth, abs=1.5)
    assert out[:20] + out[21:] == readings[:20] + readings[21:]


def test_an_avro_topic_is_tuned_on_gets_flags_and_follows_a_new_schema_version(frame, topics, url, tmp_path):
    client = SchemaRegistryClient({"url": url})
    write, read = avro(client)
    topics.clients.create_topics({topics.input: (1, {})})
    send(topics, write, readings_of(frame, 0, 600))
    address = f"kafka://{topics.broker}/{topics.input}"
    assert "Set schema_registry" in cleanlane("inspect", address, status=2).stderr
    cleanlane("tune", address, "--out", tmp_path, "--budget", 2, env=variables({"kafka_schema_registry": url}))
    edit_stream(tmp_path, flags=True)
    with serving(tmp_path, tmp_path / "data", *FAST, **topics.settings):
        topics.consume("out.readings", 600)
        newer, _ = avro(client, ("temperature", "wind", "battery"))
        send(topics, newer, [reading | {"battery": 3.3} for reading in readings_of(frame, 600, 620)])
        out = read_all(topics, read, 620)
    assert (out[599]["wind_flag"], out[619]["wind_flag"], out[619]["battery"]) == ("good", "good", 3.3)
    assert header(topics.consume("out.readings")[-1], "schema") == "2"
    assert len(client.get_versions(f"{topics.prefix}.out.readings-value")) == 2
