"""Measures what ordered and exactly-once delivery cost on Kafka, compared with `ordered = false` in the same run.

Run it with `python -m benchmarks delivery`.

The input is written to its topic beforehand. A `read_committed` consumer times the output from 20% to 90% of its
messages.
"""

import secrets
import time
from collections.abc import Sequence
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Consumer, Producer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families
from urllib3 import request

from benchmarks.common import spread
from benchmarks.http_rate import FAST_LANE
from benchmarks.kafka_rate import BATCHES, PARTITIONS, ROUNDS, InputTopic, single_readings
from benchmarks.processes import LocalBroker, LocalServe
from service.loadtest.traffic import SpoiledBatch

WAYS = {
    "unordered": {"CLEANLANE_KAFKA_ORDERED": "false"},
    "ordered": {},
    "exactly once": {"CLEANLANE_KAFKA_DELIVERY": "exactly_once"},
}
STEADY_BATCHES = 300
STEADY_RATE = 30  # batches a second
_TIMEOUT_SECONDS = 300


class Waits(NamedTuple):
    """The mean seconds that a result waits for earlier results to be published, and that a batch takes end to end."""

    order: float
    end_to_end: float


def serve_of(workspace: Path, broker: LocalBroker, prefix: str, input: str, way: str) -> LocalServe:
    """Return a `serve`, not yet started, that reads the topic `input` with two workers on the `fast` lane.

    `way` is the mode of delivery, a key of `WAYS`. The names of the service's own topics begin with `prefix`.
    """
    topics = {"CLEANLANE_KAFKA_PREFIX": prefix, "CLEANLANE_KAFKA_STREAMS": f'{{readings={{input="{input}"}}}}'}
    return LocalServe(workspace, broker, FAST_LANE | topics | WAYS[way])


def times_at(broker: LocalBroker, prefix: str, counts: Sequence[float]) -> list[tuple[int, float]]:
    """Read the output topic until it has given each of `counts` messages, and return when each count was reached.

    Each item is the number of messages actually read by then, and the time in seconds on the monotonic clock.
    """
    moments = []
    seen = 0
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with closing(Consumer({"bootstrap.servers": broker.address, "group.id": prefix})) as consumer:
        consumer.assign([TopicPartition(f"{prefix}.out.readings", number, 0) for number in range(PARTITIONS)])
        for count in counts:
            while seen < count:
                assert time.monotonic() < deadline, f"the output has only {seen} messages"
                seen += len(consumer.consume(100_000, 0.05))
            moments.append((seen, time.monotonic()))
    return moments


def rate(workspace: Path, topic: InputTopic, way: str) -> float:
    """Return the messages a second that a new service cleans from `topic`, in the mode of delivery that `way` names."""
    prefix = "c" + secrets.token_hex(4)
    with serve_of(workspace, topic.broker, prefix, topic.input, way):
        (first, started), (last, ended) = times_at(topic.broker, prefix, [0.2 * topic.count, 0.9 * topic.count])
    return (last - first) / (ended - started)


def waits(workspace: Path, broker: LocalBroker, bodies: Sequence[bytes], way: str) -> Waits:
    """Return the mean wait for order and the mean end-to-end time, in the mode of delivery that `way` names.

    The load is a steady 30 batches a second on one partition. The times come from the service's own metrics.
    """
    prefix = "c" + secrets.token_hex(4)
    producer = Producer({"bootstrap.servers": broker.address, "linger.ms": 0})
    with serve_of(workspace, broker, prefix, prefix, way) as serve:
        time.sleep(2)  # lets the service take up its partitions
        for body in islice(cycle(bodies), STEADY_BATCHES):
            producer.produce(prefix, body, "one key")
            time.sleep(1 / STEADY_RATE)
        producer.flush()
        times_at(broker, prefix, [STEADY_BATCHES])
        families = text_string_to_metric_families(request("GET", f"{serve.client.url}/metrics").data.decode())
    values = {sample.name: sample.value for family in families for sample in family.samples}

    def mean(name: str) -> float:
        return values.get(f"cleanlane_{name}_seconds_sum", 0) / values.get(f"cleanlane_{name}_seconds_count", 1)

    return Waits(mean("order_wait"), mean("end_to_end_time"))


def report(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Print the throughput and the latency of unordered, ordered and exactly-once delivery on Kafka.

    The three modes take turns in each round, so that drift in the machine's speed affects them alike.
    """
    bodies = [batch.body for batch in batches]
    with LocalBroker() as broker:
        numbered = ((b"%d" % number, body) for number, body in enumerate(islice(cycle(bodies), BATCHES)))
        topics = {"500-row": InputTopic(broker, numbered), "one-reading": InputTopic(broker, single_readings(batches))}
        rate(workspace, topics["500-row"], "exactly once")  # a warm-up, while Java compiles the broker's code
        for name, topic in topics.items():
            rounds = [{way: rate(workspace, topic, way) for way in WAYS} for _ in range(ROUNDS)]
            for way in WAYS:
                ratios = spread([rates[way] / rates["unordered"] for rates in rounds])
                own = spread([rates[way] for rates in rounds], 0)
                print(f"{name} messages a second, {way}: {own}; over unordered: {ratios}", flush=True)
        for way in WAYS:
            order, end_to_end = waits(workspace, broker, bodies, way)
            print(f"At {STEADY_RATE} batches/s, {way}: {1000 * end_to_end:.0f} ms, with {1000 * order:.0f} for order")
