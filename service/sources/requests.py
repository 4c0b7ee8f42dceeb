"""Batches that are posted over HTTP."""

import asyncio
import time

from fastapi import Request

from service.errors import UnavailableError
from service.intake.decode import Body
from service.intake.offers import Offer
from service.sources import SourceParts
from service.sources.bodies import Bodies, declared_format


class RequestSource:
    """It is used from the event loop, where it only receives bytes."""

    def __init__(self, parts: SourceParts) -> None:
        self._parts = parts
        self._bodies = Bodies()

    async def take_in(self, request: Request, id: str, stream: str, *, has_idempotency_key: bool) -> bool:
        """Returns whether the batch is new. Either way it is then durable."""
        received = time.time()
        format = declared_format(request)
        if refusal := self._parts.intake.refusal():
            raise UnavailableError(refusal)
        async with self._bodies.receiving(request, self._parts.config.settings.limits) as body:
            self._parts.dispatcher.note_demand(stream)
            offer = Offer(id, stream, Body(body, format), received, has_idempotency_key=has_idempotency_key)
            return await asyncio.wrap_future(self._parts.intake.submit(offer))
