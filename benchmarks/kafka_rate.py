"""Compares cleanlane's throughput from topic to topic with that of Quix Streams and of a bare kafka-python loop.

Run it with `python -m benchmarks kafka`.

cleanlane runs the `fast` lane. The input is written to its topic beforehand. Each program is timed while its output
grows from 20% to 90% of the messages.
"""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import orjson
import psutil
from kafka import OffsetSpec, TopicPartition

from benchmarks import scale_out
from benchmarks.common import BATCH_ROWS, spread
from benchmarks.http_rate import FAST_LANE
from benchmarks.processes import LocalBroker, LocalServe, processor_seconds
from cleanlane.io.formats import Format, read_body
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.output.cleaned_table import cleaned_table
from cleanlane.processes import ONE_THREAD
from service.broker.clients import Broker, confirm
from service.loadtest.traffic import SpoiledBatch

ROUNDS = 3
PARTITIONS = 12
BATCHES = 1000  # messages of 500 rows
SENSORS = 5000
READINGS = 80_000  # messages of one reading
_TIMEOUT_SECONDS = 300
_NO_CORRECTIONS = {"CLEANLANE_SERVICE_REACH_BACK": "false"}
_SCATTER = 7919  # a prime, which spreads the sensors' starts over the real readings


def single_readings(batches: Sequence[SpoiledBatch]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the Kafka keys and JSON values of one-reading messages from a fleet of 5,000 sensors.

    Each sensor replays one Beijing station's real readings, from a starting point of its own.
    """
    real = []  # the two stations alternate, so one station's next reading is two further on
    schema = replace(batches[0].stream.schema, flags=False)
    for batch in batches[:50]:
        real += cleaned_table(read_body(batch.body), Changes.none(), schema, Format.JSON).to_records()
    possible_starts = len(real) - 2 * READINGS // SENSORS
    for number in range(READINGS):
        turn, sensor = divmod(number, SENSORS)
        clock = {part: real[2 * turn][part] for part in ("year", "month", "day", "hour")}
        start = sensor * _SCATTER % possible_starts
        reading = real[start + 2 * turn]
        yield b"%d" % sensor, orjson.dumps(reading | clock | {"station": f"sensor-{sensor}"})


class Throughput(NamedTuple):
    """The message rate and the processor times that were measured while a program filled its output topic."""

    messages_per_second: float
    processor_seconds: list[float]  # for one message, in each process that was watched


class InputTopic:
    """A Kafka topic filled with messages, which each measured program reads from the start into its own output."""

    def __init__(self, broker: LocalBroker, messages: Iterable[tuple[bytes, bytes]]) -> None:
        self.broker = broker
        self._clients = Broker(broker.address)
        self.input = "in-" + secrets.token_hex(4)
        self._clients.create_topics({self.input: (PARTITIONS, {})})
        with closing(self._clients.producer()) as producer:
            self.count = len(confirm([producer.send(self.input, value, key) for key, value in messages]))

    def rate_of_peer(self, peer: str, *arguments: str, processes: int) -> float:
        """Return the messages a second that `processes` copies of a rival program from `benchmarks.peers` handle."""
        output = "out-" + secrets.token_hex(4)
        self._clients.create_topics({output: (PARTITIONS, {})})
        command = [sys.executable, "-m", "benchmarks.peers", peer, self.broker.address, self.input, output, *arguments]
        with ExitStack() as stack:
            for _ in range(processes):
                process = stack.enter_context(subprocess.Popen(command, env=os.environ | ONE_THREAD))
                stack.callback(process.kill)
            return self._measure(output).messages_per_second

    def rate_of_cleanlane(self, workspace: Path, variables: Mapping[str, str] = {}) -> float:
        """Return the messages a second that cleanlane cleans from this topic, with two workers on the `fast` lane.

        `variables` are environment variables that override the service's settings.
        """
        prefix = "c" + secrets.token_hex(4)
        serve = self.serve(workspace, prefix, self.input, workers=2)
        serve.variables = {**serve.variables, **variables}
        with serve:
            return self._measure(f"{prefix}.out.readings").messages_per_second

    def costs(self, workspace: Path) -> scale_out.Costs:
        """Return the processor seconds that one message takes in `serve`, its workers, the broker and a peer.

        The peer is a second `serve` with no input and no workers. It shows what one server's work costs each other
        server.
        """
        prefix = "c" + secrets.token_hex(4)
        with self.serve(workspace, prefix, self.input, workers=2) as serve:
            serve_and_workers = serve.family()
            with self.serve(workspace, prefix, input=prefix, workers=0) as listener:
                watched = [psutil.Process(listener.process.pid), *serve_and_workers, *self.broker.children()]
                throughput = self._measure(f"{prefix}.out.readings", watched)
        listening, serving, *workers, broker = throughput.processor_seconds
        return scale_out.Costs(serve=serving, peer=listening, worker=sum(workers), broker=broker)

    def serve(self, workspace: Path, prefix: str, input: str, workers: int) -> LocalServe:
        """Return a `serve`, not yet started, that reads the topic `input` and cleans on the `fast` lane."""
        settings = {
            "CLEANLANE_KAFKA_PREFIX": prefix,
            "CLEANLANE_KAFKA_STREAMS": f'{{readings={{input="{input}"}}}}',
            "CLEANLANE_SERVICE_WORKERS": str(workers),
        }
        return LocalServe(workspace, self.broker, FAST_LANE | settings)

    def _measure(self, output: str, watched: Sequence[psutil.Process] = ()) -> Throughput:
        """Return the throughput while the topic `output` grows from 20% to 90% of the input's messages.

        The result includes the processor seconds for a message in each of the `watched` processes.
        """
        partitions = [TopicPartition(output, number) for number in range(PARTITIONS)]
        snapshots = []
        with closing(self._clients.admin()) as admin:
            for share in (0.2, 0.9):
                deadline = time.monotonic() + _TIMEOUT_SECONDS
                done = 0
                while done < share * self.count:
                    assert time.monotonic() < deadline, f"{output} has only {done} messages"
                    time.sleep(0.1)
                    ends = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
                    done = sum(end.offset for end in ends.values())
                snapshots.append([done, time.monotonic(), *map(processor_seconds, watched)])
        messages, seconds, *spent = (after - before for before, after in zip(*snapshots, strict=True))
        return Throughput(messages_per_second=messages / seconds, processor_seconds=[one / messages for one in spent])


def report(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Print cleanlane's throughput on Kafka beside that of its rivals, and then simulate larger deployments.

    The programs take turns, so that drift in the machine's speed affects them alike. Quix Streams gets a process for
    each core.
    """
    stream = batches[0].stream
    measurements = [column.name for column in stream.schema.measurements]
    with LocalBroker() as broker:
        bodies = islice(cycle(batch.body for batch in batches), BATCHES)
        topic = InputTopic(broker, ((b"%d" % number, body) for number, body in enumerate(bodies)))
        cores = os.cpu_count() or 1
        topic.rate_of_cleanlane(workspace)  # a new broker takes twice the processor time, until Java compiles it
        rounds = [
            (
                topic.rate_of_cleanlane(workspace),
                topic.rate_of_peer("quix", *measurements, processes=cores),
                topic.rate_of_peer("quix-cleanlane", str(workspace), processes=cores),
            )
            for _ in range(ROUNDS)
        ]
        print("Kafka, 500-row messages, rows/s:", spread([BATCH_ROWS * ours for ours, _, _ in rounds], 0))
        print("  over Quix Streams with the script:", spread([ours / theirs for ours, theirs, _ in rounds]))
        print("  over Quix Streams with our lane:", spread([ours / theirs for ours, _, theirs in rounds]))
        costs = topic.costs(workspace)
        efficiency = BATCH_ROWS / (costs.serve + costs.worker + costs.broker)
        print(f"  rows for a second of processor time, with the broker's: {efficiency:,.0f}", flush=True)

        topic = InputTopic(broker, single_readings(batches))
        rounds = [
            (
                topic.rate_of_cleanlane(workspace),
                topic.rate_of_peer("loop", processes=1),
                topic.rate_of_cleanlane(workspace, _NO_CORRECTIONS),
            )
            for _ in range(ROUNDS)
        ]
        rates = [ours for ours, _, _ in rounds]
        print(f"Kafka, one reading a message, {SENSORS:,} sensors, messages/s:", spread(rates, 0))
        print("  over a bare loop:", spread([ours / loop for ours, loop, _ in rounds]))
        print("  over itself without corrections:", spread([ours / plain for ours, _, plain in rounds]), flush=True)
    scale_out.report(costs, stream)
