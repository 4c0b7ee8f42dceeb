"""The dashboard's page, and the JSON that it reads. That JSON is for the page alone, and may change."""

import time
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import FileResponse

from service.control.dispatch import WorkerLoad
from service.dashboard.outlook import Outlook, what_if
from service.dashboard.recent import Recent
from service.dashboard.timeline import TimelineRecorder
from service.events import Events, Sequenced
from service.intake.schemas import Schemas
from service.jobs.outcomes import DeadLetter
from service.watchers.status import ServiceStatus

_STATIC = Path(__file__).with_name("static")
_BUSY_SECONDS = 5
# Nothing is loaded from elsewhere and no inline script runs, whatever text gets into the page.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"


class Dashboard:
    """It follows the events of batches, and answers the page's requests."""

    def __init__(self, status: ServiceStatus, schemas: Schemas, events: Events) -> None:
        self.timeline = TimelineRecorder(status.dispatcher, status.planning)
        self._status = status
        self._schemas = schemas
        self._recent = Recent()
        self._outlook = Outlook()
        self._files = {file.name: file for file in (*_STATIC.iterdir(), _plotly_script())}
        events.sequenced.subscribe(self._note_sequenced)
        events.set_aside.subscribe(self._note_set_aside)
        events.completed.subscribe(self.timeline.note_completion)
        events.completed.subscribe(self._recent.note_completion)

    def routes(self) -> APIRouter:
        """Its routes."""
        router = APIRouter(include_in_schema=False)
        router.add_api_route("/", self._page)
        router.add_api_route("/static/{name}", self._static)
        router.add_api_route("/dashboard/state", self._state)
        router.add_api_route("/dashboard/data", self._data)
        router.add_api_route("/dashboard/what-if", self._what_if)
        return router

    def _note_sequenced(self, event: Sequenced) -> None:
        if event.job.readings:
            self._recent.note_batch(event.job.ticket, event.stream.schema, event.job.readings)

    def _note_set_aside(self, letter: DeadLetter) -> None:
        self._recent.note_dead_letter(letter.stream, letter.source, letter.reason)

    async def _page(self) -> Response:
        return FileResponse(_STATIC / "index.html", headers={"Content-Security-Policy": _POLICY})

    async def _static(self, name: str) -> Response:
        if name not in self._files:
            raise HTTPException(404)
        caching = "max-age=86400" if "plotly" in name else "no-cache"
        return FileResponse(self._files[name], headers={"Cache-Control": caching})

    def _state(self, since: float = 0) -> Response:
        estimates = self._status.planning.estimates
        plan = self._status.planning.plan
        problems = [
            self._status.problem(),
            self._status.config.refusal,
            *self._schemas.problems(),
            plan and plan.figures.get("reason"),
        ]
        return _json(
            {
                "problems": [problem for problem in problems if problem],
                "scenario": estimates.to_json(),
                "plan": plan and plan.figures,
                "pinned": bool(plan and "servers" in plan.scenario),
                "outlook": self._outlook.of(estimates),
                "points": self.timeline.since(since),
                "workers": _workers(self._status),
                "schemas": self._schemas.summary(),
                "dead_letters": self._recent.dead_letters(),
            }
        )

    async def _data(self, stream: str = "", key: str | None = None, column: str | None = None) -> Response:
        streams = self._status.config.workspace.streams
        name = stream if stream in streams else next(iter(streams))
        view = self._recent.view(name, streams[name].schema, key, column)
        return _json({"streams": list(streams), "stream": name} | view)

    def _what_if(
        self,
        beta: Annotated[float, Query(ge=0, le=1e9)],
        rate: Annotated[float, Query(ge=0, le=1e9)],
        workers: Annotated[int, Query(ge=1, le=10_000)],
    ) -> Response:
        return _json(what_if(self._status.planning.estimates, beta, rate, workers))


def _plotly_script() -> Path:
    plotly = find_spec("plotly")
    assert plotly and plotly.origin
    return Path(plotly.origin).parent / "package_data/plotly.min.js"


def _workers(status: ServiceStatus) -> list[dict[str, Any]]:
    """A row for each worker. A stalled one has left the router, but is still ours."""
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
