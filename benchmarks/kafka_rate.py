"""Throughput from topic to topic on the fast lane, beside Quix Streams and beside a bare kafka-python loop.

The input is in its topic beforehand. Each contender is timed while the middle 70% of its output appears.
"""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle, islice
from pathlib import Path

import orjson
import psutil
from kafka import OffsetSpec, TopicPartition

from benchmarks import scale_out
from benchmarks.common import spread
from benchmarks.http_rate import FAST_LANE
from benchmarks.processes import LocalBroker, LocalServe
from cleanlane.lane.changes import Changes
from cleanlane.lane.cleaned import cleaned_table
from cleanlane.processes import ONE_THREAD
from cleanlane.tables.formats import Format, read_body
from service.broker.clients import Broker, confirm
from service.loadtest.traffic import SpoiledBatch

ROUNDS, PARTITIONS, BATCHES, SENSORS, READINGS = 3, 12, 1500, 5000, 80_000
_PATIENCE = 300  # seconds


def single_readings(batches: Sequence[SpoiledBatch]) -> Iterator[tuple[bytes, bytes]]:
    """A fleet in which each sensor sends one station's real readings, from a place of its own in them."""
    tables = (cleaned_table(read_body(b.body), Changes.none(), b.stream.schema, Format.JSON) for b in batches[:50])
    real = [record for table in tables for record in table.to_records()]
    for number in range(READINGS):
        turn, sensor = divmod(number, SENSORS)
        clock = {part: real[2 * turn][part] for part in ("year", "month", "day", "hour")}
        reading = real[sensor * 7919 % (len(real) - 2 * READINGS // SENSORS) + 2 * turn]
        yield b"%d" % sensor, orjson.dumps(reading | clock | {"station": f"sensor-{sensor}"})


class Race:
    """One input topic, which each contender reads from its start into an output of its own."""

    def __init__(self, broker: LocalBroker, messages: Iterable[tuple[bytes, bytes]]) -> None:
        self.broker, self._clients, self.input = broker, Broker(broker.address), "in-" + secrets.token_hex(4)
        self._clients.create_topics({self.input: (PARTITIONS, {})})
        with closing(self._clients.producer()) as producer:
            self.count = len(confirm([producer.send(self.input, value, key) for key, value in messages]))

    def of_peer(self, *arguments: str, processes: int) -> float:
        """Messages a second."""
        self._clients.create_topics({(output := "out-" + secrets.token_hex(4)): (PARTITIONS, {})})
        command = [sys.executable, "-m", "benchmarks.peers", arguments[0], self.broker.address, self.input, output]
        with ExitStack() as stack:
            for _ in range(processes):
                peer = stack.enter_context(subprocess.Popen([*command, *arguments[1:]], env=os.environ | ONE_THREAD))
                stack.callback(peer.kill)
            return self.rate(output)[0]

    @contextmanager
    def serving(self, workspace: Path, prefix: str, *, listens_only: bool = False) -> Iterator[LocalServe]:
        """cleanlane. A second `serve` that only listens shows what the others' completions cost it."""
        settings = {"PREFIX": prefix, "STREAMS": f'{{readings={{input="{prefix if listens_only else self.input}"}}}}'}
        variables = FAST_LANE | {f"CLEANLANE_KAFKA_{key}": value for key, value in settings.items()}
        serve = LocalServe(
            workspace, self.broker, variables | {"CLEANLANE_SERVICE_WORKERS": "0" if listens_only else "2"}
        )
        with serve:
            yield serve

    def of_cleanlane(self, workspace: Path) -> float:
        """Messages a second."""
        with self.serving(workspace, prefix := "c" + secrets.token_hex(4)):
            return self.rate(f"{prefix}.out.readings")[0]

    def rate(self, output: str, *watched: psutil.Process) -> list[float]:
        """Messages a second; then each process's processor time for one."""
        partitions, marks = [TopicPartition(output, number) for number in range(PARTITIONS)], []
        with closing(self._clients.admin()) as admin:
            for share in (0.2, 0.9):
                deadline, done = time.monotonic() + _PATIENCE, 0
                while done < share * self.count:
                    assert time.monotonic() < deadline, f"{output} has only {done} messages"
                    time.sleep(0.1)
                    ends = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
                    done = sum(end.offset for end in ends.values())
                marks.append([done, time.monotonic(), *(sum(process.cpu_times()[:2]) for process in watched)])
        messages, seconds, *spent = (after - before for before, after in zip(*marks, strict=True))
        return [messages / seconds, *(one / messages for one in spent)]

    def costs(self, workspace: Path) -> scale_out.Costs:
        """The processor time that one message takes in each place."""
        with self.serving(workspace, prefix := "c" + secrets.token_hex(4)) as serve:
            processes = [psutil.Process(serve.process.pid), *serve.children()]
            with self.serving(workspace, prefix, listens_only=True) as listener:
                watched = psutil.Process(listener.process.pid), *processes, *self.broker.children()
                _, hearing, own, *workers, broker = self.rate(f"{prefix}.out.readings", *watched)
        return scale_out.Costs(own - hearing, hearing, sum(workers), broker)


def report(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Alternate them, so that all meet the same machine. Quix Streams gets a process for each core."""
    stream = batches[0].stream
    measurements = [column.name for column in stream.schema.measurements]
    with LocalBroker() as broker:
        race = Race(broker, ((b"%d" % n, batch.body) for n, batch in enumerate(islice(cycle(batches), BATCHES))))
        cores = os.cpu_count() or 1
        race.of_cleanlane(workspace)  # a new broker takes twice the processor time, until Java has compiled it
        rounds = [
            (race.of_cleanlane(workspace), race.of_peer("quix", *measurements, processes=cores)) for _ in range(ROUNDS)
        ]
        print("Kafka, 500-row messages, rows/s:", spread([500 * ours for ours, _ in rounds], 0))
        print("  over Quix Streams (target 2):", spread([ours / theirs for ours, theirs in rounds]), flush=True)
        costs = race.costs(workspace)

        race = Race(broker, single_readings(batches))
        rounds = [(race.of_cleanlane(workspace), race.of_peer("loop", processes=1)) for _ in range(ROUNDS)]
        print(
            f"Kafka, one reading a message, {SENSORS:,} sensors, messages/s:", spread([ours for ours, _ in rounds], 0)
        )
        print("  over a bare loop (target 0.5):", spread([ours / theirs for ours, theirs in rounds]), flush=True)
    scale_out.report(costs, stream)
