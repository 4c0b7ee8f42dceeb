"""Defines the HTTP route `/v1/sensors`, which lists the state of each column of each sensor."""

import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response

from cleanlane.errors import quoted, suggest
from cleanlane.faults import FAULT_WORDS
from service.fleet.fleet import Fleet
from service.fleet.listing import SensorFilter, SensorHealth
from service.fleet.states import STATES
from service.http.tables import WantsCsv, in_pieces, table_answer
from service.settings.live import LiveConfig

Words = Annotated[list[str] | None, Query(description="One or several, repeated or with commas between.")]

_USUAL_PAGE = 1000
_LARGEST_PAGE = 10_000


@dataclass(frozen=True)
class SensorRoutes:
    """The HTTP handler that lists the state of each column of each sensor.

    The handler's docstring appears in the OpenAPI document.
    """

    config: LiveConfig
    fleet: Fleet

    def add_to(self, router: APIRouter) -> None:
        """Add the route `/v1/sensors` to a router."""
        router.add_api_route("/v1/sensors", self.list_sensors, response_model=list[SensorHealth], tags=["status"])

    def list_sensors(
        self,
        request: Request,
        as_csv: WantsCsv,
        *,
        stream: str | None = None,
        key: str | None = None,
        column: str | None = None,
        state: Words = None,
        fault: Words = None,
        search: Annotated[str, Query(description="A part of the key or the column's name, in any letter case.")] = "",
        offset: Annotated[int, Query(ge=0, le=10**12)] = 0,
        limit: Annotated[
            int | None, Query(ge=1, le=_LARGEST_PAGE, description="1,000 in JSON, and all in CSV.")
        ] = None,
    ) -> Response:
        """List the state of each column of each sensor, the worst first, as JSON or CSV.

        From the worst to the best, the states are `bad`, `silent`, `missing`, `suspect`, `unchecked` and `good`.

        The header `X-Total-Count` says how many entries match the filters, and the header `Link` gives the next page.
        """
        chosen_streams(self.config, stream)
        states = _chosen("state", state, STATES)
        faults = _chosen("fault", fault, FAULT_WORDS[1:])
        wanted = SensorFilter(stream, key, column, states, faults, search.strip())
        limit = limit or (sys.maxsize if as_csv else _USUAL_PAGE)
        listing = self.fleet.find(wanted, offset, limit)
        headers = {"X-Total-Count": str(listing.total)}
        if offset + limit < listing.total:
            others = [(name, value) for name, value in request.query_params.multi_items() if name != "offset"]
            headers["Link"] = f'<?{urlencode([*others, ("offset", offset + limit)])}>; rel="next"'
        pieces = in_pieces(map(vars, listing.sensors))
        return table_answer("sensors", list(SensorHealth.__annotations__), pieces, as_csv=as_csv, headers=headers)


def chosen_streams(config: LiveConfig, stream: str | None) -> list[str]:
    """Return a list of the one stream that a request names, or of all streams if the request names none.

    Raises a 404 if the named stream does not exist.
    """
    streams = config.workspace.streams
    if stream is not None and stream not in streams:
        raise HTTPException(404, f"there is no stream {quoted(stream)}. {suggest(stream, streams)}")
    return list(streams) if stream is None else [stream]


def _chosen(parameter: str, given: list[str] | None, known: Collection[str]) -> list[str]:
    words = [word.strip() for value in given or () for word in value.split(",") if word.strip()]
    for word in words:
        if word not in known:
            raise HTTPException(422, f"{quoted(word)} is no {parameter}. {suggest(word, known)}")
    return words
