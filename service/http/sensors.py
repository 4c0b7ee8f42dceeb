"""The route that lists the sensors' states."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

import orjson
from fastapi import APIRouter, HTTPException, Query, Request, Response

from cleanlane.errors import quoted, suggest
from cleanlane.faults import FAULT_WORDS
from service.fleet.fleet import Fleet
from service.fleet.listing import Filter, SensorHealth
from service.fleet.states import STATES
from service.settings.live import LiveConfig

Words = Annotated[list[str] | None, Query(description="One or several, repeated or with commas between.")]


@dataclass(frozen=True)
class SensorRoutes:
    """The handler's docstring is in the OpenAPI document."""

    config: LiveConfig
    fleet: Fleet

    def add_to(self, router: APIRouter) -> None:
        """Give the application's router."""
        router.add_api_route("/v1/sensors", self.list_sensors, response_model=list[SensorHealth], tags=["status"])

    def list_sensors(
        self,
        request: Request,
        *,
        stream: str | None = None,
        key: str | None = None,
        column: str | None = None,
        state: Words = None,
        fault: Words = None,
        search: Annotated[str, Query(description="A part of the key or the column's name, in any letter case.")] = "",
        offset: Annotated[int, Query(ge=0, le=10**12)] = 0,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    ) -> Response:
        """Each sensor's columns, worst first. `X-Total-Count` says how many match, and `Link` gives the next page."""
        streams = self.config.workspace.streams
        if stream is not None and stream not in streams:
            raise HTTPException(404, f"there is no stream {quoted(stream)}. {suggest(stream, streams)}")
        states = _chosen("state", state, STATES)
        faults = _chosen("fault", fault, FAULT_WORDS[1:])
        listing = self.fleet.find(Filter(stream, key, column, states, faults, search.strip()), offset, limit)
        headers = {"X-Total-Count": str(listing.total)}
        if offset + limit < listing.total:
            others = [(name, value) for name, value in request.query_params.multi_items() if name != "offset"]
            headers["Link"] = f'<?{urlencode([*others, ("offset", offset + limit)])}>; rel="next"'
        return Response(orjson.dumps(listing.sensors), headers=headers, media_type="application/json")


def _chosen(parameter: str, given: list[str] | None, known: Collection[str]) -> list[str]:
    words = [word.strip() for value in given or () for word in value.split(",") if word.strip()]
    for word in words:
        if word not in known:
            raise HTTPException(422, f"{quoted(word)} is no {parameter}. {suggest(word, known)}")
    return words
