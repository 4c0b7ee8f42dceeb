"""Putting a service together, and taking it apart in the reverse order."""

import hashlib
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from fastapi import FastAPI

from routing.router import REPLAN_SECONDS, Router
from service.control.dispatch import Dispatcher
from service.control.planning import Planning
from service.dashboard.keeper import Keeper
from service.dashboard.routes import Dashboard
from service.dashboard.storage import DASHBOARD
from service.events import Events
from service.fleet.fleet import Fleet
from service.fleet.sharing import FleetSharing
from service.fleet.store import FLEET, FleetStore
from service.http.app import make_app
from service.http.batches import BatchRoutes
from service.http.labels import LabelRoutes
from service.http.sensors import SensorRoutes
from service.intake.entry import Intake
from service.intake.schemas import Schemas
from service.intake.stream import IntakeParts
from service.runtime import upkeep
from service.runtime.transports import Transport, process_name, through_kafka, through_sqlite
from service.settings.labels import LiveLabels
from service.settings.live import LiveConfig
from service.settings.routing import policy_of, profiles_of
from service.sources import SourceParts
from service.sources.letters import DeadLetters
from service.sources.registry import Sources
from service.sources.requests import RequestSource
from service.sources.stored_letters import StoredLetters
from service.sources.topic_letters import TopicLetters
from service.storage.database import TOPIC_RESULTS, Database, claimed
from service.storage.results import ResultStore
from service.storage.retained import Retained
from service.threads import every, in_background
from service.watchers.gauges import Gauges
from service.watchers.metrics import Metrics
from service.watchers.revisions import Revisions
from service.watchers.second_passes import SecondPasses
from service.watchers.status import ServiceStatus
from service.watchers.timings import Timings
from service.watchers.topic_results import TopicResults
from service.watchers.waiters import Waiters
from service.workers.work import warm_up

_TIDY_SECONDS = 0.5
_TRIM_SECONDS = 5


@contextmanager
def running(config: LiveConfig, workers: int, data: Path, bootstrap: str | None) -> Iterator[FastAPI]:
    """The application of a service whose workers are ready: embedded, or on the Kafka cluster at `bootstrap`."""
    labels = LiveLabels(config)
    events = Events()
    router = Router(policy_of(config.workspace, config.settings), profiles_of(config.workspace, config.settings))
    dispatcher = Dispatcher(router)
    events.completed.subscribe(dispatcher.note_completion)
    events.sampled.subscribe(dispatcher.note_completion)
    origin = hashlib.sha256(f"{socket.gethostname()}:{data.resolve()}".encode()).hexdigest()[:12]

    with ExitStack() as stack:
        store = ResultStore(stack.enter_context(claimed(data)))
        if bootstrap is None:
            transport = stack.enter_context(through_sqlite(config, store, events, workers))
        else:
            transport = stack.enter_context(through_kafka(config, store, events, workers, bootstrap))
        planning = Planning(dispatcher, process_name(), transport.peers)
        schemas = stack.enter_context(closing(Schemas(config, events)))
        intake_parts = IntakeParts(config, labels, schemas, dispatcher, transport.queue, store, events, origin)
        intake = Intake(intake_parts)
        source_parts = SourceParts(config, intake, dispatcher, schemas, events, origin, transport.kafka)
        sources = Sources(source_parts)

        # The watchers subscribe before the first job can finish.
        status = ServiceStatus(config, intake, dispatcher, planning, transport.pool, sources, Timings(events))
        fleet_store = FleetStore(stack.enter_context(closing(Database(data, FLEET))))
        fleet = stack.enter_context(closing(Fleet(config, fleet_store, events, is_on_kafka=bootstrap is not None)))
        metrics = Metrics(config, origin, Gauges(status, schemas, fleet), events)
        retained = [Retained(store)]
        if transport.kafka:  # before the next two, which must find a result stored when they hear of it
            published = ResultStore(stack.enter_context(closing(Database(data, TOPIC_RESULTS))))
            stack.enter_context(
                every(_TIDY_SECONDS, "tidy the topics' results", TopicResults(config, published, events).tidy)
            )
            if config.settings.kafka.delivery != "exactly_once":  # which forbids publishing a message again
                retained.append(Retained(published))
        second_passes = SecondPasses(config, dispatcher, transport.queue, metrics, events)
        revisions = Revisions(intake_parts, retained, second_passes.may_redo, has_peers=bootstrap is not None)
        keeper = Keeper(status, stack.enter_context(closing(Database(data, DASHBOARD))), metrics, events)
        letters = _dead_letters(config, transport, store, intake)
        dashboard = Dashboard(status, schemas, fleet, keeper, letters, labels)
        batch_routes = BatchRoutes(config, RequestSource(source_parts), store, letters, Waiters(events), events)

        if transport.completions:
            stack.enter_context(in_background("completions", transport.completions.run))
        if transport.kafka:
            sharing = FleetSharing(fleet, transport.kafka.cluster, origin)
            stack.enter_context(in_background("share the fleet", sharing.run))
        stack.callback(transport.pool.stop)
        warm_up(config.workspace, cleans=False)
        upkeep.warm_up_health(config.workspace)
        transport.pool.start()
        upkeep.wait_for_workers(transport)
        watch_queue = partial(upkeep.watch_queue, transport, dispatcher)
        watch_queue()
        planning.replan()

        stack.enter_context(every(1, "keep the dashboard's history", keeper.tick, is_due_at_the_end=True))
        stack.callback(upkeep.drain, config, transport)
        stack.enter_context(in_background("second passes", second_passes.run))
        stack.enter_context(in_background("revisions", revisions.run))
        intake.start()
        stack.enter_context(closing(intake))
        stack.enter_context(closing(sources))
        sources.start_new()

        def plan() -> None:
            upkeep.take_up_changes(config, transport, planning)
            sources.start_new()
            planning.replan()

        stack.enter_context(every(REPLAN_SECONDS, "watch the queue", watch_queue))
        stack.enter_context(every(REPLAN_SECONDS, "plan", plan))
        stack.enter_context(
            every(_TIDY_SECONDS, "tidy the data folder", partial(upkeep.tidy_data_folder, config, store))
        )
        stack.enter_context(every(_TIDY_SECONDS, "follow the schema versions", schemas.refresh))
        stack.enter_context(every(_TRIM_SECONDS, "trim the queue", transport.queue.tidy))
        stack.enter_context(every(1, "follow the sensors", lambda: fleet.tick(status.held_up_streams())))
        label_routes = LabelRoutes(config, labels, fleet)
        yield make_app(status, metrics, batch_routes, SensorRoutes(config, fleet), label_routes, dashboard.routes())


def _dead_letters(config: LiveConfig, transport: Transport, store: ResultStore, intake: Intake) -> DeadLetters:
    if transport.kafka:
        return TopicLetters(transport.kafka.cluster.broker, transport.kafka.cluster.names)
    return StoredLetters(store, intake, config)
