"""F after a burst and a quiet spell with second passes on, in both transports: python -m benchmarks.second_passes"""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.common import two_stations
from benchmarks.processes import LocalBroker, LocalServe
from service.loadtest.traffic import SpoiledBatch, poisson_ticks
from service.loadtest.trial import Errors, run_trial

BURST_SECONDS = 4
QUIET_SECONDS = 25


def burst(workspace: Path, batches: Sequence[SpoiledBatch], broker: LocalBroker | None) -> str:
    """Twice what `thorough` carries, then a batch a second. The baseline is the same batches, all on `thorough`."""
    workers = 2
    rate = 2 * workers / batches[0].stream.lane("thorough").seconds_per_batch
    with LocalServe(workspace, broker, {"CLEANLANE_SERVICE_SECOND_PASSES": "true"}) as serve:
        trial = run_trial(serve.client, batches, poisson_ticks(rate, BURST_SECONDS, 0))
        quiet_since = time.time()
        quiet = run_trial(serve.client, batches, poisson_ticks(1, QUIET_SECONDS, 0))
        latest = trial.score(serve.client, Errors(), most=10_000).failure()
    pinned = {"CLEANLANE_ROUTING_LANES": '["thorough"]', "CLEANLANE_SERVICE_MAX_QUEUE_SECONDS": "600"}
    with LocalServe(workspace, None, pinned) as serve:
        baseline = run_trial(serve.client, batches, ticks=range(len(trial.sent)))  # as many, with no pauses
        best = baseline.score(serve.client, Errors(), most=10_000).failure()
    service_time = quiet.mean_service()
    assert latest is not None and best is not None and service_time is not None
    faster = np.mean([timing.lane != "thorough" for timing in trial.batch_timings])
    slowest = max(timing.response_time for timing in quiet.batch_timings if timing.received > quiet_since)
    return (
        f"{faster:.0%} of {len(trial.sent)} batches took a faster lane; their latest F over thorough's is "
        f"{latest / best:.3f}; the slowest new batch took {slowest / service_time:.1f} service times"
    )


if __name__ == "__main__":
    with two_stations() as (tuned, spoiled):
        print("embedded:", burst(tuned, spoiled, None), flush=True)
        with LocalBroker() as kafka:
            print("Kafka:", burst(tuned, spoiled, kafka))
