"""Single readings in Confluent's wire format: Avro, Protobuf and JSON Schema, with a schema registry."""

from service.registry.framing import is_framed, is_framed_value
from service.registry.readings import Decoded, Encoded, Registry

__all__ = ["Decoded", "Encoded", "Registry", "is_framed", "is_framed_value"]
