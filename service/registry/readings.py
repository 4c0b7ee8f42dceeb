"""Decodes schema registry messages into readings, and encodes cleaned readings back into messages."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from cleanlane.errors import InputError, quoted
from cleanlane.io.json import strict_json
from cleanlane.io.table import Record
from cleanlane.schema.model import Flags
from service.errors import UnavailableError
from service.registry.cache import AnswerCache
from service.registry.client import RegistryClient
from service.registry.edits import Edits, edits_between
from service.registry.formats import SchemaCodec, Writer, open_codec
from service.registry.framing import frame, unframe
from service.registry.schemas import Derivation, FlagType, SchemaText

_LONGEST_CAUSE = 300  # characters
_UNCHANGED = Derivation(frozenset(), None)  # gives the input's own schema

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DecodedMessage:
    """The reading in one schema registry message, as plain JSON values, with the id of the message's schema."""

    reading: Record
    schema_id: int


class Encoded(NamedTuple):
    """The encoded value of a cleaned message, together with any flags that did not fit into that value.

    `flags` is keyed by the dotted names of the flagged fields. It is empty if the value holds the flags itself.
    """

    value: bytes
    flags: dict[str, str | int]


class Registry:
    """Decodes and encodes Kafka messages by the schemas of one schema registry. Several threads may use it.

    A message that can never be read or written raises `InputError`. After an `UnavailableError`, another try may
    succeed.
    """

    def __init__(self, url: str) -> None:
        self._client = RegistryClient(url)
        self._codecs: AnswerCache[SchemaCodec] = AnswerCache()
        self._writers: AnswerCache[Writer] = AnswerCache()
        self._ids: AnswerCache[int] = AnswerCache()
        self._warnings: set[str] = set()

    def decode(self, value: bytes) -> DecodedMessage:
        """Decode a message's value, and return its reading as plain JSON values, with the id of its schema.

        Raises `InputError` if the value is not one record that fits its schema.
        """
        schema_id, body = unframe(value)
        reading = self._read(schema_id, body)
        if not isinstance(reading, dict):
            raise InputError(f"the message of schema {schema_id} is no record. Send one reading a message.")
        return DecodedMessage(reading, schema_id)

    def decode_key(self, key: bytes) -> str:
        """Decode a message's key from Confluent's wire format, and return it as text that names the sensor.

        A record of one field gives that field's value, and a record of several gives JSON. A null key raises
        `InputError`.
        """
        name = self._read(*unframe(key))
        while isinstance(name, dict) and len(name) == 1:
            (name,) = name.values()
        if name is None:
            raise InputError("the message's key is null. Put the sensor's name in the key, or in the reading.")
        return name if isinstance(name, str) else strict_json.dumps(name).decode()

    def register_key(self, key: bytes, topic: str) -> None:
        """Register the schema of a message's key under the subject `<topic>-key`, where Kafka Connect looks it up.

        If the registry refuses, that is only logged.
        """
        schema_id, _ = unframe(key)
        with suppress(InputError):
            self._register(f"{topic}-key", self._codec(schema_id).schema)

    def encode(
        self,
        original: bytes,
        cleaned: Record,
        output_topic: str,
        measurements: Collection[str] = (),
        flags: Flags = False,
    ) -> Encoded:
        """Return the message value `original`, encoded again with the repairs and flags of its `cleaned` reading.

        `measurements` are the dotted names of the columns that cleaning may empty. `flags` is the stream's setting of
        that name. If that setting is off, the flags found in `cleaned` decide the schema, so a reading without flags
        gets a different schema.

        Three schemas are tried in turn: one with flags and nullable measurements, one with nullable measurements alone,
        and the input's own. The first that holds the message, and that the registry accepts for `output_topic`, is
        used. Flags that the value cannot hold are returned beside it. Raises `InputError` if no schema holds the
        repairs.
        """
        schema_id, body = unframe(original)
        with _as_input_error("the cleaned reading cannot be compared with its message", "Nest it less deeply."):
            edits = edits_between(self.decode(original).reading, cleaned)
        subject = f"{output_topic}-value"
        flagged = Derivation(frozenset(measurements), _flag_type(flags, edits))
        repairs = edits.without_flags()
        try:
            if edits.is_displaced:
                return Encoded(self._framed(schema_id, body, repairs, flagged, subject), edits.dotted_flags())
            return Encoded(self._framed(schema_id, body, edits, flagged, subject), {})
        except InputError as error:
            refusal = error
        for derivation in (flagged, replace(flagged, flags=None), _UNCHANGED):
            with suppress(InputError):
                return Encoded(self._framed(schema_id, body, repairs, derivation, subject), edits.dotted_flags())
        with suppress(InputError):  # an id is valid throughout a registry, whichever subjects list it
            return Encoded(frame(schema_id, self._write(schema_id, body, repairs, _UNCHANGED)), edits.dotted_flags())
        raise refusal

    def _framed(self, schema_id: int, body: bytes, edits: Edits, derivation: Derivation, subject: str) -> bytes:
        """Return a message body with its repairs and flags applied, in Confluent's wire format.

        The message is written under the input's schema `schema_id`, extended by the flag fields and nullable fields
        that `derivation` asks for. That schema is registered under `subject` only once a message has fitted it.
        """
        written = self._write(schema_id, body, edits, derivation)
        return frame(self._register(subject, self._writer(schema_id, derivation).schema), written)

    def _write(self, schema_id: int, body: bytes, edits: Edits, derivation: Derivation) -> bytes:
        writer = self._writer(schema_id, derivation)
        with _as_input_error(f"the cleaned reading does not fit schema {schema_id}", "Widen the input's schema."):
            return writer.write(body, edits)

    def _read(self, schema_id: int, body: bytes) -> Any:
        codec = self._codec(schema_id)
        with _as_input_error(f"the message does not fit its schema {schema_id}", "Check the producer's serializer."):
            return codec.read(body)

    def _codec(self, schema_id: int) -> SchemaCodec:
        return self._codecs.get(schema_id, lambda: self._fetch_codec(schema_id))

    def _fetch_codec(self, schema_id: int) -> SchemaCodec:
        schema = self._client.fetch(schema_id)
        with _as_input_error(f"schema {schema_id} cannot be used", "Register a valid one, with all its references."):
            return open_codec(schema)

    def _writer(self, schema_id: int, derivation: Derivation) -> Writer:
        def derive() -> Writer:
            problem = f"no schema for the output can be derived from schema {schema_id}"
            with self._warning_once(), _as_input_error(problem, "Change the input's schema."):
                return self._codec(schema_id).writer(derivation)

        return self._writers.get((schema_id, derivation), derive)

    def _register(self, subject: str, schema: SchemaText) -> int:
        def register() -> int:
            with self._warning_once():
                return self._client.register(subject, schema)

        return self._ids.get((subject, schema), register)

    @contextmanager
    def _warning_once(self) -> Iterator[None]:
        """Log a warning the first time that the block raises a given `InputError`, and raise the error again.

        Messages may still go out under a fallback schema, so nothing else would show the user that refusal.
        """
        try:
            yield
        except InputError as error:
            if str(error) not in self._warnings:
                self._warnings.add(str(error))
                log.warning("Results go out without a schema that they should have, because %s", error)
            raise


def _flag_type(setting: Flags, edits: Edits) -> FlagType | None:
    if setting:
        return FlagType.CODE if setting == "qartod" else FlagType.WORD
    flag = next(iter(edits.dotted_flags().values()), None)
    if flag is None:
        return None
    return FlagType.WORD if isinstance(flag, str) else FlagType.CODE


@contextmanager
def _as_input_error(problem: str, remedy: str) -> Iterator[None]:
    """Turn any unexpected exception in the block into an `InputError` that states `problem` and `remedy`.

    On bad input, the formats' libraries raise errors of every class, from `EOFError` to `MemoryError`. An `InputError`
    or an `UnavailableError` passes through unchanged.
    """
    try:
        yield
    except (InputError, UnavailableError):
        raise
    except Exception as error:
        cause = quoted(str(error) or type(error).__name__, _LONGEST_CAUSE)
        raise InputError(f"{problem}: {cause}. {remedy}") from None
