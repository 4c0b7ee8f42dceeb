"""Putting a service together, and taking it apart in the reverse order."""

import logging
import os
import socket
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cleanlane.errors import CleanlaneError
from cleanlane.workspace.folder import Workspace
from routing.router import Router
from service import wire
from service.control import Control, Peers
from service.database import claimed
from service.intake import Intake
from service.jobs import Completion
from service.metrics import Metrics
from service.results import ResultStore
from service.settings import Settings, policy_of, profiles_of
from service.transports import JobQueue
from service.transports.embedded import EmbeddedQueue
from service.workers.pool import WorkerPool, WorkerSpec
from service.workers.work import warm_up

log = logging.getLogger(__name__)

_TIDY_SECONDS = 0.5
_REBALANCE_SECONDS = 15


class Watchers:
    """Those who wait for a batch to finish."""

    def __init__(self) -> None:
        self._callbacks: defaultdict[str, list[Callable[[], object]]] = defaultdict(list)
        self._lock = threading.Lock()

    @contextmanager
    def watching(self, id: str, callback: Callable[[], object]) -> Iterator[None]:
        """Inside, the callback is called, on some other thread, when the batch finishes."""
        with self._lock:
            self._callbacks[id].append(callback)
        try:
            yield
        finally:
            with self._lock:
                self._callbacks[id].remove(callback)
                if not self._callbacks[id]:
                    del self._callbacks[id]

    def note_completion(self, done: Completion) -> None:
        """Tell those who wait for this batch."""
        with self._lock:
            for callback in self._callbacks.get(done.ticket.id, ()):
                callback()


@dataclass(frozen=True)
class Service:
    """The running parts that the HTTP API uses."""

    workspace: Workspace
    settings: Settings
    control: Control
    intake: Intake
    store: ResultStore
    metrics: Metrics
    watchers: Watchers
    problem: Callable[[], str | None]  # why it cannot clean batches now, if it cannot


def process_name() -> str:
    """A name that no other process on any machine has."""
    return f"{socket.gethostname()}-{os.getpid()}"


def kafka_workers(workspace: Workspace, bootstrap: str, count: int) -> WorkerPool:
    """A pool of workers that join the consumer group."""
    path = str(workspace.path.absolute())
    return WorkerPool([WorkerSpec(f"{process_name()}-{n}", path, bootstrap=bootstrap) for n in range(1, count + 1)])


@contextmanager
def running(
    workspace: Workspace, settings: Settings, workers: int, data: Path, bootstrap: str | None
) -> Iterator[Service]:
    """A service with its workers ready: embedded, or on the Kafka cluster at `bootstrap`."""
    control = Control(Router(policy_of(workspace, settings), profiles_of(workspace, settings)), process_name())
    metrics, watchers = Metrics(control), Watchers()

    def on_completion(done: Completion) -> None:
        for listener in (watchers, control, metrics):
            listener.note_completion(done)

    with ExitStack() as stack:
        store = ResultStore(stack.enter_context(claimed(data)))
        jobs: JobQueue
        peers: Peers | None = None
        if bootstrap is None:
            names = [f"worker-{number}" for number in range(1, workers + 1)]
            specs = [WorkerSpec(name, str(workspace.path.absolute()), data=str(data.absolute())) for name in names]
            pool = WorkerPool(specs, lambda frame: on_completion(wire.decode_completion(frame)[0]))
            jobs = EmbeddedQueue(store, names, pool.wake, on_completion)
        else:
            from service.transports.kafka.cluster import Cluster
            from service.transports.kafka.inflow import Inflow
            from service.transports.kafka.queue import KafkaQueue

            cluster = Cluster(bootstrap, workspace, settings)
            cluster.create_topics()
            jobs = kafka = KafkaQueue(cluster, store, on_completion)
            pool, peers = kafka_workers(workspace, bootstrap, workers), kafka.peers
        stack.enter_context(closing(jobs))
        stack.callback(pool.stop)
        warm_up(workspace)
        pool.start()
        settled_by = time.monotonic() + _REBALANCE_SECONDS
        while len(backlogs := jobs.backlogs()) < workers and time.monotonic() < settled_by:
            time.sleep(0.1)  # the last worker to join a Kafka group sets off one more rebalance
        control.replan(backlogs, peers)
        stack.enter_context(_thread("control", lambda stopping: control.run(jobs.backlogs, peers, stopping)))
        stack.enter_context(_thread("tidy", lambda stopping: _tidy(store, settings, stopping)))
        intake = stack.enter_context(closing(Intake(workspace, settings, control, jobs, store, metrics)))
        if bootstrap is not None:
            for name in workspace.streams:
                inflow = Inflow(cluster, name, kafka.outflow, intake, control, metrics)
                stack.enter_context(_thread(f"inflow-{name}", inflow.run))

        def problem() -> str | None:
            if not control.is_current:
                return "the queue does not answer. Check the broker, or the disk of the data folder."
            if not control.queues() or not (bootstrap or pool.is_ready):
                return "a worker is missing. One that died is being restarted; on Kafka, start cleanlane worker."
            return None

        yield Service(workspace, settings, control, intake, store, metrics, watchers, problem)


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


def _tidy(store: ResultStore, settings: Settings, stopping: threading.Event) -> None:
    while not stopping.wait(_TIDY_SECONDS):
        try:
            store.expire(time.time() - settings.service.retention_seconds, settings.service.max_result_bytes)
            store.database.checkpoint()
        except (CleanlaneError, sqlite3.Error) as error:
            log.warning("cannot tidy the data folder: %s", error)
            stopping.wait(10)
