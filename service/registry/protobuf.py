"""Reads Protobuf messages, and writes them back with their repairs and flags.

The original message is parsed and edited in place, so it keeps any fields that its schema does not know.
"""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from google.protobuf import json_format, message_factory

from service.registry import scalars
from service.registry.edits import Edits
from service.registry.proto_derivation import FLAG_NUMBER_OFFSET, DerivedFiles
from service.registry.proto_files import ROOT, Files, load_files, pool_of
from service.registry.proto_values import (
    FRACTIONAL_TYPES,
    STRUCT,
    is_displaced,
    is_map,
    plain_key,
    plain_message,
    repair_message,
    typed_scalar,
)
from service.registry.schemas import FLAG_SUFFIX, Derivation, SchemaText

_VARINT_BITS = 7  # in each byte; the eighth says that another follows
_VARINT_CONTINUES = 1 << _VARINT_BITS
_LONGEST_VARINT = 5  # bytes, for 32 bits


class _BodyParser:
    """Parses the bodies of one Protobuf schema's messages, as Confluent's wire format has them."""

    def __init__(self, files: Files) -> None:
        self.pool = pool_of(files)
        self._root = files[ROOT]
        self._classes: dict[tuple[int, ...], Any] = {}

    def parse(self, body: bytes) -> tuple[bytes, Any]:
        """Parse a Protobuf message body, and return its prefix of message indexes and the parsed message.

        The prefix says which of the schema file's message types the body has. It is returned as the raw bytes.
        """
        stream = io.BytesIO(body)
        count = _read_varint(stream)
        indexes = tuple(_read_varint(stream) for _ in range(count)) or (0,)  # no indexes stand for the first type
        if indexes not in self._classes:
            self._classes[indexes] = self._class_at(indexes)
        return body[: stream.tell()], self._classes[indexes].FromString(stream.read())

    def _class_at(self, indexes: tuple[int, ...]) -> Any:
        names = [self._root.package] if self._root.package else []
        messages = self._root.message_type
        for index in indexes:
            if index >= len(messages):
                raise ValueError(f"the schema has no message type at the indexes {list(indexes)}")
            names.append(messages[index].name)
            messages = messages[index].nested_type
        return message_factory.GetMessageClass(self.pool.FindMessageTypeByName(".".join(names)))


class ProtobufCodec:
    """Reads the messages of one Protobuf schema, and makes the writers for their cleaned versions."""

    def __init__(self, schema: SchemaText) -> None:
        self.schema = schema
        self._files = load_files(schema)
        self._parser = _BodyParser(self._files)

    def read(self, body: bytes) -> Any:
        _, message = self._parser.parse(body)
        return plain_message(message)

    def writer(self, derivation: Derivation) -> "ProtobufWriter":
        return ProtobufWriter(self.schema, DerivedFiles(self._files, self._parser.pool, derivation))


class ProtobufWriter:
    """Writes cleaned Protobuf messages, under an output schema that is derived from the input's schema."""

    def __init__(self, original: SchemaText, derived: DerivedFiles) -> None:
        self.schema = derived.schema(original)
        self._parser = _BodyParser(derived.files)
        self._given_presence = derived.given_presence

    def write(self, body: bytes, edits: Edits) -> bytes:
        indexes, message = self._parser.parse(body)
        if self._given_presence:
            self._state_defaults(message)
        _edit_message(message, edits)
        return indexes + message.SerializeToString(deterministic=True)

    def _state_defaults(self, message: Any) -> None:
        """Explicitly set each field that gained presence in the output's schema, in a message and those nested in it.

        Under the input's schema such a field leaves out a zero. Under the output's schema an absent field means an
        empty value, so the zero must be written.
        """
        for name in self._given_presence.get(message.DESCRIPTOR.full_name, ()):
            setattr(message, name, getattr(message, name))
        for nested in _nested_messages(message):
            self._state_defaults(nested)


def _read_varint(stream: io.BytesIO) -> int:
    """Read and return one count or index from the message indexes at the start of a Protobuf body.

    The number is a varint in zigzag coding, where the lowest bit is the sign. Raises `ValueError` if the number is
    negative, cut short or too long.
    """
    coded = 0
    for position in range(_LONGEST_VARINT):
        if not (byte := stream.read(1)):
            break
        coded |= (byte[0] % _VARINT_CONTINUES) << (position * _VARINT_BITS)
        if byte[0] < _VARINT_CONTINUES:
            value, is_negative = divmod(coded, 2)
            if not is_negative:
                return value
            break
    raise ValueError("its message indexes are damaged")


def _nested_messages(message: Any) -> Iterator[Any]:
    for field, value in message.ListFields():
        if is_map(field):
            if field.message_type.fields_by_name["value"].message_type:
                yield from value.values()
        elif field.message_type:
            yield from value if field.is_repeated else [value]


def _edit_message(message: Any, edits: Edits) -> None:
    if message.DESCRIPTOR.full_name == STRUCT:
        _edit_struct(message, edits)
        return
    for field in message.DESCRIPTOR.fields:
        name = field.name
        if not (name in edits.values or name in edits.nested or name in edits.flags) or is_displaced(message, field):
            continue
        if name in edits.values:
            _repair_field(message, field, edits.values[name])
        elif name in edits.nested and is_map(field):
            _edit_map(getattr(message, name), field, edits.nested[name])
        elif name in edits.nested:
            _edit_message(getattr(message, name), edits.nested[name])
        _set_flag(message, field, edits)


def _set_flag(message: Any, field: Any, edits: Edits) -> None:
    flag = message.DESCRIPTOR.fields_by_number.get(field.number + FLAG_NUMBER_OFFSET)
    if flag is None or flag.name != field.name + FLAG_SUFFIX:
        return
    if flag.is_repeated and field.name in edits.nested:
        getattr(message, flag.name).update(edits.nested[field.name].dotted_flags())
    elif not flag.is_repeated and field.name in edits.flags:
        setattr(message, flag.name, edits.flags[field.name])


def _repair_field(message: Any, field: Any, repair: Any) -> None:
    with _refusing_unfit(field.name, repair):
        if field.is_repeated:
            if field.message_type or not isinstance(repair, list):
                raise ValueError("it is a list")
            getattr(message, field.name)[:] = [typed_scalar(field, one) for one in repair]
        elif repair is None and field.has_presence and not field.is_required:
            message.ClearField(field.name)
        elif repair is None:  # left unset, the field would be read as 0
            if field.type not in FRACTIONAL_TYPES:
                raise ValueError("it would be read as its default")
            setattr(message, field.name, math.nan)
        elif field.message_type:
            repair_message(getattr(message, field.name), repair)
        else:
            setattr(message, field.name, typed_scalar(field, repair))


def _edit_map(entries: Any, field: Any, edits: Edits) -> None:
    """Apply repairs to the entries of a Protobuf map field, in place. An entry that was emptied is removed."""
    key_field, value_field = field.message_type.fields
    keys = {plain_key(key): key for key in entries}
    for name, repair in edits.values.items():
        with _refusing_unfit(f"{field.name}.{name}", repair):
            key = keys[name] if name in keys else typed_scalar(key_field, name)
            if repair is None:
                del entries[key]
            elif value_field.message_type:
                repair_message(entries[key], repair)
            else:
                entries[key] = typed_scalar(value_field, repair)
    for name, nested in edits.nested.items():
        _edit_message(entries[keys[name]], nested)


def _edit_struct(struct: Any, edits: Edits) -> None:
    for name, repair in edits.values.items():
        json_format.ParseDict(repair, struct.fields[name])
    for name, nested in edits.nested.items():
        _edit_struct(struct.fields[name].struct_value, nested)


@contextmanager
def _refusing_unfit(name: str, repair: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, ArithmeticError, json_format.ParseError) as error:
        raise scalars.unfit(name, repair, error) from None


def open_codec(schema: SchemaText) -> ProtobufCodec:
    """Return the codec that reads the messages of this Protobuf schema."""
    return ProtobufCodec(schema)
