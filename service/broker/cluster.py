"""Gives a deployment access to its Kafka cluster, creates its topics, and finds their limits on size."""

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
    """A deployment's handle on its Kafka cluster: the client factory, the topic names and the schema registry.

    All three are built from the settings at start-up, and do not change while the process runs.
    """

    def __init__(self, bootstrap: str, config: LiveConfig) -> None:
        self.config = config
        self.settings = config.settings
        self.broker = Broker(bootstrap, config.settings.kafka)
        self.names = TopicNames(config.settings.kafka)
        self.registry = open_registry(config.settings.kafka)
        self.is_shared = False  # whether the topics for other servers and workers are known to exist
        self._message_limits: dict[str, int] = {}  # by topic

    def create_topics(self, streams: Collection[str]) -> None:
        """Create any missing Kafka topics that a single `serve` needs for these streams.

        Existing topics are left as they are.
        """
        self._create(topics_needed(self.settings, streams))

    def create_shared_topics(self) -> None:
        """Create any missing Kafka topics through which `serve` processes and remote workers reach each other."""
        self._create(shared_topics_needed(self.settings))
        self.is_shared = True

    def has_topic(self, admin: Any, topic: str) -> bool:
        """Return whether a Kafka topic exists and the ACLs let cleanlane's user see it."""
        [described] = admin.describe_topics([topic])
        return described["error_code"] not in (UnknownTopicOrPartitionError.errno, TopicAuthorizationFailedError.errno)

    def message_limit(self, topic: str) -> int:
        """Return the size in bytes of the largest message that may be sent on one of cleanlane's internal topics.

        That is the topic's `max.message.bytes` or the setting `kafka.max_message_bytes`, whichever is smaller. The
        answer is cached.
        """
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
    """Return a client for the schema registry that the settings name, or None if they name none."""
    return Registry(settings.schema_registry) if settings.schema_registry else None


def topic_configs(admin: Any, topics: list[str]) -> dict[str, dict[str, str]]:
    """Return the Kafka settings of each of these topics, by topic and then by the setting's name.

    The settings are empty for a topic that is missing, or that cleanlane's user may not describe.
    """
    resources = [ConfigResource("topic", topic) for topic in topics]
    described = admin.describe_configs(resources, config_filter="all").get("topic", {})
    return {topic: {name: one["value"] for name, one in described.get(topic, {}).items()} for topic in topics}
