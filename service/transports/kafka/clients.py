"""kafka-python's clients, with the settings that at-least-once delivery needs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, Serializer
from kafka.errors import KafkaError, TopicAlreadyExistsError

from service.errors import UnavailableError

MAX_MESSAGE_BYTES = 64 * 2**20  # for the topics that we create: a job or a dead letter outgrows its message
NULL = b"null value"  # by identity; see `_NullValue`
_COMMON = {"bootstrap_timeout_ms": 10_000, "reconnect_backoff_max_ms": 1000}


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
        sizes = {"max_request_size": MAX_MESSAGE_BYTES, "batch_size": 2**18}
        return KafkaProducer(bootstrap_servers=bootstrap, acks="all", value_serializer=_NullValue(), **sizes, **_COMMON)


def consumer(bootstrap: str, group: str | None, name: str = "cleanlane") -> Any:
    """A consumer that commits only when told, and misses nothing that was there before it."""
    with reaching(bootstrap):
        return KafkaConsumer(
            bootstrap_servers=bootstrap,
            group_id=group,
            client_id=name,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=10_000,
            heartbeat_interval_ms=500,
            fetch_max_bytes=4 * 2**20,
            **_COMMON,
        )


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
