"""kafka-python's clients, with the settings that at-least-once delivery needs."""

import os
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, Serializer
from kafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError, TopicAlreadyExistsError
from kafka.partitioner import DefaultPartitioner, murmur2

from cleanlane.errors import WorkspaceError
from service.errors import UnavailableError
from service.settings.secrets import SASL_PASSWORD, SSL_PASSWORD
from service.settings.tables import KafkaSettings

MAX_MESSAGE_BYTES = 64 * 2**20  # for the topics that we create: a job or a dead letter outgrows its message
TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)
NULL = b"null value"  # by identity; see `_NullValue`
DELIVERY_SECONDS = 20  # after which a send is given up, and left to its sender to try again
_JOIN_MS = 330_000  # longer than the broker lets a rebalance last
_LINGER_MS = 20  # each request costs more than a batch's bytes do, so sends wait for each other, or for `flush`
_READING = {
    "enable_auto_commit": False,
    "auto_offset_reset": "earliest",
    "isolation_level": "read_committed",
    "session_timeout_ms": 6000,  # the least that a broker allows by default
    "heartbeat_interval_ms": 500,
    "metrics_enabled": False,
    "fetch_max_bytes": 4 * 2**20,
}


_LONGEST_KEY_KEPT = 200  # bytes, in the cache of hashes
_hash = lru_cache(maxsize=2**15)(murmur2)


class _NullValue(Serializer):  # type: ignore[misc]
    """`send` refuses a null value with a null key, but only looks before it serializes."""

    def serialize(self, topic: str, headers: object, data: bytes | None) -> bytes | None:
        return None if data is NULL else data


class _Partitioner(DefaultPartitioner):  # type: ignore[misc]
    """The usual one. Its hash is in pure Python, and a fleet's keys come again and again."""

    def partition(self, topic: str, key: Any, key_bytes: Any, value: Any, value_bytes: Any, cluster: Any) -> Any:
        if key_bytes is None or len(key_bytes) > _LONGEST_KEY_KEPT:
            return super().partition(topic, key, key_bytes, value, value_bytes, cluster)
        return (_hash(key_bytes) & 0x7FFFFFFF) % len(cluster.partitions_for_topic(topic))


class Broker:
    """Makes clients for one cluster."""

    def __init__(self, address: str, settings: KafkaSettings | None = None) -> None:
        self.address = address
        self._settings = settings or KafkaSettings()
        self._options = {"bootstrap_servers": address, "bootstrap_timeout_ms": 5000, "reconnect_backoff_max_ms": 1000}
        self._options |= _security(self._settings)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn a failure of the broker into an error for the user."""
        try:
            yield
        except (KafkaError, ValueError, OSError) as error:
            protocol = self._settings.security_protocol
            causes = ["the address (HOST:PORT)"]
            if "SSL" in protocol:
                causes.append("its certificate")
            if "SASL" in protocol:
                causes.append("the user name and password")
            remedy = f"Check {', '.join(causes)}, and that the broker runs and speaks {protocol} there."
            raise UnavailableError(f"Kafka at {self.address} cannot be used ({error}). {remedy}") from None

    def producer(self) -> Any:
        """A producer that waits for all replicas."""
        with self.reaching():
            return KafkaProducer(
                acks="all",
                # An idempotent producer fails every later message once the broker has refused one for its size.
                # Without it a retry can duplicate a message, which at-least-once delivery allows.
                enable_idempotence=False,
                value_serializer=_NullValue(),
                max_request_size=MAX_MESSAGE_BYTES,
                batch_size=2**18,
                linger_ms=_LINGER_MS,
                partitioner=_Partitioner(),
                metrics_enabled=False,
                delivery_timeout_ms=1000 * DELIVERY_SECONDS,
                request_timeout_ms=500 * DELIVERY_SECONDS,
                max_block_ms=500 * DELIVERY_SECONDS,
                **self._options,
            )

    def consumer(self, group: str, topics: list[str], name: str = "cleanlane") -> Any:
        """A member of a group that commits only when told, and misses nothing that was there before it."""
        with self.reaching():
            member = KafkaConsumer(group_id=group, client_id=name, **_READING, **self._options)
            for topic in topics:
                member.partitions_for_topic(topic)  # or the first assignment is made without them, and is empty
            member.subscribe(topics)
        # kafka-python 3.0 applies a rebalance only if a poll is waiting when it ends. A worker polls briefly between
        # jobs, and could be left with no partitions and no heartbeat. So a join, once begun, is always seen through.
        join = member._coordinator.ensure_active_group
        member._coordinator.ensure_active_group = lambda timeout_ms=None: join(timeout_ms=_JOIN_MS)
        return member

    def reader(self, group: str | None = None) -> Any:
        """A consumer for partitions that are assigned by hand. With a group, it can commit its place."""
        with self.reaching():
            return KafkaConsumer(group_id=group, **_READING, **self._options)

    def admin(self) -> Any:
        """An admin client that gives up soon, since the control loop waits for it."""
        with self.reaching():
            return KafkaAdminClient(request_timeout_ms=5000, **self._options)

    def create_topics(self, topics: Mapping[str, tuple[int, Mapping[str, object]]]) -> None:
        """Create those of the topics that are missing, each with its number of partitions and its settings."""
        with closing(self.admin()) as client, self.reaching():
            for name in set(topics) - set(client.list_topics()):
                partitions, own = topics[name]
                configs = {key: str(value) for key, value in {"max.message.bytes": MAX_MESSAGE_BYTES, **own}.items()}
                with suppress(TopicAlreadyExistsError):  # another of our processes was quicker
                    client.create_topics({name: {"num_partitions": partitions, "configs": configs}}, timeout_ms=30_000)
            client.wait_for_topics(list(topics))


def _security(settings: KafkaSettings) -> dict[str, object]:
    options: dict[str, object] = {"security_protocol": settings.security_protocol}
    if "SSL" in settings.security_protocol:
        try:
            context = ssl.create_default_context(cafile=settings.ssl_cafile)
            options["ssl_context"] = context
            if settings.ssl_certfile:
                context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, os.environ.get(SSL_PASSWORD, ""))
        except OSError as error:
            remedy = f"Check ssl_cafile, ssl_certfile and ssl_keyfile under [kafka], and {SSL_PASSWORD}."
            raise WorkspaceError(f"the TLS files for Kafka cannot be loaded ({error}). {remedy}") from None
    if "SASL" in settings.security_protocol:
        if not (settings.sasl_username and os.environ.get(SASL_PASSWORD)):
            raise WorkspaceError(f"SASL needs a user name and a password. Set kafka.sasl_username and {SASL_PASSWORD}.")
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = os.environ[SASL_PASSWORD]
    return options


def flush(producer: Any) -> None:
    """Send what lingers, and wait for it. Whether each message has arrived is for its own future to say."""
    with suppress(KafkaError):
        producer.flush(DELIVERY_SECONDS)


def confirm(sends: Iterable[Any]) -> list[Any]:
    """Wait until the broker has each of these messages. Returns where each was put."""
    return [send.get() for send in sends]


def records_up_to(consumer: Any, ends: dict[Any, int]) -> Iterator[Any]:
    """What a reader's partitions hold from its place to these offsets."""
    heard = time.monotonic()
    while any((consumer.position(partition, timeout_ms=10_000) or 0) < end for partition, end in ends.items()):
        for partition, records in consumer.poll(200).items():
            yield from (record for record in records if record.offset < ends[partition])
            heard = time.monotonic()
        if time.monotonic() - heard > DELIVERY_SECONDS:
            raise UnavailableError("Kafka stopped answering while a topic was read. Try again.")
