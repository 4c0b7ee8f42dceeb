"""Lists the schema registry's formats, and defines the reader and the writer that each must provide.

A format's libraries are imported only when its first message comes.
"""

from importlib import import_module
from typing import Any, NamedTuple, Protocol

from cleanlane.errors import InputError, quoted
from service.errors import UnavailableError
from service.registry.edits import Edits
from service.registry.schemas import Derivation, SchemaText


class Writer(Protocol):
    """The interface for writing cleaned messages of one input schema under the output's schema.

    The attribute `schema` is the output's schema.
    """

    schema: SchemaText

    def write(self, body: bytes, edits: Edits) -> bytes:
        """Return the original message body with the repairs and flags in `edits`, under the output's schema.

        An edit of a field that the schema lacks is left out.
        """


class SchemaCodec(Protocol):
    """The interface for reading the messages of one registry schema, and for making their writers.

    Each format's module makes such a codec with `open_codec(schema)`.
    """

    schema: SchemaText

    def read(self, body: bytes) -> Any:
        """Decode a message body, and return its content as plain JSON values."""

    def writer(self, derivation: Derivation) -> Writer:
        """Return a writer of cleaned messages, whose schema is this one with flag fields and nullable fields added.

        `derivation` says which fields must allow null, and whether flags are wanted. The writer keeps the input's own
        schema if that already allows all that is needed.
        """


class SchemaFormat(NamedTuple):
    """A record of the module that implements a schema format, and of the pip extra that installs its libraries."""

    module: str
    extra: str


# The supported formats, keyed by the registry's `schemaType`.
FORMATS = {
    "AVRO": SchemaFormat("service.registry.avro", extra="avro"),
    "JSON": SchemaFormat("service.registry.json_schema", extra="jsonschema"),
    "PROTOBUF": SchemaFormat("service.registry.protobuf", extra="protobuf"),
}


def open_codec(schema: SchemaText) -> SchemaCodec:
    """Import the module for a schema's format, and return a codec that reads that schema's messages.

    An unknown format raises `InputError`. A missing library raises `UnavailableError` instead, because the message is
    not at fault, and can be read once the library is installed.
    """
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
