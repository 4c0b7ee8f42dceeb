"""The formats, and what each must provide. A format's libraries are imported when its first message comes."""

from importlib import import_module
from typing import Any, NamedTuple, Protocol

from cleanlane.errors import InputError, quoted
from service.errors import UnavailableError
from service.registry.edits import Edits
from service.registry.schemas import Derivation, SchemaText


class Writer(Protocol):
    """Writes the messages of one input schema under the output's schema."""

    schema: SchemaText

    def write(self, body: bytes, edits: Edits) -> bytes:
        """The body with its edits. An edit of a field that the schema lacks is left out."""


class SchemaCodec(Protocol):
    """Reads the messages of one schema. A format's module makes one with `open_codec(schema)`."""

    schema: SchemaText

    def read(self, body: bytes) -> Any:
        """The body as plain JSON values."""

    def writer(self, derivation: Derivation) -> Writer:
        """Its schema is the input's own if that allows all that is needed."""


class SchemaFormat(NamedTuple):
    """Where a format's code is, and the extra that installs its libraries."""

    module: str
    extra: str


# By the registry's `schemaType`.
FORMATS = {
    "AVRO": SchemaFormat("service.registry.avro", extra="avro"),
    "JSON": SchemaFormat("service.registry.json_schema", extra="jsonschema"),
    "PROTOBUF": SchemaFormat("service.registry.protobuf", extra="protobuf"),
}


def open_codec(schema: SchemaText) -> SchemaCodec:
    """A missing extra is no fault of the message, which can be read once that is installed."""
    if schema.format not in FORMATS:
        raise InputError(f"schemas of type {quoted(schema.format)} cannot be read. Use Avro, Protobuf or JSON Schema.")
    format = FORMATS[schema.format]
    try:
        module = import_module(format.module)
    except ImportError as error:
        raise UnavailableError(
            f"messages with a schema of type {schema.format} need a library that is missing ({error}). "
            f"Install it with: pip install 'cleanlane[{format.extra}]'"
        ) from None
    return module.open_codec(schema)
