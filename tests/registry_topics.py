"""Helpers that test cleanlane's decoding and encoding of messages whose schemas are in a registry.

Confluent's serializers write the input messages, and its deserializers read the output.
"""

import copy
import json
import struct
import uuid

import pyarrow as pa
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from cleanlane.io.record_table import RecordTable
from cleanlane.pipeline.output.flags import SUFFIX
from service.registry import Registry


class Topics:
    """A stand-in for one test's own input and output topics, which needs a schema registry but no broker.

    confluent-kafka serializes the input messages, and deserializes the output messages.
    """

    def __init__(self, url):
        self.registry = Registry(url)
        self.client = SchemaRegistryClient({"url": url})
        self.input = f"in-{uuid.uuid4().hex}"
        self.output = f"out-{uuid.uuid4().hex}"
        self.producing = SerializationContext(self.input, MessageField.VALUE)
        self.consuming = SerializationContext(self.output, MessageField.VALUE)

    def serializer(self, kind, schema):
        # The default asks first for a feature that only Confluent's own registry has.
        return kind(schema_registry_client=self.client, conf={"subject.name.strategy.type": "TOPIC"}, **schema)

    def avro(self, schema, record):
        return self.serializer(AvroSerializer, {"schema_str": json.dumps(schema)})(record, self.producing)

    def json(self, schema, record):
        return self.serializer(JSONSerializer, {"schema_str": json.dumps(schema)})(record, self.producing)

    def protobuf(self, message):
        return self.serializer(ProtobufSerializer, {"msg_type": type(message)})(message, self.producing)

    def read_avro(self, value):
        return self.serializer(AvroDeserializer, {})(value, self.consuming)

    def read_json(self, value):
        return self.serializer(JSONDeserializer, {"schema_str": None})(value, self.consuming)

    def read_protobuf(self, kind, value):
        return ProtobufDeserializer(kind)(value, self.consuming)

    def framed(self, format, text, body, references=()):
        """Register the schema as text, as Java's serializers do, and return `body` with that schema's id in front."""
        schema_id = self.client.register_schema(f"{self.input}-value", Schema(text, format, list(references)))
        return struct.pack(">BI", 0, schema_id) + body

    def reference(self, name, format, text):
        subject = f"{self.input}-{name}"
        self.client.register_schema(subject, Schema(text, format))
        return SchemaReference(name, subject, 1)

    def clean(self, value, repairs=None, flagged=None, **options):
        """Decode the message, apply the given repairs and flags as a cleaning lane would, and return it encoded again.

        `repairs` maps a field's dotted name to its new value, and `flagged` maps it to its flag.
        """
        reading = copy.deepcopy(self.registry.decode(value).reading)
        for name, repair in (repairs or {}).items():
            *parents, field = name.split(".")
            place = reading
            for parent in parents:
                place = place[parent]
            place[field] = repair
        flags = {name: pa.array([flag]) for name, flag in (flagged or {}).items()}
        (cleaned,) = RecordTable([reading]).with_companions(SUFFIX, flags).to_records()
        return self.registry.encode(value, cleaned, self.output, **options).value

    def versions(self):
        return self.client.get_versions(f"{self.output}-value")

    def output_schema(self):
        return self.client.get_latest_version(f"{self.output}-value").schema
