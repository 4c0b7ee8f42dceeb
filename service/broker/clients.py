"""Creates kafka-python's clients with the settings that reliable delivery needs, and helps to use them."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, Serializer
from kafka.errors import (
    AuthorizationError,
    InvalidConfigurationError,
    InvalidPartitionsError,
    InvalidRecordError,
    InvalidReplicationFactorError,
    InvalidRequestError,
    InvalidTimestampError,
    KafkaError,
    MessageSizeTooLargeError,
    PolicyViolationError,
    RecordListTooLargeError,
    TopicAlreadyExistsError,
    for_code,
)

from service.broker import internals
from service.broker.needs import is_essential
from service.broker.security import security_options
from service.errors import UnavailableError
from service.settings.tables import KafkaSettings

log = logging.getLogger(__name__)

TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)
# errors by which the broker refuses a single message for good, so that a retry cannot help
REFUSALS = (*TOO_LARGE, InvalidRecordError, InvalidTimestampError)
NULL = b"null value"  # stands for a null value in `send`, and is compared by identity; see `_NullValue`
DELIVERY_SECONDS = 20  # after this time a send is given up, and its caller has to try again
_BATCH_BYTES = 2**18
_LINGER_MS = 20  # each request costs more than a batch's bytes do, so sends wait for each other, or for `flush`
_BROKER_DEFAULT = -1
_SETTINGS_REFUSALS = (
    InvalidConfigurationError,
    InvalidPartitionsError,
    InvalidReplicationFactorError,
    InvalidRequestError,
    PolicyViolationError,
)
_READING = {
    "enable_auto_commit": False,
    "auto_offset_reset": "earliest",
    "isolation_level": "read_committed",
    "session_timeout_ms": 6000,  # the least that a broker allows by default
    "heartbeat_interval_ms": 500,
    "metrics_enabled": False,
    "fetch_max_bytes": 4 * 2**20,
}


class _NullValue(Serializer):  # type: ignore[misc]
    """A value serializer that turns the sentinel `NULL` into a null value, and passes other bytes through.

    kafka-python's `send` refuses a message whose key and value are both null. It checks before it serializes, so the
    sentinel gets such a message past the check.
    """

    def serialize(self, topic: str, headers: object, data: bytes | None) -> bytes | None:
        return None if data is NULL else data


class Broker:
    """Creates the producers, consumers, admin clients and topics for one Kafka cluster."""

    def __init__(self, address: str, settings: KafkaSettings | None = None) -> None:
        self.address = address
        self._settings = settings or KafkaSettings()
        self._options = {"bootstrap_servers": address, "bootstrap_timeout_ms": 5000, "reconnect_backoff_max_ms": 1000}
        self._options |= security_options(self._settings)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn any Kafka or network failure in the block into an `UnavailableError` that suggests a remedy."""
        try:
            yield
        except AuthorizationError as error:
            remedy = "Grant the ACLs that `cleanlane topics` lists."
            raise UnavailableError(f"Kafka at {self.address} denies access ({error}). {remedy}") from None
        except (KafkaError, ValueError, OSError) as error:
            protocol = self._settings.security_protocol
            causes = ["the address (HOST:PORT)"]
            if "SSL" in protocol:
                causes.append("its certificate")
            if "SASL" in protocol:
                causes.append("the user name and password")
            remedy = f"Check {', '.join(causes)}, and that the broker runs and speaks {protocol} there."
            raise UnavailableError(f"Kafka at {self.address} cannot be used ({error}). {remedy}") from None

    def producer(self, **options: object) -> Any:
        """Return a new Kafka producer that waits for all replicas to acknowledge each message.

        `options` are arguments of `KafkaProducer`, and override cleanlane's defaults.
        """
        usual = {
            "acks": "all",
            # An idempotent producer fails every later message once the broker has refused one for its size.
            # Without it a retry can duplicate a message, which at-least-once delivery allows.
            "enable_idempotence": False,
            "value_serializer": _NullValue(),
            "max_request_size": internals.LARGEST_REQUEST,
            "batch_size": _BATCH_BYTES,
            "linger_ms": _LINGER_MS,
            "metrics_enabled": False,
            "delivery_timeout_ms": 1000 * DELIVERY_SECONDS,
            "request_timeout_ms": 500 * DELIVERY_SECONDS,
            "max_block_ms": 500 * DELIVERY_SECONDS,
        }
        with self.reaching():
            producer = KafkaProducer(**usual | options, **self._options)
        internals.never_create_topics(producer)
        return producer

    def consumer(self, group: str, topics: list[str], **options: object) -> Any:
        """Return a new Kafka consumer that is a member of `group` and is subscribed to `topics`.

        The consumer commits offsets only when it is told to. Where the group has no offset, it starts at the earliest
        message, so that it misses nothing that was sent before it joined.
        """
        with self.reaching():
            member = self._new_consumer(group_id=group, client_id="cleanlane", **options)
            try:
                member.subscribe(topics)
                # Fetch the topics' metadata now. Otherwise the first assignment is made without it, and a second one
                # follows.
                member.topics()
            except Exception:
                member.close(timeout_ms=0)
                raise
        internals.see_joins_through(member)
        return member

    def reader(self, group: str | None = None, **options: object) -> Any:
        """Return a new Kafka consumer that has no subscription, so that the caller assigns its partitions.

        If a `group` is given, the consumer can commit its offsets.
        """
        with self.reaching():
            return self._new_consumer(group_id=group, **options)

    def _new_consumer(self, **options: object) -> Any:
        consumer = KafkaConsumer(**_READING | options, **self._options)
        internals.never_create_topics(consumer)
        return consumer

    def admin(self) -> Any:
        """Return a new Kafka admin client whose requests time out after 5 seconds.

        The timeout is short because one of the service's timers waits for these requests.
        """
        with self.reaching():
            return KafkaAdminClient(request_timeout_ms=5000, **self._options)

    def create_topics(self, topics: Mapping[str, tuple[int, Mapping[str, object]]]) -> None:
        """Create each of these Kafka topics that is missing, in order, and wait until all of them exist.

        `topics` maps each topic's name to its number of partitions and its settings.
        """
        with closing(self.admin()) as admin, self.reaching():
            existing = set(admin.list_topics())
            for name in (name for name in topics if name not in existing):
                self._create_topic(admin, name, *topics[name])
            admin.wait_for_topics(list(topics))

    def _create_topic(self, admin: Any, name: str, partitions: int, own: Mapping[str, object]) -> None:
        """Create a topic with its essential settings, and with as many of the others as the cluster accepts."""

        def refusal_of(configs: Mapping[str, object], *, validate_only: bool = False) -> str | None:
            topic = {
                "num_partitions": partitions,
                "replication_factor": self._settings.replication_factor or _BROKER_DEFAULT,
                "configs": {key: str(value) for key, value in configs.items()},
            }
            return _ask_for_topic(admin, name, topic, validate_only)

        wanted = {"max.message.bytes": self._settings.max_message_bytes, **own}
        if refusal_of(wanted) is None:
            return
        accepted = {key: value for key, value in wanted.items() if is_essential(key, value)}
        left_out = {}
        for key in sorted(wanted.keys() - accepted.keys()):
            if refusal := refusal_of(accepted | {key: wanted[key]}, validate_only=True):
                left_out[key] = refusal
            else:
                accepted[key] = wanted[key]
        if refusal := refusal_of(accepted):
            asked = "".join(f", {key}={value}" for key, value in accepted.items())
            raise UnavailableError(
                f"Kafka refuses to create the topic {name} with {partitions} partitions{asked} ({refusal}). "
                "Change kafka.partitions or kafka.replication_factor, "
                "or create the topic yourself, as near to what `cleanlane topics` lists as the cluster allows."
            )
        for key, refusal in left_out.items():
            log.warning("%s is created without %s=%s, which Kafka refuses (%s)", name, key, wanted[key], refusal)


def _ask_for_topic(admin: Any, name: str, topic: Mapping[str, object], validate_only: bool) -> str | None:
    """Ask Kafka to create a topic, and return the broker's reason if it refuses the topic's settings.

    Returns None if the settings are accepted, or if the topic exists already. With `validate_only`, nothing is created.
    Any other failure is raised.
    """
    [answer] = admin.create_topics({name: topic}, 30_000, validate_only, raise_errors=False)["topics"]
    error = for_code(answer["error_code"])
    if not answer["error_code"] or error is TopicAlreadyExistsError:  # another of our processes was quicker
        return None
    if issubclass(error, AuthorizationError):
        raise UnavailableError(
            f"the topic {name} is missing or hidden, and no ACL allows creating it. "
            "Have the topics and ACLs made that `cleanlane topics` lists, with --scale-out for several machines."
        )
    if not issubclass(error, _SETTINGS_REFUSALS):
        raise error(answer.get("error_message"))
    return str(answer.get("error_message") or error.__name__)


def flush(producer: Any) -> None:
    """Send the messages that a Kafka producer has buffered, and wait up to `DELIVERY_SECONDS` for them.

    Kafka's errors are suppressed. Each message's own future says whether that message has arrived.
    """
    with suppress(KafkaError):
        producer.flush(DELIVERY_SECONDS)


def discard(producer: Any) -> None:
    """Close a Kafka producer at once, and drop any messages that it has not sent yet."""
    with suppress(KafkaError):
        producer.close(timeout=0)
    internals.end_sender(producer)


def confirm(sends: Iterable[Any]) -> list[Any]:
    """Wait until the broker has acknowledged each send, and return each message's partition and offset.

    `sends` are the futures that a producer's `send` returned, and the results are kafka-python's `RecordMetadata`. A
    failed send raises its Kafka error.
    """
    return [send.get(2 * DELIVERY_SECONDS) for send in sends]


def records_up_to(consumer: Any, ends: dict[Any, int]) -> Iterator[Any]:
    """Yield the records of a consumer's assigned partitions, from its position up to the offsets in `ends`.

    `ends` maps each partition to the first offset that is not wanted. Raises `UnavailableError` if no record comes for
    `DELIVERY_SECONDS` before those offsets are reached.
    """
    heard = time.monotonic()
    consumer.resume(*ends)
    while any((consumer.position(partition, timeout_ms=10_000) or 0) < end for partition, end in ends.items()):
        for partition, records in consumer.poll(200).items():
            yield from (record for record in records if record.offset < ends[partition])
            if records[-1].offset >= ends[partition]:
                consumer.seek(partition, ends[partition])  # so that a later call misses nothing
                consumer.pause(partition)
            heard = time.monotonic()
        if time.monotonic() - heard > DELIVERY_SECONDS:
            raise UnavailableError("Kafka stopped answering while a topic was read. Try again.")
