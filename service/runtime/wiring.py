"""Builds and starts all the parts of a service, and shuts them down in the reverse order."""

import hashlib
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from fastapi import FastAPI

from routing.router import REPLAN_SECONDS, Router
from service.audit.lane_sample import lanes_on_latest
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
from service.http.exports import ExportRoutes
from service.http.labels import LabelRoutes
from service.http.normal import NormalRoutes
from service.http.sensors import SensorRoutes
from service.intake.owner import IntakeParts
from service.intake.schemas import Schemas
from service.jobs.records import Destination
from service.learning.learner import Learner
from service.remote.listener import Listener
from service.runtime import upkeep
from service.runtime.kafka import KafkaParts, on_kafka
from service.settings.labels import LiveLabels
from service.settings.live import LiveConfig
from service.settings.routing import policy_of, profiles_of
from service.sinks.databases import Databases
from service.sinks.delivery import Delivery
from service.sinks.late_messages import LateMessages
from service.sinks.recent_rows import RecentRows
from service.sinks.results import reply_with_messages
from service.sources.inputs import Inputs
from service.sources.letters import DeadLetters
from service.sources.ownership import TopicParts
from service.sources.requests import RequestSource
from service.sources.stored_letters import StoredLetters
from service.sources.topic import TopicSource
from service.sources.topic_letters import TopicLetters
from service.storage.database import Database, claimed
from service.storage.results import ResultStore
from service.storage.retained import Retained
from service.storage.unwatched import Unwatched
from service.threads import every, in_background
from service.upgrade.data_folder import is_outdated, upgrade_data_folder
from service.watchers.following import Followed, Following
from service.watchers.gauges import Gauges
from service.watchers.metrics import Metrics
from service.watchers.reaching_back import OnsetWatcher
from service.watchers.redos import Redos
from service.watchers.status import ServiceStatus
from service.watchers.timings import Timings
from service.watchers.waiters import Waiters
from service.workers.crew import Crew
from service.workers.link import WorkerSpec
from service.workers.pool import WorkerPool

_TIDY_SECONDS = 0.5
_WATCH_SECONDS = 1


@contextmanager
def running(config: LiveConfig, workers: int, data: Path, bootstrap: str | None) -> Iterator[FastAPI]:
    """Run a service for the duration of the `with` block, and yield its FastAPI app once the workers are ready.

    `workers` is the number of local worker processes, and `data` is the data folder. With `bootstrap`, the address of a
    Kafka cluster, the service also cleans the streams' input topics.
    """
    labels = LiveLabels(config)
    events = Events()
    dispatcher = Dispatcher(
        Router(policy_of(config.workspace, config.settings), profiles_of(config.workspace, config.settings))
    )
    events.completed.subscribe(dispatcher.note_completion)
    origin = hashlib.sha256(f"{socket.gethostname()}:{data.resolve()}".encode()).hexdigest()[:12]

    with ExitStack() as stack:
        # The data folder and the cluster.
        store = ResultStore(stack.enter_context(claimed(data)))
        kafka = None
        if bootstrap:
            kafka = stack.enter_context(on_kafka(bootstrap, config, store, origin, has_workers=workers > 0))
        if is_outdated(store.database):
            upgrade_data_folder(store, config, labels)
        stores = [store, kafka.store] if kafka else [store]
        for one in stores:
            one.forget_unfinished()

        # The path of a batch.
        databases = Databases(config, stores)
        recent_rows = RecentRows(config)
        delivery = Delivery()
        delivery.sinks += recent_rows, lambda finished: events.completed.publish(finished.reply.done)
        crew = Crew(config, delivery, partial(reply_with_messages, kafka.cluster) if kafka else None)
        workspace = str(config.path.absolute())
        specs = [WorkerSpec(f"worker-{number + 1}", workspace, config.lane, bootstrap) for number in range(workers)]
        pool = WorkerPool(specs, lambda: config.workspace.text, crew.hear)
        crew.kinds.append(pool)
        schemas = stack.enter_context(closing(Schemas(config, events)))
        parts = IntakeParts(config, labels, schemas, dispatcher, crew, events, origin)
        inputs = Inputs(parts, store)
        planning = Planning(dispatcher, kafka.servers.demands if kafka else list)
        listener = _add_kafka(kafka, parts, delivery, inputs, planning, store, databases) if kafka else None
        delivery.sinks.append(databases)

        # The watchers. They subscribe before the first job can finish.
        status = ServiceStatus(config, inputs, dispatcher, planning, pool, listener, Timings(events), databases)
        fleet_store = FleetStore(stack.enter_context(closing(Database(data, FLEET))))
        fleet = stack.enter_context(closing(Fleet(config, labels, schemas, fleet_store, is_on_kafka=kafka is not None)))
        metrics = Metrics(config, Gauges(status, schemas, fleet), events)
        keeper = Keeper(status, schemas, stack.enter_context(closing(Database(data, DASHBOARD))), metrics, events)
        retained = list(map(Retained, stores))
        redos = Redos(parts, retained, metrics, databases.is_behind)
        learner = Learner(config, data, retained, redos.is_recleaning)
        metrics.follow_learning(learner.is_busy, learner.stale_columns)
        logs = [Followed(Unwatched(one.database), (OnsetWatcher(config, one.database), learner.note)) for one in stores]
        following = Following(logs, fleet, keeper)

        letters: DeadLetters = StoredLetters(store, inputs, config)
        if kafka:
            letters = TopicLetters(kafka.cluster.broker, kafka.cluster.names)
        source = RequestSource(parts, inputs)
        waiters = Waiters(events)
        batch_routes = BatchRoutes(config, source, store, recent_rows, letters, waiters, events, following.catch_up)

        def watch_workers() -> None:
            crew.send_lost_jobs_again()
            delivery.store()
            upkeep.note_backlogs(crew, kafka, dispatcher)

        def plan() -> None:
            upkeep.take_up_changes(config, kafka, planning)
            databases.start_new()
            inputs.start_new()
            planning.replan()

        def watch_results() -> None:
            following.tick()
            fleet.tick({*status.held_up_streams(), *following.held_up_streams()})
            keeper.tick()

        # The threads. Each stops before those above it.
        if kafka and listener:
            late_messages = LateMessages(kafka.cluster, delivery.store)
            delivery.publish_first = late_messages.add
            stack.enter_context(in_background("late messages", late_messages.run))
            stack.enter_context(in_background("share the fleet", FleetSharing(fleet, kafka.cluster, origin).run))
        stack.enter_context(closing(databases)).start_new()
        stack.callback(following.catch_up)
        stack.enter_context(every(_WATCH_SECONDS, "watch the results", watch_results, is_due_at_the_end=True))
        stack.callback(pool.stop)
        upkeep.warm_up(config.workspace)
        pool.start()
        if listener:
            stack.enter_context(in_background("other machines", listener.run))
        watch_workers()
        planning.replan()
        stack.enter_context(every(REPLAN_SECONDS, "watch the workers", watch_workers))
        stack.callback(upkeep.drain, config, crew)
        stack.enter_context(in_background("redos", redos.run))
        stack.enter_context(closing(inputs)).start()
        stack.enter_context(every(REPLAN_SECONDS, "plan", plan))
        tidy = partial(upkeep.tidy, config, store, kafka, databases)
        stack.enter_context(every(_TIDY_SECONDS, "tidy the data folder", tidy))
        stack.enter_context(every(_TIDY_SECONDS, "follow the schema versions", schemas.refresh))
        stack.enter_context(every(_TIDY_SECONDS, "learn", stack.enter_context(closing(learner)).tick))

        compare_lanes = partial(lanes_on_latest, config, labels, retained)
        dashboard = Dashboard(status, schemas, learner, fleet, keeper, letters, labels, compare_lanes)
        watched_routes = dashboard.routes()
        SensorRoutes(config, fleet).add_to(watched_routes)
        ExportRoutes(config, labels, fleet, keeper.archive).add_to(watched_routes)
        NormalRoutes(config, fleet).add_to(watched_routes)
        LabelRoutes(config, labels, fleet, retained).add_to(watched_routes)
        yield make_app(status, metrics, batch_routes, watched_routes, following.catch_up)


def _add_kafka(
    kafka: KafkaParts,
    parts: IntakeParts,
    delivery: Delivery,
    inputs: Inputs,
    planning: Planning,
    store: ResultStore,
    databases: Databases,
) -> Listener:
    """Connect a service's Kafka parts, and return the listener for other machines' messages, not yet started.

    This makes the remote workers available for jobs, has HTTP results shared with the other `serve` processes, and has
    each stream's input topic read.
    """
    parts.crew.kinds.append(kafka.workers)
    delivery.sinks.append(kafka.servers.share)
    listener = Listener(
        kafka.cluster, kafka.producer, parts.origin, kafka.workers, kafka.servers, planning.own_demand, parts.crew.hear
    )
    stores = {Destination.STORE: store, Destination.TOPIC: kafka.store}
    topic_parts = TopicParts(kafka.cluster, kafka.producer, stores, databases.is_behind, listener.note_company)
    inputs.openers.append(partial(TopicSource, parts, topic_parts))
    return listener
