"""Reads and writes the header of Confluent's wire format: a zero byte, and then the id of the schema."""

import struct

from cleanlane.errors import InputError

_MAGIC_BYTE = 0
_HEADER = struct.Struct(">BI")


def is_framed(value: bytes) -> bool:
    """Return whether a message's key or value starts with a zero byte and a schema id, in Confluent's way."""
    return len(value) >= _HEADER.size and value[0] == _MAGIC_BYTE


def is_framed_value(value: bytes) -> bool:
    """Return whether a message's value is in Confluent's wire format, by a stricter test than `is_framed`.

    Big-endian UTF-16 text starts with a zero byte too. So the second byte must be zero as well, since no registry has
    an id so large that it would not be.
    """
    return is_framed(value) and value[1] == 0


def unframe(value: bytes) -> tuple[int, bytes]:
    """Split a message in Confluent's wire format, and return the id of its schema and its body.

    Raises `InputError` if the message does not start with a zero byte and a schema id.
    """
    if not is_framed(value):
        raise InputError(
            "the message does not start with a zero byte and a schema id. Write it with a schema registry's serializer."
        )
    _, schema_id = _HEADER.unpack_from(value)
    return schema_id, value[_HEADER.size :]


def frame(schema_id: int, body: bytes) -> bytes:
    """Return a message in Confluent's wire format: a zero byte, the schema's id, and then the body."""
    return _HEADER.pack(_MAGIC_BYTE, schema_id) + body
