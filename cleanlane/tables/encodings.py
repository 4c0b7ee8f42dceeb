"""Turning bytes into UTF-8 text."""

import codecs
import json
from collections.abc import Iterator
from itertools import chain

from cleanlane.errors import InputError

# Which form of Unicode a text's first bytes show, by a byte order mark or by zeros; "utf-8" if they show none.
# It works for any text that starts with an ASCII character, and not only for JSON.
encoding_of = json.detect_encoding


def to_utf8(body: bytes) -> bytes:
    """The text in UTF-8 without a byte order mark, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    body = body.removeprefix(codecs.BOM_UTF8)
    if body.isascii() and encoding_of(body) == "utf-8":  # a fast path: see benchmarks/parsers.py
        return body
    return decode(body).encode()


def decode(body: bytes) -> str:
    """The text in the form of Unicode that its first bytes show. If they show none: UTF-8, or else Windows-1252."""
    from charset_normalizer import from_bytes

    encoding: str = encoding_of(body)
    candidates = ["utf-8", "cp1252"] if encoding == "utf-8" else [encoding]
    # An empty sample turns off the guess by letter frequencies, which takes some short UTF-8 tables for Windows-1252.
    text = from_bytes(body, cp_isolation=candidates, steps=1, chunk_size=0, preemptive_behaviour=False).best()
    if text is None:
        raise InputError("these bytes are not text in UTF-8, UTF-16 or Windows-1252. Save the table as UTF-8.")
    return str(text)


def recode_wide_chunks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Chunks of UTF-16 or UTF-32 as UTF-8, and others as they are. Either way, they can then be cut at a newline."""
    first = next(chunks, b"")
    encoding = encoding_of(first)
    if encoding.startswith("utf-8"):
        return chain([first], chunks)
    return (text.encode() for text in codecs.iterdecode(chain([first], chunks), encoding))
