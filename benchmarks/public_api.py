"""Measures what it would cost `serve` to publish with kafka-python's public `send`, in place of its private API.

Run it with `python -m benchmarks.public_api`.

Both ways publish the same one-reading messages to a real broker, and each is given them in the form that suits it best.
The difference in processor time is compared with all the processor time that `serve` takes for such a message.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from kafka import TopicPartition

from benchmarks.common import BATCH_ROWS, spread, two_stations
from benchmarks.kafka_rate import PARTITIONS, ROUNDS, InputTopic, single_readings
from benchmarks.processes import LocalBroker
from service.broker import internals
from service.broker.clients import Broker, confirm, flush
from service.broker.records import RecordBody, encode_body, encode_header
from service.jobs.replies import Record

_MESSAGES = 20_000
_HEADERS = [
    ("cleanlane-source", b"cleanlane.in.readings:3:12345"),
    ("cleanlane-status", b"cleaned"),
    ("cleanlane-lane", b"fast"),
    ("cleanlane-changes", b"0"),
    ("cleanlane-revision", b"1"),
    ("cleanlane-schema", b"1"),
    ("cleanlane-model", b"0123456789ab"),
]


def by_send(producer: Any, topic: str, bodies: Sequence[RecordBody]) -> None:
    """Publish the messages one by one with kafka-python's public `send`, and wait until they are acknowledged."""
    futures = [
        producer.send(topic, body.value, body.key, body.headers, partition=number % PARTITIONS)
        for number, body in enumerate(bodies)
    ]
    flush(producer)
    confirm(futures)


def by_batches(producer: Any, topic: str, records: Sequence[Record]) -> None:
    """Publish the records as `serve` does, in one batch for each partition, through kafka-python's private API."""
    batches = [
        internals.send_batch(producer, TopicPartition(topic, number), records[number::PARTITIONS])
        for number in range(PARTITIONS)
    ]
    flush(producer)
    assert not any(map(internals.errors_of, batches))


def seconds_for_each(publish: Callable[[Sequence[Any]], None], messages: Sequence[Any]) -> float:
    """Publish the messages 500 at a time, and return the processor seconds for one message, in all threads."""
    started = time.process_time()
    for start in range(0, len(messages), BATCH_ROWS):
        publish(messages[start : start + BATCH_ROWS])
    return (time.process_time() - started) / len(messages)


def main() -> None:
    """Print the processor time of `serve` for a one-reading message, and how much the public `send` would add to it.

    The service is measured first. Its input is then published again in both ways, with the headers that a result has.
    """
    with two_stations() as (workspace, batches), LocalBroker() as broker:
        topic = InputTopic(broker, single_readings(batches))
        in_serve = topic.costs(workspace).serve
        bodies = [RecordBody(key, value, _HEADERS) for key, value in islice(single_readings(batches), _MESSAGES)]
        headers = [encode_header(*header) for header in _HEADERS]
        records = [Record(topic.input, 0, None, encode_body(body.key, body.value, headers)) for body in bodies]
        with closing(Broker(broker.address).producer(linger_ms=5000)) as producer:
            producer.partitions_for(topic.input)
            added = [
                seconds_for_each(partial(by_send, producer, topic.input), bodies)
                - seconds_for_each(partial(by_batches, producer, topic.input), records)
                for _ in range(ROUNDS)
            ]
    print(f"serve takes {1e6 * in_serve:.0f} µs for a message. `send` would add {spread([1e6 * a for a in added], 0)}")
    print("  and so lower what serve can carry by", spread([one / (one + in_serve) for one in added]))


if __name__ == "__main__":
    main()
