"""Checks that every acknowledged reading comes out of the service while processes are killed.

Run it with `python -m benchmarks.faults [embedded | kafka]`.

Each synthetic reading carries a serial number. With `embedded`, the readings go over HTTP. With `kafka` they go to the
input topic, and a tenth of them are sent one to a message. Another tenth are sent over HTTP as well.
"""

import math
import random
import secrets
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Semaphore
from typing import Any, TypeVar

import orjson
import psutil
from kafka import TopicPartition
from kafka.errors import KafkaError

import cleanlane
from benchmarks.common import kept
from benchmarks.processes import LocalBroker, LocalServe
from cleanlane.io.formats import Format
from service.broker.clients import Broker
from service.demo.fleet import SENSORS, synthetic_fleet
from service.errors import QueuesFullError, UnavailableError

Answer = TypeVar("Answer")
BATCH_ROWS = 100
TIMEOUT_SECONDS = 180


@dataclass
class Tally:
    """A record of the readings that the service acknowledged, the results that came out, and the kills.

    `sent` and `out` list the readings' serial numbers under their identity. An identity is the id of an HTTP batch, or
    the topic:partition:offset of a Kafka message.
    """

    sent: dict[str, list[int]] = field(default_factory=dict)
    out: list[tuple[str, list[int]]] = field(default_factory=list)
    kills: Counter[str] = field(default_factory=Counter)

    @property
    def lost(self) -> int:
        """The number of acknowledged readings whose batch or message did not come out intact under its own id."""
        out = dict(self.out)
        return sum(len(serials) for identity, serials in self.sent.items() if out.get(identity) != serials)

    def duplicates(self, *, over_http: bool) -> int:
        """Return the number of extra copies of readings that came out, either over HTTP or on the output topic."""
        serials = [serial for identity, own in self.out if _is_over_http(identity) == over_http for serial in own]
        return len(serials) - len(set(serials))

    @property
    def repeats(self) -> int:
        """The number of duplicate readings that came out under the same batch or message id as an earlier copy.

        Any other duplicates were sent twice by the producer.
        """
        once_for_each_identity = sum(map(len, dict(self.out).values()))
        return sum(len(serials) for _, serials in self.out) - once_for_each_identity


def _is_over_http(identity: str) -> bool:
    """Return whether `identity` is the id of an HTTP batch, and not the topic:partition:offset of a Kafka message."""
    return ":" not in identity


def retry(attempt: Callable[[], Answer]) -> Answer:
    """Call `attempt` until it succeeds, as a careful client does, and return its result.

    An unavailable service, full queues and Kafka errors are retried for three minutes. After that, the error is raised.
    """
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(UnavailableError, QueuesFullError, KafkaError):
            return attempt()
        time.sleep(0.1)
    return attempt()


class FaultRun:
    """One run that sends readings to a service, kills its processes, and tallies the results that come out."""

    def __init__(self, serve: LocalServe, broker: LocalBroker | None, prefix: str) -> None:
        self.serve = serve
        self.broker = broker
        self.prefix = prefix
        self.tally = Tally()

    def send(self, batches: Iterator[list[dict[str, Any]]]) -> None:
        """Send each batch over Kafka or HTTP, and retry until it is acknowledged."""
        with closing(retry(Broker(self.broker.address).producer)) if self.broker else nullcontext() as producer:
            for number, rows in enumerate(batches):
                if producer:
                    messages = rows if number % 10 == 0 else [rows]  # a message for each reading, or one for all
                    retry(partial(self._produce, producer, messages))
                if not producer or number % 10 == 5:
                    self._post(rows, f"batch-{number}")

    def _produce(self, producer: Any, messages: list[Any]) -> None:
        topic = f"{self.prefix}.in.readings"
        sends = [producer.send(topic, orjson.dumps(message)) for message in messages]
        for message, sent in zip(messages, sends, strict=True):
            place = sent.get()
            self.tally.sent[f"{topic}:{place.partition}:{place.offset}"] = _serials(message)

    def _post(self, rows: list[dict[str, Any]], key: str) -> None:
        # The batch is sent twice, as after a lost answer. If it got two ids, its readings would count as duplicates.
        for _ in range(2):
            answer = retry(lambda: self.serve.client.post("readings", orjson.dumps(rows), Format.JSON, key))
            self.tally.sent[answer["id"]] = _serials(rows)

    def kill(self, victim: str, rng: random.Random) -> None:
        """Kill the victim with SIGKILL, restart it unless it comes back by itself, and wait until the service is ready.

        `victim` is "worker", "broker", "serve" for that process alone, or "all" for `serve` and its workers.
        """
        self.tally.kills[victim] += 1
        if victim == "worker":
            with suppress(psutil.NoSuchProcess):
                rng.choice(retry(self._workers)).kill()
        elif victim == "broker":
            assert self.broker is not None
            self.broker.kill(*self.broker.children())
            self.broker.start()
        else:
            workers = self.serve.children() if victim == "all" else []
            self.serve.kill(*workers)
            self.serve.start()
        retry(lambda: self.serve.client.get("/readyz"))

    def _workers(self) -> list[psutil.Process]:
        workers = self.serve.children()
        if not workers:
            raise UnavailableError
        return workers

    def collect(self) -> None:
        """Read the result of every acknowledged batch into the tally, waiting for those that are still to come."""
        client = self.serve.client
        for id in filter(_is_over_http, self.tally.sent):
            assert retry(partial(client.finished, id))["status"] == "cleaned"
            self.tally.out.append((id, _serials(client.get(f"/v1/batches/{id}/rows"))))
        if self.broker:
            self._collect_from_topic(self.broker)

    def _collect_from_topic(self, broker: LocalBroker) -> None:
        """Read the output topic into the tally until it has been silent for a second.

        While any readings are missing, the silence must last three minutes.
        """
        topic = f"{self.prefix}.out.readings"
        last_heard = time.monotonic()
        with closing(Broker(broker.address).reader()) as consumer:
            consumer.assign([TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)])
            while time.monotonic() - last_heard < (TIMEOUT_SECONDS if self.tally.lost else 1):
                for records in consumer.poll(timeout_ms=300, max_records=10_000).values():
                    for record in records:
                        source = dict(record.headers)["cleanlane-source"].decode()
                        self.tally.out.append((source, _serials(orjson.loads(record.value))))
                        last_heard = time.monotonic()


def _serials(message: Any) -> list[int]:
    return [row["serial"] for row in (message if isinstance(message, list) else [message])]


def fault_run(workspace: Path, broker: LocalBroker | None, readings: int, victims: list[str], seed: int) -> Tally:
    """Send `readings` numbered readings to a new service while killing processes, and return the tally.

    The readings go in one burst for each of the `victims`, and that victim is killed at a random moment in the burst.
    """
    rng = random.Random(seed)
    prefix = "faults-" + secrets.token_hex(4)
    rows = [row | {"serial": n} for n, row in enumerate(synthetic_fleet(readings // SENSORS).to_records())]
    burst = math.ceil(readings / (BATCH_ROWS * len(victims)))  # the number of batches in a burst
    allowed = Semaphore(0)

    def batches() -> Iterator[list[dict[str, Any]]]:
        for start in range(0, len(rows), BATCH_ROWS):
            allowed.acquire()
            yield rows[start : start + BATCH_ROWS]

    with LocalServe(workspace, broker, {"CLEANLANE_KAFKA_PREFIX": prefix}) as serve, ThreadPoolExecutor(1) as pool:
        run = FaultRun(serve, broker, prefix)
        sender = pool.submit(run.send, batches())
        try:
            for victim in victims:
                before = len(run.tally.sent)
                allowed.release(burst)
                while len(run.tally.sent) == before and not sender.done():
                    time.sleep(0.01)
                time.sleep(rng.uniform(0, 0.005 * burst))
                run.kill(victim, rng)
        finally:
            allowed.release(readings)  # more permits than there are batches left, so that the sender finishes
        sender.result()
        run.collect()
    return run.tally


def main() -> None:
    """Send 100,000 readings with 24 kills on each chosen transport, and print how many were lost or duplicated."""
    with kept("synthetic") as workspace:
        if not workspace.exists():
            cleanlane.tune(synthetic_fleet(2000).to_arrow().to_pandas(), budget=15, flags=False).save(workspace)
        for transport in sys.argv[1:] or ("embedded", "kafka"):
            with LocalBroker() if transport == "kafka" else nullcontext() as broker:
                victims = ["worker", "serve", "all", "broker" if broker else "worker"] * 6
                random.Random(0).shuffle(victims)
                tally = fault_run(workspace, broker, 100_000, victims, seed=0)
            print(
                f"{transport}: {sum(map(len, tally.sent.values())):,} readings acknowledged, {tally.lost} lost; "
                f"duplicates: {tally.duplicates(over_http=True)} over HTTP, {tally.duplicates(over_http=False):,} on "
                f"the topic, {tally.repeats:,} of them under the same identity; killed: {dict(tally.kills)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
