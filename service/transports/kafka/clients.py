"""kafka-python's clients, with the settings that at-least-once delivery needs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, Serializer
from kafka.errors import KafkaError, TopicAlreadyExistsError

from service.errors import UnavailableError

MAX_MESSAGE_BYTES = 64 * 2**20  # for the topics that we create: a job or a dead letter outgrows its message
NULL = b"null value"  # by identity; see `_NullValue`
_JOIN_MS = 330_000  # longer than the broker lets a rebalance last
_COMMON: dict[str, object] = {"bootstrap_timeout_ms": 5000, "reconnect_backoff_max_ms": 1000}


class _NullValue(Serializer):  # type: ignore[misc]
    """`send` refuses a null value with a null key, but only looks before it serializes."""

    def serialize(self, topic: str, headers: object, data: bytes | None) -> bytes | None:
        return None if data is NULL else data


@contextmanager
def reaching(bootstrap: str) -> Iterator[None]:
    """Turn a failure of the broker into an error for the user."""
    try:
        yield
    except (KafkaError, ValueError) as error:
        remedy = "Check the address (HOST:PORT), and that the broker runs."
        raise UnavailableError(f"Kafka at {bootstrap} cannot be used ({error}). {remedy}") from None


def producer(bootstrap: str) -> Any:
    """A producer that waits for all replicas."""
    with reaching(bootstrap):
        return KafkaProducer(
            bootstrap_servers=bootstrap,
            acks="all",
            # An idempotent producer fails every later message once the broker has refused one for its size.
            # Without it a retry can duplicate a message, which at-least-once delivery allows.
            enable_idempotence=False,
            value_serializer=_NullValue(),
            max_request_size=MAX_MESSAGE_BYTES,
            batch_size=2**18,
            **_COMMON,
        )


def consumer(bootstrap: str, group: str, topics: list[str], name: str = "cleanlane") -> Any:
    """A member of a group that commits only when told, and misses nothing that was there before it."""
    with reaching(bootstrap):
        member = KafkaConsumer(group_id=group, client_id=name, **_reading(bootstrap))
        for topic in topics:
            member.partitions_for_topic(topic)  # or the first assignment is made without them, and is empty
        member.subscribe(topics)
    # kafka-python 3.0 applies a rebalance only if a poll is waiting when it ends. A worker polls briefly between
    # jobs, and could be left with no partitions and no heartbeat. So a join, once begun, is always seen through.
    join = member._coordinator.ensure_active_group
    member._coordinator.ensure_active_group = lambda timeout_ms=None: join(timeout_ms=_JOIN_MS)
    return member


def reader(bootstrap: str) -> Any:
    """A consumer in no group, for partitions that are assigned by hand."""
    with reaching(bootstrap):
        return KafkaConsumer(**_reading(bootstrap))


def _reading(bootstrap: str) -> dict[str, object]:
    return _COMMON | {
        "bootstrap_servers": bootstrap,
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "isolation_level": "read_committed",
        "session_timeout_ms": 10_000,
        "heartbeat_interval_ms": 500,
        "fetch_max_bytes": 4 * 2**20,
    }


def admin(bootstrap: str) -> Any:
    """An admin client that gives up soon, since the control loop waits for it."""
    with reaching(bootstrap):
        return KafkaAdminClient(bootstrap_servers=bootstrap, request_timeout_ms=5000, **_COMMON)


def create_topics(bootstrap: str, topics: dict[str, tuple[int, dict[str, str]]]) -> None:
    """Create those of the topics that are missing, each with its number of partitions and its settings."""
    client = admin(bootstrap)
    with reaching(bootstrap):
        try:
            for name in set(topics) - set(client.list_topics()):
                partitions, configs = topics[name]
                wanted = {
                    "num_partitions": partitions,
                    "configs": {"max.message.bytes": str(MAX_MESSAGE_BYTES), **configs},
                }
                try:
                    client.create_topics({name: wanted}, timeout_ms=30_000)
                except TopicAlreadyExistsError:
                    continue  # another of our processes was quicker
            client.wait_for_topics(list(topics))
        finally:
            client.close()


def confirm(sends: Iterable[Any]) -> list[Any]:
    """Wait until the broker has each of these messages. Returns where each was put."""
    return [send.get() for send in sends]
