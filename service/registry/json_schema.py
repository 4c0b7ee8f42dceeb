"""Reads messages that have a JSON Schema, and writes them back with their repairs and flags.

A message is not validated when it is read, because cleaning may mend it. It is validated when it is written.
"""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urljoin

import jsonschema_rs
import orjson
import referencing
from referencing.jsonschema import DRAFT7

from cleanlane.errors import InputError, quoted
from cleanlane.io.json import strict_json
from service.registry import scalars
from service.registry.edits import Edits
from service.registry.schemas import FLAG_SUFFIX, Derivation, FlagType, NamedImport, SchemaText

_FLAG_TYPES = {FlagType.WORD: "string", FlagType.CODE: "integer"}
_ROOT = ""  # the name under which the main schema is kept, beside the schemas that it refers to
_DEFAULT_DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}

log = logging.getLogger(__name__)


class _Node(NamedTuple):
    """A subschema of a JSON Schema, together with the resolver that looks up its `$ref`."""

    schema: Any
    resolver: Any

    def parts(self, seen: set[int] | None = None) -> Iterator["_Node"]:
        """Yield this subschema, and every subschema that it reaches by `$ref`, `allOf`, `anyOf` or `oneOf`.

        Each subschema is yielded once. `seen` holds the object ids of those that have been yielded already.
        """
        seen = set() if seen is None else seen
        if not isinstance(self.schema, dict) or id(self.schema) in seen:
            return
        seen.add(id(self.schema))
        yield self
        if "$ref" in self.schema:
            target = self.resolver.lookup(self.schema["$ref"])
            yield from _Node(target.contents, target.resolver).parts(seen)
        for keyword in ("allOf", "anyOf", "oneOf"):
            for member in self.schema.get(keyword, ()):
                yield from _Node(member, self.resolver).parts(seen)

    def stated(self, keyword: str) -> Any:
        """Return the first value that a JSON Schema keyword has in this subschema, or None if it has none.

        The subschemas that this one refers to or combines are searched too.
        """
        values = (part.schema.get(keyword) for part in self.parts())
        return next((value for value in values if value is not None), None)

    def types(self) -> set[str]:
        """Return the JSON types that this subschema names, including those of the subschemas that it combines.

        A `$ref` is followed too.
        """
        return {name for part in self.parts() for name in _as_list(part.schema.get("type", []))}

    def is_object(self) -> bool:
        return "object" in self.types() or any("properties" in part.schema for part in self.parts())

    def field(self, name: str) -> "_Node | None":
        """Return the subschema for the field `name` of the object that this subschema describes, or None.

        A field that `properties` does not list gets the schema of `additionalProperties`, if there is one.
        """
        parts = list(self.parts())
        for part in parts:
            if name in part.schema.get("properties", {}):
                return _Node(part.schema["properties"][name], part.resolver)
        for part in parts:
            if isinstance(others := part.schema.get("additionalProperties"), dict):
                return _Node(others, part.resolver)
        return None


class JsonSchemaCodec:
    """Reads the messages of one JSON Schema without validating them, and makes the writers for cleaned ones."""

    def __init__(self, schema: SchemaText) -> None:
        self.schema = schema

    def read(self, body: bytes) -> Any:
        return strict_json.loads(body)

    def writer(self, derivation: Derivation) -> "JsonWriter":
        return JsonWriter(self.schema, derivation)


class JsonWriter:
    """Writes cleaned JSON messages, and validates them against a schema derived from the input's JSON Schema.

    A `$ref` is looked up among the schema's references in the registry, and is never fetched from the network.
    """

    def __init__(self, schema: SchemaText, derivation: Derivation) -> None:
        self._derivation = derivation
        self._documents = {name: json.loads(text) for name, text in _texts(_ROOT, schema)}
        root = self._documents[_ROOT]
        base = root.get("$id", _ROOT) if isinstance(root, dict) else _ROOT
        resources: referencing.Registry[Any] = referencing.Registry()
        for name, document in self._documents.items():
            resource = referencing.Resource.from_contents(document, default_specification=DRAFT7)
            resources = resources.with_resources([(name, resource), (urljoin(base, name), resource)])
        self._root = _Node(root, resources.resolver(base))
        self._derive(self._root, set())
        self.schema = self._derived(_ROOT, schema)
        self._validator = _validator(self._documents, base)

    def write(self, body: bytes, edits: Edits) -> bytes:
        if edits:
            # Numbers stay text, so that those which were not repaired keep every digit.
            number = orjson.Fragment
            record = json.loads(body, parse_float=number, parse_int=number, parse_constant=lambda _: None)
            body = orjson.dumps(_edited(record, edits, self._root))
        if error := next(self._validator.iter_errors(strict_json.loads(body)), None):
            place = ".".join(["$", *map(str, error.instance_path)])
            raise InputError(
                f"the cleaned reading breaks its schema at {place}: {quoted(error.message, limit=200)}. "
                "Check the producer, or loosen the input's schema."
            )
        return body

    def _derive(self, node: _Node, done: set[int]) -> None:
        for part in list(node.parts()):
            if id(part.schema) not in done:
                done.add(id(part.schema))
                self._derive_properties(part, done)
                self._derive_other_properties(part, done)

    def _derive_properties(self, node: _Node, done: set[int]) -> None:
        properties = node.schema.get("properties", {})
        for name, schema in list(properties.items()):
            field = _Node(schema, node.resolver)
            if field.is_object():
                self._derive(field, done)
            elif self._derivation.may_empty(name, is_fractional="number" in field.types()):
                properties[name] = _nullable(field)
            # An object that is null or empty is a column, and so it has a flag too.
            if self._derivation.flags:
                properties.setdefault(name + FLAG_SUFFIX, {"type": _FLAG_TYPES[self._derivation.flags]})

    def _derive_other_properties(self, node: _Node, done: set[int]) -> None:
        """Adapt an object's `additionalProperties` and `patternProperties` for the output's schema, in place.

        Those keywords describe fields that have a type but no name, such as the entries of a map. Numeric ones become
        nullable. If flags are on and `additionalProperties` is a schema, a pattern is added that allows the flag
        fields.
        """
        patterns = node.schema.get("patternProperties", {})
        for holder, key in [(node.schema, "additionalProperties"), *((patterns, pattern) for pattern in patterns)]:
            others = _Node(holder.get(key), node.resolver)
            if others.is_object():
                self._derive(others, done)
            elif self._derivation.may_empty("", is_fractional=bool(others.types() & {"number", "integer"})):
                holder[key] = _nullable(others)
        if self._derivation.flags and isinstance(node.schema.get("additionalProperties"), dict):
            patterns = node.schema.setdefault("patternProperties", {})
            patterns.setdefault(f"{FLAG_SUFFIX}$", {"type": _FLAG_TYPES[self._derivation.flags]})

    def _derived(self, name: str, schema: SchemaText) -> SchemaText:
        """Return the output's version of the JSON Schema `name`, built from the documents that were edited.

        The input's `schema` is returned as it is if neither it nor any of its references was changed.
        """
        references = []
        for reference in schema.references:
            derived = self._derived(reference.name, reference.schema)
            references.append(reference if derived == reference.schema else NamedImport(reference.name, derived))
        document = self._documents[name]
        if document == json.loads(schema.text) and tuple(references) == schema.references:
            return schema
        # Some registries tell schemas apart by their text alone, so that must differ even if only a reference does.
        text = json.dumps(document | {"$comment": "Derived by cleanlane."})
        return replace(schema, text=text, references=tuple(references))


def _validator(documents: dict[str, Any], base: str) -> jsonschema_rs.Validator:
    """Compile the main JSON Schema among `documents`, with the others as its references, into a validator.

    The producer's library may accept a schema that does not compile here. A warning is then logged, and the returned
    validator accepts every message.
    """
    documents = json.loads(json.dumps(documents), object_hook=_without_foreign_pattern)
    root = documents[_ROOT]
    named = [(uri, documents[name]) for name in documents if name != _ROOT for uri in (name, urljoin(base, name))]
    try:
        return jsonschema_rs.validator_for(
            _DEFAULT_DRAFT | root if isinstance(root, dict) else root,
            registry=jsonschema_rs.Registry(named, draft=jsonschema_rs.Draft7, retriever=_refuse_to_fetch),
            retriever=_refuse_to_fetch,
            validate_formats=False,
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        reason = quoted(str(error), limit=200)
        log.warning("Cleaned readings are not checked against a JSON schema that does not compile: %s.", reason)
        return jsonschema_rs.Draft7Validator({})


def _without_foreign_pattern(schema: dict[str, Any]) -> dict[str, Any]:
    r"""Remove a subschema's `pattern` if the validator cannot read it, and return the subschema.

    Java's `[\w-.]` is such a pattern. Checking it is left to the producer.
    """
    if isinstance(schema.get("pattern"), str):
        try:
            jsonschema_rs.Draft7Validator({"pattern": schema["pattern"]})
        except ValueError:
            del schema["pattern"]
    return schema


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError(f"{uri} is not among the schema's references")


def _texts(name: str, schema: SchemaText) -> Iterator[tuple[str, str]]:
    yield name, schema.text
    for reference in schema.references:
        yield from _texts(reference.name, reference.schema)


def _as_list(types: str | list[str]) -> list[str]:
    return [types] if isinstance(types, str) else types


def _nullable(field: _Node) -> Any:
    """Return a field's JSON Schema with null allowed, and with any default replaced by null.

    Kafka Connect would read another default in place of a null value.
    """
    null_default = {} if field.stated("default") is None else {"default": None}
    for part in field.parts() if null_default else ():
        part.schema.pop("default", None)
    types = field.types()
    if not types or "null" in types:
        return field.schema | null_default if null_default else field.schema
    if field.schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "enum", "const"}:
        return {"oneOf": [{"type": "null"}, field.schema]} | null_default
    return field.schema | {"type": [*_as_list(field.schema["type"]), "null"]} | null_default


def _edited(record: dict[str, Any], edits: Edits, node: _Node | None) -> dict[str, Any]:
    """Return a JSON object with its repairs applied, and with each flag placed right after its field.

    `node` is the object's subschema, if it has one. The argument `record` is changed too.
    """
    for name, repair in edits.values.items():
        field = node.field(name) if node else None
        if field and repair is None:
            _empty(record, name, field)
        elif field:
            record[name] = _typed(repair, field)
        elif name in record:
            record[name] = repair
    for name, nested in edits.nested.items():
        record[name] = _edited(record[name], nested, node.field(name) if node else None)
    edited = {}
    for name, value in record.items():
        edited[name] = value
        if name in edits.flags:
            edited[name + FLAG_SUFFIX] = edits.flags[name]
    return edited


def _empty(record: dict[str, Any], name: str, field: _Node) -> None:
    """Set a field of a JSON object to null, or remove the field if its schema does not allow null.

    Raises `InputError` if the field has a default, which a consumer would read in place of the emptied value.
    """
    if field.stated("default") is not None:
        raise scalars.unfit(name, None, "it has a default")
    if field.types() and "null" not in field.types():
        del record[name]
    else:
        record[name] = None


def _typed(repair: Any, field: _Node) -> Any:
    """Return a repaired number converted to its field's JSON type, and rounded to the field's `multipleOf`.

    A repair that is no number is returned unchanged.
    """
    if type(repair) not in (int, float):
        return repair
    if multiple := field.stated("multipleOf"):
        step = Decimal(str(multiple))
        repair = float(round(Decimal(str(repair)) / step) * step)
    types = field.types()
    if "number" in types:
        return repair
    if "integer" in types:
        return round(repair)
    return str(repair) if "string" in types else repair


def open_codec(schema: SchemaText) -> JsonSchemaCodec:
    """Return the codec that reads the messages of this JSON Schema."""
    return JsonSchemaCodec(schema)
