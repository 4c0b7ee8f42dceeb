"""Renders a Protobuf file descriptor as the text of a .proto file, for registries that take only text.

Comments, services, extensions and custom options are left out. None of them changes how a message is read.
"""

import json
from collections.abc import Iterable, Iterator

from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    Edition,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)
from google.protobuf.message import Message


def proto_text(file: FileDescriptorProto) -> str:
    """Return the text of a .proto file that is equivalent to this file descriptor.

    The message types keep their order, because Confluent's wire format identifies a type by its index.
    """
    syntax = file.syntax or "proto2"
    if syntax == "editions":
        lines = [f'edition = "{Edition.Name(file.edition).removeprefix("EDITION_")}";']
    else:
        lines = [f'syntax = "{syntax}";']
    if file.package:
        lines.append(f"package {file.package};")
    for position, imported in enumerate(file.dependency):
        keyword = "import public" if position in file.public_dependency else "import"
        lines.append(f"{keyword} {json.dumps(imported)};")
    lines += _option_lines(file.options)
    for message in file.message_type:
        lines += _block(f"message {message.name}", _message_lines(message, syntax))
    for enum in file.enum_type:
        lines += _block(f"enum {enum.name}", _enum_lines(enum))
    return "\n".join(lines) + "\n"


def _block(heading: str, lines: Iterable[str]) -> list[str]:
    return [f"{heading} {{", *(f"  {line}" for line in lines), "}"]


def _message_lines(message: DescriptorProto, syntax: str) -> Iterator[str]:
    yield from _option_lines(message.options)
    oneofs: dict[int, list[str]] = {}
    unwritten = list(message.nested_type)
    for field in message.field:
        entry = _map_entry(field, message)
        if entry is not None and entry in unwritten:
            # A map counts as a nested type, so those that were declared before it must be written before it.
            position = unwritten.index(entry)
            yield from _nested_lines(unwritten[:position], syntax)
            del unwritten[: position + 1]
        if field.HasField("oneof_index") and not field.proto3_optional:
            oneofs.setdefault(field.oneof_index, []).append(_field_line(field, _type_name(field)))
        else:
            yield _field_line(field, _labelled_type(field, entry, syntax))
    for index, members in oneofs.items():
        yield from _block(f"oneof {message.oneof_decl[index].name}", members)
    for reserved in message.reserved_range:
        yield f"reserved {_span(reserved.start, reserved.end - 1)};"
    for name in message.reserved_name:
        yield f"reserved {name};" if syntax == "editions" else f'reserved "{name}";'
    for extensions in message.extension_range:
        yield f"extensions {_span(extensions.start, extensions.end - 1)};"
    yield from _nested_lines(unwritten, syntax)
    for enum in message.enum_type:
        yield from _block(f"enum {enum.name}", _enum_lines(enum))


def _nested_lines(messages: Iterable[DescriptorProto], syntax: str) -> Iterator[str]:
    for message in messages:
        if not message.options.map_entry:
            yield from _block(f"message {message.name}", _message_lines(message, syntax))


def _map_entry(field: FieldDescriptorProto, message: DescriptorProto) -> DescriptorProto | None:
    """Return the nested message type of a map field's entries, or None if the field is no map."""
    for nested in message.nested_type:
        if nested.options.map_entry and field.type_name.endswith(f".{message.name}.{nested.name}"):
            return nested
    return None


def _enum_lines(enum: EnumDescriptorProto) -> Iterator[str]:
    yield from _option_lines(enum.options)
    for value in enum.value:
        yield f"{value.name} = {value.number};"
    for reserved in enum.reserved_range:
        yield f"reserved {_span(reserved.start, reserved.end)};"


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {last}"


def _type_name(field: FieldDescriptorProto) -> str:
    if field.type == field.TYPE_GROUP:
        raise ValueError(f"{field.name} is a group, which cannot be written as text")
    return field.type_name or FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()


def _labelled_type(field: FieldDescriptorProto, map_entry: DescriptorProto | None, syntax: str) -> str:
    if map_entry is not None:
        key, value = map_entry.field
        return f"map<{_type_name(key)}, {_type_name(value)}>"
    if field.label == field.LABEL_REPEATED:
        return f"repeated {_type_name(field)}"
    if field.label == field.LABEL_REQUIRED:
        return f"required {_type_name(field)}"
    if field.proto3_optional or syntax == "proto2":
        return f"optional {_type_name(field)}"
    return _type_name(field)


def _field_line(field: FieldDescriptorProto, type_name: str) -> str:
    options = _options(field.options)
    if field.HasField("default_value"):
        options.append(f"default = {_default(field)}")
    first, *others = field.name.split("_")
    usual_json_name = first + "".join(word[:1].upper() + word[1:] for word in others)
    if field.json_name not in ("", usual_json_name):
        options.append(f"json_name = {json.dumps(field.json_name, ensure_ascii=False)}")
    brackets = f" [{', '.join(options)}]" if options else ""
    return f"{type_name} {field.name} = {field.number}{brackets};"


def _default(field: FieldDescriptorProto) -> str:
    if field.type == field.TYPE_STRING:
        return json.dumps(field.default_value, ensure_ascii=False)
    if field.type == field.TYPE_BYTES:
        return f'"{field.default_value}"'  # a descriptor holds it with its escapes
    return field.default_value


def _option_lines(options: Message) -> list[str]:
    return [f"option {option};" for option in _options(options)]


def _options(options: Message) -> list[str]:
    assignments = []
    for option, value in options.ListFields():
        if option.is_extension or option.is_repeated:
            continue
        if isinstance(value, Message):
            assignments += [f"{option.name}.{inner}" for inner in _options(value)]
        else:
            text = text_format.MessageToString(type(options)(**{option.name: value}), as_one_line=True)
            assignments.append(text.replace(":", " =", 1))
    return assignments
