"""Test that each number in an Avro or Protobuf list can be repaired, while the list keeps its type and its length."""

import pyarrow as pa
import pytest

from cleanlane.io.record_table import RecordTable
from cleanlane.pipeline.output.flags import SUFFIX
from tests.registry import protobuf_class, record, schema_registry
from tests.registry_topics import Topics

pytestmark = pytest.mark.kafka

PROTO = 'syntax = "proto3"; message Meter { repeated int32 power = 1; }'


@pytest.fixture(scope="module")
def url():
    with schema_registry() as address:
        yield address


def cleaned(topics, value):
    """Return the message encoded again, with the second number of its list `power` repaired and the third emptied."""
    flags = {f"power[{place}]": pa.array([flag]) for place, flag in enumerate(["good", "repaired", "bad"])}
    [reading] = RecordTable([{"power": [850, 861.0, None]}]).with_companions(SUFFIX, flags).to_records()
    encoded = topics.registry.encode(value, reading, topics.output)
    assert encoded.flags == {"power[0]": "good", "power[1]": "repaired", "power[2]": "bad"}
    return encoded.value


@pytest.mark.parametrize("items", ["int", "float", ["null", "double"]])
@pytest.mark.parametrize("is_optional", [False, True])
def test_an_avro_array(url, items, is_optional):
    topics = Topics(url)
    array = {"type": "array", "items": items}
    value = topics.avro(record("Meter", power=["null", array] if is_optional else array), {"power": [850, 9999, -5]})
    assert topics.read_avro(cleaned(topics, value))["power"] == [850, 861, -5]


def test_a_repeated_protobuf_field(url):
    topics, meter = Topics(url), protobuf_class("Meter", PROTO)
    value = topics.protobuf(meter(power=[850, 9999, -5]))
    assert topics.read_protobuf(meter, cleaned(topics, value)) == meter(power=[850, 861, -5])
