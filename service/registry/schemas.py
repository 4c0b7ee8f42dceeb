"""Defines the records for a registry's schemas, and for how the output's schema differs from the input's."""

from dataclasses import dataclass
from enum import Enum

FLAG_SUFFIX = "_flag"


@dataclass(frozen=True)
class SchemaText:
    """The text of one schema as a schema registry holds it, with all the schemas that it refers to."""

    format: str  # the registry's `schemaType`
    text: str
    references: tuple["NamedImport", ...] = ()


@dataclass(frozen=True)
class NamedImport:
    """A reference from one registry schema to another, which the first schema imports under `name`.

    `subject` and `version` locate the imported schema in the registry. They are None for a schema that cleanlane has
    derived, and that is still to be registered.
    """

    name: str
    schema: SchemaText
    subject: str | None = None
    version: int | None = None


class FlagType(Enum):
    """The two ways in which an output schema spells flags: as words such as "good", or as QARTOD's integer codes."""

    WORD = "word"
    CODE = "code"


@dataclass(frozen=True)
class Derivation:
    """A description of what the output's schema must allow beyond the input's: empty measurements, and flags.

    `measurements` are the dotted names of the columns that cleaning may empty. `flags` is the type of the flag fields,
    or None for no flags. Both depend on the stream, and not on any one message.
    """

    measurements: frozenset[str]
    flags: FlagType | None

    def may_empty(self, field: str, is_fractional: bool) -> bool:
        """Return whether cleaning may empty a field of this name, so that the output's schema must allow null.

        Every field that holds fractions counts, so that the schema stays the same when a refit starts to clean one. Any
        other field counts if a measurement's dotted path ends in its name, because one nested type can lie at several
        paths. No field counts if there are neither measurements nor flags.
        """
        if not (self.measurements or self.flags):
            return False
        ending = "." + field.casefold()
        return is_fractional or any(f".{name.casefold()}".endswith(ending) for name in self.measurements)
