"""Derives the names of a deployment's Kafka topics, consumer groups and transactional ids."""

from dataclasses import dataclass

from cleanlane.stream_names import input_of
from service.settings.tables import KafkaSettings, StreamTopics


@dataclass(frozen=True)
class TopicNames:
    """Derives the names of Kafka topics, consumer groups and transactional ids from the Kafka settings.

    An input (a source of readings) may carry several kinds of device, each of which is a stream of its own. Those
    streams all share the input's topics.
    """

    settings: KafkaSettings

    def own(self, suffix: str) -> str:
        """Return the name `<prefix>.<suffix>` for one of cleanlane's own topics, groups or transactional ids."""
        return f"{self.settings.prefix}.{suffix}"

    def input(self, stream: str) -> str:
        """Return the name of the Kafka topic from which a stream's raw readings are read."""
        return self._of(stream).input or self.own(f"in.{input_of(stream)}")

    def output(self, stream: str) -> str:
        """Return the name of the Kafka topic to which a stream's cleaned readings are published."""
        return self._of(stream).output or self.own(f"out.{input_of(stream)}")

    def changes(self, stream: str) -> str:
        """Return the name of the Kafka topic to which a stream's change logs are published."""
        return self._of(stream).changes or self.own(f"changes.{input_of(stream)}")

    def health(self, stream: str) -> str:
        """Return the name of the Kafka topic that announces changes in the health of a stream's sensors."""
        return self._of(stream).health or self.own(f"health.{input_of(stream)}")

    @property
    def dead(self) -> str:
        """The name of the Kafka topic for dead letters, which are the messages that could not be cleaned."""
        return self.settings.dead or self.own("dead")

    def intake_group(self, stream: str) -> str:
        """Return the name of the consumer group that reads a stream's input topic."""
        return self.own(f"intake.{stream}")

    @property
    def replay_group(self) -> str:
        """The name of the consumer group whose offsets record which dead letters have been sent to be cleaned again."""
        return self.own("replay")

    def transactional_id(self, stream: str, origin: str) -> str:
        """Return the Kafka transactional id under which one `serve` process publishes a stream's output.

        `origin` is the id of that process, which stays the same when the process is restarted.
        """
        return self.own(f"{stream}.{origin}")

    def _of(self, stream: str) -> StreamTopics:
        return self.settings.streams.get(input_of(stream), StreamTopics())
