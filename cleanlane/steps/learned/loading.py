"""Compiling the learned steps' loops, or reading them from disk, so that no budget and no batch pays for that."""

import numpy as np

from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.candidate_features import describe_candidates
from cleanlane.steps.learned.equations import solve_banded
from cleanlane.steps.learned.forest import Forest
from cleanlane.steps.learned.norms import Norms
from cleanlane.steps.series import Series, Timeline

_ROWS = 40
_ONE_LEAF = "objective=binary\nTree=0\nleaf_value=0"


def load_learned_steps() -> None:
    """Run each loop once, on a made-up series with a spike."""
    timeline = Timeline.of_sorted(None, np.zeros(_ROWS, dtype=np.int64), [""], None)
    series = Series(np.sin(timeline.times)[None], timeline)
    model = Autoregression.fit(series)
    middle = np.array([_ROWS // 2])
    model.complete(series.with_values(series.changed(middle)), solve_banded)
    described = describe_candidates(series.with_values(series.changed(middle, 100.0)), model, Norms.of(series))
    Forest.parse(_ONE_LEAF).predict(described.features.values)
