"""Warms up the Numba loops, so that neither a tuning's time budget nor a batch pays for compiling them.

Each loop is run once on made-up readings. That compiles the loop, or loads its machine code from the disk cache.
"""

import numpy as np

from cleanlane.faults import Fault
from cleanlane.health.episodes import Episodes
from cleanlane.health.monitor import Monitor
from cleanlane.health.profile import Profile
from cleanlane.health.reach_back import reach_back
from cleanlane.health.records import COLUMN_NORMS, HABITS, TRAITS
from cleanlane.io.csv.plain_table import PlainTable
from cleanlane.pipeline.cleaning import clean_numbers
from cleanlane.pipeline.evidence.certainty import with_sure_changes
from cleanlane.pipeline.evidence.lasting_faults import lasting_cells
from cleanlane.pipeline.evidence.timing import without_timely_findings
from cleanlane.pipeline.history.last_readings import History
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.pipelines import PlainPipeline
from cleanlane.pipeline.trace import DEPTHS, Trace
from cleanlane.schema.column import Column, Kind
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.schema.readings import Readings
from cleanlane.steps import (
    Disturbance,
    FaultByTrees,
    FillByModel,
    Interpolate,
    Offset,
    OutOfRange,
    Spike,
    Stuck,
    UnitSlip,
)
from cleanlane.steps.learned.column_norms import Norms
from cleanlane.steps.learned.detector import Detector
from cleanlane.steps.learned.forest import Forest
from cleanlane.steps.learned.gap_features import GapModel, describe_gaps
from cleanlane.steps.learned.trees import Trees
from cleanlane.steps.series import Series, Timeline

_ROWS = 40  # made-up readings for each of two sensors
_ONE_LEAF = "objective=binary\nTree=0\nleaf_value=0"
_SCHEMA = Schema((Column("sensor", Kind.KEY), Column("value", Kind.MEASUREMENT, decimals=0)), key="sensor")
_PROFILE = Profile(traits=np.zeros(1, TRAITS), keys=[], habits=np.zeros((1, 1), HABITS), interval=None)


def load_for_intake() -> None:
    """Compile or load the Numba loops that a batch needs before a lane cleans it.

    These loops parse the batch, test the sensors for lasting faults, and store each sensor's last readings.
    """
    readings = _read_a_batch()
    History(columns=1, depth=1, max_keys=1).advance(readings)
    judged = Monitor(_PROFILE, max_keys=1).advance(readings, _SCHEMA)
    judgements = judged.judgements
    judgements.fault[:] = Fault.DEAD
    judgements.age[:] = DEFAULT_MAX_FILL + 1
    reach_back(judgements, readings, judged.times)
    lasting_cells(judgements, readings, _SCHEMA)
    Episodes().add(judgements, judged.times, readings, _SCHEMA)


def load_for_lanes() -> None:
    """Compile or load all the Numba loops that cleaning a batch on a lane needs.

    These loops parse the batch, update the sensors' health and history, run the steps, decide which of the steps'
    repairs to keep, and write the change log.
    """
    load_for_intake()
    times = np.tile(np.arange(_ROWS, dtype=np.float64), 2)
    timeline = Timeline.of_sorted(times, np.arange(2).repeat(_ROWS), ["one", "other"], interval=1.0)
    series = Series(np.sin(times)[None], timeline)
    dirty = series.with_values(series.changed(np.array([_ROWS // 2, _ROWS // 4]), np.array([100.0, np.nan])))

    rules = UnitSlip(), OutOfRange(), Spike(), Offset(), Stuck(), Disturbance(), Interpolate()
    stages = tuple((step, step.fit(series)) for step in rules)
    norms = np.zeros(1, COLUMN_NORMS)
    with_sure_changes(without_timely_findings(Trace.of(stages, dirty, ()), norms, np.ones(1, bool)), norms)
    table = PlainTable(_SCHEMA.names, b"one,1\none,\n", ",", length=2)
    lane = Lane(name="fast", pipeline=PlainPipeline(stages, confidence=np.zeros((1, 1, len(DEPTHS) + 1))), failure=0)
    clean_numbers(lane, table, _SCHEMA.read(table), _SCHEMA, None)

    filler = FillByModel().fit(series)
    trees = Trees(("column",), Forest.parse(_ONE_LEAF))
    FaultByTrees().apply(dirty, Detector(model=filler.model, norms=Norms.of(series), trees=trees))
    describe_gaps(dirty, GapModel(filler, sigma=np.ones(1), partners=np.zeros((1, 1), np.int64), signs=np.ones((1, 1))))


def _read_a_batch() -> Readings:
    table = PlainTable(_SCHEMA.names, b"one,1\none,2\n", ",", length=2)
    table.has_plain_numbers(["value"])
    table.with_companions("_flag", {"value": table.column("sensor")})
    return _SCHEMA.read(table)
