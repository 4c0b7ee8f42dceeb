"""The frame, which is the binary container for the records that the service stores or sends internally.

A frame holds a format number, a JSON header, and any number of NumPy arrays and binary parts.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from cleanlane.errors import WorkspaceError

# Older formats are still read, with the help of `older_frames.py`. Each format added the following:
# 2 tables of plain lines; 3 health and flags; 4 the kinds of job; 5 replies, and messages' partitions and timestamps;
# 6 labels and revisions; 7 each message's value as it came, and the norms that findings are proven by;
# 8 one kind of job for cleaning again, and the times at which faults began; 9 corrections, and kinds of device.
FORMAT = 9
DAMAGE = (struct.error, ValueError, LookupError, TypeError, OSError, StopIteration, pa.ArrowException)
_PREAMBLE = struct.Struct("<HI")  # the format, and the length of the header


class Unpacked(NamedTuple):
    """The contents of a frame: its JSON header, its named NumPy arrays, and its other binary parts."""

    header: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    parts: list[bytes]


def pack(header: dict[str, Any], *parts: bytes, arrays: Mapping[str, NDArray[Any] | None] | None = None) -> bytes:
    """Serialize a JSON header, binary parts and named NumPy arrays into one frame, and return its bytes.

    Arrays that are None are left out.
    """
    present = {name: array for name, array in (arrays or {}).items() if array is not None}
    binary = [*(array.tobytes() for array in present.values()), *parts]
    layout = {
        "arrays": {name: (array.dtype.str, array.shape) for name, array in present.items()},
        "parts": [len(part) for part in binary],
    }
    text = orjson.dumps(header | layout)
    return b"".join([_PREAMBLE.pack(FORMAT, len(text)), text, *binary])


def header_of(frame: bytes) -> dict[str, Any]:
    """Return a frame's JSON header, without reading its binary parts.

    A damaged frame raises one of the exceptions in `DAMAGE`. An unknown format number raises `WorkspaceError`.
    """
    version, length = _PREAMBLE.unpack_from(frame)
    if not 1 <= version <= FORMAT:
        raise WorkspaceError(f"a job has format {version}, and this version reads {FORMAT}. Upgrade cleanlane.")
    return orjson.loads(frame[_PREAMBLE.size : _PREAMBLE.size + length])


def unpack(frame: bytes) -> Unpacked:
    """Return the header, the arrays and the binary parts that `pack` put into a frame.

    A damaged frame raises one of the exceptions in `DAMAGE`.
    """
    header = header_of(frame)
    start = _PREAMBLE.size + _PREAMBLE.unpack_from(frame)[1]
    binary = []
    for size in header.pop("parts"):
        binary.append(frame[start : start + size])
        start += size
    described = zip(header.pop("arrays", {}).items(), binary, strict=False)
    arrays = {name: np.frombuffer(part, dtype).reshape(shape) for (name, (dtype, shape)), part in described}
    return Unpacked(header, arrays, binary[len(arrays) :])


def frames_in(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the bytes of each frame in a file that holds frames back to back."""
    while preamble := file.read(_PREAMBLE.size):
        head = preamble + file.read(_PREAMBLE.unpack(preamble)[1])
        yield head + file.read(sum(header_of(head)["parts"]))
