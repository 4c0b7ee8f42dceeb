"""The main loop of a worker process. Its standard input is the link to its parent."""

import gc
import json
import logging
import signal
import sys
import threading
from contextlib import closing
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from cleanlane.errors import CleanlaneError
from cleanlane.processes import belong_to_parent
from service.config import LiveConfig
from service.database import Database
from service.errors import UnavailableError
from service.jobs import Outcome
from service.logs import set_up_logging
from service.transports import JobSource
from service.transports.embedded import EmbeddedSource
from service.workers.link import READY, Link
from service.workers.pool import WorkerSpec
from service.workers.watch import Watch
from service.workers.work import perform, warm_up

log = logging.getLogger("service.worker")

_CHECK_SECONDS = 0.5  # how soon an idle worker notices that it is to stop
_ROWS_PER_TIMEOUT = 50_000


def run(spec: WorkerSpec, link: Link) -> None:
    """Do jobs until the parent is gone, or until SIGTERM. While the queue cannot be used, wait for it."""
    stopping, briefing, is_cut_off = threading.Event(), link.briefing(), False
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    config, watch = _config(spec, briefing.settings), Watch(briefing.watch)
    set_up_logging(config.settings.service.log_format)
    warm_up(config.workspace)
    with closing(_source(spec, config, link)) as source:
        gc.freeze()  # or every full collection walks all that the imports made, in the middle of some job
        link.report(READY)
        while link.is_open and not stopping.is_set():
            try:
                _take_turn(source, config, watch, briefing.strikes)
                is_cut_off = False
            except UnavailableError as error:
                if not is_cut_off:
                    log.warning("%s waits for its queue: %s", spec.name, error)
                is_cut_off = True
                stopping.wait(_CHECK_SECONDS)
            link.wait(0)


def _take_turn(source: JobSource, config: LiveConfig, watch: Watch, strikes: dict[str, list[str]]) -> None:
    service = config.settings.service
    watch.say(patience := service.job_timeout_seconds + source.longest_wait)
    if not (taken := source.take(_CHECK_SECONDS)):
        return
    (job, stopwatch), ticket = taken, taken[0].ticket
    config.refresh(at_once=True)  # the job may be the first of a new tuning
    ends = strikes.get(ticket.attempt, [])
    if len(ends) >= (1 if ticket.is_extra else service.max_attempts):
        remedy = "Mend the cause, or raise service.job_timeout_seconds; then: cleanlane dead replay"
        outcome = Outcome.failure(ticket.lane, f"after {len(ends)} attempts, its worker still {ends[-1]}. {remedy}")
        log.error("batch %s is given up: %s", ticket.id, outcome.error)
    else:
        watch.say(
            service.job_timeout_seconds * max(ticket.rows / _ROWS_PER_TIMEOUT, 1), ticket.attempt, is_cleaning=True
        )
        outcome = perform(job, config, stopwatch.started - ticket.enqueued)
    watch.say(patience, ticket.attempt)
    source.finish(job, outcome, stopwatch)


def _config(spec: WorkerSpec, last_valid: str) -> LiveConfig:
    try:
        return LiveConfig(Path(spec.workspace), spec.lane)
    except CleanlaneError:
        return LiveConfig(Path(spec.workspace), spec.lane, last_valid)


def _source(spec: WorkerSpec, config: LiveConfig, link: Link) -> JobSource:
    if spec.data is not None:
        return EmbeddedSource(Database(Path(spec.data)), spec.name, link)
    from service.transports.kafka.cluster import Cluster
    from service.transports.kafka.lanes import fetch_lanes
    from service.transports.kafka.source import KafkaSource

    assert spec.bootstrap is not None
    cluster = Cluster(spec.bootstrap, config)
    config.fetch = partial(fetch_lanes, cluster)
    return KafkaSource(cluster, spec.name)


if __name__ == "__main__":
    belong_to_parent()
    try:
        run(WorkerSpec(**json.loads(sys.argv[1])), Link(Connection(sys.stdin.fileno())))
    except CleanlaneError as error:
        sys.exit(f"worker: {error}")
    except EOFError:
        pass  # the parent ended before it had said a word
