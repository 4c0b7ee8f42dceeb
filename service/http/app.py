"""The application, with the routes that tell how the service is doing."""

import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import orjson
from fastapi import APIRouter, Depends, FastAPI, Query, Response
from prometheus_client import CONTENT_TYPE_LATEST

from routing.scenario import Scenario
from service.errors import UnavailableError
from service.http.access import Guard
from service.http.batches import BatchRoutes
from service.http.openapi import ask_for_the_token
from service.http.problems import answer_errors_with_problems
from service.settings.secrets import read_token
from service.watchers.metrics import Metrics
from service.watchers.status import ServiceStatus
from simulation.trace import observed

Window = Annotated[float, Query(gt=0, description="How many seconds to look back.")]


def make_app(
    status: ServiceStatus, metrics: Metrics, batches: BatchRoutes, watched: APIRouter, catch_up: Callable[[], None]
) -> FastAPI:
    """Return the HTTP API of a running service. The `watched` routes show the watchers' work, and `catch_up` first."""
    app = FastAPI(
        title="cleanlane",
        version=version("cleanlane"),
        summary="Cleans batches of sensor readings.",
        redoc_url=None,
        docs_url=None,
    )
    answer_errors_with_problems(app)
    app.add_middleware(Guard, read_token(), lambda: status.config.settings.service.allowed_hosts, batches.events)
    batches.add_to(app.router)
    app.include_router(watched, dependencies=[Depends(catch_up)])

    @app.get("/v1/routing", tags=["status"])
    def get_routing(seconds: Window = 30) -> Response:
        """The current estimates as a scenario, the plan in force, and the same figures as measured."""
        plan = status.planning.plan
        if plan is None:
            raise UnavailableError("there is no plan yet, as no worker has joined. Start one with: cleanlane worker")
        measured = observed(status.timings.since(time.time() - seconds), Scenario.model_validate(plan.scenario))
        workers = [
            {
                "name": name,
                "lane": plan.assignment.lanes.get(name),
                "p": {stream: shares.get(name, 0) for stream, shares in plan.assignment.shares.items()},
                "queued": load.jobs,
                "delay": status.dispatcher.delay(name),
            }
            for name, load in status.dispatcher.loads().items()
        ]
        view: dict[str, object] = {
            "scenario": plan.scenario,
            "plan": plan.figures,
            "observed": measured,
            "workers": workers,
        }
        view["changeover"] = status.dispatcher.changeover()
        view["processor_seconds"] = time.process_time()
        return Response(orjson.dumps(view), media_type="application/json")

    @app.get("/v1/timings", tags=["status"])
    def get_timings(seconds: Window = 60) -> Response:
        """The timestamps of recent jobs, which `cleanlane validate` replays. The last 20,000 are held."""
        return Response(orjson.dumps(status.timings.since(time.time() - seconds)), media_type="application/json")

    @app.get("/metrics", tags=["status"], response_class=Response)
    def get_metrics() -> Response:
        """Prometheus metrics."""
        catch_up()
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz", tags=["status"])
    async def get_health() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["status"])
    async def get_readiness() -> dict[str, str]:
        """Batches can be cleaned now; 503 with the reason if not."""
        if reason := status.problem():
            raise UnavailableError(reason)
        return {"status": "ready"}

    if read_token():
        ask_for_the_token(app)
    return app
