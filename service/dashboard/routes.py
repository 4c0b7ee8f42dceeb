"""The dashboard's page, and the JSON that it reads. That JSON is for the page alone, and may change."""

import time
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import FileResponse

from service.dashboard.outlook import Outlook, what_if
from service.parts import Service

_STATIC = Path(__file__).with_name("static")
_BUSY_SECONDS = 5
# Nothing is loaded from elsewhere and no inline script runs, whatever text gets into the page.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"


def dashboard_routes(service: Service) -> APIRouter:
    """The routes."""
    routes, outlook = APIRouter(include_in_schema=False), Outlook()
    plotly = find_spec("plotly")
    assert plotly and plotly.origin
    files = {
        file.name: file for file in (*_STATIC.iterdir(), Path(plotly.origin).parent / "package_data/plotly.min.js")
    }

    @routes.get("/")
    async def page() -> Response:
        return FileResponse(_STATIC / "index.html", headers={"Content-Security-Policy": _POLICY})

    @routes.get("/static/{name}")
    async def static(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return FileResponse(files[name], headers={"Cache-Control": "max-age=86400" if "plotly" in name else "no-cache"})

    @routes.get("/dashboard/state")
    def state(since: float = 0) -> Response:
        estimates, ruling = service.control.estimates, service.control.ruling
        problems = [
            service.problem(),
            service.config.refusal,
            *service.schemas.problems(),
            ruling and ruling.plan.get("reason"),
        ]
        return _json(
            {
                "problems": [problem for problem in problems if problem],
                "scenario": estimates.to_json(),
                "plan": ruling and ruling.plan,
                "pinned": bool(ruling and "servers" in ruling.scenario),
                "outlook": outlook.of(estimates),
                "points": service.timeline.since(since),
                "workers": _workers(service),
                "schemas": service.schemas.summary(),
                "dead_letters": service.recent.dead_letters(),
            }
        )

    @routes.get("/dashboard/data")
    async def data(stream: str | None = None, key: str | None = None, column: str | None = None) -> Response:
        streams = service.config.workspace.streams
        name = stream if stream in streams else next(iter(streams))
        assert name is not None
        return _json(
            {"streams": list(streams), "stream": name} | service.recent.view(name, streams[name].schema, key, column)
        )

    @routes.get("/dashboard/what-if")
    def suppose(
        beta: Annotated[float, Query(ge=0, le=1e9)],
        rate: Annotated[float, Query(ge=0, le=1e9)],
        workers: Annotated[int, Query(ge=1, le=10_000)],
    ) -> Response:
        return _json(what_if(service.control.estimates, beta, rate, workers))

    return routes


def _workers(service: Service) -> list[dict[str, Any]]:
    timings, ruling = service.control.timings(time.time() - _BUSY_SECONDS), service.control.ruling
    limit, rows = service.config.settings.service.max_queue_seconds, []
    for name, (jobs, seconds) in service.control.queues().items():
        busy = min(sum(timing.service for timing in timings if timing.worker == name) / _BUSY_SECONDS, 1.0)
        state = "full" if seconds >= limit else "working" if jobs or busy else "idle"
        rows.append(
            {
                "name": name,
                "lane": ruling and ruling.assignment.lanes.get(name),
                "p": {stream: p.get(name, 0) for stream, p in ruling.assignment.shares.items()} if ruling else {},
                "busy": busy,
                "queued": jobs,
                "state": "restarting" if service.pool.is_down(name) else state,
            }
        )
    return rows


def _json(content: object) -> Response:
    return Response(orjson.dumps(content), media_type="application/json")
