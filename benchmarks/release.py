"""Today's times over those of the last release, which git gives. Each side tunes on the same sample."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import lone_batch
from benchmarks.common import SAMPLE_SHARE, kept, spread, write_two_stations
from benchmarks.http_rate import FAST_LANE, processor_costs, service_rate
from benchmarks.processes import LocalBroker, LocalServe
from cleanlane.processes import ONE_THREAD
from service.loadtest.traffic import SpoiledBatch

RELEASE = "5b14ccb"
ROUNDS = 5
_ROUNDS_OF_SERVE = 3
_ROOT = Path(__file__).resolve().parents[1]


class Side(NamedTuple):
    """A workspace, and the variables under which Python finds the code that tuned it."""

    workspace: Path
    variables: Mapping[str, str]

    def python(self, *arguments: object) -> bytes:
        """What Python prints with these arguments."""
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | self.variables, capture_output=True, check=True).stdout

    def lane_seconds(self, file: Path, lane: str, rows: int) -> list[float]:
        """Return the two times that `lane_time.py` gives for a batch of so many rows."""
        printed = self.python(Path(__file__).with_name("lane_time.py"), self.workspace, file, lane, rows)
        return list(map(float, printed.split()))

    def serve_seconds(self, bodies: Sequence[bytes]) -> float:
        """Of `serve`, for a batch that is posted and fetched again."""
        with LocalServe(self.workspace, None, FAST_LANE | self.variables) as serve:
            service_rate(serve.client.url, bodies, seconds=1)
            return processor_costs(serve, bodies).serve

    def lone_seconds(self, broker: LocalBroker, bodies: Sequence[bytes]) -> tuple[float, float]:
        """Return the response times of a lone batch: over HTTP with no Kafka, and from topic to topic."""
        variables = FAST_LANE | self.variables
        over_http = lone_batch.over_http(self.workspace, variables, bodies)
        return over_http, lone_batch.between_topics(self.workspace, variables, broker, bodies)


def _unpack_release(folder: Path) -> None:
    archive = subprocess.run(["git", "archive", RELEASE], cwd=_ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")


def _tune(side: Side, scratch: Path) -> None:
    write_two_stations(scratch / "all.csv")
    lines = (scratch / "all.csv").read_bytes().splitlines(keepends=True)
    (scratch / "sample.csv").write_bytes(b"".join(lines[: 1 + int(SAMPLE_SHARE * (len(lines) - 1))]))
    side.python("-m", "service", "tune", scratch / "sample.csv", "--out", side.workspace, "--flags")


def report(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Alternate the two, so that both meet the same machine."""
    bodies = [batch.body for batch in batches]
    with tempfile.TemporaryDirectory() as folder, kept("two-stations-released") as earlier_workspace:
        scratch = Path(folder)
        _unpack_release(scratch / "code")
        today = Side(workspace, ONE_THREAD)
        release = Side(earlier_workspace, ONE_THREAD | {"PYTHONPATH": str(scratch / "code"), "PYTHONSAFEPATH": "1"})
        if not earlier_workspace.exists():
            _tune(release, scratch)
        file = scratch / "batches.csv"
        file.write_bytes(bodies[0] + b"".join(body.partition(b"\n")[2] for body in bodies[1:]))

        for lane, rows in (("thorough", 500), ("thorough", 10), ("fast", 500)):
            rounds = [[side.lane_seconds(file, lane, rows) for side in (today, release)] for _ in range(ROUNDS)]
            for place, what in enumerate(("with health", "from DataFrame to DataFrame")):
                _print(f"{lane} on {rows} rows, {what}", [(now[place], then[place]) for now, then in rounds])
        pairs = [(today.serve_seconds(bodies), release.serve_seconds(bodies)) for _ in range(_ROUNDS_OF_SERVE)]
        _print("serve for a batch over HTTP", pairs)
        _report_lone_batches(today, release, lone_batch.small_bodies(bodies))


def _report_lone_batches(today: Side, release: Side, bodies: Sequence[bytes]) -> None:
    with LocalBroker() as broker:
        release.lone_seconds(broker, bodies)  # until Java has compiled the broker
        rounds = [[side.lone_seconds(broker, bodies) for side in (today, release)] for _ in range(_ROUNDS_OF_SERVE)]
    for place, way in enumerate(("over HTTP", "from topic to topic")):
        _print(f"a lone batch {way}", [(now[place], then[place]) for now, then in rounds])


def _print(what: str, pairs: list[tuple[float, float]]) -> None:
    milliseconds = spread([1000 * now for now, _ in pairs], 1)
    print(f"{what}: {milliseconds} ms; over the release {spread([now / then for now, then in pairs])}", flush=True)
