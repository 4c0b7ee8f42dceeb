"""From text in the encodings that users have, to UTF-8."""

import codecs
from contextlib import suppress

from cleanlane.errors import InputError


def to_utf8(body: bytes) -> bytes:
    """Text in UTF-8 without a mark, from UTF-8, UTF-16 or Windows-1252."""
    if encoding := utf16_kind(body):
        try:
            return body.decode(encoding).encode()
        except UnicodeError:
            raise InputError("this starts as UTF-16 text but does not go on so. Save it as UTF-8.") from None
    body = body.removeprefix(codecs.BOM_UTF8)
    if body.isascii():
        return body
    for encoding in ("utf-8", "cp1252"):
        with suppress(UnicodeError):
            return body.decode(encoding).encode()
    raise InputError("these bytes are not text in UTF-8, UTF-16 or Windows-1252. Save the table as UTF-8.")


def utf16_kind(body: bytes) -> str | None:
    """The kind of UTF-16 that a mark shows, or a zero in every other byte."""
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for encoding, zeros, letters in (("utf-16-le", body[1:8:2], body[:8:2]), ("utf-16-be", body[:8:2], body[1:8:2])):
        if zeros == b"\0" * 4 and all(letters):
            return encoding
    return None
