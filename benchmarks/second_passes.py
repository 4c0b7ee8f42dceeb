"""F after a burst and a quiet spell with second passes on, in both transports: python -m benchmarks.second_passes"""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.common import two_stations
from benchmarks.processes import LocalBroker, LocalServe
from service.loadtest.traffic import SpoiledBatch, poisson_ticks
from service.loadtest.trial import Errors, run_trial

BURST_SECONDS, QUIET_SECONDS = 4, 25


def burst(workspace: Path, batches: Sequence[SpoiledBatch], broker: LocalBroker | None) -> str:
    """Twice what `thorough` carries, then a batch a second. The yardstick is the same batches, all on `thorough`."""
    rate = 4 / batches[0].stream.lane("thorough").seconds_per_batch
    with LocalServe(workspace, broker, {"CLEANLANE_SERVICE_SECOND_PASSES": "true"}) as serve:
        trial = run_trial(serve.client, batches, poisson_ticks(rate, BURST_SECONDS, 0))
        started, faster = time.time(), np.mean([t.lane != "thorough" for t in trial.timings if not t.is_probe])
        quiet = run_trial(serve.client, batches, poisson_ticks(1, QUIET_SECONDS, 0))
        latest = trial.score(serve.client, Errors(), most=10_000).failure()
    pinned = {"CLEANLANE_ROUTING_LANES": '["thorough"]', "CLEANLANE_SERVICE_MAX_QUEUE_SECONDS": "600"}
    with LocalServe(workspace, None, pinned) as serve:
        best = run_trial(serve.client, batches, range(len(trial.sent))).score(serve.client, Errors(), 10_000).failure()
    assert latest is not None and best is not None
    slowest = max(timing.response_time for timing in quiet.timings if not timing.is_probe and timing.received > started)
    return (
        f"{faster:.0%} of {len(trial.sent)} batches took a faster lane; their latest F over thorough's is "
        f"{latest / best:.3f}; the slowest new batch took {slowest / quiet.mean_service():.1f} service times"
    )


if __name__ == "__main__":
    with two_stations() as (tuned, spoiled):
        print("embedded:", burst(tuned, spoiled, None), flush=True)
        with LocalBroker() as kafka:
            print("Kafka:", burst(tuned, spoiled, kafka))
