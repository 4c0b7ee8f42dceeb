"""Messages to readings, and cleaned readings back to messages."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cleanlane.errors import InputError, quoted
from cleanlane.tables import strict_json
from cleanlane.tables.schema import Flags
from cleanlane.tables.table import Record
from service.errors import UnavailableError
from service.registry.cache import AnswerCache
from service.registry.client import RegistryClient
from service.registry.edits import Edits, edits_between
from service.registry.formats import Codec, Writer, open_codec
from service.registry.framing import frame, unframe
from service.registry.schemas import Derivation, FlagType

_LONGEST_CAUSE = 300  # characters


@dataclass(frozen=True)
class Decoded:
    """One message, as plain JSON values."""

    reading: Record
    schema_id: int


class Registry:
    """Reads and writes messages by the schemas of one registry. Several threads may use it.

    A message that can never be read or written raises InputError. UnavailableError is worth another try.
    """

    def __init__(self, url: str) -> None:
        self._client = RegistryClient(url)
        self._codecs: AnswerCache[Codec] = AnswerCache()
        self._writers: AnswerCache[tuple[int, Writer]] = AnswerCache()

    def decode(self, value: bytes) -> Decoded:
        """The reading in a message's value."""
        schema_id, body = unframe(value)
        reading = self._read(schema_id, body)
        if not isinstance(reading, dict):
            raise InputError(f"the message of schema {schema_id} is no record. Send one reading a message.")
        return Decoded(reading, schema_id)

    def decode_key(self, key: bytes) -> str:
        """A message's key as text. A record of one field gives that field, and one of several gives JSON."""
        name = self._read(*unframe(key))
        while isinstance(name, dict) and len(name) == 1:
            (name,) = name.values()
        if name is None:
            raise InputError("the message's key is null. Put the sensor's name in the key, or in the reading.")
        return name if isinstance(name, str) else strict_json.dumps(name).decode()

    def encode(
        self,
        original: bytes,
        cleaned: Record,
        output_topic: str,
        measurements: Collection[str] = (),
        flags: Flags = False,
    ) -> bytes:
        """The message `original`, with the repairs and flags of its `cleaned` reading.

        `measurements` are the dotted names of the columns that cleaning may empty. `flags` is the stream's setting
        of that name. Without it, the flags in `cleaned` decide, and a reading that has none gets another schema.
        """
        schema_id, body = unframe(original)
        edits = edits_between(self.decode(original).reading, cleaned)
        derivation = Derivation(frozenset(measurements), _flag_type(flags, edits))
        subject = f"{output_topic}-value"
        output_id, writer = self._writers.get(
            (schema_id, derivation, subject), lambda: self._register_writer(schema_id, derivation, subject)
        )
        with _as_input_error(f"the cleaned reading does not fit schema {output_id}", "Widen the input's schema."):
            return frame(output_id, writer.write(body, edits))

    def _read(self, schema_id: int, body: bytes) -> Any:
        codec = self._codec(schema_id)
        with _as_input_error(f"the message does not fit its schema {schema_id}", "Check the producer's serializer."):
            return codec.read(body)

    def _codec(self, schema_id: int) -> Codec:
        return self._codecs.get(schema_id, lambda: self._fetch_codec(schema_id))

    def _fetch_codec(self, schema_id: int) -> Codec:
        schema = self._client.fetch(schema_id)
        with _as_input_error(f"schema {schema_id} cannot be used", "Register a valid one, with all its references."):
            return open_codec(schema)

    def _register_writer(self, schema_id: int, derivation: Derivation, subject: str) -> tuple[int, Writer]:
        remedy = "Change the input's schema, or turn flags off."
        with _as_input_error(f"no schema for the output can be derived from schema {schema_id}", remedy):
            writer = self._codec(schema_id).writer(derivation)
        return self._client.register(subject, writer.schema), writer


def _flag_type(setting: Flags, edits: Edits) -> FlagType | None:
    if setting:
        return FlagType.CODE if setting == "qartod" else FlagType.WORD
    flag = next(iter(edits.dotted_flags().values()), None)
    if flag is None:
        return None
    return FlagType.WORD if isinstance(flag, str) else FlagType.CODE


@contextmanager
def _as_input_error(problem: str, remedy: str) -> Iterator[None]:
    """The formats' libraries raise errors of every class on bad input, from EOFError to MemoryError."""
    try:
        yield
    except (InputError, UnavailableError):
        raise
    except Exception as error:
        cause = quoted(str(error) or type(error).__name__, _LONGEST_CAUSE)
        raise InputError(f"{problem}: {cause}. {remedy}") from None
