"""The routes that take batches and give their results."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from cleanlane.errors import CleanlaneError, InputError, quoted, suggest
from cleanlane.lane.changes import cleaned_table
from cleanlane.tables.formats import Format, format_of_media_type, read_table, sniff_format, write_table
from service.errors import TooLargeError
from service.http.problems import status_of
from service.intake import Offer, batch_id
from service.jobs import Status
from service.parts import Service
from service.results import BatchRecord, StoredResult

MAX_WAIT_SECONDS = 300
_LARGE_BYTES = 2**19
# What clients such as curl send when they are told nothing; the content then shows its format.
_UNDECLARED = ("", "application/x-www-form-urlencoded", "application/octet-stream")
_ANY_FORMAT: dict[str, Any] = {format.value: {} for format in Format}
_TABLE: dict[int | str, dict[str, Any]] = {200: {"content": _ANY_FORMAT}, 409: {"description": "Still queued."}}


def batch_routes(service: Service) -> APIRouter:
    """The routes."""
    routes = APIRouter(prefix="/v1", tags=["batches"])

    @routes.post(
        "/streams/{stream}/batches",
        status_code=202,
        responses={
            200: {"description": "Done in time: the record with its `rows`."},
            429: {"description": "Queues are full."},
        },
        openapi_extra={"requestBody": {"required": True, "content": _ANY_FORMAT}},
    )
    async def send_batch(
        request: Request,
        stream: str,
        wait: Annotated[
            float, Query(ge=0, description=f"Seconds to wait for the result, up to {MAX_WAIT_SECONDS}.")
        ] = 0,
        idempotency_key: Annotated[str | None, Header(description="Makes a retry safe.")] = None,
    ) -> Response:
        """Queue a batch. It is on disk before the answer comes."""
        received, streams = time.time(), service.config.workspace.streams
        if stream not in streams:
            raise HTTPException(404, f"there is no stream {quoted(stream)}. {suggest(stream, streams)}")
        id, finished, loop = batch_id(stream, idempotency_key or None), asyncio.Event(), asyncio.get_running_loop()
        with service.watchers.watching(id, partial(loop.call_soon_threadsafe, finished.set)):
            try:
                body = await _body(request, service.config.settings.service.max_body_bytes)
                read = partial(read_table, body, _format(request, body), streams[stream].schema.names)
                digest = hashlib.sha256(body).hexdigest() if idempotency_key else None
                service.control.note_demand(stream)
                is_new = await asyncio.wrap_future(service.intake.submit(Offer(id, stream, read, received, digest)))
            except CleanlaneError as error:
                service.metrics.refused.labels(stream, status_of(error)).inc()
                raise
            status = Status.QUEUED if is_new and not finished.is_set() else _record(service, id).status
            if wait and status is Status.QUEUED:
                with suppress(TimeoutError):
                    await asyncio.wait_for(finished.wait(), min(wait, MAX_WAIT_SECONDS))
        if wait and (record := _record(service, id)).status is not Status.QUEUED:
            rows = await _rows(service, id, Format.JSON)
            return _json(vars(record) | {"rows": orjson.Fragment(rows)})
        return _json({"id": id, "status": status}, 202, {"Location": f"/v1/batches/{id}"})

    @routes.get("/batches/{id}", response_model=BatchRecord)
    async def get_batch(id: str) -> Response:
        """What became of a batch."""
        return _json(_record(service, id))

    @routes.get("/batches/{id}/rows", responses=_TABLE)
    async def get_rows(request: Request, id: str) -> Response:
        """The cleaned rows, in the order sent. Those of a discarded or failed batch are raw."""
        format = _accepted(request)
        return Response(await _rows(service, id, format), media_type=format)

    @routes.get("/batches/{id}/changes", responses=_TABLE)
    async def get_changes(request: Request, id: str) -> Response:
        """Each changed cell: `row` (from 0), `column`, `old`, `new`, `step`, `reason`, `confidence` and `applied`."""
        format = _accepted(request)
        log = await _written(service, id, lambda result: result.changes.write(result.job.table, format))
        return Response(log, media_type=format)

    return routes


async def _body(request: Request, limit: int) -> bytes:
    too_large = TooLargeError(f"the body is over {limit} bytes. Send smaller batches, or raise service.max_body_bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limit:
                raise too_large
            chunks.append(chunk)
    except ClientDisconnect:
        raise InputError("the connection closed before the body ended. Send the batch again.") from None
    return b"".join(chunks)


def _format(request: Request, body: bytes) -> Format:
    declared = request.headers.get("content-type", "")
    if format := format_of_media_type(declared):
        return format
    if declared.partition(";")[0].strip().lower() in _UNDECLARED:
        return sniff_format(body)
    raise HTTPException(415, f"the Content-Type {quoted(declared)} is not read. Use one of: {', '.join(Format)}.")


def _accepted(request: Request) -> Format:
    return next(filter(None, map(format_of_media_type, request.headers.get("accept", "").split(","))), Format.JSON)


def _record(service: Service, id: str) -> BatchRecord:
    if (record := service.store.record(id)) is None:
        raise HTTPException(
            404, f"there is no batch {quoted(id)}. Check the id; results expire after the retention time."
        )
    return record


async def _written(service: Service, id: str, write: Callable[[StoredResult], bytes]) -> bytes:
    if (result := service.store.result(id)) is None:
        _record(service, id)
        raise HTTPException(409, "the batch is still queued. Ask again in a moment, or post with ?wait=SECONDS.")
    # Handing a usual batch to a thread costs more than writing it; only a large one would hold up other requests.
    return write(result) if result.size < _LARGE_BYTES else await run_in_threadpool(write, result)


async def _rows(service: Service, id: str, format: Format) -> bytes:
    def write(result: StoredResult) -> bytes:
        schema = service.config.schema(result.stream, result.job.ticket.stream_version)
        return write_table(cleaned_table(result.job.table, result.changes, schema, format), format)

    return await _written(service, id, write)


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content), status, headers, Format.JSON)
