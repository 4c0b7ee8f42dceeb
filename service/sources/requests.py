"""Batches that are posted over HTTP."""

import asyncio
import hashlib
import time

from fastapi import Request

from cleanlane.io.formats import Format
from service.errors import UnavailableError
from service.intake.offers import Body, Offer
from service.intake.owner import IntakeParts
from service.sources.bodies import Bodies, declared_format
from service.sources.inputs import Inputs

_DIGEST_ON_THE_LOOP_BYTES = 2**20  # a larger body would hold up other requests


class RequestSource:
    """It is used from the event loop, where it only receives bytes."""

    def __init__(self, parts: IntakeParts, inputs: Inputs) -> None:
        self._parts = parts
        self._inputs = inputs
        self._bodies = Bodies()

    async def take_in(
        self, request: Request, id: str, stream: str, rows_as: Format | None, *, has_idempotency_key: bool
    ) -> bool:
        """Return whether the batch is new. Either way it is then durable. `rows_as` is as a ticket has it."""
        received = time.time()
        format = declared_format(request)
        if refusal := self._inputs.refusal():
            raise UnavailableError(refusal)
        async with self._bodies.receiving(request, self._parts.config.settings.limits) as body:
            self._parts.dispatcher.note_demand(stream)
            digest = await _digest_of(body) if has_idempotency_key else None
            offer = Offer(id, stream, Body(body, format), received, digest=digest, rows_as=rows_as)
            return await asyncio.wrap_future(self._inputs.submit(offer))


async def _digest_of(body: bytes) -> str:
    is_small = len(body) <= _DIGEST_ON_THE_LOOP_BYTES
    return (hashlib.sha256(body) if is_small else await asyncio.to_thread(hashlib.sha256, body)).hexdigest()
