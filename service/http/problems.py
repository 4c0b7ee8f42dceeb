"""Turns every error in the HTTP API into an RFC 9457 problem document."""

import json
import traceback
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cleanlane.errors import CleanlaneError, InputError, TooLargeError
from service.errors import KeyReusedError, QueuesFullError

MEDIA_TYPE = "application/problem+json"
_STATUSES = ((KeyReusedError, 422), (TooLargeError, 413), (InputError, 400), (QueuesFullError, 429))


def status_of(error: CleanlaneError) -> int:
    """Return the HTTP status code for a cleanlane error. An error with no status of its own gets 503."""
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 503)


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return an error response whose body is an RFC 9457 problem document.

    The statuses for which waiting can help (409, 429 and 503) get a `Retry-After` header.
    """
    document = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    retry = {"Retry-After": "1"} if status in (409, 429, 503) else {}
    return Response(
        json.dumps(document, ensure_ascii=False).encode(errors="replace"),
        status,
        {**retry, **(headers or {})},
        MEDIA_TYPE,
    )


def answer_errors_with_problems(app: FastAPI) -> None:
    """Install exception handlers that make the application answer every error with an RFC 9457 problem document."""

    @app.exception_handler(CleanlaneError)
    async def ours(_: Request, error: CleanlaneError) -> Response:
        return problem(status_of(error), str(error))

    @app.exception_handler(MemoryError)
    async def out_of_memory(_: Request, error: MemoryError) -> Response:
        traceback.clear_frames(error.__traceback__)  # they hold the batch, and would until the next garbage collection
        remedy = "Try again, send smaller batches, or give the service more memory or a higher ulimit -v."
        return problem(503, f"the service has too little memory left for this request. {remedy}")

    @app.exception_handler(HTTPException)
    async def http(_: Request, error: HTTPException) -> Response:
        detail = error.detail
        if detail == HTTPStatus(error.status_code).phrase:
            detail += ". /docs lists the routes."
        return problem(error.status_code, detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return problem(422, f"{' '.join(map(str, first['loc']))}: {first['msg']}.")

    @app.exception_handler(Exception)
    async def unexpected(_: Request, error: Exception) -> Response:
        return problem(500, "cleanlane failed on this request. The cause is in its log; please report it.")
