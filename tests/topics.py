"""Helpers that send messages to a service's Kafka topics, and read messages from them."""

import secrets
from contextlib import closing
from functools import partial

from confluent_kafka import Producer
from kafka import TopicPartition

from service.broker import clients
from tests.support import until


class Topics:
    """A test's client for one service's Kafka topics, whose names have a prefix that no other test uses."""

    def __init__(self, broker, prefix=None):
        self.broker = broker
        self.prefix = prefix or "t" + secrets.token_hex(4)
        self.clients = clients.Broker(broker)
        self.settings = {"kafka_prefix": self.prefix, "kafka_partitions": 4}
        self.input = f"{self.prefix}.in.readings"

    def send(self, *values, key=b"k", headers=()):
        """Send the values to the input topic, and return each message's identity, as topic:partition:offset."""
        with closing(self.clients.producer()) as producer:
            places = clients.confirm([producer.send(self.input, value, key, list(headers)) for value in values])
        return [f"{self.input}:{place.partition}:{place.offset}" for place in places]

    def produce(self, messages, compression="none", **options):
        """Send messages to the input topic with confluent-kafka, which is not the client that cleanlane uses.

        Each message is a tuple of a key, a value and optionally a timestamp. Return each message's identity, as
        topic:partition:offset.
        """
        producer = Producer(
            {"bootstrap.servers": self.broker, "compression.type": compression, "enable.idempotence": True}
        )
        sources = {}

        def note(number, error, message):
            assert error is None, error
            sources[number] = f"{self.input}:{message.partition()}:{message.offset()}"

        for number, (key, value, *timestamp) in enumerate(messages):
            own = {"timestamp": timestamp[0]} if timestamp else {}
            producer.produce(self.input, value, key, on_delivery=partial(note, number), **options, **own)
        assert producer.flush(60) == 0
        return [sources[number] for number in range(len(sources))]

    def consume(self, suffix, count=0):
        """Wait until the topic `<prefix>.<suffix>` has at least `count` committed messages, and return them all.

        Repeated messages are included.
        """
        topic = f"{self.prefix}.{suffix}"
        found = []
        with closing(self.clients.reader()) as consumer:
            partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            consumer.assign(partitions)

            def has_all():
                found.extend(clients.records_up_to(consumer, consumer.end_offsets(partitions)))
                return len(found) >= count

            until(has_all)
        return found

    def read(self, suffix, count, revision=None):
        """Wait until the topic `<prefix>.<suffix>` has messages for `count` inputs, and return the first of each.

        The result is a dict by the input's identity, which is in the header `source`. If `revision` is given, only
        messages of that revision count.
        """
        topic = f"{self.prefix}.{suffix}"
        found = {}
        with closing(self.clients.reader()) as consumer:
            consumer.assign([TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)])

            def has_all():
                for record in (record for records in consumer.poll(200, 5000).values() for record in records):
                    if revision is None or header(record, "revision") == revision:
                        found.setdefault(header(record, "source"), record)
                return len(found) >= count

            until(has_all)
        return found


def header(record, name):
    return dict(record.headers)[f"cleanlane-{name}"].decode()
