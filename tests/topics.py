"""Sending to and reading from a service's Kafka topics."""

import secrets
from contextlib import closing

from kafka import TopicPartition

from service.broker import clients
from tests.support import until


class Topics:
    """A service's topics under a prefix of their own."""

    def __init__(self, broker, prefix=None):
        self.broker = broker
        self.prefix = prefix or "t" + secrets.token_hex(4)
        self.clients = clients.Broker(broker)
        self.settings = {"kafka_prefix": self.prefix, "kafka_partitions": 4}
        self.input = f"{self.prefix}.in.readings"

    def send(self, *values, key=b"k", headers=()):
        """Returns the identity of each message."""
        with closing(self.clients.producer()) as producer:
            places = clients.confirm([producer.send(self.input, value, key, list(headers)) for value in values])
        return [f"{self.input}:{place.partition}:{place.offset}" for place in places]

    def read(self, suffix, count, revision=None):
        """The first message of each identity, once there are this many. With a revision, only those of it."""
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
