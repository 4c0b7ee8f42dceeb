"""The names of a service's topics and consumer groups."""

from collections.abc import Collection

from cleanlane.errors import WorkspaceError
from service.config import LiveConfig
from service.settings import StreamTopics
from service.transports.kafka import clients


class Cluster:
    """A broker's address, and the names as they were set at the start. They do not change while it runs."""

    def __init__(self, bootstrap: str, config: LiveConfig) -> None:
        self.bootstrap, self.config, self.settings = bootstrap, config, config.settings
        self.work = [self.name(f"work.{priority}") for priority in range(len(config.workspace.streams))]
        """The workers' queues, one topic for each priority. A worker holds the same partitions of each."""

    def name(self, suffix: str) -> str:
        """A topic or a group of our own."""
        return f"{self.settings.kafka.prefix}.{suffix}"

    def input(self, stream: str) -> str:
        """Where a stream's readings come in."""
        return self._own(stream).input or self.name(f"in.{stream}")

    def output(self, stream: str) -> str:
        """Where they go out."""
        return self._own(stream).output or self.name(f"out.{stream}")

    def changes(self, stream: str) -> str:
        """Where their change logs go."""
        return self._own(stream).changes or self.name(f"changes.{stream}")

    @property
    def dead(self) -> str:
        """Where what cannot be cleaned goes."""
        return self.settings.kafka.dead or self.name("dead")

    def create_topics(self, streams: Collection[str]) -> None:
        """Create the topics that are missing. Existing ones are left as they are."""
        partitions = self.settings.kafka.partitions
        inputs = [self.input(stream) for stream in streams]
        outputs = [self.dead, *(topic for stream in streams for topic in (self.output(stream), self.changes(stream)))]
        for topic in inputs:
            if topic in outputs or inputs.count(topic) > 1:
                raise WorkspaceError(f"the topic {topic} is an input and has another use too. Give each its own name.")
        retention = str(int(1000 * self.settings.service.retention_seconds))
        clients.create_topics(
            self.bootstrap,
            {topic: (partitions, {}) for topic in (*inputs, *outputs, *self.work)}
            | {self.name("done"): (1, {"retention.ms": retention})}
            | {self.name("control"): (1, {"retention.ms": "600000", "segment.ms": "600000"})},
        )

    def _own(self, stream: str) -> StreamTopics:
        return self.settings.kafka.streams.get(stream, StreamTopics())
