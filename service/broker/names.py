"""The names of a deployment's topics and groups."""

from dataclasses import dataclass

from cleanlane.stream_names import input_of
from service.settings.tables import KafkaSettings, StreamTopics


@dataclass(frozen=True)
class TopicNames:
    """The names that follow from the settings. All kinds of device in one input share its topics."""

    settings: KafkaSettings

    def own(self, suffix: str) -> str:
        """A topic, a group or a transactional id of our own."""
        return f"{self.settings.prefix}.{suffix}"

    def input(self, stream: str) -> str:
        """Where a stream's readings come in."""
        return self._of(stream).input or self.own(f"in.{input_of(stream)}")

    def output(self, stream: str) -> str:
        """Where they go out."""
        return self._of(stream).output or self.own(f"out.{input_of(stream)}")

    def changes(self, stream: str) -> str:
        """Where their change logs go."""
        return self._of(stream).changes or self.own(f"changes.{input_of(stream)}")

    def health(self, stream: str) -> str:
        """Where its sensors' changes of state go."""
        return self._of(stream).health or self.own(f"health.{input_of(stream)}")

    @property
    def dead(self) -> str:
        """Where what cannot be cleaned goes."""
        return self.settings.dead or self.own("dead")

    def intake_group(self, stream: str) -> str:
        """The group that reads a stream's input."""
        return self.own(f"intake.{stream}")

    @property
    def replay_group(self) -> str:
        """The group that has replayed the dead letters."""
        return self.own("replay")

    def transactional_id(self, stream: str, origin: str) -> str:
        """That of one `serve`'s output of a stream."""
        return self.own(f"{stream}.{origin}")

    def _of(self, stream: str) -> StreamTopics:
        return self.settings.streams.get(input_of(stream), StreamTopics())
