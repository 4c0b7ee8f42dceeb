"""Receives the batches that are posted over HTTP, and hands them to the intake."""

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
    """Reads the body of a posted batch, and hands it to the intake thread of the batch's stream.

    This class runs on the event loop, so it only receives bytes and leaves the parsing to that thread.
    """

    def __init__(self, parts: IntakeParts, inputs: Inputs) -> None:
        self._parts = parts
        self._inputs = inputs
        self._bodies = Bodies()

    async def take_in(
        self, request: Request, id: str, stream: str, rows_as: Format | None, *, has_idempotency_key: bool
    ) -> bool:
        """Receive a posted batch, hand it to the intake, and wait until the batch is durable.

        Return True if the batch is new, and False if its idempotency key shows it to be a repeat. `rows_as` is the
        format in which the client will probably fetch the cleaned rows, or None.
        """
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
