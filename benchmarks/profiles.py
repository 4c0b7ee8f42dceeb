"""Where the time goes: python -m benchmarks.profiles [http] [kafka] [single]

py-spy samples the threads that are running. A line gives a function's share of the samples, with all that it calls.
It needs `pip install '.[bench]'`, and the right to trace a process.
"""

import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

from benchmarks import kafka_rate
from benchmarks.common import run_chosen, two_stations
from benchmarks.http_rate import FAST_LANE, service_rate
from benchmarks.processes import LocalBroker, LocalServe
from service.loadtest.traffic import SpoiledBatch

Batches = Sequence[SpoiledBatch]

_SECONDS = 6
_LEAST_SHARE = 0.03
_OF_INTEREST = ("(cleanlane/", "(service/", "(routing/", "(kafka/", "_find_and_load ")


@contextmanager
def _profiled(title: str, *target: object) -> Iterator[None]:
    """`target` is py-spy's: a process for some seconds, or a command."""
    with tempfile.NamedTemporaryFile("r") as samples:
        options = "record", "--format", "raw", "--function", "--nonblocking", "--rate", 200, "--output", samples.name
        command = [Path(sys.executable).with_name("py-spy"), *options, *target]
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL):
            yield
        print(f"{title}:")
        _print_shares(Path(samples.name).read_text().splitlines())


def _print_shares(stacks: list[str]) -> None:
    counts: Counter[str] = Counter()
    total = 0
    for line in stacks:
        frames, _, count = line.rpartition(" ")
        counts.update(dict.fromkeys(frames.split(";"), int(count)))
        total += int(count)
    for frame, samples in counts.most_common():
        if samples >= _LEAST_SHARE * total and any(part in frame for part in _OF_INTEREST):
            print(f"  {samples / total:4.0%} {frame}", flush=True)


def http(workspace: Path, batches: Batches) -> None:
    """`serve`, under the load of `make bench`."""
    bodies = [batch.body for batch in batches]
    with LocalServe(workspace, None, FAST_LANE) as serve:
        service_rate(serve.client.url, bodies, seconds=1)
        with _profiled("serve over HTTP", "--pid", serve.process.pid, "--duration", _SECONDS):
            service_rate(serve.client.url, bodies, _SECONDS)


def _on_kafka(title: str, workspace: Path, messages: Iterator[tuple[bytes, bytes]]) -> None:
    with LocalBroker() as broker:
        topic = kafka_rate.InputTopic(broker, messages)
        with topic.serve(workspace, "profiled", topic.input, workers=2) as serve:
            own, worker, *_ = serve.family()
            with (
                _profiled(f"a worker, {title}", "--pid", worker.pid, "--duration", _SECONDS),
                _profiled(f"serve, {title}", "--pid", own.pid, "--duration", _SECONDS),
            ):
                pass


def kafka(workspace: Path, batches: Batches) -> None:
    """`serve` and a worker."""
    bodies = islice(cycle(batch.body for batch in batches), kafka_rate.BATCHES)
    _on_kafka("500 rows a message", workspace, ((b"%d" % number, body) for number, body in enumerate(bodies)))


def single(workspace: Path, batches: Batches) -> None:
    """The same for single readings."""
    _on_kafka("one reading a message", workspace, kafka_rate.single_readings(batches))


if __name__ == "__main__":
    with two_stations() as (tuned, spoiled):
        run_chosen([http, kafka, single], tuned, spoiled)
