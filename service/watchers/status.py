"""Reports whether the service can clean batches now, for the status routes and the dashboard."""

from dataclasses import dataclass

from cleanlane.stream_names import input_of
from service.control.dispatch import Dispatcher
from service.control.planning import Planning
from service.remote.listener import Listener
from service.settings.live import LiveConfig
from service.sinks.databases import Databases
from service.sources.inputs import Inputs
from service.watchers.timings import Timings
from service.workers.pool import WorkerPool

_USUAL_LAG = 20  # batches
_NO_WORKER = "no worker is running. One that died is being restarted; on Kafka, start one with: cleanlane worker"


@dataclass(frozen=True)
class ServiceStatus:
    """Gathers the running service's parts, so that the status routes, gauges and dashboard can query them."""

    config: LiveConfig
    inputs: Inputs
    dispatcher: Dispatcher
    planning: Planning
    pool: WorkerPool
    listener: Listener | None  # None unless the service runs on Kafka
    timings: Timings
    databases: Databases

    def problem(self) -> str | None:
        """Return a message that says why batches cannot be cleaned now, or None if the service is ready."""
        if trouble := next(filter(None, map(self.databases.trouble, self.databases.streams)), None):
            return trouble
        if trouble := self.inputs.refusal() or (self.listener.trouble if self.listener else None):
            return trouble
        if self.planning.plan is None or not any(map(self.pool.is_running, self.dispatcher.loads())):
            return _NO_WORKER
        return self.inputs.trouble()

    def held_up_streams(self) -> list[str]:
        """Return the names of the streams whose readings may be waiting, in Kafka or at their senders.

        A stream counts if its input lags unusually, or if there is no room for its batches. All streams count while the
        service has a problem.
        """
        streams = list(self.config.workspace.streams)
        if self.problem():
            return streams
        lags = self.dispatcher.lags()
        return [
            name for name in streams if lags.get(input_of(name), 0) > _USUAL_LAG or not self.dispatcher.has_room(name)
        ]
