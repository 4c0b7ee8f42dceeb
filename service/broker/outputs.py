"""Checks that the Kafka topics which a stream writes to exist, and that they will retain its results."""

import logging
import math
import time
from contextlib import suppress
from functools import cached_property
from typing import Any

from kafka.admin import ConfigResource
from kafka.errors import KafkaError, UnknownTopicOrPartitionError

from service.broker.cluster import Cluster
from service.broker.needs import FOR_EVER, topics_needed
from service.errors import UnavailableError

log = logging.getLogger(__name__)

# The time between two checks. A send to a missing topic takes longer to fail, and its error does not name the topic.
_CHECK_SECONDS = 5
# A result that has used up more than this share of its retention when it is written may expire before anyone reads it.
_SHARE_OF_RETENTION = 0.5


class OutputTopics:
    """Checks that the Kafka topics which a stream writes to exist, and will not delete its results too soon.

    Only the thread that reads the stream's input may call it.
    """

    def __init__(self, cluster: Cluster, stream: str) -> None:
        names = cluster.names
        self._broker = cluster.broker
        self._needed = [need.name for need in topics_needed(cluster.settings, [stream])]
        self._needed.remove(names.input(stream))
        self._with_input_timestamps = [names.output(stream), names.changes(stream)]
        self._admin = cluster.broker.admin()
        self._next_check = 0.0

    def check(self) -> None:
        """Raise `UnavailableError` if one of the topics that the stream writes to is missing.

        Kafka is asked at most every five seconds, and calls in between do nothing. A broker that does not answer raises
        no error here, because the input's reader deals with that.
        """
        if time.monotonic() < self._next_check:
            return
        described = []
        with suppress(KafkaError):
            described = self._admin.describe_topics(self._needed)
        self._next_check = time.monotonic() + _CHECK_SECONDS
        for topic in described:
            if topic["error_code"] == UnknownTopicOrPartitionError.errno:
                remedy = "Create it as `cleanlane topics` lists it, or restart serve."
                raise UnavailableError(f"the topic {topic['name']} is missing. {remedy}")

    def keep_results_from(self, timestamp_ms: int) -> None:
        """Make sure that Kafka will not soon delete results with this timestamp, or else log a warning.

        This concerns the stream's topics of cleaned readings and of change logs.

        A result carries its input's timestamp, in milliseconds since 1970, and Kafka counts retention from there. If a
        topic would soon delete such results only because of the broker's default, its retention is made unlimited. A
        retention that was set on the topic itself is its owner's choice, and stays. Each topic is dealt with at most
        once.
        """
        age_ms = 1000 * time.time() - timestamp_ms
        for topic, configs in list(self._configs.items()):
            if age_ms < _SHARE_OF_RETENTION * _retention_ms(configs):
                continue
            is_chosen = configs["retention.ms"]["config_source"] == "DYNAMIC_TOPIC_CONFIG"
            problem = f"{topic} would soon delete the results of readings that are {age_ms / 3_600_000:.0f} hours old"
            if not is_chosen and self._lift_retention(topic):
                log.warning("%s, so its retention.ms is now -1. Set your own to limit its size.", problem)
            else:
                log.warning("%s. Raise its retention.ms, or set that to -1.", problem)
            del self._configs[topic]

    def close(self) -> None:
        """Close the Kafka admin client that checks the topics."""
        self._admin.close()

    @cached_property
    def _configs(self) -> dict[str, dict[str, Any]]:
        """Kafka's description of the settings of the stream's topics of cleaned readings and of change logs, by topic.

        `keep_results_from` removes a topic once it has lifted that topic's retention, or warned about it.
        """
        resources = [ConfigResource("topic", topic) for topic in self._with_input_timestamps]
        with self._broker.reaching():
            return dict(self._admin.describe_configs(resources, config_filter="all").get("topic", {}))

    def _lift_retention(self, topic: str) -> bool:
        resource = ConfigResource("topic", topic, {"retention.ms": str(FOR_EVER)})
        with self._broker.reaching():
            return bool(self._admin.alter_configs([resource], raise_on_unknown=False)["topic"][topic] == "OK")


def _retention_ms(configs: dict[str, Any]) -> float:
    """Return how many milliseconds a topic keeps a message, counted from the timestamp that cleanlane sets.

    The result is infinite if the retention is unknown or unlimited, or if the topic stamps messages with its own time.
    """
    values = {name: config["value"] for name, config in configs.items()}
    retention = int(values.get("retention.ms") or FOR_EVER)
    is_deleting = "delete" in (values.get("cleanup.policy") or "delete")
    has_own_timestamps = values.get("message.timestamp.type") == "LogAppendTime"
    return retention if retention >= 0 and is_deleting and not has_own_timestamps else math.inf
