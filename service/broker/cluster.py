"""A service's topics and consumer groups: their names, and how they are made."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from cleanlane.errors import WorkspaceError
from service.broker.clients import MAX_MESSAGE_BYTES, Broker
from service.settings.live import LiveConfig
from service.settings.tables import KafkaSettings, StreamTopics

# Room is given back a segment at a time.
_SMALL_SEGMENTS = {"segment.bytes": MAX_MESSAGE_BYTES + 2**20, "segment.ms": 600_000}


@dataclass(frozen=True)
class TopicNames:
    """The names that follow from the settings."""

    settings: KafkaSettings

    def own(self, suffix: str) -> str:
        """A topic or a group of our own."""
        return f"{self.settings.prefix}.{suffix}"

    def input(self, stream: str) -> str:
        """Where a stream's readings come in."""
        return self._of(stream).input or self.own(f"in.{stream}")

    def output(self, stream: str) -> str:
        """Where they go out."""
        return self._of(stream).output or self.own(f"out.{stream}")

    def changes(self, stream: str) -> str:
        """Where their change logs go."""
        return self._of(stream).changes or self.own(f"changes.{stream}")

    @property
    def dead(self) -> str:
        """Where what cannot be cleaned goes."""
        return self.settings.dead or self.own("dead")

    def _of(self, stream: str) -> StreamTopics:
        return self.settings.streams.get(stream, StreamTopics())


class Cluster:
    """A broker, and the names as they were set at the start. They do not change while it runs."""

    def __init__(self, bootstrap: str, config: LiveConfig) -> None:
        self.config = config
        self.settings = config.settings
        self.broker = Broker(bootstrap, config.settings.kafka)
        self.names = TopicNames(config.settings.kafka)
        self.work = [self.names.own(f"work.{priority}") for priority in range(len(config.workspace.streams))]
        """The workers' queues, one topic for each priority. A worker holds the same partitions of each."""

    def create_topics(self, streams: Collection[str]) -> None:
        """Create the topics that are missing. Existing ones are left as they are."""
        names = self.names
        partitions = self.settings.kafka.partitions
        service = self.settings.service
        inputs = [names.input(stream) for stream in streams]
        outputs = [topic for stream in streams for topic in (names.output(stream), names.changes(stream))]
        for topic in inputs:
            if topic in (names.dead, *outputs) or inputs.count(topic) > 1:
                raise WorkspaceError(f"the topic {topic} is an input and has another use too. Give each its own name.")
        results = {"retention.ms": int(1000 * service.retention_seconds), "retention.bytes": service.max_result_bytes}
        kept = {"retention.ms": int(1000 * service.dead_retention_seconds)}
        for_ever = {"retention.ms": -1, "retention.bytes": -1}  # `KafkaQueue.tidy` deletes the jobs that are done

        topics: dict[str, tuple[int, Mapping[str, object]]] = {topic: (partitions, {}) for topic in (*inputs, *outputs)}
        topics |= dict.fromkeys(self.work, (partitions, for_ever | _SMALL_SEGMENTS))
        topics[names.dead] = partitions, kept
        topics[names.own("done")] = 1, results | _SMALL_SEGMENTS
        topics[names.own("lanes")] = 1, {"cleanup.policy": "compact,delete", **kept, **_SMALL_SEGMENTS}
        topics[names.own("control")] = 1, {"retention.ms": 600_000, **_SMALL_SEGMENTS}
        self.broker.create_topics(topics)
