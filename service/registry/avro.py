"""Reads Avro messages, and writes them back with their repairs and flags.

Values are decoded as they are stored, without their logical types, so that they can be written back exactly.
"""

import io
import json
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import fastavro
import numpy as np
from fastavro import _read_py

from service.registry import scalars
from service.registry.edits import Edits
from service.registry.schemas import FLAG_SUFFIX, Derivation, FlagType, SchemaText

Type = Any  # an Avro type as a schema's JSON has it: a name, a list for a union, or an object
NamedTypes = dict[str, Any]

_FLAG_TYPES = {FlagType.WORD: "string", FlagType.CODE: "int"}
_INTEGER_BITS = {"int": 32, "long": 64}
_CONTENTS = {"array": "items", "map": "values"}
_CONNECT_DEFAULT = "connect.default"  # where Kafka Connect keeps a default, on the type
_NAMED_KINDS = ("record", "error", "enum", "fixed")
_TIME_UNITS: dict[str, Any] = {"millis": "ms", "micros": "us", "nanos": "ns"}

# A null or an empty record takes no bytes, so a damaged array could claim enough of them to fill the memory.
_WEIGHTLESS = "weightless"  # a logical type of our own, by which the reader counts such values
_MOST_WEIGHTLESS = 100_000  # in one message
_weightless_read: ContextVar[int] = ContextVar("weightless values read")


def _count_weightless(value: Any, *_schemas: Any) -> Any:
    _weightless_read.set(_weightless_read.get() + 1)
    if _weightless_read.get() > _MOST_WEIGHTLESS:
        raise ValueError(f"it has over {_MOST_WEIGHTLESS:,} values that take no bytes")
    return value


fastavro.read.LOGICAL_READERS.update({f"{kind}-{_WEIGHTLESS}": _count_weightless for kind in ("null", *_NAMED_KINDS)})


class _Layout:
    """A self-contained copy of an Avro schema, with helpers for its unions and its binary form.

    `root` is the schema, and defines every named type that it uses. `named` holds those definitions by full name.
    """

    def __init__(self, root: Type, known: NamedTypes) -> None:
        self.named: NamedTypes = {}
        self.is_recursive = False
        self._unfinished: set[str] = set()  # the named types that are being copied
        self.root = self._copied(root, known)

    def _copied(self, type: Type, known: NamedTypes) -> Type:
        """Return a copy of an Avro type in which each named type is defined at its first use.

        Later uses give only the name. `known` holds the definitions of the types that are referred to by name.
        """
        if isinstance(type, list):
            return [self._copied(branch, known) for branch in type]
        if isinstance(type, str):
            return self._copied(known[type], known) if type in known else type
        if type["type"] in _NAMED_KINDS and type["name"] in self.named:
            self.is_recursive |= type["name"] in self._unfinished
            return type["name"]
        copy = dict(type)
        if type["type"] in _NAMED_KINDS:
            self.named[type["name"]] = copy
        if "fields" in type:
            self._unfinished.add(type["name"])
            copy["fields"] = [field | {"type": self._copied(field["type"], known)} for field in type["fields"]]
            self._unfinished.remove(type["name"])
        if contents := _CONTENTS.get(type["type"]):
            copy[contents] = self._copied(type[contents], known)
        return copy

    def branches(self, type: Type) -> list[dict[str, Any]]:
        """Return the definitions of the non-null Avro types that a value of this type may have.

        A union gives one definition for each member other than null. Any other type gives its own, and null gives none.
        """
        members = type if isinstance(type, list) else [type]
        definitions = [self.named.get(each, {"type": each}) if isinstance(each, str) else each for each in members]
        return [definition for definition in definitions if definition["type"] != "null"]

    def is_nullable(self, type: Type) -> bool:
        members = type if isinstance(type, list) else [type]
        return len(self.branches(type)) < len(members)

    def keeps_null(self, type: Type, default: Any = None) -> bool:
        """Return whether an Avro type allows null, and consumers would also read that null as null.

        Kafka Connect reads a default in place of a null. So the field's `default` and any `connect.default` must be
        absent or null.
        """
        defaults = [default, *(branch.get(_CONNECT_DEFAULT) for branch in self.branches(type))]
        return self.is_nullable(type) and all(each is None for each in defaults)

    def is_record(self, type: Type) -> bool:
        branches = self.branches(type)
        return bool(branches) and all("fields" in branch for branch in branches)

    def chosen(self, type: Type, stored: Any) -> tuple[dict[str, Any], Any]:
        """Return the Avro type that a decoded value actually has, and the bare value.

        A value of a union with several non-null branches comes in a wrapper record that tells its branch. That wrapper
        is taken off.
        """
        if isinstance(stored, tuple):
            wrapper, contents = stored
            return self.branches(type)[int(wrapper.rpartition("_")[2])], contents["value"]
        return self.branches(type)[0], stored

    def storage_schema(self) -> Any:
        """Return a parsed schema with which fastavro reads and writes the same bytes, but without logical types."""
        return fastavro.parse_schema(self._storage(self.root, "root"))

    def _storage(self, type: Type, place: str) -> Type:
        """Return an Avro type without its logical types, in the form that fastavro is given to read and write.

        In a union of several non-null types, each branch is wrapped in a record, which costs no bytes. That is because
        fastavro tells which record of a union it read, but not whether it read an int or a long. `place` is the prefix
        for the names of those wrapper records.
        """
        if isinstance(type, str):
            return self._storage({"type": type}, place) if type == "null" else type
        if isinstance(type, list):
            return list(self._storage_branches(type, place))
        storage = {key: type[key] for key in ("type", "name", "symbols", "size") if key in type}
        if "fields" in type:
            storage["fields"] = [
                {"name": field["name"], "type": self._storage(field["type"], _place(type, field["name"]))}
                for field in type["fields"]
            ]
        if contents := _CONTENTS.get(type["type"]):
            storage[contents] = self._storage(type[contents], _place_of_contents(type, place))
        if type["type"] == "null" or type.get("fields") == [] or type.get("size") == 0:
            storage["logicalType"] = _WEIGHTLESS
        return storage if len(storage) > 1 else type["type"]

    def _storage_branches(self, union: list[Type], place: str) -> Iterator[Type]:
        has_choice = len(self.branches(union)) > 1
        position = 0
        for branch in union:
            storage = self._storage(branch, place) if self.branches(branch) else "null"
            if has_choice and storage != "null":
                yield {"type": "record", "name": f"{place}_{position}", "fields": [{"name": "value", "type": storage}]}
                position += 1
            else:
                yield storage


def _place(record: dict[str, Any], field: str) -> str:
    """Return the prefix for the names of the records that wrap the branches of a field's union.

    The prefix is the same in the input's schema and in the output's, and it keeps the record's namespace.
    """
    return f"{record['name']}__{field}"


def _place_of_contents(container: dict[str, Any], place: str) -> str:
    return f"{place}__{container['type']}"


class AvroCodec:
    """Reads the messages of one Avro schema, and makes the writers for their cleaned versions."""

    def __init__(self, schema: SchemaText) -> None:
        known: NamedTypes = {}
        self.schema = schema
        self.layout = _Layout(_parsed(schema, known), known)
        self._storage = self.layout.storage_schema()

    def read(self, body: bytes) -> Any:
        return self._plain(self.layout.root, self.stored(body))

    def writer(self, derivation: Derivation) -> "AvroWriter":
        return AvroWriter(self, derivation)

    def stored(self, body: bytes) -> Any:
        """Decode a message body, and return its values as Avro stores them, with no logical type applied.

        Raises `ValueError` if bytes are left over after the values.
        """
        stream = io.BytesIO(body)
        _weightless_read.set(0)
        # fastavro's compiled reader has no limit on depth, so a deeply nested message would crash the process.
        read: Any = _read_py.schemaless_reader if self.layout.is_recursive else fastavro.schemaless_reader
        stored = read(stream, self._storage, None, return_record_name=True, return_record_name_override=True)
        if stream.tell() < len(body):
            raise ValueError(f"{len(body) - stream.tell()} bytes are left over")
        return stored

    def _plain(self, type: Type, stored: Any) -> Any:
        if stored is None:
            return None
        type, value = self.layout.chosen(type, stored)
        if "fields" in type:
            # A null record is left out, or it would count as a column beside those of its fields.
            return {
                field["name"]: self._plain(field["type"], value[field["name"]])
                for field in type["fields"]
                if value[field["name"]] is not None or not self.layout.is_record(field["type"])
            }
        if type["type"] == "map":
            return {key: self._plain(type["values"], entry) for key, entry in value.items()}
        if type["type"] == "array":
            return [self._plain(type["items"], item) for item in value]
        return _plain_scalar(type, value)


class AvroWriter:
    """Writes cleaned Avro messages, under an output schema that is derived from the input's schema.

    A derived schema defines all its types itself, and so has no references to other schemas.
    """

    def __init__(self, codec: AvroCodec, derivation: Derivation) -> None:
        self._codec = codec
        self._derivation = derivation
        self._layout = _Layout(codec.layout.root, codec.layout.named)
        self._flag_fields: dict[str, dict[str, Type]] = {}  # by record, the type of the flag of each of its fields
        self._derive(self._layout.root)
        self._storage = self._layout.storage_schema()
        is_same = self._layout.root == codec.layout.root
        self.schema = codec.schema if is_same else SchemaText(codec.schema.format, json.dumps(self._layout.root))

    def write(self, body: bytes, edits: Edits) -> bytes:
        stored = self._codec.stored(body)
        self._edit(self._layout.root, stored, edits, "root")
        stream = io.BytesIO()
        fastavro.schemaless_writer(stream, self._storage, stored)
        return stream.getvalue()

    def _derive(self, type: Type) -> None:
        """Add flag fields to the Avro records within this type, and let their measurement fields hold null.

        The type is changed in place. Only records whose fields cleanlane reads as columns are changed, so records
        inside arrays are left alone.
        """
        for branch in self._layout.branches(type):
            if branch["type"] == "map":
                self._derive(branch["values"])
            elif "fields" in branch and branch["name"] not in self._flag_fields:
                self._derive_record(branch)

    def _derive_record(self, record: dict[str, Any]) -> None:
        flag_fields = self._flag_fields[record["name"]] = {}
        names = {field["name"] for field in record["fields"]}
        fields = []
        for field in record["fields"]:
            name, type = field["name"], field["type"]
            self._derive(type)
            fields.append(field)
            if self._layout.is_record(type):
                continue
            is_fractional = any(map(_is_fractional, self._layout.branches(type)))
            if self._derivation.may_empty(name, is_fractional):
                self._make_nullable(field)
            if name + FLAG_SUFFIX not in names and (flag_type := self._flag_type(type)):
                flag_fields[name] = flag_type
                fields.append({"name": name + FLAG_SUFFIX, "type": ["null", flag_type], "default": None})
        record["fields"] = fields

    def _make_nullable(self, field: dict[str, Any]) -> None:
        """Change an Avro field's definition in place, so that the field can hold null.

        An existing default becomes null and is not removed, because a later version of the schema needs a default to
        stay compatible.
        """
        for branch in self._layout.branches(field["type"]):
            branch.pop(_CONNECT_DEFAULT, None)
        members = field["type"] if isinstance(field["type"], list) else [field["type"]]
        if field.get("default") is not None:
            # A default must be of a union's first type.
            field["type"] = ["null", *(member for member in members if self._layout.branches(member))]
            field["default"] = None
        elif not self._layout.is_nullable(members):
            field["type"] = [*members, "null"]

    def _flag_type(self, type: Type) -> Type:
        """Return the Avro type of the flag field for a field of this type, or None if it gets no flag field.

        The flags of a map's entries go in a second map. A map of records gets none, because the records have flags of
        their own. No field gets one if flags are off.
        """
        if self._derivation.flags is None:
            return None
        flag = _FLAG_TYPES[self._derivation.flags]
        for branch in self._layout.branches(type):
            if branch["type"] == "map":
                return None if self._layout.is_record(branch["values"]) else {"type": "map", "values": flag}
        return flag

    def _edit(self, type: Type, stored: Any, edits: Edits, place: str) -> None:
        type, value = self._layout.chosen(type, stored)
        if "fields" in type:
            self._edit_record(type, value, edits)
        else:
            self._edit_map(type["values"], value, edits, _place_of_contents(type, place))

    def _edit_record(self, record: dict[str, Any], value: dict[str, Any], edits: Edits) -> None:
        for field in record["fields"]:
            name = field["name"]
            if name in edits.values:
                repair = edits.values[name]
                if repair is None and self._layout.keeps_null(field["type"], field.get("default")):
                    value[name] = None
                else:
                    value[name] = self._repaired(name, field["type"], value[name], repair, _place(record, name))
            if name in edits.nested:
                self._edit(field["type"], value[name], edits.nested[name], _place(record, name))
        for name, flag_type in self._flag_fields[record["name"]].items():
            if isinstance(flag_type, str):
                value[name + FLAG_SUFFIX] = edits.flags.get(name)
            elif name in edits.nested:
                value[name + FLAG_SUFFIX] = edits.nested[name].dotted_flags()

    def _edit_map(self, type: Type, entries: dict[str, Any], edits: Edits, place: str) -> None:
        for key, repair in edits.values.items():
            if repair is not None:
                entries[key] = self._repaired(key, type, entries.get(key), repair, place)
            elif self._layout.keeps_null(type):
                entries[key] = None
            else:
                del entries[key]
        for key, nested in edits.nested.items():
            self._edit(type, entries[key], nested, place)

    def _repaired(self, name: str, type: Type, stored: Any, repair: Any, place: str) -> Any:
        """Return a repaired value in the form in which the Avro field `name` stores it.

        In a union, the repair keeps the branch of the old value `stored`, unless another branch suits it better. Raises
        `InputError` if no branch can hold the repair.
        """
        reason: object = "its type is null"
        branches = self._layout.branches(type)
        old_branch = None if stored is None else self._layout.chosen(type, stored)[0]
        ranked = sorted(branches, key=lambda branch: (not _suits(branch, repair), branch != old_branch))
        for branch in ranked:
            try:
                if branch["type"] == "array" and isinstance(repair, list):
                    pairs = zip(self._layout.chosen(type, stored)[1], repair, strict=True)
                    inside = _place_of_contents(branch, place)
                    value = [
                        old if new is None else self._repaired(name, branch["items"], old, new, inside)
                        for old, new in pairs
                    ]
                else:
                    value = _stored_scalar(branch, repair)
            except (ValueError, ArithmeticError) as error:
                reason = error
                continue
            return (f"{place}_{branches.index(branch)}", {"value": value}) if len(branches) > 1 else value
        raise scalars.unfit(name, repair, reason)


def _parsed(schema: SchemaText, known: NamedTypes) -> Type:
    """Parse an Avro schema, and return it with all its type names fully qualified.

    The schema's named types, and those of the schemas that it refers to, are added to `known`.
    """
    for reference in schema.references:
        if reference.name not in known:
            _parsed(reference.schema, known)
    return _without_hints(fastavro.parse_schema(json.loads(schema.text), known))


def _without_hints(parsed: Type) -> Type:
    """Return a parsed Avro schema without the private keys that fastavro adds for its own use."""
    if isinstance(parsed, list):
        return [_without_hints(branch) for branch in parsed]
    if isinstance(parsed, dict):
        return {key: value for key, value in parsed.items() if key not in ("__fastavro_parsed", "__named_schemas")}
    return parsed


def _is_decimal(type: dict[str, Any]) -> bool:
    return type.get("logicalType") == "decimal" and type["type"] in ("bytes", "fixed")


def _is_fractional(type: dict[str, Any]) -> bool:
    return type["type"] in ("float", "double") or _is_decimal(type)


def _suits(type: dict[str, Any], repair: Any) -> bool:
    """Return whether an Avro type is a natural fit for a repaired value.

    Text fits a string or an enum. Any number fits a type that holds fractions, and only an integer fits an int or a
    long.
    """
    if isinstance(repair, str):
        return type["type"] in ("string", "enum")
    return _is_fractional(type) or (type["type"] in _INTEGER_BITS and isinstance(repair, int))


def _plain_scalar(type: dict[str, Any], value: Any) -> Any:
    if _is_decimal(type):
        return scalars.plain_decimal(value, type.get("scale", 0))
    match type["type"]:
        case "float":
            return scalars.plain_float32(value)
        case "double":
            return scalars.plain_double(value)
        case "bytes" | "fixed":
            return scalars.plain_bytes(value)
        case "int" | "long" if "logicalType" in type:
            return _plain_time(type["logicalType"], value)
    return value


def _plain_time(logical_type: str, count: int) -> str | int:
    """Return an Avro date, time or timestamp, which is stored as the integer `count`, as ISO 8601 text.

    For any other logical type the integer is returned unchanged, because Avro says to ignore an unknown logical type.
    """
    match logical_type.split("-"):
        case ["date"]:
            return str(np.datetime64(count, "D"))
        case ["timestamp", unit] if unit in _TIME_UNITS:
            return f"{np.datetime64(count, _TIME_UNITS[unit])}Z"
        case ["local", "timestamp", unit] if unit in _TIME_UNITS:
            return str(np.datetime64(count, _TIME_UNITS[unit]))
        case ["time", unit] if unit in _TIME_UNITS:
            return str(np.datetime64(count, _TIME_UNITS[unit])).partition("T")[2]
    return count


def _stored_scalar(type: dict[str, Any], repair: Any) -> Any:
    """Convert a repaired value to the form in which a scalar Avro type stores it.

    A repair of None, which empties the value, becomes NaN in a float or a double. Raises `ValueError` if the type
    cannot hold the repair.
    """
    if repair is None:
        if type["type"] not in ("float", "double"):
            raise ValueError("it has no NaN")
        return math.nan
    if _is_decimal(type):
        return scalars.to_decimal(repair, type.get("scale", 0), type.get("precision"), type.get("size"))
    match type["type"]:
        case "float":
            return scalars.to_float32(repair)
        case "double":
            return float(repair)
        case "int" | "long":
            return scalars.to_integer(repair, _INTEGER_BITS[type["type"]])
        case "boolean":
            return scalars.to_boolean(repair)
        case "string":
            return str(repair)
        case "enum" if repair in type["symbols"]:
            return repair
    raise ValueError(f"it is no value of that {type['type']}")


def open_codec(schema: SchemaText) -> AvroCodec:
    """Return the codec that reads the messages of this Avro schema."""
    return AvroCodec(schema)
