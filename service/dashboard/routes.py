"""Serves the dashboard's page, and the JSON that the page reads.

That JSON is meant for the page alone, and may change.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import FileResponse

from cleanlane.schema.model import Schema
from service.control.dispatch import WorkerLoad
from service.dashboard import timeline
from service.dashboard.keeper import Keeper
from service.dashboard.outlook import Outlook
from service.dashboard.review import review_queue, unknown_in, verdict_on, verdicts_on
from service.dashboard.trace import columns_in, evidence_of, trace_of
from service.dashboard.whatif import Supposition, what_if
from service.fleet.fleet import Fleet
from service.fleet.listing import SensorFilter
from service.intake.schemas import Schemas
from service.learning.learner import Learner
from service.settings.labels import LiveLabels
from service.settings.secrets import read_token
from service.sources.letters import DeadLetters
from service.watchers.status import ServiceStatus

_STATIC = Path(__file__).with_name("static")
_BUSY_SECONDS = 5
_MOST_ENTRIES = 100  # on a page of the work list
_MOST_COLUMNS = 10
_DEAD_LETTERS = 50
# Nothing is loaded from elsewhere and no inline script runs, whatever text gets into the page.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"

Seconds = Annotated[float | None, Query(allow_inf_nan=False)]


def _libraries() -> dict[str, Path]:
    """Return the paths of the scripts and styles that come with installed Python packages, by file name.

    These files are Plotly and Swagger UI, which the dashboard serves itself.
    """
    files = []
    for package, *names in (
        ("plotly", "package_data/plotly.min.js"),
        ("fastapi_offline", "static/swagger-ui-bundle.js", "static/swagger-ui.css"),
    ):
        found = find_spec(package)
        assert found and found.origin
        files += [Path(found.origin).parent / name for name in names]
    return {file.name: file for file in files}


@dataclass(frozen=True)
class Dashboard:
    """Answers the HTTP requests for the dashboard's page, its static files and its JSON data."""

    status: ServiceStatus
    schemas: Schemas
    learner: Learner
    fleet: Fleet
    keeper: Keeper
    letters: DeadLetters
    labels: LiveLabels
    compare_lanes: Callable[[str], dict[str, Any]]  # compares fast with thorough on a named stream's latest batches
    outlook: Outlook = field(default_factory=Outlook)
    libraries: dict[str, Path] = field(default_factory=_libraries)

    def routes(self) -> APIRouter:
        """Return a router with all of the dashboard's routes, which are left out of the OpenAPI document."""
        router = APIRouter()
        add = partial(router.add_api_route, include_in_schema=False)
        add("/", self._page)
        add("/docs", self._api_page)
        add("/static/{name}", self._static)
        add("/dashboard/status", self._status)
        add("/dashboard/state", self._overview)
        add("/dashboard/sensor", self._sensor)
        add("/dashboard/work", self._work_list)
        add("/dashboard/evidence", self._evidence)
        add("/dashboard/lanes", self._lanes)
        add("/dashboard/review", self._review)
        add("/dashboard/dead", self._dead)
        add("/dashboard/what-if", self._what_if)
        return router

    async def _page(self) -> Response:
        return _html("index.html")

    async def _api_page(self) -> Response:
        return _html("api.html")

    async def _static(self, name: str) -> Response:
        if name in self.libraries:
            return FileResponse(self.libraries[name], headers={"Cache-Control": "max-age=86400"})
        if name not in [file.name for file in _STATIC.iterdir()]:
            raise HTTPException(404)
        return FileResponse(_STATIC / name, headers={"Cache-Control": "no-cache"})

    def _status(self) -> Response:
        """Return the JSON that every dashboard view shows: problems, progress, streams and sensor counts.

        The progress is that of any tuning, or cleaning again of stored results, that the service is doing by itself.
        """
        plan = self.status.planning.plan
        streams = self.status.config.workspace.streams
        unknown = [message for stream in streams.values() for message in unknown_in(self.fleet, self.labels, stream)]
        problems = [
            self.status.problem(),
            self.status.config.refusal,
            self.labels.refusal,
            *unknown,
            self.fleet.trouble,
            *self.schemas.problems(),
            *self.learner.problems(),
            plan and plan.figures.get("reason"),
        ]
        return _json(
            {
                "problems": [problem for problem in problems if problem],
                "learning": self.learner.progress(),
                "streams": list(streams),
                "sensors": self.fleet.sensors_by_worst_state(),
                "has_token": read_token() is not None,
            }
        )

    def _overview(self, span: int | None = None) -> Response:
        estimates = self.status.planning.without_probes
        plan = self.status.planning.plan
        streams = self.status.config.workspace.streams
        totals = self.keeper.totals
        pace = timeline.pace_of(totals)
        workers = _workers(self.status)
        now = time.time()
        return _json(
            {
                "time": now,
                "scenario": estimates.to_json(),
                "plan": plan and plan.figures,
                "pinned": bool(plan and "servers" in plan.scenario),
                "flag_only": [name for name, stream in streams.items() if _only_flags(stream.schema)],
                "outlook": self.outlook.of(estimates),
                "present": timeline.present(totals, pace, now),
                "history": timeline.history(totals, pace, now, span),
                "backlog": sum(worker["queued"] for worker in workers)
                + round(sum(self.status.dispatcher.lags().values())),
                "repairs": self.keeper.archive.most_repaired(_MOST_COLUMNS),
                "refusals": self.keeper.refusals.latest(),
                "workers": workers,
                "schemas": self.schemas.summary(),
            }
        )

    def _sensor(
        self, stream: str, key: str = "", column: str | None = None, start: Seconds = None, end: Seconds = None
    ) -> Response:
        """Return the JSON for one sensor's view: its columns' states, and one column's episodes, verdicts and chart.

        If no column is given, the column in the worst state is shown.
        """
        states = self.fleet.find(SensorFilter(stream=stream, key=key), 0, sys.maxsize).sensors
        segment = self.keeper.archive.of_sensor(stream, key)
        columns = list(dict.fromkeys([*(state.column for state in states), *(columns_in(segment) if segment else ())]))
        column = next(iter(columns), "") if column is None else column
        labels, schema = self.labels.of(stream), self.status.config.workspace.stream(stream).schema
        episodes = [
            episode._asdict()
            | {"verdict": verdict_on(self.fleet.as_doubt(stream, key, column, episode), labels, schema)}
            for episode in self.fleet.store.episodes(stream, key, column)
        ]
        return _json(
            {
                "states": states,
                "columns": sorted(columns),
                "column": column,
                "episodes": episodes,
                "verdicts": verdicts_on(self.labels, stream, key, column),
                "trace": trace_of(segment, column, start, end) if segment and column in columns else None,
            }
        )

    def _work_list(
        self,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
        limit: Annotated[int, Query(ge=1, le=_MOST_ENTRIES)] = 20,
    ) -> Response:
        return _json(self.fleet.work_list(offset, limit))

    def _evidence(self, stream: str, key: str = "", column: str | None = None, since: Seconds = None) -> Response:
        """Return the JSON for a small plot of one sensor's raw values around a fault that began at the time `since`.

        If no column is given, the sensor's first stored column is used. The JSON is null if no readings of the column
        are stored.
        """
        segment = self.keeper.archive.of_sensor(stream, key)
        columns = columns_in(segment) if segment else []
        column = next(iter(columns), "") if column is None else column
        return _json(
            evidence_of(segment, column, since) | {"column": column} if segment and column in columns else None
        )

    def _lanes(self, stream: str) -> Response:
        return _json(self.compare_lanes(stream))

    def _review(self) -> Response:
        return _json(review_queue(self.fleet, self.labels, self.status.config.workspace.streams))

    def _dead(self) -> Response:
        letters = self.letters.letters()
        return _json({"count": len(letters), "latest": letters[::-1][:_DEAD_LETTERS]})

    def _what_if(
        self,
        beta: Annotated[float, Query(ge=0, le=1e12)],
        rate: Annotated[float, Query(ge=0, le=1e9)],
        workers: Annotated[int, Query(ge=1, le=1024)],
        within: Annotated[float | None, Query(gt=0, le=1e6)] = None,
    ) -> Response:
        with self.status.dispatcher.router() as router:
            policy = router.policy
        present, local = self.status.planning.without_probes, len(self.status.pool.names)
        return _json(what_if(present, policy, self.status.config, Supposition(rate, workers, beta, within), local))


def _only_flags(schema: Schema) -> bool:
    return not any(map(schema.repairs, schema.cleanable))


def _workers(status: ServiceStatus) -> list[dict[str, Any]]:
    """Return a row of the dashboard's worker table for each worker: its lane, share of each stream, load and state.

    A stalled local worker has been taken out of the router, but is still listed.
    """
    timings = status.timings.since(time.time() - _BUSY_SECONDS)
    plan = status.planning.plan
    loads = dict.fromkeys(status.pool.names, WorkerLoad(0, 0.0)) | status.dispatcher.loads()
    rows = []
    for name, load in loads.items():
        busy = min(sum(timing.service for timing in timings if timing.worker == name) / _BUSY_SECONDS, 1.0)
        if not status.pool.is_running(name):
            state = status.pool.state(name).value
        elif load.seconds >= status.config.settings.service.max_queue_seconds:
            state = "full"
        else:
            state = "working" if load.jobs or busy else "idle"
        rows.append(
            {
                "name": name,
                "lane": plan and plan.assignment.lanes.get(name),
                "p": {stream: p.get(name, 0) for stream, p in plan.assignment.shares.items()} if plan else {},
                "busy": busy,
                "queued": load.jobs,
                "state": state,
            }
        )
    return rows


def _json(content: object) -> Response:
    return Response(orjson.dumps(content), media_type="application/json")


def _html(name: str) -> Response:
    return FileResponse(_STATIC / name, headers={"Content-Security-Policy": _POLICY, "Cache-Control": "no-store"})
