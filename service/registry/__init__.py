"""Single readings in Confluent's wire format: Avro, Protobuf and JSON Schema, with a schema registry."""

from service.registry.framing import is_framed, is_framed_value
from service.registry.readings import DecodedMessage, Encoded, Registry

__all__ = ["DecodedMessage", "Encoded", "Registry", "is_framed", "is_framed_value"]
