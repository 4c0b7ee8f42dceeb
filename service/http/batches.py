"""The routes that take batches and give their results."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from cleanlane.errors import CleanlaneError, quoted, suggest
from cleanlane.lane.cleaned import cleaned_table
from cleanlane.lane.log import log_table
from cleanlane.tables.formats import Format, format_of_media_type, read_body, write_table
from cleanlane.tables.packing import is_packed
from service.errors import UnavailableError
from service.http.bodies import Bodies, declared_format
from service.http.problems import status_of
from service.intake import Offer, batch_id
from service.jobs import DeadLetter, Status
from service.parts import Service
from service.results import BatchRecord, StoredResult
from service.transports import Replay

MAX_WAIT_SECONDS = 300
_LARGE_BYTES = 2**19
_ANY_FORMAT: dict[str, Any] = {format.value: {} for format in Format}
_BYTES, _READING = {"schema": {"type": "string", "format": "binary"}}, {"type": "object"}
_BODY = dict.fromkeys(_ANY_FORMAT, _BYTES) | {
    Format.JSON.value: {"schema": {"anyOf": [_READING, {"type": "array", "items": _READING}]}}
}
_TAGS: list[Any] = ["batches"]
_WAIT = {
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
_TABLE: dict[int | str, dict[str, Any]] = {200: {"content": _ANY_FORMAT}, 409: {"description": "Still queued."}}


def add_batch_routes(routes: APIRouter, service: Service) -> None:
    """To the application's own router, which is searched first and fastest."""
    bodies = Bodies()

    async def take_in(request: Request, id: str, stream: str, has_key: bool) -> bool:
        """Whether the batch is new. Either way it is durable."""
        received, limits, format = time.time(), service.config.settings.limits, declared_format(request)
        if reason := service.refusal():
            raise UnavailableError(reason)
        async with bodies.receiving(request, limits) as body:
            read = partial(read_body, body, format, service.schemas.tracker(stream).names, limits)
            offer = Offer(id, stream, read, received, hashlib.sha256(body).hexdigest() if has_key else None)
            service.control.note_demand(stream)
            if len(body) < _LARGE_BYTES / 4 and not is_packed(body):
                return await asyncio.wrap_future(service.intake.submit(offer))
            return await asyncio.wrap_future(await run_in_threadpool(service.intake.submit, offer))

    @_direct(
        routes,
        "/v1/streams/{stream}/batches",
        methods=["POST"],
        tags=_TAGS,
        status_code=202,
        responses={
            200: {"description": "Done in time: the record with its `rows`."},
            422: {"description": "A parameter is invalid, or the key was used for another body."},
            429: {"description": "Queues are full."},
        },
        openapi_extra={
            "requestBody": {"required": True, "content": _BODY},
            "parameters": [_in_path("stream", *service.config.workspace.streams), _WAIT, _IDEMPOTENCY_KEY],
        },
    )
    async def send_batch(request: Request) -> Response:
        """Queue a batch. It is on disk before the answer comes."""
        stream, idempotency_key, wait = (
            request.path_params["stream"],
            request.headers.get("idempotency-key"),
            _wait(request),
        )
        streams = service.config.workspace.streams
        if stream not in streams:
            raise HTTPException(404, f"there is no stream {quoted(stream)}. {suggest(stream, streams)}")
        id, finished, loop = batch_id(stream, idempotency_key or None), asyncio.Event(), asyncio.get_running_loop()
        with service.watchers.watching(id, partial(loop.call_soon_threadsafe, finished.set)):
            try:
                is_new = await take_in(request, id, stream, bool(idempotency_key))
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

    @routes.get("/v1/batches/{id}", tags=_TAGS, response_model=BatchRecord)
    async def get_batch(id: str) -> Response:
        """What became of a batch."""
        return _json(_record(service, id))

    @_direct(
        routes, "/v1/batches/{id}/rows", tags=_TAGS, responses=_TABLE, openapi_extra={"parameters": [_in_path("id")]}
    )
    async def get_rows(request: Request) -> Response:
        """The cleaned rows, in the order sent. Those of a discarded or failed batch are raw."""
        format = _accepted(request)
        return Response(await _rows(service, request.path_params["id"], format), media_type=format)

    @routes.get("/v1/batches/{id}/changes", tags=_TAGS, responses=_TABLE)
    async def get_changes(request: Request, id: str) -> Response:
        """The change log: each cell that was changed or doubted, with its flag, its fault and the reason."""
        format = _accepted(request)

        def write(result: StoredResult) -> bytes:
            schema = service.config.schema(result.job.ticket)
            return write_table(log_table(result.changes, result.job.table, schema, format), format)

        return Response(await _written(service, id, write), media_type=format)

    @routes.get("/v1/dead", tags=_TAGS)
    def list_dead_letters() -> list[DeadLetter]:
        """What could not be cleaned and has not been replayed, oldest first."""
        return service.dead.letters()

    @routes.post("/v1/dead/replay", tags=_TAGS)
    def replay_dead_letters() -> Replay:
        """Send each dead letter again, once, under its old identity."""
        return service.dead.replay()


class _DirectRoute(APIRoute):
    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


def _direct(routes: APIRouter, path: str, **described: Any) -> Callable[[Callable[..., Any]], None]:
    """A route that every batch takes. It reads its own parameters: FastAPI's way costs a tenth of the throughput."""
    return partial(routes.add_api_route, path, route_class_override=_DirectRoute, **described)


def _in_path(name: str, *examples: str) -> dict[str, Any]:
    return {"name": name, "in": "path", "required": True, "schema": {"type": "string", "examples": examples}}


def _wait(request: Request) -> float:
    with suppress(ValueError):
        if (seconds := float(request.query_params.get("wait", 0))) >= 0:
            return seconds
    raise HTTPException(422, f"wait cannot be {quoted(request.query_params['wait'])}. Give a number of seconds.")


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
        schema = service.config.schema(result.job.ticket)
        return write_table(cleaned_table(result.job.table, result.changes, schema, format), format)

    return await _written(service, id, write)


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content), status, headers, Format.JSON)
