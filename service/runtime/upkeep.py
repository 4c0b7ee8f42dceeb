"""The housekeeping that a service does at startup, on its timers, and at shutdown."""

import logging
import time

from cleanlane.machine_code import load_for_intake
from cleanlane.workspace.folder import Workspace
from service.control.dispatch import Dispatcher
from service.control.planning import Planning
from service.runtime.kafka import KafkaParts
from service.settings.live import LiveConfig
from service.settings.routing import policy_of, profiles_of
from service.settings.tables import Settings
from service.sinks.databases import Databases
from service.storage.results import ResultStore
from service.workers.crew import Crew
from service.workers.work import warm_up_lanes

log = logging.getLogger(__name__)


def warm_up(workspace: Workspace) -> None:
    """Load the compiled code that takes in batches and prepare each stream, so that the first batch need not wait.

    This covers imports and compilation. An older tuning may lack the profile of normal behaviour that the sensor health
    tests need. The profile is then learned from the sample rows that are stored with the tuning, and a warning is
    logged.
    """
    load_for_intake()
    for stream in workspace.streams.values():
        warm_up_lanes(stream, cleans=False)
        if stream.profile is None and stream.health is not None:
            log.warning(
                "%s was tuned without sensor health, so that is learned from its excerpt. Tune again.", stream.name
            )


def note_backlogs(crew: Crew, kafka: KafkaParts | None, dispatcher: Dispatcher) -> None:
    """Tell the router which workers are available, and how many unfinished jobs each of them holds.

    For a remote worker, the count includes the jobs from the deployment's other `serve` processes.
    """
    backlogs = crew.backlogs()
    remote = {name for name in backlogs if kafka and kafka.workers.is_running(name)}
    for name in remote:
        assert kafka
        backlogs[name] += kafka.workers.jobs_of_others(name)
    dispatcher.note_backlogs(backlogs, remote)


def take_up_changes(config: LiveConfig, kafka: KafkaParts | None, planning: Planning) -> None:
    """Reload the workspace if `cleanlane.toml` has changed, and log whether the change was accepted.

    A change takes effect only after its Kafka topics exist and its routing plan is solved.
    """

    def prepare(workspace: Workspace, settings: Settings) -> None:
        if kafka and set(workspace.inputs) - set(config.workspace.inputs):
            kafka.cluster.create_topics(workspace.inputs)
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


def tidy(config: LiveConfig, store: ResultStore, kafka: KafkaParts | None, databases: Databases) -> None:
    """Do the data folder's periodic cleanup, for the stores of both HTTP and Kafka results.

    This deletes expired results, checkpoints SQLite's write-ahead logs, and checks whether a full disk has room again.
    """
    settings = config.settings.service
    finished_before = time.time() - settings.retention_seconds
    failed_before = time.time() - settings.dead_retention_seconds
    store.expire(finished_before, failed_before, settings.max_result_bytes, databases.streams)
    if kafka:  # a failed batch of a topic is kept among the dead letters, and so may go at once
        kafka.store.expire(finished_before, time.time(), settings.max_topic_result_bytes, databases.streams)
    for one in [store, kafka.store] if kafka else [store]:
        one.database.checkpoint()
        one.database.recover()


def drain(config: LiveConfig, crew: Crew) -> None:
    """Wait up to `drain_seconds` at shutdown for the workers to finish their jobs.

    A batch that is still unfinished then is cleaned again after the next start.
    """
    deadline = time.monotonic() + config.settings.service.drain_seconds
    while crew.has_jobs:
        if time.monotonic() > deadline:
            log.warning("stopping with batches still unfinished; they are kept")
            return
        time.sleep(0.05)
