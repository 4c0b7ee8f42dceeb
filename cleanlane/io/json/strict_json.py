"""Reads JSON leniently and writes it strictly, and keeps every digit of an integer.

The standard library's `json` defines the correct result. orjson is a fast path for the values on which the two agree:
see benchmarks/parsers.py. A long array of objects is parsed and written in slices, so that other threads can run.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import orjson

from cleanlane.io.slices import SLICE_BYTES, slices_of

_BETWEEN_OBJECTS = re.compile(rb"\}[ \t\r\n]*(?P<comma>,)[ \t\r\n]*\{")
_ARRAY_START = re.compile(rb"[ \t\r\n]*\[")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LONGEST_FOR_ORJSON = 2 * SLICE_BYTES  # a slice runs on to the end of its last object

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_POSITIVE = b"0" * 20  # This pattern and the next match the shortest integers that may not fit in 64 bits.
_LONG_NEGATIVE = b"-" + b"0" * 19


def loads(body: bytes) -> Any:
    """Parse UTF-8 JSON and return the value, with None in place of NaN and Infinity.

    Raises `ValueError` if the JSON is invalid, and `RecursionError` if it is nested too deeply.
    """
    if len(body) <= SLICE_BYTES:
        return _loads_whole(body)
    # If a slice is invalid, the body is too or it was cut in the wrong place. Parsing it whole tells which.
    with suppress(ValueError):
        return [item for array in _array_slices(body) for item in _loads_whole(array)]
    return standard_loads(body)


def dumps(value: Any) -> bytes:
    """Return the value as UTF-8 JSON. NaN is written as null."""
    is_array_of_objects = type(value) is list and value and type(value[0]) is dict
    return dumps_array(slices_of(value)) if is_array_of_objects else _dumps_at_once(value)


def dumps_array(slices: Iterable[list[Any]]) -> bytes:
    """Return the items of several lists as one JSON array, in UTF-8."""
    arrays = [_dumps_at_once(items) for items in slices if items]
    if len(arrays) == 1:
        return arrays[0]
    return b"".join([b"[", b",".join([array[1:-1] for array in arrays]), b"]"])


def _array_slices(body: bytes) -> Iterator[bytes]:
    """Split the text of a long JSON array of objects, and yield the pieces as shorter JSON arrays.

    The text is cut at `},{`. A cut inside a string or a nested value leaves that string or value unclosed, so the piece
    is invalid JSON. Raises `ValueError` if the body is not an array.
    """
    opening = _ARRAY_START.match(body)
    if opening is None:
        raise ValueError("not an array")
    start = opening.end()
    while cut := _BETWEEN_OBJECTS.search(body, start + SLICE_BYTES):
        yield b"[" + body[start : cut.start("comma")] + b"]"
        start = cut.end("comma")
    yield b"[" + body[start:]


def _loads_whole(body: bytes) -> Any:
    """Parse a JSON body in one piece and return the value, with orjson where that is safe.

    The standard library is used instead if orjson might give another result, or would hold the GIL for long.
    """
    if len(body) <= _LONGEST_FOR_ORJSON:
        digits = body.translate(_DIGITS_TO_ZERO)
        if _LONG_POSITIVE not in digits and _LONG_NEGATIVE not in digits:  # orjson would make floats of those
            try:
                return orjson.loads(body)
            except orjson.JSONDecodeError:
                pass  # perhaps only NaN; otherwise the standard parser gives the position
    return standard_loads(body)


def standard_loads(body: bytes) -> Any:
    """Parse UTF-8 JSON with the standard library alone, and return the same value as `loads`.

    NaN and Infinity become None. The parser is given Python hooks, and other threads can run whenever it calls one.
    """
    text = body.decode()
    value = json.loads(text, parse_constant=lambda _: None, parse_float=_finite_or_none, object_hook=lambda row: row)
    if _SURROGATE.search(text):
        dumps(value)  # refuses half a surrogate pair, which no later stage could write
    return value


def _dumps_at_once(value: Any) -> bytes:
    try:
        return orjson.dumps(value, default=_as_json_value)
    except orjson.JSONEncodeError:  # an integer beyond 64 bits, for one
        return json.dumps(value, default=_as_json_value, ensure_ascii=False, separators=(",", ":")).encode()


def _finite_or_none(text: str) -> float | None:
    value = float(text)
    return value if math.isfinite(value) else None


def _as_json_value(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
