"""Reading a stream, or unpacking gzip, without taking in more than the limits allow."""

import gzip
import io
import zlib
from typing import IO

from cleanlane.errors import InputError
from cleanlane.io.limits import Limits

GZIP_SIGNATURE = b"\x1f\x8b"
_CHUNK_BYTES = 2**20


def unpack(body: bytes, limits: Limits) -> bytes:
    """What is inside the body if it is gzip, and otherwise the body itself."""
    limits.check("max_body_bytes", len(body))
    if not body.startswith(GZIP_SIGNATURE):
        return body
    try:
        return read_within(gzip.GzipFile(fileobj=io.BytesIO(body)), limits)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"this gzip is damaged or cut short ({error}). Compress the table again.") from None


def read_within(source: IO[bytes] | gzip.GzipFile, limits: Limits, already_read: int = 0) -> bytes:
    """All of a stream. Raises `TooLargeError` once that, with `already_read` bytes, is over `max_body_bytes`."""
    content = io.BytesIO()
    while chunk := source.read(_CHUNK_BYTES):
        limits.check("max_body_bytes", already_read + content.tell() + len(chunk))
        content.write(chunk)
    return content.getvalue()
