"""A deployment's place in a cluster: its topics, and how large a message they take."""

from collections.abc import Collection
from contextlib import closing
from functools import cached_property
from typing import Any

from kafka.admin import ConfigResource

from service.broker.clients import Broker
from service.broker.names import TopicNames
from service.broker.needs import topics_needed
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
        self.work = self.names.work(len(config.workspace.streams))

    def create_topics(self, streams: Collection[str]) -> None:
        """Create the topics that are missing. Existing ones are left as they are."""
        needs = topics_needed(self.settings, streams)
        topics = {need.name: (need.partitions, {**need.configs, **need.optional_configs}) for need in needs}
        self.broker.create_topics(topics)

    @cached_property
    def message_limit(self) -> int:
        """The bytes that every internal topic takes in one message."""
        needs = topics_needed(self.settings, self.config.workspace.streams)
        internal = [need.name for need in needs if need.is_internal]
        with closing(self.broker.admin()) as admin, self.broker.reaching():
            configs = topic_configs(admin, internal)
        limits = [int(configs[name].get("max.message.bytes", USUAL_MESSAGE_BYTES)) for name in internal]
        return min(self.settings.kafka.max_message_bytes, *limits)


def open_registry(settings: KafkaSettings) -> Registry | None:
    """The schema registry, if one is set."""
    return Registry(settings.schema_registry) if settings.schema_registry else None


def topic_configs(admin: Any, topics: list[str]) -> dict[str, dict[str, str]]:
    """Each topic's settings. They are empty for one that is missing, or that we may not ask about."""
    resources = [ConfigResource("topic", topic) for topic in topics]
    described = admin.describe_configs(resources, config_filter="all").get("topic", {})
    return {topic: {name: one["value"] for name, one in described.get(topic, {}).items()} for topic in topics}
