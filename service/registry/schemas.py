"""A schema as a registry holds it, and how the output's schema differs from the input's."""

from dataclasses import dataclass
from enum import Enum

FLAG_SUFFIX = "_flag"


@dataclass(frozen=True)
class SchemaText:
    """One schema, with all that it refers to."""

    format: str  # the registry's `schemaType`
    text: str
    references: tuple["NamedImport", ...] = ()


@dataclass(frozen=True)
class NamedImport:
    """A schema that another one knows by `name`. One that was derived has no subject or version yet."""

    name: str
    schema: SchemaText
    subject: str | None = None
    version: int | None = None


class FlagType(Enum):
    """How flags are spelled."""

    WORD = "word"
    CODE = "code"


@dataclass(frozen=True)
class Derivation:
    """What the output's schema must allow. It depends on the stream, and on no one message."""

    measurements: frozenset[str]
    flags: FlagType | None

    def may_empty(self, field: str, is_fractional: bool) -> bool:
        """Whether a field of this name must be nullable.

        All fields that hold fractions count, so that the schema stays the same when a refit starts to clean one.
        A path is matched by its end, since one nested type can lie at several paths.
        """
        if not (self.measurements or self.flags):
            return False
        ending = "." + field.casefold()
        return is_fractional or any(f".{name.casefold()}".endswith(ending) for name in self.measurements)
