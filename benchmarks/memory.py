"""Memory of the embedded service after a usual run over HTTP, and after ten times as many batches."""

from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks.http_rate import FAST_LANE, service_rate
from benchmarks.processes import LocalServe
from service.loadtest.traffic import SpoiledBatch

USUAL_SECONDS = 15


def report(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Flat out all the while, each batch fetched again. Resident memory is read every tenth of the way."""
    bodies, rows, readings = [batch.body for batch in batches], 0.0, []
    with LocalServe(workspace, None, FAST_LANE) as serve:
        processes = [psutil.Process(serve.process.pid), *serve.children()]
        for _ in range(10):
            rows += service_rate(serve.client.url, bodies, USUAL_SECONDS) * USUAL_SECONDS
            readings.append([process.memory_info().rss / 1e6 for process in processes])
    usual, *later = readings
    print(f"Memory after {USUAL_SECONDS} s, of serve and each worker:", ", ".join(f"{one:.0f}" for one in usual), "MB")
    ratios = ", ".join(f"{last / first:.3f}" for first, last in zip(usual, later[-1], strict=True))
    most = max(one / first for reading in later for first, one in zip(usual, reading, strict=True))
    print(
        f"  after ten times that, {rows / 1e6:.0f} million rows (target 1.1): {ratios}; on the way at most {most:.3f}"
    )
