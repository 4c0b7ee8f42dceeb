"""Counts the readings that are lost, repeated or reordered on three Kafka brokers while processes are killed.

Run it with `python -m benchmarks.cluster DELIVERY [READINGS KILLS SEED]`.

Two `serve` processes have one worker each, and share a third worker that they reach through Kafka. A share of the
synthetic readings is sent before each kill, so that every kill interrupts some work. confluent-kafka sends the
readings, and reads the output as a `read_committed` consumer.
"""

import json
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

import cleanlane
from benchmarks.brokers import LocalCluster
from benchmarks.processes import LocalServe, LocalWorker
from service.demo.fleet import synthetic_fleet

SENSORS = 100
PARTITIONS = 4
VICTIMS = {"worker": 0.65, "remote": 0.15, "serve": 0.14, "broker": 0.06}  # each kind's share of the kills
KILLS_TO_A_ROLL = 100  # the brokers get a rolling restart halfway through each series of this many kills
_SAMPLE_ROWS = 6000
_QUIET_SECONDS = 180  # after this long with no output, the missing readings count as lost
_LONGEST_PAUSE_SECONDS = 0.5  # between sending a share of the readings and the next kill
_KILLS_TO_A_WAIT = 5  # once in this many kills, the run first waits for new output
_QUIET_CLIENT = {"log_level": 0}


@dataclass
class Tally:
    """The counts of one run with kills: the readings that were sent, and how they arrived on the output topic.

    Repeats and disorder are judged by the order in which the output was read.
    """

    sent: int = 0
    seen: set[int] = field(default_factory=set)  # the serial numbers of the readings that came out
    repeated: int = 0
    out_of_order: int = 0  # first copies that came behind a later reading of their sensor
    kills: Counter[str] = field(default_factory=Counter)
    rolls: int = 0
    seen_at_last_kill: int = 0
    _latest: dict[str, int] = field(default_factory=dict)  # the highest serial number seen from each sensor

    @property
    def lost(self) -> int:
        """The number of readings that were sent and have not appeared on the output topic."""
        return self.sent - len(self.seen)

    def note(self, sensor: str, number: int) -> None:
        """Record that a numbered reading has appeared on the output topic, and count it if it is repeated or late.

        A reading is late if a later reading of the same sensor has appeared before it.
        """
        if number in self.seen:
            self.repeated += 1
            return
        self.seen.add(number)
        if number < self._latest.get(sensor, -1):
            self.out_of_order += 1
        self._latest[sensor] = max(number, self._latest.get(sensor, -1))


def numbered_readings(count: int) -> Iterator[tuple[str, bytes, int]]:
    """Yield `count` synthetic readings, each as its sensor's name, its JSON message and its serial number.

    The sensors take turns. Each one replays a synthetic station, whose readings are an hour apart.
    """
    records = synthetic_fleet(steps=count // SENSORS + 1).to_arrow().to_pylist()
    stations = len({record["sensor"] for record in records})
    for number in range(count):
        hour, position = divmod(number, SENSORS)
        sensor = f"sensor-{position}"
        reading = records[hour * stations + position % stations] | {"sensor": sensor}
        yield sensor, json.dumps(reading, default=str).encode(), number


class _Run:
    """One run against the Kafka cluster, which sends readings, kills processes and tallies the output."""

    def __init__(
        self, cluster: LocalCluster, serves: list[LocalServe], remote: LocalWorker, rng: random.Random, stack: ExitStack
    ) -> None:
        self.tally = Tally()
        self._cluster = cluster
        self._serves = serves
        self._remote = remote
        self._rng = rng
        client = {"bootstrap.servers": cluster.address, **_QUIET_CLIENT}
        self._producer = Producer(client | {"enable.idempotence": True, "message.timeout.ms": 0})
        reader = Consumer(client | {"group.id": "benchmark", "enable.auto.commit": False})
        self._reader = stack.enter_context(closing(reader))
        self._reader.assign([TopicPartition("cleanlane.out.readings", number, 0) for number in range(PARTITIONS)])

    def send(self, readings: Iterator[tuple[str, bytes, int]]) -> None:
        for sensor, value, number in readings:
            self._producer.produce("cleanlane.in.readings", value, sensor, headers={"number": str(number)})
            self.tally.sent += 1
        self._producer.flush()

    def read(self, seconds: float) -> None:
        for message in self._reader.consume(100_000, seconds):
            if not message.error():
                self.tally.note(message.key().decode(), int(dict(message.headers())["number"]))

    def read_until(self, count: int) -> None:
        """Read the output topic until `count` distinct readings have appeared, or no new one has for three minutes."""
        deadline = time.monotonic() + _QUIET_SECONDS
        while len(self.tally.seen) < count and time.monotonic() < deadline:
            before = len(self.tally.seen)
            self.read(0.1)
            if len(self.tally.seen) > before:
                deadline = time.monotonic() + _QUIET_SECONDS

    def kill(self, victim: str) -> None:
        """Kill one process of the kind that `victim` names, and restart it unless it comes back by itself.

        "broker" is a Kafka broker, and "serve" is a `serve` with its worker. "remote" is the whole `cleanlane worker`
        command, and "worker" is any one worker process.
        """
        if victim == "broker":
            self._cluster.crash(self._rng.choice(self._cluster.brokers))
        elif victim in ("serve", "remote"):
            command = self._rng.choice(self._serves) if victim == "serve" else self._remote
            command.kill(*command.children())
            command.start()
        else:
            command = self._rng.choice([*self._serves, self._remote])
            while not (workers := command.children()):
                time.sleep(0.05)
            with suppress(psutil.NoSuchProcess):
                workers[0].kill()
        self.tally.kills[victim] += 1


def run(workspace: Path, cluster: LocalCluster, delivery: str, readings: int, victims: list[str], seed: int) -> Tally:
    """Send `readings` numbered readings through the cluster while killing processes, and return the output's tally.

    `victims` lists the kinds of process to kill, in turn. The entry "roll" stands for a rolling restart of the brokers.
    `delivery` is the service's delivery guarantee on Kafka, such as "exactly_once".
    """
    settings = {
        "CLEANLANE_KAFKA_DELIVERY": delivery,
        "CLEANLANE_KAFKA_PARTITIONS": str(PARTITIONS),
        "CLEANLANE_SERVICE_WORKERS": "1",
        "CLEANLANE_SERVICE_MAX_ATTEMPTS": "1000",  # or a job that three kills interrupt is blamed for them
    }
    rng = random.Random(seed)
    waiting = numbered_readings(readings)
    with ExitStack() as stack:
        serves = [stack.enter_context(LocalServe(workspace, cluster, settings)) for _ in range(2)]
        remote = stack.enter_context(LocalWorker(workspace, cluster, settings))
        trial = _Run(cluster, serves, remote, rng, stack)
        tally = trial.tally
        for turn, victim in enumerate(victims):
            before = len(tally.seen)
            trial.send(islice(waiting, readings // (len(victims) + 1)))
            if turn % _KILLS_TO_A_WAIT == 0:
                trial.read_until(before + 1)
            trial.read(rng.uniform(0, _LONGEST_PAUSE_SECONDS))
            tally.seen_at_last_kill = len(tally.seen)
            if victim == "roll":
                cluster.roll()
                tally.rolls += 1
            else:
                trial.kill(victim)
            progress = f"{len(tally.seen):,} of {tally.sent:,} are out"
            print(f"{time.strftime('%X')} {turn + 1} {victim}: {progress}", file=sys.stderr, flush=True)
        trial.send(waiting)
        trial.read_until(tally.sent)
        trial.read(3)  # a repeat may still come
    return tally


def main() -> None:
    """Send readings through three brokers while killing processes, and print how many were lost, repeated or late."""
    delivery, *numbers = sys.argv[1:]
    readings, kills, seed = map(int, numbers or (200_000, 200, 0))
    victims = random.Random(seed).choices(list(VICTIMS), list(VICTIMS.values()), k=kills)
    for position in reversed(range(KILLS_TO_A_ROLL // 2, kills, KILLS_TO_A_ROLL)):
        victims.insert(position, "roll")
    with tempfile.TemporaryDirectory() as workspace, LocalCluster() as cluster:
        sample = synthetic_fleet(steps=_SAMPLE_ROWS // 4).to_arrow().to_pandas()
        cleanlane.tune(sample, budget=1, flags=False).save(workspace)
        tally = run(Path(workspace), cluster, delivery, readings, victims, seed)
    print(f"{delivery}: {tally.sent:,} readings, {dict(tally.kills)} kills and {tally.rolls} rolling restarts")
    print(f"  lost {tally.lost:,}, repeated {tally.repeated:,}, first copies out of order {tally.out_of_order:,}")
    print(f"  {tally.seen_at_last_kill:,} were out before the last kill")


if __name__ == "__main__":
    main()
