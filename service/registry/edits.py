"""Finds the repairs and flags that cleaning gave to one reading.

Only those edits are written into the original message, so that every other field keeps its exact value.
"""

from dataclasses import dataclass, field
from typing import Any

from cleanlane.errors import InputError, quoted
from cleanlane.io.table import Record, companion_name
from service.registry.schemas import FLAG_SUFFIX


@dataclass
class Edits:
    """The repairs and flags that cleaning gave to one object of a message, each under the name of its field.

    `values` holds the repaired values, `flags` holds the flags, and `nested` holds the edits of nested objects.
    """

    values: dict[str, Any] = field(default_factory=dict)  # None empties the field
    flags: dict[str, str | int] = field(default_factory=dict)
    nested: dict[str, "Edits"] = field(default_factory=dict)
    # whether some flag has no place in the message, as when another field already has the flag's name
    is_displaced: bool = False

    def __bool__(self) -> bool:
        return bool(self.values or self.flags or self.nested)

    def dotted_flags(self) -> dict[str, str | int]:
        """Return the flags of this object and of all nested objects, keyed by the dotted paths of their fields."""
        flags = dict(self.flags)
        for name, edits in self.nested.items():
            flags |= {f"{name}.{path}": flag for path, flag in edits.dotted_flags().items()}
        return flags

    def without_flags(self) -> "Edits":
        """Return a copy of the edits that has the repaired values but no flags, at any depth."""
        nested = {name: edits.without_flags() for name, edits in self.nested.items()}
        return Edits(self.values, {}, {name: edits for name, edits in nested.items() if edits})


def edits_between(reading: Record, cleaned: Record) -> Edits:
    """Return the repairs and flags by which a cleaned reading differs from the original reading.

    A nested object that the original lacks is not created for the sake of a filled field, because its other fields
    would have to be invented. Raises `InputError` if the cleaned reading lacks a field of the original.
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
