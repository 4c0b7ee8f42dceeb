"""The application, with the routes that tell how the service is doing."""

import time
from importlib.metadata import version
from typing import Annotated

import orjson
from fastapi import FastAPI, Query, Response
from prometheus_client import CONTENT_TYPE_LATEST

from routing.scenario import Scenario
from service.dashboard.routes import dashboard_routes
from service.errors import UnavailableError
from service.http.access import Guard
from service.http.batches import add_batch_routes
from service.http.problems import answer_errors_with_problems
from service.parts import Service
from service.settings import read_token
from simulation.trace import observed

Window = Annotated[float, Query(gt=0, description="How many seconds to look back.")]


def make_app(service: Service) -> FastAPI:
    """The HTTP API of a running service."""
    app = FastAPI(
        title="cleanlane", version=version("cleanlane"), summary="Cleans batches of sensor readings.", redoc_url=None
    )
    answer_errors_with_problems(app)
    app.add_middleware(Guard, read_token(), lambda: service.config.settings.service.allowed_hosts)
    add_batch_routes(app.router, service)
    app.include_router(dashboard_routes(service))

    @app.get("/v1/routing", tags=["status"])
    def get_routing(seconds: Window = 30) -> Response:
        """The current estimates as a scenario, the plan in force, and the same figures as measured."""
        if (ruling := service.control.ruling) is None:
            raise UnavailableError("there is no plan yet, as no worker has joined. Start one with: cleanlane worker")
        measured = observed(service.control.timings(time.time() - seconds), Scenario.model_validate(ruling.scenario))
        lanes, shares = ruling.assignment.lanes, ruling.assignment.shares
        workers = [
            {"name": name, "lane": lanes.get(name), "p": {s: p.get(name, 0) for s, p in shares.items()}, "queued": jobs}
            for name, (jobs, _) in service.control.queues().items()
        ]
        view = {"scenario": ruling.scenario, "plan": ruling.plan, "observed": measured, "workers": workers}
        return Response(orjson.dumps(view), media_type="application/json")

    @app.get("/v1/timings", tags=["status"])
    def get_timings(seconds: Window = 60) -> Response:
        """The timestamps of recent jobs, which `cleanlane validate` replays. The last 20,000 are held."""
        return Response(orjson.dumps(service.control.timings(time.time() - seconds)), media_type="application/json")

    @app.get("/metrics", tags=["status"], response_class=Response)
    def get_metrics() -> Response:
        """Prometheus metrics."""
        return Response(service.metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz", tags=["status"])
    async def get_health() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["status"])
    async def get_readiness() -> dict[str, str]:
        """Batches can be cleaned now; 503 with the reason if not."""
        if reason := service.problem():
            raise UnavailableError(reason)
        return {"status": "ready"}

    return app
