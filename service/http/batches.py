"""Defines the HTTP routes that accept batches, return their results, and list and replay dead letters."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import orjson
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from cleanlane.errors import CleanlaneError, quoted, suggest
from cleanlane.io.formats import Format
from cleanlane.stream_names import input_of
from service.events import Events, Refusal
from service.http import openapi
from service.http.negotiation import accepted_format
from service.http.problems import status_of
from service.http.results import write_log, write_stored_rows
from service.intake.offers import batch_id
from service.jobs.outcomes import DeadLetter, Status
from service.jobs.records import PIECE_MARK
from service.settings.live import LiveConfig
from service.sinks.recent_rows import RecentRows
from service.sources.letters import DeadLetters, Replay
from service.sources.requests import RequestSource
from service.storage.results import BatchRecord, ResultStore, StoredResult
from service.watchers.waiters import Waiters

_LARGE_BYTES = 2**19  # the answer for a stored job larger than this is written in a thread
_HUGE_BYTES = 2**24  # the watchers and an answer should not both hold a job of this size in memory
_PIECE_BYTES = 2**20  # a large answer is streamed in pieces of this size

_Writer: TypeAlias = Callable[[Sequence[StoredResult], Format, LiveConfig], bytes]


class _DirectRoute(APIRoute):
    """A route that passes the raw request straight to its handler, skipping FastAPI's parameter parsing.

    The routes that every batch takes use this class, because FastAPI's parsing costs 10% of throughput. Their handlers
    read their own parameters.
    """

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


@dataclass(frozen=True)
class BatchRoutes:
    """The HTTP handlers that accept batches, return their results, and list and replay dead letters.

    The handlers' docstrings appear in the OpenAPI document.
    """

    config: LiveConfig
    source: RequestSource
    store: ResultStore
    recent_rows: RecentRows
    letters: DeadLetters
    waiters: Waiters
    events: Events
    wait_for_watchers: Callable[[], None]

    def add_to(self, router: APIRouter) -> None:
        """Add the batch and dead letter routes to a router.

        Pass the application's own router, which is searched first and fastest.
        """
        add = partial(router.add_api_route, tags=["batches"])
        add(
            "/v1/streams/{stream}/batches",
            self.send_batch,
            methods=["POST"],
            status_code=202,
            responses=openapi.SEND_RESPONSES,
            openapi_extra=openapi.send_request(self.config.workspace.inputs),
            route_class_override=_DirectRoute,
        )
        add("/v1/batches/{id}", self.get_batch, response_model=BatchRecord)
        add(
            "/v1/batches/{id}/rows",
            self.get_rows,
            responses=openapi.TABLE_RESPONSES,
            openapi_extra={"parameters": [openapi.in_path("id"), openapi.WAIT]},
            route_class_override=_DirectRoute,
        )
        add("/v1/batches/{id}/changes", self.get_changes, responses=openapi.TABLE_RESPONSES)
        add("/v1/dead", self.list_dead_letters)
        add("/v1/dead/replay", self.replay_dead_letters, methods=["POST"])

    async def send_batch(self, request: Request) -> Response:
        """Queue a batch of readings for cleaning, and answer 202 with the batch's id.

        The batch is on disk before the response is sent. If the batch finishes within `wait` seconds, the response is
        instead a 200 with the batch's record and its cleaned `rows`.
        """
        stream = request.path_params["stream"]
        key = request.headers.get("idempotency-key") or None
        wait = _seconds_to_wait(request)
        streams = self.config.workspace.streams
        if stream not in streams:
            reason = f"there is no stream {quoted(stream)}. {suggest(stream, streams)}"
            self.events.refused.publish(Refusal("", 404, reason))
            raise HTTPException(404, reason)

        stream = input_of(stream)
        id = batch_id(stream, key)
        with self._watching(id) as finished:
            try:
                rows_as = Format.JSON if wait else self.recent_rows.wanted
                is_new = await self.source.take_in(request, id, stream, rows_as, has_idempotency_key=key is not None)
            except CleanlaneError as error:
                self.events.refused.publish(Refusal(stream, status_of(error), str(error)))
                raise
            except HTTPException as error:
                self.events.refused.publish(Refusal(stream, error.status_code, error.detail))
                raise
            status = Status.QUEUED if is_new and not finished.is_set() else self._record(id).status
            if wait and status is Status.QUEUED:
                await self._until_finished(id, finished, wait)
        if wait and (record := self._record(id)).status is not Status.QUEUED:
            status = record.status
            with suppress(MemoryError):  # the batch was taken, and an error would make the client send it again
                head = orjson.dumps(record)[:-1] + b',"rows":'
                if rows := self.recent_rows.take(id, Format.JSON):
                    return Response(head + rows + b"}", media_type=Format.JSON)
                return await self._answer(id, write_stored_rows, Format.JSON, head, b"}")
        return _json({"id": id, "status": status}, 202, {"Location": f"/v1/batches/{id}"})

    async def get_batch(self, id: str) -> Response:
        """Return a batch's record, whose status says whether the batch is queued, cleaned, discarded or failed.

        A discarded batch was passed on uncleaned, because the service was overloaded. A failed batch could not be
        cleaned, and its record has the `error`.
        """
        return _json(self._record(id))

    async def get_rows(self, request: Request) -> Response:
        """Return a batch's cleaned rows, in the order in which they were sent and in the format that `Accept` asks for.

        The rows are returned as they were sent if the batch was discarded (passed on uncleaned under overload) or could
        not be cleaned. A batch that is still queued after `wait` seconds gets a 409.
        """
        format = accepted_format(request.headers.get("accept", ""))
        id = request.path_params["id"]
        wait = _seconds_to_wait(request)
        self.recent_rows.wanted = format
        with self._watching(id) as finished:
            rows = self.recent_rows.take(id, format)
            if rows is None and wait and self._record(id).status is Status.QUEUED:
                await self._until_finished(id, finished, wait)
                rows = self.recent_rows.take(id, format)
        return Response(rows, media_type=format) if rows else await self._answer(id, write_stored_rows, format)

    async def get_changes(self, request: Request, id: str) -> Response:
        """Return a batch's change log: each changed or doubted cell, with its flag, its fault and the reason."""
        format = accepted_format(request.headers.get("accept", ""))
        return await self._answer(id, write_log, format)

    def list_dead_letters(self) -> list[DeadLetter]:
        """List the dead letters (input that could not be cleaned) that have not been replayed, oldest first."""
        return self.letters.letters()

    def replay_dead_letters(self) -> Replay:
        """Send each dead letter (input that could not be cleaned) to be cleaned again.

        Each letter is sent once, under the identity that its batch or Kafka message first had. In the response,
        `replayed` counts the letters that were sent, and `left` lists those that could not be.
        """
        return self.letters.replay()

    @contextmanager
    def _watching(self, id: str) -> Iterator[asyncio.Event]:
        """Give a `with` block an asyncio event that is set if the batch with this id finishes during the block."""
        finished = asyncio.Event()
        with self.waiters.watching(id, partial(asyncio.get_running_loop().call_soon_threadsafe, finished.set)):
            yield finished

    async def _until_finished(self, id: str, finished: asyncio.Event, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, openapi.MAX_WAIT_SECONDS)):
                while await finished.wait():
                    finished.clear()
                    if self.recent_rows.has(id) or self._record(id).status is not Status.QUEUED:
                        return

    def _record(self, id: str) -> BatchRecord:
        record = self.store.record(id)
        if record is None:
            remedy = "Check the id; results expire after the retention time."
            raise HTTPException(404, f"there is no batch {quoted(id)}. {remedy}")
        return record

    def _results(self, id: str) -> list[StoredResult]:
        """Return the stored results of a batch, one for each kind of device in the batch.

        Raises a 404 if some of the batch's rows have expired, or are still held only by another `serve` process.
        """
        results = [result for piece in self.store.pieces(id) if (result := self.store.result(piece.id))]
        tickets = [result.ticket for result in results]
        if PIECE_MARK not in id and any(one.whole_rows > sum(len(own.places) for own in tickets) for one in tickets):
            raise HTTPException(404, "some of the batch's rows have expired, or are still on another server.")
        return results

    async def _answer(self, id: str, write: _Writer, format: Format, head: bytes = b"", tail: bytes = b"") -> Response:
        """Return a response whose body is a batch's result as `write` renders it, between `head` and `tail`.

        A batch of ordinary size is written on the event loop, because handing it to a thread would cost more than
        writing it. A large batch would hold up other requests, so a thread writes it. Raises a 409 if the batch is
        still queued.
        """
        if (result := self.store.result(id, _LARGE_BYTES)) and not result.ticket.places:
            return Response(head + write([result], format, self.config) + tail, media_type=format)
        if self._record(id).status is not Status.QUEUED and (results := await run_in_threadpool(self._results, id)):
            if sum(len(result.job_frame) for result in results) > _HUGE_BYTES:
                await run_in_threadpool(self.wait_for_watchers)
            written_as = Format.JSON_LINES if format is Format.JSON else format
            body = await run_in_threadpool(write, results, written_as, self.config)
            return _in_pieces(head, body, tail, format)
        raise HTTPException(
            409, "the batch is still queued. Ask again in a moment, or ask for its rows with ?wait=SECONDS."
        )


def _in_pieces(head: bytes, body: bytes, tail: bytes, format: Format) -> Response:
    """Return a response that streams `head`, a large `body` and `tail`, without copying the whole body.

    The body can be several times the size of its batch. For the JSON format, `body` must be JSON Lines, which can be
    written with no copies. The lines are turned into a JSON array as they are sent.
    """
    is_array = format is Format.JSON
    if is_array:
        head, tail = head + b"[", b"]" + tail
    content = memoryview(body)[:-1] if is_array else memoryview(body)

    async def pieces() -> AsyncIterator[bytes]:
        yield head
        for start in range(0, len(content), _PIECE_BYTES):
            piece = bytes(content[start : start + _PIECE_BYTES])
            yield piece.replace(b"\n", b",") if is_array else piece
        yield tail

    length = len(head) + len(content) + len(tail)
    return StreamingResponse(pieces(), headers={"Content-Length": str(length)}, media_type=format)


def _seconds_to_wait(request: Request) -> float:
    with suppress(ValueError):
        if (seconds := float(request.query_params.get("wait", 0))) >= 0:
            return seconds
    raise HTTPException(422, f"wait cannot be {quoted(request.query_params['wait'])}. Give a number of seconds.")


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content), status, headers, Format.JSON)
