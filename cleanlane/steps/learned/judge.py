"""Finding faults by boosted trees that have learned to tell planted ones from the sample's real events."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.evidence import examine
from cleanlane.steps.learned.lessons import Lesson, learn
from cleanlane.steps.learned.rehearsal import rehearsals
from cleanlane.steps.learned.suspects import Fault, Habits, Suspects
from cleanlane.steps.learned.trees import Trees
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.units import LOOKBACK

_PREFERENCE = np.array([1, 1, 0.9, 2, 1.3])  # by `Fault`: undoing one recovers the readings, so it beats a refill
_TOO_SMALL_TO_MEND, _COST_OF_TOUCHING = 0.01, 0.15  # in standard deviations
_LONGEST_BURST = 7  # readings


@dataclass(frozen=True)
class Court:
    model: Autoregression
    habits: Habits
    trees: Trees


@dataclass(frozen=True)
class FaultByTrees(Step[Court]):
    """Blank spikes, stuck runs and bursts of noise, and undo slips and offsets, where the trees are `certainty` sure.

    They learn from faults that are planted in about `effort` cells.
    """

    name = "fault_by_trees"
    reason = "suspect"
    uses = Uses.KEY | Uses.TIME | Uses.MEASUREMENTS
    for_tables = False
    reasons = ("spike", "stuck", "erratic", "slip of unit", "offset")
    is_rule = False

    certainty: PerColumn = tunable(0.6, low=0.6, high=0.98)
    effort: int = 100_000

    def fit(self, series: Series) -> Court:
        lessons = [Lesson.of(part) for part in rehearsals(series, self.effort, np.random.default_rng(0))]
        return Court(Autoregression.fit(series), Habits.of(series), learn(lessons))

    def apply(self, series: Series, state: Court) -> Floats:
        return self.explain(series, state)[0]

    def explain(self, series: Series, state: Court) -> tuple[Floats, Ints | None]:
        suspects, evidence = examine(series, state.model, state.habits)
        chance, certainty = state.trees.predict(evidence.features), by_column(self.certainty, series)
        certainty = np.maximum(certainty[suspects.spans.column], _least_certainty(suspects, state.habits))
        # A change that would mend little is not worth the risk of touching a good reading.
        size = np.clip(evidence.size - _TOO_SMALL_TO_MEND, 0, 1)
        guilty = np.flatnonzero(chance * (1 - certainty) * size > (1 - chance) * certainty * (size + _COST_OF_TOUCHING))
        merit = chance * _PREFERENCE[suspects.fault] * np.sqrt(suspects.spans.lengths)
        # Where spans overlap, the one that is written last stands.
        guilty = guilty[np.argsort(merit[guilty])]
        spans, why = suspects.spans.where(guilty), np.zeros(series.values.shape, dtype=np.int64)
        cells = spans.track.cells[spans.positions]
        why.put(cells, suspects.fault[guilty].repeat(spans.lengths))
        return series.changed(cells, evidence.mended(suspects, guilty)), why

    def lookback(self, state: Court) -> int:
        return max(int(state.model.lags[-1]), LOOKBACK)


def _least_certainty(suspects: Suspects, habits: Habits) -> Floats:
    """A shower looks like a spike, and a lamp that is off for lunch like an offset.

    Such events are too rare to count for much in F, but they are what the column is for. So a burst is believed
    outright, unless it stands alone, is flat, or could not be.
    """
    spans, values, fault = suspects.spans, suspects.values, suspects.fault
    column, (least, most) = spans.column, (spans.each(end, values[spans.positions]) for end in (np.minimum, np.maximum))
    low, high, is_short = habits.low[column], habits.high[column], spans.lengths <= _LONGEST_BURST
    is_possible = (least >= low) & (most <= high + 10 * (high - low))
    is_alone = (np.array(spans.banks(values))[:, :, None] == habits.rests[column]).any(axis=2).all(axis=0)
    of_burst = np.where((least == most) & ~is_short, 0.8, np.where(is_alone & (spans.lengths == 1), 0.98, 1))
    of_switch = np.where((fault == Fault.OFFSET) | is_short & (fault != Fault.SLIP), 0.98, 0)
    return np.where(habits.resting[column], of_burst * is_possible, of_switch * habits.switched[column])
