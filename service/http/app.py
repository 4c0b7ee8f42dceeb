"""Builds the FastAPI application, and defines the routes that report the service's status."""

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
    """Return the FastAPI application of a running service, with its routes, access control and error handlers.

    `watched` holds the routes that show what is derived from the log of results, such as the sensors' states.
    `catch_up` brings that information up to date, and is called before each request to those routes or to `/metrics`.
    """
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
        """Return the routing in force, the estimates behind it, and the figures that were really measured.

        The router decides which worker, and so which lane, cleans each batch. `scenario` holds its estimates of the
        load and of each lane's speed and quality, in the form that `cleanlane plan` reads. `plan` holds the figures
        that the queueing model predicts, and `observed` holds those measured over the last `seconds`. Each worker is
        listed with its lane, its share `p` of each stream's batches, and its number of queued jobs.
        """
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
        """Return the timestamps of the jobs of the last `seconds`, which `cleanlane validate` replays.

        The service holds the timestamps of its last 20,000 jobs.
        """
        return Response(orjson.dumps(status.timings.since(time.time() - seconds)), media_type="application/json")

    @app.get("/metrics", tags=["status"], response_class=Response)
    def get_metrics() -> Response:
        """Return the service's metrics in the Prometheus text format."""
        catch_up()
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz", tags=["status"])
    async def get_health() -> dict[str, str]:
        """Report that the process is alive, for a liveness check."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["status"])
    async def get_readiness() -> dict[str, str]:
        """Report whether batches can be cleaned now: 200 if they can, and 503 with the reason if they cannot."""
        if reason := status.problem():
            raise UnavailableError(reason)
        return {"status": "ready"}

    if read_token():
        ask_for_the_token(app)
    return app
