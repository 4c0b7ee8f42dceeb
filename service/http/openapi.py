"""Supplies the parts of the OpenAPI document that FastAPI cannot derive by itself.

Those parts describe the bearer token, and the routes that read their own parameters or bodies.
"""

from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI

from cleanlane.io.formats import Format

MAX_WAIT_SECONDS = 300

_BYTES = {"schema": {"type": "string", "format": "binary"}}
_READING = {"type": "object"}
_JSON = {"schema": {"anyOf": [_READING, {"type": "array", "items": _READING}]}}
WAIT = {
    "name": "wait",
    "in": "query",
    "description": f"Seconds to wait for the result, up to {MAX_WAIT_SECONDS}.",
    "schema": {"type": "number", "minimum": 0, "default": 0},
}
_IDEMPOTENCY_KEY = {
    "name": "idempotency-key",
    "in": "header",
    "description": "Makes a retry safe.",
    "schema": {"type": "string"},
}

TABLE_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {format.value: {} for format in Format}},
    409: {"description": "Still queued."},
}
SEND_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"description": "Done in time: the record with its `rows`."},
    422: {"description": "A parameter is invalid, or the key was used for another body."},
    429: {"description": "Queues are full."},
}


def in_path(name: str, examples: Iterable[str] = ()) -> dict[str, Any]:
    """Return the OpenAPI description of a required string parameter in a route's path."""
    return {"name": name, "in": "path", "required": True, "schema": {"type": "string", "examples": list(examples)}}


def send_request(streams: Iterable[str]) -> dict[str, Any]:
    """Return the OpenAPI description of the body and the parameters of the route that accepts a batch."""
    content = {format.value: _JSON if format is Format.JSON else _BYTES for format in Format}
    return {
        "requestBody": {"required": True, "content": content},
        "parameters": [in_path("stream", streams), WAIT, _IDEMPOTENCY_KEY],
    }


def labels_request(fields: Iterable[str]) -> dict[str, Any]:
    """Return the OpenAPI description of the body of the route that accepts verdicts, as JSON or CSV."""
    one = {"type": "object", "properties": {name: {"type": "string"} for name in fields}}
    content = {
        Format.JSON.value: {"schema": {"anyOf": [one, {"type": "array", "items": one}]}},
        Format.CSV.value: _BYTES,
    }
    return {"requestBody": {"required": True, "content": content}}


def ask_for_the_token(app: FastAPI) -> None:
    """Declare in the application's OpenAPI document that requests need a bearer token.

    Call this function after the last route is added, because FastAPI caches the document from then on.
    """
    document = app.openapi()
    document.setdefault("components", {})["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
