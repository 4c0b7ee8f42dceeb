"""Receives HTTP request bodies, and limits both the size of each and the total size of all that are in memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from cleanlane.errors import InputError, quoted
from cleanlane.io.formats import Format, format_of_media_type
from cleanlane.io.limits import Limits
from service.errors import QueuesFullError

_BODIES_AT_ONCE = 4  # the memory for all bodies together, as a multiple of `max_body_bytes`
_UPLOAD_SECONDS = 120
# These media types are clients' defaults, or containers such as gzip. The format is then detected from the content.
_UNDECLARED = (
    "",
    "text/plain",
    "application/x-www-form-urlencoded",
    "application/octet-stream",
    "application/gzip",
    "application/x-gzip",
    "application/vnd.ms-excel",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
)


class Bodies:
    """Receives HTTP request bodies, and limits the total bytes that they hold in memory at once.

    Only the event loop may use this object.
    """

    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def receiving(self, request: Request, limits: Limits) -> AsyncIterator[bytes]:
        """Receive a request's whole body, and yield its bytes to an `async with` block.

        The body counts towards the memory limit until the block ends. A body over `max_body_bytes` is refused. If all
        bodies together exceed four times that size, `QueuesFullError` is raised. An upload that takes over 120 seconds
        gets a 408.
        """
        limits.check("max_body_bytes", int(request.headers.get("content-length", 0)))
        chunks = []
        size = 0
        try:
            try:
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    async for chunk in request.stream():
                        size += len(chunk)
                        self._held += len(chunk)
                        limits.check("max_body_bytes", size)
                        if self._held > _BODIES_AT_ONCE * limits.max_body_bytes:
                            raise QueuesFullError(
                                "too many bytes are on their way in. Send the batch again in a second."
                            )
                        chunks.append(chunk)
            except ClientDisconnect:
                raise InputError("the connection closed before the body ended. Send the batch again.") from None
            except TimeoutError:
                raise HTTPException(408, f"the body took over {_UPLOAD_SECONDS} s. Send smaller batches.") from None
            body = b"".join(chunks)
            chunks.clear()
            yield body
        finally:
            self._held -= size


def declared_format(request: Request) -> Format | None:
    """Return the format that a request's Content-Type names, or None if it must be detected from the body.

    Raises an `HTTPException` with status 415 for an unsupported Content-Type or Content-Encoding.
    """
    encoding = request.headers.get("content-encoding", "")
    declared = request.headers.get("content-type", "")
    if encoding.strip().lower() not in ("", "identity", "gzip", "x-gzip"):
        raise HTTPException(415, f"the Content-Encoding {quoted(encoding)} is not read. Use gzip, or none.")
    if (format := format_of_media_type(declared)) or declared.partition(";")[0].strip().lower() in _UNDECLARED:
        return format
    raise HTTPException(415, f"the Content-Type {quoted(declared)} is not read. Use one of: {', '.join(Format)}.")
