"""JSON that is read leniently and written strictly, with integers kept digit for digit."""

import json
import math
from decimal import Decimal
from typing import Any

import orjson

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


def loads(body: bytes) -> Any:
    """Parse JSON; NaN and Infinity become None. Raises ValueError, or RecursionError."""
    digits = body.translate(_DIGITS_TO_ZERO)
    # orjson is several times faster, but turns an integer beyond 64 bits into a float.
    if b"0" * 20 not in digits and b"-" + b"0" * 19 not in digits:
        try:
            return orjson.loads(body)
        except orjson.JSONDecodeError:
            pass  # perhaps only NaN; otherwise the standard parser gives the position
    value = json.loads(body.decode(), parse_constant=lambda _: None, parse_float=_finite)
    dumps(value)  # refuses half a surrogate pair, which no later stage could write
    return value


def dumps(value: Any) -> bytes:
    """Write JSON; NaN becomes null."""
    try:
        return orjson.dumps(value, default=_plain)
    except orjson.JSONEncodeError:
        return json.dumps(value, default=_plain, ensure_ascii=False, separators=(",", ":")).encode()


def _finite(text: str) -> float | None:
    value = float(text)
    return value if math.isfinite(value) else None


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
