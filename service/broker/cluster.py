"""A deployment's place in a cluster: its topics, and how large a message they take."""

from collections.abc import Collection
from contextlib import closing
from typing import Any

from kafka.admin import ConfigResource
from kafka.errors import TopicAuthorizationFailedError, UnknownTopicOrPartitionError

from service.broker.clients import Broker
from service.broker.names import TopicNames
from service.broker.needs import TopicNeed, shared_topics_needed, topics_needed
from service.registry import Registry
from service.settings.live import LiveConfig
from service.settings.tables import KafkaSettings

USUAL_MESSAGE_BYTES = 1_000_000  # what a topic takes unless it was set to take more


class Cluster:
    """A broker, and the names as they were set at the start. They do not change while it runs."""

    def __init__(self, bootstrap: str, config: LiveConfig) -> None:
        self.config = config
        self.settings = config.settings
        self.broker = Broker(bootstrap, config.settings.kafka)
        self.names = TopicNames(config.settings.kafka)
        self.registry = open_registry(config.settings.kafka)
        self.is_shared = False  # whether the topics for other servers and workers are known to exist
        self._message_limits: dict[str, int] = {}  # by topic

    def create_topics(self, streams: Collection[str]) -> None:
        """Create the missing ones of the topics that a single `serve` needs. Existing ones are left as they are."""
        self._create(topics_needed(self.settings, streams))

    def create_shared_topics(self) -> None:
        """Create the missing ones of the topics through which servers and workers reach each other."""
        self._create(shared_topics_needed(self.settings))
        self.is_shared = True

    def has_topic(self, admin: Any, topic: str) -> bool:
        """Return whether a topic exists, and an ACL lets us see it."""
        [described] = admin.describe_topics([topic])
        return described["error_code"] not in (UnknownTopicOrPartitionError.errno, TopicAuthorizationFailedError.errno)

    def message_limit(self, topic: str) -> int:
        """Return the bytes that an internal topic takes in one message."""
        if topic not in self._message_limits:
            with closing(self.broker.admin()) as admin, self.broker.reaching():
                limit = int(topic_configs(admin, [topic])[topic].get("max.message.bytes", USUAL_MESSAGE_BYTES))
            self._message_limits[topic] = min(self.settings.kafka.max_message_bytes, limit)
        return self._message_limits[topic]

    def _create(self, needs: list[TopicNeed]) -> None:
        self.broker.create_topics(
            {need.name: (need.partitions, {**need.configs, **need.optional_configs}) for need in needs}
        )


def open_registry(settings: KafkaSettings) -> Registry | None:
    """The schema registry, if one is set."""
    return Registry(settings.schema_registry) if settings.schema_registry else None


def topic_configs(admin: Any, topics: list[str]) -> dict[str, dict[str, str]]:
    """Each topic's settings. They are empty for one that is missing, or that we may not ask about."""
    resources = [ConfigResource("topic", topic) for topic in topics]
    described = admin.describe_configs(resources, config_filter="all").get("topic", {})
    return {topic: {name: one["value"] for name, one in described.get(topic, {}).items()} for topic in topics}
