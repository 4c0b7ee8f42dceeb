"""`cleanlane worker`."""

import logging
import time
from typing import Annotated

from typer import Option

from cleanlane.errors import InputError
from service.broker.cluster import Cluster
from service.cli.options import Directory
from service.cli.signals import until_stopped
from service.runtime.transports import kafka_workers
from service.settings.live import LiveConfig
from service.settings.logs import set_up_logging

log = logging.getLogger(__name__)


def worker(
    workspace: Directory,
    kafka: Annotated[str | None, Option(metavar="BOOTSTRAP", help="The cluster that serve uses.")] = None,
) -> None:
    """Add a worker, on any machine, to a service that runs on Kafka."""
    config = LiveConfig(workspace)
    kafka = kafka or config.settings.kafka.bootstrap
    if not kafka:
        raise InputError("say which cluster to join: give --kafka, or set bootstrap under [kafka].")
    set_up_logging(config.settings.service.log_format)
    Cluster(kafka, config).create_topics(config.workspace.streams)
    pool = kafka_workers(config, kafka, 1)
    with until_stopped():
        try:
            pool.start()
            log.info("joined the workers at %s", kafka)
            while True:
                time.sleep(1)
                config.refresh()  # so that a restarted worker gets the last valid settings
        finally:
            pool.stop()
