"""The response time of a small batch on an idle service, as its sender sees it."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from statistics import median

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.processes import LocalBroker, LocalServe
from cleanlane.io.formats import Format

ROWS = 10
_BATCHES = 100
_WARMING_BATCHES = 20
_PAUSE_SECONDS = 0.03  # after each answer, in which the service finishes its other work for that batch
_TIMEOUT_SECONDS = 60


def small_bodies(bodies: Sequence[bytes]) -> list[bytes]:
    """Cut the first rows of these CSV bodies into small ones."""
    header = bodies[0].partition(b"\n")[0] + b"\n"
    rows = [row for body in bodies for row in body.splitlines(keepends=True)[1:]]
    return [header + b"".join(rows[start : start + ROWS]) for start in range(0, ROWS * _BATCHES, ROWS)]


def over_http(workspace: Path, variables: Mapping[str, str], bodies: Sequence[bytes]) -> float:
    """Return the median seconds of a request that waits for its cleaned rows."""
    with LocalServe(workspace, None, variables) as serve:

        def clean(body: bytes) -> None:
            assert len(serve.client.post("readings", body, Format.CSV, wait=10)["rows"]) == ROWS

        return _median_seconds(clean, bodies)


def between_topics(
    workspace: Path, variables: Mapping[str, str], broker: LocalBroker, bodies: Sequence[bytes]
) -> float:
    """Return the median seconds from sending a message until a consumer has its result."""
    prefix = "c" + secrets.token_hex(4)
    own = {"PREFIX": prefix, "PARTITIONS": "2", "LINGER_SECONDS": "0"}
    settings = {**variables, **{f"CLEANLANE_KAFKA_{name}": value for name, value in own.items()}}
    client = {"bootstrap.servers": broker.address, "socket.nagle.disable": True}
    producer = Producer(client | {"linger.ms": 0})
    with LocalServe(workspace, broker, settings), closing(Consumer(client | {"group.id": prefix})) as consumer:
        consumer.assign([TopicPartition(f"{prefix}.out.readings", 0, 0)])

        def clean(body: bytes) -> None:
            producer.produce(f"{prefix}.in.readings", body, partition=0)
            assert consumer.poll(_TIMEOUT_SECONDS).value().count(b"\n") == ROWS + 1
            producer.poll(0)

        return _median_seconds(clean, bodies)


def _median_seconds(clean: Callable[[bytes], None], bodies: Sequence[bytes]) -> float:
    seconds = []
    for body in bodies:
        started = time.perf_counter()
        clean(body)
        seconds.append(time.perf_counter() - started)
        time.sleep(_PAUSE_SECONDS)
    return median(seconds[_WARMING_BATCHES:])
