"""What cleaning did to a reading. Only that is written, so all else keeps its exact value."""

from dataclasses import dataclass, field
from typing import Any

from cleanlane.errors import InputError, quoted
from cleanlane.io.table import Record, companion_name
from service.registry.schemas import FLAG_SUFFIX


@dataclass
class Edits:
    """The changes to one object, each under the name of its field."""

    values: dict[str, Any] = field(default_factory=dict)  # None empties the field
    flags: dict[str, str | int] = field(default_factory=dict)
    nested: dict[str, "Edits"] = field(default_factory=dict)
    is_displaced: bool = False  # whether some flag has no place in the message, as when a field has its name

    def __bool__(self) -> bool:
        return bool(self.values or self.flags or self.nested)

    def dotted_flags(self) -> dict[str, str | int]:
        """The flags at every depth, by their paths."""
        flags = dict(self.flags)
        for name, edits in self.nested.items():
            flags |= {f"{name}.{path}": flag for path, flag in edits.dotted_flags().items()}
        return flags

    def without_flags(self) -> "Edits":
        """Return the repairs alone."""
        nested = {name: edits.without_flags() for name, edits in self.nested.items()}
        return Edits(self.values, {}, {name: edits for name, edits in nested.items() if edits})


def edits_between(reading: Record, cleaned: Record) -> Edits:
    """Compare a reading with its cleaned form.

    An object that the reading lacks is not made for the sake of a filled field: its other fields would be invented.
    """
    if lost := reading.keys() - cleaned.keys():
        raise InputError(
            f"the cleaned reading lacks the field {quoted(min(lost))}. "
            'Fields keep the names that their schema gives them, so do not set names = "workspace" for this stream.'
        )
    edits = Edits()
    flagged_by = {companion_name(name, FLAG_SUFFIX, reading): name for name in cleaned}
    for name, value in cleaned.items():
        before = reading.get(name)
        if name not in reading and name in flagged_by:
            if isinstance(value, list):  # no schema is derived for these, so they travel in a header
                edits.flags |= {f"{flagged_by[name]}[{place}]": flag for place, flag in enumerate(value) if flag}
                edits.is_displaced = True
            elif value is not None:
                edits.flags[flagged_by[name]] = value
                edits.is_displaced |= name != flagged_by[name] + FLAG_SUFFIX
        elif isinstance(value, dict):
            if isinstance(before, dict) and (nested := edits_between(before, value)):
                edits.nested[name] = nested
                edits.is_displaced |= nested.is_displaced
        elif isinstance(value, list) and isinstance(before, list):  # a typed list has no place for an empty value
            if (kept := [old if new is None else new for old, new in zip(before, value, strict=True)]) != before:
                edits.values[name] = kept
        elif value != before:
            edits.values[name] = value
    return edits
