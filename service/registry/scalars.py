"""Typed values as plain JSON values, and repaired values as typed ones."""

import base64
import math
from decimal import Decimal
from typing import Any

import numpy as np

from cleanlane.errors import InputError, quoted

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_MOST_DIGITS = 1000  # a Protobuf decimal brings its own scale and precision, and vast ones would take hours


def plain_double(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return value if math.isfinite(value) else None


def plain_float32(value: float) -> float | None:
    """The shortest decimal that gives these 32 bits: 21.3, and not 21.299999237060547."""
    return plain_double(float(str(np.float32(value))))


def plain_bytes(value: bytes) -> str:
    """In base64."""
    return base64.b64encode(value).decode()


def plain_decimal(unscaled: bytes, scale: int) -> float | None:
    """The number that a big-endian integer stands for, with `scale` digits after the point."""
    return plain_double(float(f"{int.from_bytes(unscaled, signed=True)}e{-scale}"))


def to_integer(value: Any, bits: int, is_signed: bool = True) -> int:
    """The nearest whole number. Raises ValueError if that many bits cannot hold it."""
    whole = value if isinstance(value, int) else round(float(value))
    lowest = -(2 ** (bits - 1)) if is_signed else 0
    if not lowest <= whole < lowest + 2**bits:
        raise ValueError(f"it does not fit in {bits} bits")
    return whole


def to_float32(value: Any) -> float:
    """Raises ValueError if the number would become infinite."""
    if abs(float(value)) > _LARGEST_FLOAT32:
        raise ValueError("it does not fit in 32 bits")
    return float(value)


def to_boolean(value: Any) -> bool:
    """Raises ValueError for all but true, false, 1 and 0."""
    if value not in (True, False):
        raise ValueError("it is neither true nor false")
    return bool(value)


def to_decimal(value: Any, scale: int, precision: int | None, size: int | None = None) -> bytes:
    """The inverse of `plain_decimal`, in `size` bytes if that is given. Raises ValueError for too many digits."""
    digits = min(precision or _MOST_DIGITS, _MOST_DIGITS)
    scaled = Decimal(str(value)).scaleb(scale).to_integral_value()
    if scaled and scaled.adjusted() >= digits:
        raise ValueError(f"it has over {digits} digits")
    unscaled = int(scaled)
    return unscaled.to_bytes(size or unscaled.bit_length() // 8 + 1, signed=True)


def unfit(field: str, value: Any, reason: object) -> InputError:
    """The error for a repair that its field cannot hold."""
    if value is None:
        return InputError(
            f"cleaning emptied {quoted(field)}, which cannot be null or would be read as its default. "
            "Make that field nullable, with no default, in the input's schema."
        )
    return InputError(
        f"the field {quoted(field)} cannot hold its repair {quoted(value)}: {reason}. "
        "Widen its type in the input's schema, or set clean = false for the column."
    )
