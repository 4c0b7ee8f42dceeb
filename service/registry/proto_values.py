"""Converts Protobuf messages to plain JSON values, and repaired values to the types of Protobuf fields."""

from typing import Any

import numpy as np
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor

from service.registry import scalars

FRACTIONAL_TYPES = (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE)
STRUCT = "google.protobuf.Struct"
_DECIMAL = "confluent.type.Decimal"
_TIMESTAMP = "google.protobuf.Timestamp"
_DURATION = "google.protobuf.Duration"
_WRAPPERS_FILE = "google/protobuf/wrappers.proto"
_AS_IN_JSON = ("google.protobuf.Value", "google.protobuf.ListValue", "google.protobuf.FieldMask")
_SINGLE_VALUES = (_DECIMAL, _TIMESTAMP, _DURATION, *_AS_IN_JSON)
_NANOSECONDS = 10**9  # in a second


def is_map(field: Any) -> bool:
    """Return whether a Protobuf field descriptor describes a map."""
    return field.is_repeated and field.message_type is not None and field.message_type.GetOptions().map_entry


def is_object(field: Any) -> bool:
    """Return whether a Protobuf field holds one nested message that is read as a JSON object.

    Repeated fields do not count. Nor do messages that are read as a single value, such as timestamps and wrappers.
    """
    message = field.message_type
    if message is None or field.is_repeated:
        return False
    return message.full_name not in _SINGLE_VALUES and message.file.name != _WRAPPERS_FILE


def is_displaced(message: Any, field: Any) -> bool:
    """Return whether a Protobuf field belongs to a oneof of which the message has set another member."""
    oneof = field.containing_oneof
    return oneof is not None and message.WhichOneof(oneof.name) not in (None, field.name)


def plain_key(key: str | int | bool) -> str:
    """Return the key of a Protobuf map as text, so that it can name a field of a JSON object."""
    return key if isinstance(key, str) else str(key).lower()


def plain_message(message: Any) -> Any:
    """Return a Protobuf message as plain JSON values, which is usually a dictionary of its fields.

    A timestamp, a duration, a decimal or a wrapper becomes a single value. An unset field is None if it has presence,
    and otherwise has its default. An unset nested object is left out, and so are the other members of a oneof that is
    set.
    """
    descriptor = message.DESCRIPTOR
    if descriptor.full_name == _TIMESTAMP:
        return f"{np.datetime64(message.seconds, 's')}.{message.nanos:09}Z"
    if descriptor.full_name == _DURATION:
        return message.seconds + message.nanos / _NANOSECONDS
    if descriptor.full_name == _DECIMAL:
        return scalars.plain_decimal(message.value, message.scale)
    if descriptor.full_name in (STRUCT, *_AS_IN_JSON):
        return json_format.MessageToDict(message)
    if descriptor.file.name == _WRAPPERS_FILE:
        return _plain_value(descriptor.fields_by_name["value"], message.value)
    fields = {}
    for field in descriptor.fields:
        if not field.has_presence or message.HasField(field.name):
            fields[field.name] = _plain_field(field, getattr(message, field.name))
        elif not is_object(field) and not is_displaced(message, field):
            fields[field.name] = None
    return fields


def _plain_field(field: Any, value: Any) -> Any:
    if is_map(field):
        contents = field.message_type.fields_by_name["value"]
        return {plain_key(key): _plain_value(contents, value[key]) for key in sorted(value)}
    if field.is_repeated:
        return [_plain_value(field, item) for item in value]
    return _plain_value(field, value)


def _plain_value(field: Any, value: Any) -> Any:
    match field.cpp_type:
        case FieldDescriptor.CPPTYPE_MESSAGE:
            return plain_message(value)
        case FieldDescriptor.CPPTYPE_FLOAT:
            return scalars.plain_float32(value)
        case FieldDescriptor.CPPTYPE_DOUBLE:
            return scalars.plain_double(value)
        case FieldDescriptor.CPPTYPE_ENUM:
            known = field.enum_type.values_by_number.get(value)
            return known.name if known else str(value)
    return scalars.plain_bytes(value) if isinstance(value, bytes) else value


def repair_message(message: Any, repair: Any) -> None:
    """Write a repaired value into a Protobuf message that stands for one value, such as a wrapper or a decimal.

    Raises `ValueError` if the message cannot hold the repair.
    """
    descriptor = message.DESCRIPTOR
    if descriptor.file.name == _WRAPPERS_FILE:
        message.value = typed_scalar(descriptor.fields_by_name["value"], repair)
    elif descriptor.full_name == _DECIMAL and message.value:
        message.value = scalars.to_decimal(repair, message.scale, message.precision)
    elif descriptor.full_name == _DECIMAL:  # a gap has no scale to keep
        message.scale = len(np.format_float_positional(float(repair), trim="-").partition(".")[2])
        message.value = scalars.to_decimal(repair, message.scale, precision=None)
    elif descriptor.full_name == _DURATION:
        message.FromNanoseconds(round(float(repair) * _NANOSECONDS))
    elif descriptor.full_name in _SINGLE_VALUES:
        json_format.ParseDict(repair, message)
    else:
        raise ValueError(f"it is no {descriptor.full_name}")


def typed_scalar(field: Any, repair: Any) -> Any:
    """Return a repaired value converted to the type of a scalar Protobuf field.

    Raises `ValueError` if the field cannot hold the repair.
    """
    match field.cpp_type:
        case FieldDescriptor.CPPTYPE_FLOAT:
            return scalars.to_float32(repair)
        case FieldDescriptor.CPPTYPE_DOUBLE:
            return float(repair)
        case FieldDescriptor.CPPTYPE_INT32:
            return scalars.to_integer(repair, bits=32)
        case FieldDescriptor.CPPTYPE_INT64:
            return scalars.to_integer(repair, bits=64)
        case FieldDescriptor.CPPTYPE_UINT32:
            return scalars.to_integer(repair, bits=32, is_signed=False)
        case FieldDescriptor.CPPTYPE_UINT64:
            return scalars.to_integer(repair, bits=64, is_signed=False)
        case FieldDescriptor.CPPTYPE_BOOL:
            return scalars.to_boolean(repair)
        case FieldDescriptor.CPPTYPE_ENUM if repair in field.enum_type.values_by_name:
            return field.enum_type.values_by_name[repair].number
        case FieldDescriptor.CPPTYPE_STRING if field.type == FieldDescriptor.TYPE_STRING:
            return str(repair)
    raise ValueError("it is no value of that type")
