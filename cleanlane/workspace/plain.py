"""Converts dataclasses to JSON values and NumPy arrays, and back again by their type annotations.

Reading runs no stored code. A field is stored under its name, so renaming a field of a stored dataclass changes the
format.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

Arrays = dict[str, np.ndarray[Any, Any]]


def to_plain(value: Any, arrays: Arrays) -> Any:
    """Return a value, such as a nested dataclass, as data that JSON can hold.

    Each NumPy array in the value is added to `arrays`, and is replaced by a reference to its name there.
    """
    if isinstance(value, np.ndarray):
        # Steps share their models, and lanes share their steps, so an array that is met again is stored only once.
        name = next((name for name, held in arrays.items() if held is value), str(len(arrays)))
        arrays[name] = value
        return {"array": name}
    if is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name), arrays) for field in fields(value)}
    if isinstance(value, list | tuple):
        return [to_plain(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_plain(kind: Any, data: Any, arrays: Mapping[str, Any]) -> Any:
    """Rebuild a value of the type `kind` from the JSON data and the arrays that `to_plain` made of it."""
    if data is None:
        return None
    if isinstance(kind, UnionType):
        is_sequence = isinstance(data, list)
        kind = next(option for option in get_args(kind) if (get_origin(option) in (list, tuple)) == is_sequence)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{name: from_plain(hints[name], item, arrays) for name, item in data.items()})
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(data)
    if isinstance(data, list):
        return get_origin(kind)(from_plain(get_args(kind)[0], item, arrays) for item in data)
    return arrays[data["array"]] if isinstance(data, dict) else data
