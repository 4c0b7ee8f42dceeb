"""Derives the output's Protobuf schema from the input's.

Measurements get field presence, so that they can be left empty, and fields are added for the flags.
"""

import base64
import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FeatureSet, FieldDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool

from service.registry.proto_files import ROOT, Files, is_built_in, is_compiled
from service.registry.proto_text import proto_text
from service.registry.proto_values import FRACTIONAL_TYPES, is_map, is_object
from service.registry.schemas import FLAG_SUFFIX, Derivation, FlagType, NamedImport, SchemaText

# A flag's number is that of its field plus this, so it stays the same as fields come and go.
FLAG_NUMBER_OFFSET = 100_000

_FLAG_TYPES = {FlagType.WORD: FieldDescriptorProto.TYPE_STRING, FlagType.CODE: FieldDescriptorProto.TYPE_INT32}


class DerivedFiles:
    """The Protobuf schema of the cleaned messages, as altered copies of the input's file descriptors.

    In the copies, each measurement is made `optional` so that it can be emptied, and gets a field for its flag. All
    message types are altered at once, so that a file with several types needs only one new schema in the registry.
    Built-in files, such as Google's well-known types, are left as they are.
    """

    def __init__(self, files: Files, pool: DescriptorPool, derivation: Derivation) -> None:
        self._originals = files
        self._derivation = derivation
        self.files = copy.deepcopy(files)
        # the names of the fields that have gained presence, by the full name of their message type
        self.given_presence: dict[str, list[str]] = defaultdict(list)
        for name, file in self.files.items():
            if not is_built_in(name):
                for full_name, message in list(_messages(file.package, file.message_type)):
                    self._derive(message, pool.FindMessageTypeByName(full_name), file.syntax)

    def schema(self, original: SchemaText, name: str = ROOT) -> SchemaText:
        """Return the derived Protobuf file `name` as a schema that can be registered, with its imports.

        The schema has the same form as the input's schema `original`: a compiled descriptor, or .proto text. If nothing
        in the file has changed, `original` itself is returned.
        """
        file = copy.deepcopy(self.files[name])
        references = []
        for reference in original.references:
            derived = self.schema(reference.schema, reference.name)
            if derived == reference.schema:
                references.append(reference)
                continue
            # Some registries tell schemas apart by their text alone, so a changed import gets another name.
            new_name = f"cleaned/{reference.name}"
            file.dependency[:] = [new_name if old == reference.name else old for old in file.dependency]
            references.append(NamedImport(new_name, derived))
        if file == self._originals[name]:
            return original
        text = base64.b64encode(file.SerializeToString()).decode() if is_compiled(original) else proto_text(file)
        return SchemaText(original.format, text, tuple(references))

    def _derive(self, message: DescriptorProto, descriptor: Descriptor, syntax: str) -> None:
        for field in list(message.field):
            described = descriptor.fields_by_name[field.name]
            if self._derivation.may_empty(field.name, is_fractional=described.type in FRACTIONAL_TYPES):
                self._make_optional(field, message, described, syntax)
            if self._derivation.flags and field.name + FLAG_SUFFIX not in descriptor.fields_by_name:
                _add_flag(message, described, _FLAG_TYPES[self._derivation.flags])
        if self._derivation.flags:
            _reserve_flags(message)

    def _make_optional(
        self, field: FieldDescriptorProto, message: DescriptorProto, described: Any, syntax: str
    ) -> None:
        field.ClearField("default_value")  # a getter would give it in place of an emptied value
        if described.is_repeated or (described.has_presence and not described.is_required):
            return
        if not described.has_presence:
            self.given_presence[described.containing_type.full_name].append(field.name)
        if syntax == "editions":
            field.options.features.field_presence = FeatureSet.EXPLICIT
        elif syntax == "proto3":
            # A descriptor states `optional` as a oneof with one member.
            field.proto3_optional = True
            field.oneof_index = len(message.oneof_decl)
            message.oneof_decl.add(name=f"_{field.name}")
        else:
            field.label = field.LABEL_OPTIONAL


def _messages(scope: str, messages: Iterable[DescriptorProto]) -> Iterator[tuple[str, DescriptorProto]]:
    for message in messages:
        full_name = f"{scope}.{message.name}" if scope else message.name
        if not message.options.map_entry:
            yield full_name, message
            yield from _messages(full_name, message.nested_type)


def _add_flag(message: DescriptorProto, field: Any, flag_type: "FieldDescriptorProto.Type.ValueType") -> None:
    """Add a field to a Protobuf message type that holds the flag of `field`.

    A nested message, or a map of them, gets no such field, because it has flags of its own. Any other map, or a
    built-in message that is read as an object, gets a map of flags beside it. Raises `ValueError` if the flag's field
    number is taken.
    """
    contents = field.message_type.fields_by_name["value"] if is_map(field) else field
    if is_object(contents) and not is_built_in(contents.message_type.file.name):
        return
    name = field.name + FLAG_SUFFIX
    number = field.number + FLAG_NUMBER_OFFSET
    if number in field.containing_type.fields_by_number:
        raise ValueError(f"the flag of {field.name} needs the field number {number}, which is taken")
    flag = message.field.add(name=name, number=number, label=FieldDescriptorProto.LABEL_OPTIONAL, type=flag_type)
    if is_map(field) or is_object(field):
        entry = message.nested_type.add(name="".join(word[:1].upper() + word[1:] for word in name.split("_")) + "Entry")
        entry.options.map_entry = True
        entry.field.add(name="key", number=1, label=flag.LABEL_OPTIONAL, type=flag.TYPE_STRING)
        entry.field.add(name="value", number=2, label=flag.LABEL_OPTIONAL, type=flag_type)
        flag.label = flag.LABEL_REPEATED
        flag.type = flag.TYPE_MESSAGE
        flag.type_name = f".{field.containing_type.full_name}.{entry.name}"


def _reserve_flags(message: DescriptorProto) -> None:
    """Reserve the flag's number and name for each removed field that a Protobuf message type has reserved."""
    for reserved in list(message.reserved_range):
        if reserved.end <= FLAG_NUMBER_OFFSET:
            message.reserved_range.add(start=reserved.start + FLAG_NUMBER_OFFSET, end=reserved.end + FLAG_NUMBER_OFFSET)
    taken = {*message.reserved_name, *(field.name for field in message.field)}
    message.reserved_name.extend(
        [name + FLAG_SUFFIX for name in message.reserved_name if name + FLAG_SUFFIX not in taken]
    )
