"""Setting the cascade's threshold."""

from dataclasses import replace

import numpy as np

from cleanlane.lane.doubts import Doubts
from cleanlane.lane.lane import CASCADE, Lane
from cleanlane.lane.pipelines import CascadePipeline
from cleanlane.steps.faults import loss, plant
from cleanlane.tuning.sample import Sample

_THRESHOLDS = (24.0, 16.0, 10.0, 6.0, 3.0)  # cheapest first
_FEW_FAULTS = 0.1  # times the usual share. With that share every row is redone, whatever the threshold
_GAIN_WANTED = 0.85
_MOST_ROWS_REDONE = 0.15  # past this, it would take over half of thorough's time
_ROWS = 500


def cascade_of(fast: Lane, thorough: Lane, sample: Sample, cells: int, seed: int) -> Lane:
    """On about so many cells with few faults: the cheapest threshold that keeps the gain, or the best in the time."""
    rng, doubts = np.random.default_rng(seed), Doubts.fit(sample.series)
    batch, cases = sample.arrival // _ROWS, []
    for number in np.resize(rng.permutation(batch.max() + 1), max(cells // _ROWS // len(sample.sigma), 2)):
        truth = sample.series.take(np.flatnonzero(batch == number))
        dirty = plant(truth, sample.sigma, sample.decimals, rng, _FEW_FAULTS).values
        cases.append((truth.with_values(dirty), truth.values))

    def exam(lane: Lane) -> tuple[float, float]:
        """The error that is left, and the share of rows that the lane's second pipeline saw."""
        traces = [(lane.trace(dirty), truth) for dirty, truth in cases]
        left = sum(loss(trace.values, truth, sample.sigma).sum() for trace, truth in traces)
        return float(left), sum(trace.redone for trace, _ in traces) / sum(len(dirty) for dirty, _ in cases)

    worst, best, chosen = exam(fast)[0], exam(thorough)[0], None
    for threshold in _THRESHOLDS:
        trial = replace(doubts, threshold=threshold)
        left, redone = exam(replace(fast, pipeline=CascadePipeline(fast.pipeline, thorough.pipeline, trial)))
        if chosen and redone > _MOST_ROWS_REDONE:
            break
        chosen = replace(trial, gain=float(np.clip((worst - left) / max(worst - best, 1e-9), 0, 1)))
        if chosen.gain >= _GAIN_WANTED:
            break
    assert chosen is not None
    return replace(fast, name=CASCADE, pipeline=CascadePipeline(fast.pipeline, thorough.pipeline, chosen))
