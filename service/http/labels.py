"""Defines the HTTP routes that list, add and remove users' verdicts, which are the rows of `labels.csv`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from cleanlane.errors import InputError, quoted
from cleanlane.io.formats import Format, read_body
from cleanlane.labels.file import rows_of
from cleanlane.labels.rows import FIELDS, unknown_sensors
from cleanlane.workspace.labels import add_rows, entries_by_stream, remove_row, stored_rows
from service.fleet.fleet import Fleet
from service.http import openapi
from service.settings.labels import LiveLabels
from service.settings.live import LiveConfig
from service.sources.bodies import Bodies, declared_format
from service.storage.retained import Retained
from service.watchers.relabelling import beyond_reach

NewSensor = Annotated[bool, Query(description="Take a verdict on a sensor that has not reported yet.")]

_MOST_ROWS = 10_000  # the most verdicts in one request


@dataclass(frozen=True)
class LabelRoutes:
    """The HTTP handlers that list, add and remove verdicts, which are users' statements about a sensor and a period.

    The handlers' docstrings appear in the OpenAPI document.
    """

    config: LiveConfig
    labels: LiveLabels
    fleet: Fleet
    stores: Sequence[Retained]
    bodies: Bodies = field(default_factory=Bodies)

    def add_to(self, router: APIRouter) -> None:
        """Add the `/v1/labels` routes, which list, add and remove verdicts, to a router."""
        router.add_api_route("/v1/labels", self.list_labels, tags=["labels"])
        router.add_api_route(
            "/v1/labels",
            self.add_labels,
            methods=["POST"],
            status_code=201,
            tags=["labels"],
            openapi_extra=openapi.labels_request(FIELDS),
        )
        router.add_api_route("/v1/labels/{id}", self.remove_label, methods=["DELETE"], status_code=204, tags=["labels"])

    def list_labels(self, stream: str | None = None, key: str | None = None) -> list[dict[str, str]]:
        """List the verdicts in force, which are users' statements about a sensor and a period, such as `sound`.

        With a `key`, the list has only the verdicts on that sensor and those that apply to every sensor.
        """
        return [
            row.described(name)
            for name, entries in self.labels.entries().items()
            for row, label in entries
            if stream in (None, name) and label.is_about(key, None)
        ]

    async def add_labels(self, request: Request, new_sensor: NewSensor = False) -> list[dict[str, str]]:
        """Add one or more verdicts (a user's statements about a sensor and a period), and return them as stored.

        If any verdict is invalid, none is added. The verdicts apply from the next batch on. Earlier batches that they
        cover are cleaned again, if the service still keeps their results. If a stream's earliest new verdict begins
        before the oldest result that is kept, that verdict comes back with a `warning`.
        """
        format = declared_format(request)
        async with self.bodies.receiving(request, self.config.settings.limits) as body:
            return await run_in_threadpool(self._add, body, format, allows_new_sensors=new_sensor)

    def remove_label(self, id: str) -> Response:
        """Remove the verdict (a user's statement about a sensor and a period) that has this id.

        The batches that the verdict had affected are cleaned again without it, if the service still keeps their
        results.
        """
        workspace = self.config.workspace
        for number, row in enumerate(stored_rows(workspace.path), start=1):
            if row.described(workspace.usual_stream)["id"] == id:
                remove_row(workspace.path, number, row)
                return Response(status_code=204)
        raise HTTPException(404, f"there is no verdict {quoted(id)}. /v1/labels lists them.")

    def _add(self, body: bytes, format: Format | None, *, allows_new_sensors: bool) -> list[dict[str, str]]:
        workspace = self.config.workspace
        table = read_body(body, format, FIELDS, self.config.settings.limits)
        if not 0 < len(table) <= _MOST_ROWS:
            raise InputError(f"the request has {len(table):,} verdicts. Send from 1 to {_MOST_ROWS:,}.")
        rows = rows_of(table, "the request", workspace.usual_stream)
        warnings = {}
        for name, entries in entries_by_stream(workspace, rows).items():
            if warning := beyond_reach((label for _, label in entries), name, self.stores):
                earliest = min(entries, key=lambda entry: entry.label.start)
                warnings[earliest.row] = {"warning": warning}
            known = workspace.streams[name].sensors | self.fleet.keys(name) if entries else set()
            if not allows_new_sensors and (unknown := unknown_sensors(entries, known)):
                raise InputError(f"{unknown[0]} For a sensor that is still to come, add ?new_sensor=true.")
        add_rows(workspace, rows)
        return [row.described(row.stream) | warnings.get(row, {}) for row in rows]
