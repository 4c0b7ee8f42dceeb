"""How the service is doing, for the status routes and the dashboard."""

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
    """The parts that can be asked."""

    config: LiveConfig
    inputs: Inputs
    dispatcher: Dispatcher
    planning: Planning
    pool: WorkerPool
    listener: Listener | None  # on Kafka
    timings: Timings
    databases: Databases

    def problem(self) -> str | None:
        """Why batches cannot be cleaned now, if that is so."""
        if trouble := next(filter(None, map(self.databases.trouble, self.databases.streams)), None):
            return trouble
        if trouble := self.inputs.refusal() or (self.listener.trouble if self.listener else None):
            return trouble
        if self.planning.plan is None or not any(map(self.pool.is_running, self.dispatcher.loads())):
            return _NO_WORKER
        return self.inputs.trouble()

    def held_up_streams(self) -> list[str]:
        """Those whose readings may be waiting, at the broker or at their senders."""
        streams = list(self.config.workspace.streams)
        if self.problem():
            return streams
        lags = self.dispatcher.lags()
        return [
            name for name in streams if lags.get(input_of(name), 0) > _USUAL_LAG or not self.dispatcher.has_room(name)
        ]
