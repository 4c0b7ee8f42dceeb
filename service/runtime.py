"""Putting a service together, keeping it up to date, and taking it apart in the reverse order."""

import hashlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from cleanlane.health.monitor import load_machine_code
from cleanlane.workspace.folder import Workspace
from routing.router import REPLAN_SECONDS, Router
from service import wire
from service.config import LiveConfig
from service.control import Control, Peers
from service.dashboard.recent import Recent
from service.dashboard.timeline import Timeline
from service.database import claimed
from service.dead import StoredLetters
from service.errors import UnavailableError
from service.intake import Intake
from service.jobs import Completion
from service.metrics import Metrics
from service.parts import Service, Watchers
from service.results import ResultStore
from service.schemas import Schemas
from service.second_passes import SecondPasses
from service.settings import Settings, policy_of, profiles_of
from service.transports import Backlogs, JobQueue
from service.transports.embedded import EmbeddedQueue
from service.workers.pool import WorkerPool, WorkerSpec
from service.workers.work import warm_up

log = logging.getLogger(__name__)

_TIDY_SECONDS, _TRIM_SECONDS = 0.5, 5
_REBALANCE_SECONDS = 15


def process_name() -> str:
    """A name that no other process on any machine has."""
    return f"{socket.gethostname()}-{os.getpid()}"


def kafka_workers(config: LiveConfig, bootstrap: str, count: int) -> WorkerPool:
    """A pool of workers that join the consumer group."""
    spec = partial(WorkerSpec, workspace=str(config.path.absolute()), lane=config.lane, bootstrap=bootstrap)
    return WorkerPool([spec(f"{process_name()}-{n + 1}") for n in range(count)], lambda: config.workspace.text)


@contextmanager
def running(config: LiveConfig, workers: int, data: Path, bootstrap: str | None) -> Iterator[Service]:
    """A service with its workers ready: embedded, or on the Kafka cluster at `bootstrap`."""
    router = Router(policy_of(config.workspace, config.settings), profiles_of(config.workspace, config.settings))
    origin = hashlib.sha256(f"{socket.gethostname()}:{data.resolve()}".encode()).hexdigest()[:12]
    control = Control(router, process_name(), origin)
    metrics, watchers, timeline, recent = Metrics(config, control), Watchers(), Timeline(control), Recent()
    listeners: list[Control | Metrics | Timeline | Recent | Watchers | SecondPasses] = [
        control,
        metrics,
        timeline,
        recent,
        watchers,
    ]

    def on_completion(done: Completion) -> None:
        for listener in listeners:
            try:
                listener.note_completion(done)
            except Exception:  # the thread that hears a worker must go on, or that worker would block
                log.exception("cannot take note of batch %s", done.ticket.id)

    with ExitStack() as stack:
        store = ResultStore(stack.enter_context(claimed(data)))
        jobs: JobQueue
        peers: Peers | None = None
        if bootstrap is None:
            names = [f"worker-{number + 1}" for number in range(workers)]
            specs = [WorkerSpec(name, str(config.path.absolute()), config.lane, str(data.absolute())) for name in names]
            pool = WorkerPool(
                specs, lambda: config.workspace.text, lambda f: on_completion(wire.decode_completion(f)[0])
            )
            jobs = EmbeddedQueue(store, pool, on_completion)
        else:
            from service.transports.kafka.cluster import Cluster
            from service.transports.kafka.dead import TopicLetters
            from service.transports.kafka.inflow import Inflow
            from service.transports.kafka.lanes import fetch_lanes
            from service.transports.kafka.queue import KafkaQueue

            cluster = Cluster(bootstrap, config)
            cluster.create_topics(config.workspace.streams)
            config.fetch = partial(fetch_lanes, cluster)
            jobs = kafka = KafkaQueue(cluster, store, on_completion)
            pool, peers = kafka_workers(config, bootstrap, workers), kafka.peers
        stack.enter_context(closing(jobs))
        stack.callback(pool.stop)
        warm_up(config.workspace, cleans=False)
        _warm_up_health(config.workspace)
        pool.start()
        control.replan(_settled(jobs, workers), peers)
        stack.callback(lambda: _drain(jobs, pool, config.settings.service.drain_seconds))
        listeners.append(second_passes := SecondPasses(config, control, jobs, metrics))
        stack.enter_context(_thread("second passes", second_passes.run))
        schemas = stack.enter_context(closing(Schemas(config, metrics)))
        intake = stack.enter_context(closing(Intake(schemas, control, jobs, store, second_passes, recent)))
        dead = TopicLetters(cluster.broker, cluster.names) if bootstrap else StoredLetters(store, intake, config)
        service = Service(config, schemas, control, intake, store, pool, metrics, watchers, timeline, recent, dead)
        inflows, consumed = stack.enter_context(ExitStack()), set[str]()

        def consume(streams: Collection[str]) -> None:
            for name in set(streams) - consumed if bootstrap else ():
                inflows.enter_context(_thread(f"inflow-{name}", Inflow(cluster, name, kafka.outflow, service).run))
                consumed.add(name)

        def prepare(workspace: Workspace, settings: Settings) -> None:
            if bootstrap and set(workspace.streams) - consumed:
                cluster.create_topics(workspace.streams)
            control.reconfigure(policy_of(workspace, settings), profiles_of(workspace, settings))

        def steer() -> None:
            _take_up_changes(config, prepare)
            consume(config.workspace.streams)
            control.replan(jobs.backlogs(), peers)

        def tidy() -> None:
            kept, now = config.settings.service, time.time()
            store.expire(now - kept.retention_seconds, now - kept.dead_retention_seconds, kept.max_result_bytes)
            store.database.checkpoint()
            store.database.recover()

        consume(config.workspace.streams)
        stack.enter_context(_every(REPLAN_SECONDS, "plan", steer))
        stack.enter_context(_every(_TIDY_SECONDS, "tidy the data folder", tidy))
        stack.enter_context(_every(_TIDY_SECONDS, "follow the schema versions", schemas.look_after))
        stack.enter_context(_every(_TRIM_SECONDS, "trim the queue", jobs.tidy))
        stack.enter_context(_every(1, "keep the dashboard's history", timeline.close_point))
        yield service


def _warm_up_health(workspace: Workspace) -> None:
    """So that no batch waits for the compiler, or for an older tuning to learn its sensors from its excerpt."""
    load_machine_code()
    for stream in workspace.streams.values():
        if stream.profile is None and stream.health is not None:
            log.warning(
                "%s was tuned without sensor health, so that is learned from its excerpt. Tune again.", stream.name
            )


def _settled(jobs: JobQueue, workers: int) -> Backlogs:
    """A new broker needs a moment to serve groups, and the last worker to join sets off one more rebalance."""
    deadline = time.monotonic() + _REBALANCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(UnavailableError):
            if len(backlogs := jobs.backlogs()) >= workers:
                return backlogs
        time.sleep(0.1)
    return jobs.backlogs()


def _drain(jobs: JobQueue, pool: WorkerPool, seconds: float) -> None:
    """With the intake closed, let our workers finish what they have. What is left stays for the next start."""
    deadline = time.monotonic() + seconds
    with suppress(UnavailableError):
        while any(any(queued.values()) for worker, queued in jobs.backlogs().items() if worker in pool.names):
            if time.monotonic() > deadline:
                log.warning("stopping with jobs still queued; they are kept")
                return
            time.sleep(0.05)


def _take_up_changes(config: LiveConfig, prepare: Callable[[Workspace, Settings], None]) -> None:
    before, refusal = config.settings, config.refusal
    if config.refresh(prepare):
        log.info("took up the changed workspace")
        fixed = [(s.kafka, s.service.workers, s.service.log_format) for s in (before, config.settings)]
        if fixed[0] != fixed[1]:
            log.warning("changes to workers, log_format and [kafka] take effect at the next start")
    elif config.refusal and config.refusal != refusal:
        log.error("%s", config.refusal)


@contextmanager
def _thread(name: str, work: Callable[[threading.Event], None]) -> Iterator[None]:
    stopping = threading.Event()
    thread = threading.Thread(target=work, args=(stopping,), name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(15)


@contextmanager
def _every(seconds: float, purpose: str, work: Callable[[], None]) -> Iterator[None]:
    """Do the work again and again. A failure is logged once, and does not end it."""

    def repeat(stopping: threading.Event) -> None:
        failing = False
        while not stopping.wait(seconds - time.monotonic() % seconds):
            try:
                work()
                failing = False
            except Exception as error:
                if not failing:
                    log.warning("cannot %s, and trying again: %s: %s", purpose, type(error).__name__, error)
                failing = True

    with _thread(purpose, repeat):
        yield
