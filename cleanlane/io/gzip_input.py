"""Unpacks gzip and reads binary files, without taking in more bytes than the limits allow."""

import gzip
import io
import zlib
from typing import IO

from cleanlane.errors import InputError
from cleanlane.io.limits import Limits

GZIP_SIGNATURE = b"\x1f\x8b"
_CHUNK_BYTES = 2**20


def unpack(body: bytes, limits: Limits) -> bytes:
    """Return the decompressed content of a gzip body, or the body itself if it is not gzip.

    Raises `TooLargeError` if the body or its content is over `max_body_bytes`, and `InputError` if the gzip is damaged.
    """
    limits.check("max_body_bytes", len(body))
    if not body.startswith(GZIP_SIGNATURE):
        return body
    try:
        return read_within(gzip.GzipFile(fileobj=io.BytesIO(body)), limits)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"this gzip is damaged or cut short ({error}). Compress the table again.") from None


def read_within(source: IO[bytes] | gzip.GzipFile, limits: Limits, already_read: int = 0) -> bytes:
    """Read a binary file object to its end and return the bytes, within the limit `max_body_bytes`.

    Raises `TooLargeError` as soon as the bytes read, plus `already_read` bytes from elsewhere, exceed that limit.
    """
    content = io.BytesIO()
    while chunk := source.read(_CHUNK_BYTES):
        limits.check("max_body_bytes", already_read + content.tell() + len(chunk))
        content.write(chunk)
    return content.getvalue()
