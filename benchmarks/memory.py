"""Memory of the embedded service after a usual run over HTTP, and after ten times as many batches."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.http_rate import FAST_LANE, service_rate
from benchmarks.processes import LocalServe, resident_megabytes
from service.loadtest.traffic import SpoiledBatch

USUAL_SECONDS = 15


def report(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Flat out all the while, each batch fetched again. Resident memory is read every tenth of the way."""
    bodies = [batch.body for batch in batches]
    rows = 0.0
    snapshots = []  # each with the megabytes of serve and of each worker
    with LocalServe(workspace, None, FAST_LANE) as serve:
        processes = serve.family()
        for _ in range(10):
            rows += service_rate(serve.client.url, bodies, USUAL_SECONDS) * USUAL_SECONDS
            snapshots.append([resident_megabytes(process) for process in processes])
    usual = np.array(snapshots[0])
    growth = np.array(snapshots[1:]) / usual
    sizes = ", ".join(f"{megabytes:.0f}" for megabytes in usual)
    ratios = ", ".join(f"{ratio:.3f}" for ratio in growth[-1])
    print(f"Memory after {USUAL_SECONDS} s, of serve and each worker: {sizes} MB")
    print(
        f"  after ten times that, {rows / 1e6:.0f} million rows (target 1.1): {ratios}; "
        f"on the way at most {growth.max():.3f}"
    )
