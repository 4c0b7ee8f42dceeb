"""Reads and writes single readings in Confluent's wire format, with the help of a schema registry.

The supported formats are Avro, Protobuf and JSON Schema.
"""

from service.registry.framing import is_framed, is_framed_value
from service.registry.readings import DecodedMessage, Encoded, Registry

__all__ = ["DecodedMessage", "Encoded", "Registry", "is_framed", "is_framed_value"]
