"""The `cleanlane worker` command, which adds a worker on any machine to a service that runs on Kafka."""

from typing import Annotated

from typer import Option

from cleanlane.errors import InputError
from service.cli.options import Directory
from service.cli.signals import until_stopped
from service.remote.relay import Relay
from service.runtime.kafka import joined
from service.settings.live import LiveConfig
from service.settings.logs import set_up_logging
from service.upgrade.work_topics import finish_old_jobs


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
    with until_stopped(), joined(kafka, config, is_shared=True) as (cluster, producer):
        finish_old_jobs(cluster, producer)
        Relay(cluster, producer).run()
