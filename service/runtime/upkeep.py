"""What a running service does on timers, and at its start and its end."""

import logging
import time
from contextlib import suppress

from cleanlane.machine_code import load_for_intake
from cleanlane.workspace.folder import Workspace
from service.control.dispatch import Dispatcher
from service.control.planning import Planning
from service.errors import UnavailableError
from service.runtime.transports import Transport
from service.settings.live import LiveConfig
from service.settings.routing import policy_of, profiles_of
from service.settings.tables import Settings
from service.storage.results import ResultStore
from service.workers.pool import WorkerState

log = logging.getLogger(__name__)

_REBALANCE_SECONDS = 15


def warm_up_health(workspace: Workspace) -> None:
    """So that no batch waits for the compiler, or for an older tuning to learn its sensors from its excerpt."""
    load_for_intake()
    for stream in workspace.streams.values():
        if stream.profile is None and stream.health is not None:
            log.warning(
                "%s was tuned without sensor health, so that is learned from its excerpt. Tune again.", stream.name
            )


def wait_for_workers(transport: Transport) -> None:
    """A new broker needs a moment to serve groups, and the last worker to join sets off one more rebalance."""
    deadline = time.monotonic() + _REBALANCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(UnavailableError):
            if len(transport.queue.backlogs()) >= len(transport.pool.names):
                return
        time.sleep(0.1)


def watch_queue(transport: Transport, dispatcher: Dispatcher) -> None:
    """Tell the router which workers there are. A stalled one gets no batches, unless all are stalled."""
    backlogs = transport.queue.backlogs()
    able = {name: jobs for name, jobs in backlogs.items() if transport.pool.state(name) is not WorkerState.STALLED}
    dispatcher.note_backlogs(able or backlogs)


def take_up_changes(config: LiveConfig, transport: Transport, planning: Planning) -> None:
    """Follow `cleanlane.toml`. A change takes effect only once its topics exist and its plan is solved."""

    def prepare(workspace: Workspace, settings: Settings) -> None:
        if transport.kafka and set(workspace.streams) - set(config.workspace.streams):
            transport.kafka.cluster.create_topics(workspace.streams)
        planning.reconfigure(policy_of(workspace, settings), profiles_of(workspace, settings))

    fixed_before = _fixed_at_start(config.settings)
    refusal_before = config.refusal
    if config.refresh(prepare):
        log.info("took up the changed workspace")
        if _fixed_at_start(config.settings) != fixed_before:
            log.warning("changes to workers, log_format and [kafka] take effect at the next start")
    elif config.refusal and config.refusal != refusal_before:
        log.error("%s", config.refusal)


def _fixed_at_start(settings: Settings) -> tuple[object, ...]:
    return settings.kafka, settings.service.workers, settings.service.log_format


def tidy_data_folder(config: LiveConfig, store: ResultStore) -> None:
    """Expire results, keep the write-ahead log short, and notice when a full disk has room again."""
    settings = config.settings.service
    now = time.time()
    store.expire(now - settings.retention_seconds, now - settings.dead_retention_seconds, settings.max_result_bytes)
    store.database.checkpoint()
    store.database.recover()


def drain(config: LiveConfig, transport: Transport) -> None:
    """With the intake closed, let our workers finish what they have. What is left stays for the next start."""
    deadline = time.monotonic() + config.settings.service.drain_seconds
    with suppress(UnavailableError):
        while _has_jobs(transport):
            if time.monotonic() > deadline:
                log.warning("stopping with jobs still queued; they are kept")
                return
            time.sleep(0.05)


def _has_jobs(transport: Transport) -> bool:
    backlogs = transport.queue.backlogs()
    return any(jobs for worker in transport.pool.names for jobs in backlogs.get(worker, {}).values())
