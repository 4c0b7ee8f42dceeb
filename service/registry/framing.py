"""The start of a message in Confluent's wire format: a zero byte, then the id of its schema."""

import struct

from cleanlane.errors import InputError

_MAGIC_BYTE = 0
_HEADER = struct.Struct(">BI")


def is_framed(value: bytes) -> bool:
    """Whether a message's key or value starts like the wire format."""
    return len(value) >= _HEADER.size and value[0] == _MAGIC_BYTE


def is_framed_value(value: bytes) -> bool:
    """Whether a message's value is in the wire format.

    Big-endian UTF-16 starts with a zero byte too, but no registry has so large an id as its next bytes would make.
    """
    return is_framed(value) and value[1] == 0


def unframe(value: bytes) -> tuple[int, bytes]:
    """The id of the schema, and the body."""
    if not is_framed(value):
        raise InputError(
            "the message does not start with a zero byte and a schema id. Write it with a schema registry's serializer."
        )
    _, schema_id = _HEADER.unpack_from(value)
    return schema_id, value[_HEADER.size :]


def frame(schema_id: int, body: bytes) -> bytes:
    """The message with this schema and body."""
    return _HEADER.pack(_MAGIC_BYTE, schema_id) + body
