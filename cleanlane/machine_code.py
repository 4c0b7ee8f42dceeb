"""Compiling the loops, or reading them from disk, so that no budget and no batch pays for that.

Each is run once, on made-up readings.
"""

import numpy as np

from cleanlane.faults import Fault
from cleanlane.health.monitor import Monitor
from cleanlane.health.profile import Profile
from cleanlane.health.reach_back import reach_back
from cleanlane.health.records import COLUMN_NORMS, HABITS, TRAITS
from cleanlane.io.csv.plain_table import PlainTable
from cleanlane.pipeline.evidence.certainty import with_sure_changes
from cleanlane.pipeline.evidence.lasting_faults import lasting_cells
from cleanlane.pipeline.history.last_readings import History
from cleanlane.pipeline.trace import Trace
from cleanlane.schema.column import Column, Kind
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.schema.readings import Readings
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.candidate_features import describe_candidates
from cleanlane.steps.learned.column_norms import Norms
from cleanlane.steps.learned.equations import solve_banded
from cleanlane.steps.learned.forest import Forest
from cleanlane.steps.outliers import Spike
from cleanlane.steps.series import Series, Timeline

_ROWS = 40  # of each of two sensors
_ONE_LEAF = "objective=binary\nTree=0\nleaf_value=0"
_SCHEMA = Schema((Column("sensor", Kind.KEY), Column("value", Kind.MEASUREMENT, decimals=0)), key="sensor")
_PROFILE = Profile(traits=np.zeros(1, TRAITS), keys=[], habits=np.zeros((1, 1), HABITS), interval=None)


def load_for_intake() -> None:
    """The loops that read a batch, and that advance health and history."""
    readings = _read_a_batch()
    History(columns=1, depth=1, max_keys=1).advance(readings)
    judged = Monitor(_PROFILE, max_keys=1).advance(readings, _SCHEMA)
    verdicts = judged.verdicts
    verdicts.fault[:] = Fault.DEAD
    verdicts.age[:] = DEFAULT_MAX_FILL + 1
    reach_back(verdicts, readings, judged.times)
    lasting_cells(verdicts, readings, _SCHEMA)


def load_for_lanes() -> None:
    """Those, and the loops of the steps."""
    load_for_intake()
    times = np.tile(np.arange(_ROWS, dtype=np.float64), 2)
    timeline = Timeline.of_sorted(times, np.arange(2).repeat(_ROWS), ["one", "other"], interval=1.0)
    series = Series(np.sin(times)[None], timeline)
    middle = np.array([_ROWS // 2])
    spiked = series.with_values(series.changed(middle, 100.0))

    trace = Trace.of(((Spike(), Spike().fit(series)),), spiked, ())
    with_sure_changes(trace, np.zeros(1, COLUMN_NORMS)).depth()

    model = Autoregression.fit(series)
    model.complete(series.with_values(series.changed(middle)), solve_banded)
    described = describe_candidates(spiked, model, Norms.of(series))
    Forest.parse(_ONE_LEAF).predict(described.features.values)


def _read_a_batch() -> Readings:
    table = PlainTable(_SCHEMA.names, b"one,1\none,2\n", ",", length=2)
    table.has_plain_numbers(["value"])
    return _SCHEMA.read(table)
