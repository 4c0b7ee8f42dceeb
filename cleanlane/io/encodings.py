"""Detects the encoding of text, and converts the text to UTF-8."""

import codecs
import json
from collections.abc import Iterator
from itertools import chain

from cleanlane.errors import InputError

# Returns the Unicode encoding that a text's byte order mark or zero bytes show, or else "utf-8".
# It works for any text that starts with an ASCII character, and not only for JSON.
encoding_of = json.detect_encoding

# The encodings that charset_normalizer may choose from, for each answer of `encoding_of`.
_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_CANDIDATES = {"utf-8": ["utf-8", "cp1252"], "utf-8-sig": ["utf-8", "cp1252"]} | {name: [name] for name in _WIDE}


def to_utf8(body: bytes) -> bytes:
    """Return the text encoded as UTF-8, without a byte order mark.

    The input may be UTF-8, UTF-16, UTF-32 or Windows-1252. Raises `InputError` if it is none of these.
    """
    from charset_normalizer import from_bytes  # slow to load, and a worker may never read text

    text = from_bytes(
        body.removeprefix(codecs.BOM_UTF8),
        cp_isolation=_CANDIDATES[encoding_of(body)],
        # An empty sample turns off the guess by letter frequencies, which takes some short UTF-8 for Windows-1252.
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,
    ).best()
    if text is None:
        raise InputError("these bytes are not text in UTF-8, UTF-16 or Windows-1252. Save the table as UTF-8.")
    return str(text).encode()


def recode_wide_chunks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Return an iterator over a file's chunks in which UTF-16 or UTF-32 text is converted to UTF-8.

    Chunks in any other encoding pass through unchanged. Either way, the chunks can then be split at a newline byte.
    """
    first = next(chunks, b"")
    encoding = encoding_of(first)
    if encoding.startswith("utf-8"):
        return chain([first], chunks)
    return (text.encode() for text in codecs.iterdecode(chain([first], chunks), encoding))
