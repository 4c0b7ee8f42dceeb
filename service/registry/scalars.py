"""Converts typed Avro and Protobuf scalars to plain JSON values, and repaired values back to typed ones."""

import base64
import math
from decimal import Decimal
from typing import Any

import numpy as np

from cleanlane.errors import InputError, quoted

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_MOST_DIGITS = 1000  # a Protobuf decimal brings its own scale and precision, and vast ones would take hours


def plain_double(value: float) -> float | None:
    """Return a float unchanged, or None if it is NaN or infinite, which JSON cannot hold."""
    return value if math.isfinite(value) else None


def plain_float32(value: float) -> float | None:
    """Return the shortest decimal number that gives the same 32-bit float: 21.3, and not 21.299999237060547.

    NaN and infinity become None.
    """
    return plain_double(float(str(np.float32(value))))


def plain_bytes(value: bytes) -> str:
    """Return bytes as base64 text, which JSON can hold."""
    return base64.b64encode(value).decode()


def plain_decimal(unscaled: bytes, scale: int) -> float | None:
    """Return an Avro or Protobuf decimal as a float, or None if it is too large for a float.

    `unscaled` is a signed big-endian integer, whose last `scale` decimal digits lie after the point.
    """
    return plain_double(float(f"{int.from_bytes(unscaled, signed=True)}e{-scale}"))


def to_integer(value: Any, bits: int, is_signed: bool = True) -> int:
    """Return a value rounded to the nearest integer, or raise `ValueError` if that does not fit in `bits` bits."""
    whole = value if isinstance(value, int) else round(float(value))
    lowest = -(2 ** (bits - 1)) if is_signed else 0
    if not lowest <= whole < lowest + 2**bits:
        raise ValueError(f"it does not fit in {bits} bits")
    return whole


def to_float32(value: Any) -> float:
    """Return a value as a float for a 32-bit field, or raise `ValueError` if it would become infinite there."""
    if abs(float(value)) > _LARGEST_FLOAT32:
        raise ValueError("it does not fit in 32 bits")
    return float(value)


def to_boolean(value: Any) -> bool:
    """Return a value as a bool, or raise `ValueError` if it is anything but True, False, 1 or 0."""
    if value not in (True, False):
        raise ValueError("it is neither true nor false")
    return bool(value)


def to_decimal(value: Any, scale: int, precision: int | None, size: int | None = None) -> bytes:
    """Return a number as the bytes of an Avro or Protobuf decimal, with `scale` digits after the point.

    The bytes are a signed big-endian integer, as `plain_decimal` reads it. They are `size` long if that is given.
    Raises `ValueError` if the number has more digits than `precision` allows, or more than 1,000.
    """
    digits = min(precision or _MOST_DIGITS, _MOST_DIGITS)
    scaled = Decimal(str(value)).scaleb(scale).to_integral_value()
    if scaled and scaled.adjusted() >= digits:
        raise ValueError(f"it has over {digits} digits")
    unscaled = int(scaled)
    return unscaled.to_bytes(size or unscaled.bit_length() // 8 + 1, signed=True)


def unfit(field: str, value: Any, reason: object) -> InputError:
    """Return an `InputError`, for the caller to raise, which says that a field cannot hold its repaired value.

    A `value` of None means that cleaning emptied the field.
    """
    if value is None:
        return InputError(
            f"cleaning emptied {quoted(field)}, which cannot be null or would be read as its default. "
            "Make that field nullable, with no default, in the input's schema."
        )
    return InputError(
        f"the field {quoted(field)} cannot hold its repair {quoted(value)}: {reason}. "
        "Widen its type in the input's schema, or set clean = false for the column."
    )
