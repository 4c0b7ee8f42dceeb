"""Checks that a Kafka cluster has the topics and the permissions that a deployment needs.

The check changes no topic and no offset.
"""

import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

from kafka.errors import (
    AuthorizationError,
    CoordinatorNotAvailableError,
    NotCoordinatorError,
    TopicAuthorizationFailedError,
)

from service.broker import clients
from service.broker.cluster import USUAL_MESSAGE_BYTES, Cluster, topic_configs
from service.broker.needs import FOR_EVER, TopicNeed, groups_needed

_TRIES = 40
_PAUSE_SECONDS = 0.5


class ClusterProblem(NamedTuple):
    """A record of one way in which a Kafka topic, group or transactional id falls short of what is needed."""

    name: str  # the name of the topic, the consumer group or the transactional id
    problem: str
    is_fatal: bool  # if False, cleanlane still runs, but with some limitation


def audit(cluster: Cluster, streams: Collection[str], needs: list[TopicNeed]) -> list[ClusterProblem]:
    """Return the problems with the needed Kafka topics and with the streams' consumer groups.

    Permissions are checked for the Kafka user whom the settings name. With `exactly_once` delivery, the permission to
    use transactions is checked too.
    """
    names = [need.name for need in needs]
    with closing(cluster.broker.admin()) as admin, cluster.broker.reaching():
        described = {topic["name"]: topic for topic in admin.describe_topics(names)}
        configs = topic_configs(admin, names)
        findings = [one for need in needs for one in _of_topic(need, described[need.name], configs[need.name])]
        for group in groups_needed(cluster.settings, streams):
            findings += _of_group(admin, group)
    if cluster.settings.kafka.delivery == "exactly_once":
        findings += _of_transactions(cluster, next(iter(streams)))
    return findings


def _of_topic(need: TopicNeed, described: dict[str, Any], configs: dict[str, str]) -> Iterator[ClusterProblem]:
    if described["error_code"]:
        is_hidden = described["error_code"] == TopicAuthorizationFailedError.errno
        problem = "no ACL allows any use of it" if is_hidden else "it is missing; serve creates it, if it may"
        yield ClusterProblem(need.name, problem, True)
        return
    if (allowed := described.get("authorized_operations")) is not None:  # some brokers do not say
        for operation in need.operations:
            if operation not in allowed:
                yield ClusterProblem(need.name, f"{operation} is not allowed", True)
        for operation, purpose in need.optional_operations.items():
            if operation not in allowed:
                yield ClusterProblem(need.name, f"{operation} is not allowed, which is needed {purpose}", False)
    if not need.is_internal:
        retention = int(configs.get("retention.ms", FOR_EVER))
        if need.configs.get("retention.ms") == FOR_EVER != retention and "delete" in configs["cleanup.policy"]:
            problem = (
                f"its retention.ms deletes the results of readings that are over {retention / 3_600_000:g} hours old"
            )
            yield ClusterProblem(need.name, problem, False)
        return
    if need.partitions == 1 and len(described["partitions"]) > 1:
        yield ClusterProblem(need.name, "only its first partition is used", False)
    if configs:
        is_compacted = "compact" in configs["cleanup.policy"]
        if is_compacted != ("cleanup.policy" in need.configs):
            yield ClusterProblem(need.name, f"it must {'not ' if is_compacted else ''}be compacted", True)
        if int(configs["max.message.bytes"]) < USUAL_MESSAGE_BYTES:
            yield ClusterProblem(need.name, f"its max.message.bytes must be at least {USUAL_MESSAGE_BYTES}", True)


def _of_group(admin: Any, group: str) -> list[ClusterProblem]:
    try:
        allowed = _described_group(admin, group).get("authorized_operations")
    except AuthorizationError:
        allowed = []
    is_denied = allowed is not None and "READ" not in allowed
    return [ClusterProblem(group, "READ is not allowed on this group", True)] if is_denied else []


def _described_group(admin: Any, group: str) -> dict[str, Any]:
    """Return Kafka's description of a consumer group, and retry while the group has no coordinator.

    A cluster that has never had a group needs a moment to create its coordinator.
    """
    for _ in range(_TRIES):
        with suppress(CoordinatorNotAvailableError, NotCoordinatorError):
            return admin.describe_groups([group])[group]
        time.sleep(_PAUSE_SECONDS)
    raise CoordinatorNotAvailableError(group)


def _of_transactions(cluster: Cluster, stream: str) -> list[ClusterProblem]:
    """Return a fatal problem if Kafka denies cleanlane the use of transactions, and otherwise an empty list.

    Only an attempt can tell. So a producer initializes transactions under a random transactional id, which cannot
    disturb a running `serve`.
    """
    producer = cluster.broker.producer(
        transactional_id=cluster.names.transactional_id(stream, f"check-{secrets.token_hex(4)}"),
        enable_idempotence=True,
    )
    try:
        with cluster.broker.reaching():
            try:
                producer.init_transactions()
            except AuthorizationError:
                return [ClusterProblem(cluster.names.own("*"), "WRITE is not allowed on these transactional ids", True)]
    finally:
        clients.discard(producer)
    return []
