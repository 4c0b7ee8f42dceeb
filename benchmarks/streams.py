"""What many streams cost `serve`: python -m benchmarks.streams [embedded] [kafka]

The same batches are spread over 3 streams and over 30, at a steady rate. Then the service is left idle.
"""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.common import run_chosen, two_stations
from benchmarks.processes import LocalBroker, LocalServe, processor_seconds
from cleanlane.io.formats import Format
from cleanlane.workspace.folder import save_stream
from service.loadtest.traffic import SpoiledBatch

COUNTS = 3, 30
_BATCHES = 300
_RATE = 20  # batches a second
_SETTLING_SECONDS = 5
_IDLE_SECONDS = 10


def _spent(serve: LocalServe, work: Callable[[], object]) -> float:
    """Return the processor seconds that `serve` takes during this work."""
    process = serve.family()[0]
    before = processor_seconds(process)
    work()
    return processor_seconds(process) - before


def _measure(workspace: Path, batches: Sequence[SpoiledBatch], broker: LocalBroker | None, count: int) -> None:
    names = ["readings", *(f"stream-{number}" for number in range(1, count))]
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(workspace, Path(scratch, "workspace")))
        for name in names[1:]:
            save_stream(replace(batches[0].stream, name=name), copy)
        settings = {"CLEANLANE_KAFKA_PREFIX": f"streams-{count}", "CLEANLANE_KAFKA_PARTITIONS": "2"}
        with LocalServe(copy, broker, settings) as serve:

            def send(numbers: range) -> None:
                started = time.monotonic()
                for sent, number in enumerate(numbers):
                    time.sleep(max(started + sent / _RATE - time.monotonic(), 0))
                    turn, stream = divmod(number, count)
                    serve.client.post(names[stream], batches[turn % len(batches)].body, Format.CSV)

            send(range(max(COUNTS)))  # each stream's first batch takes longer
            time.sleep(_SETTLING_SECONDS)
            busy = _spent(serve, lambda: send(range(max(COUNTS), max(COUNTS) + _BATCHES))) / _BATCHES
            time.sleep(_SETTLING_SECONDS)
            idle = _spent(serve, lambda: time.sleep(_IDLE_SECONDS)) / _IDLE_SECONDS
    print(f"  {count} streams: {1000 * busy:.1f} ms for a batch, and {idle:.1%} of a core afterwards", flush=True)


def embedded(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Measure a service without Kafka."""
    print("embedded:")
    for count in COUNTS:
        _measure(workspace, batches, None, count)


def kafka(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Measure a service that also waits on each stream's input topic."""
    print("on Kafka:")
    with LocalBroker() as broker:
        for count in COUNTS:
            _measure(workspace, batches, broker, count)


if __name__ == "__main__":
    with two_stations() as (tuned, spoiled):
        run_chosen([embedded, kafka], tuned, spoiled)
