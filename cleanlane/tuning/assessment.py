"""How a chosen pipeline does on faults that the search has not seen: its F, its harm, and each repair's confidence."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.lane.trace import DEPTHS, FINDINGS, MISSING, UNTOUCHED, Trace, actors
from cleanlane.steps import Step
from cleanlane.steps.faults import FAULTS, plant
from cleanlane.steps.statistics import spread
from cleanlane.tables.schema import Schema
from cleanlane.tuning.exams import Exam
from cleanlane.tuning.objective import Pipeline

NEAR = 0.25  # standard deviations: a repair is right if it ends this near the truth, and nearer than it began
_PRIOR_CASES = 5


@dataclass(frozen=True)
class Assessment:
    """The results of one exam."""

    exam: Exam
    values: Floats
    confidence: Floats  # as `Lane` holds it
    repairs: Ints  # [step, column]: the cells that each step doubted or filled

    @classmethod
    def of(cls, pipeline: Pipeline, exam: Exam, schema: Schema) -> "Assessment":
        """Run the pipeline as its fold fitted it. The columns that are never judged get gaps of their own."""
        stages = tuple((step, exam.fold.state(step)) for step in pipeline if isinstance(step, Step))
        sample = exam.fold.sample
        held = exam.dirty.with_values(sample.held[:, exam.rows])
        sigma, gapped = np.append(sample.sigma, spread(held.values)), held.values
        if len(gapped):
            spoiled = plant(
                held, sigma[-len(gapped) :], np.zeros(len(gapped), dtype=np.int64), np.random.default_rng(0)
            )
            gapped = np.where(np.isnan(spoiled.values), np.nan, gapped)
        dirty, truth = np.concatenate([exam.dirty.values, gapped]), np.concatenate([exam.truth, held.values])
        trace = Trace.of(stages, held.with_values(dirty), schema.held_kinds)
        values = exam.rounded(trace.values[: len(sample.sigma)])

        error = np.abs(np.concatenate([values, trace.values[len(values) :]]) - truth)
        is_right = (error <= NEAR * sigma[:, None]) & ~(np.abs(dirty - truth) <= error)
        finder = np.where(np.isnan(dirty), MISSING, trace.found_by)
        column, row = np.nonzero((finder != UNTOUCHED) & ~np.isnan(error) & (trace.values != dirty))
        tally = np.zeros((2, len(actors(stages)), len(sigma), len(DEPTHS) + 1))
        np.add.at(tally, (is_right[column, row] * 1, finder[column, row], column, trace.depth()[column, row]), 1)
        confidence = _shares(tally[1], tally.sum(axis=0))
        confidence[: len(FINDINGS)] = confidence[MISSING]

        names = np.array([name for name, _ in actors(stages)] + [""])
        finders, setters = (names[by[: len(values)]] for by in (trace.found_by, trace.set_by))
        repairs = [((setters == step.name) | (finders == step.name)).sum(axis=1) for step in pipeline]
        return cls(exam, values, confidence, np.array(repairs))

    @property
    def failure(self) -> float:
        """F."""
        return float(self.exam.loss(self.values).sum() / max(self.exam.loss(self.exam.dirty.values).sum(), 1e-9))

    @property
    def harm(self) -> float:
        """The share of good cells that were changed."""
        good = (self.exam.dirty.values == self.exam.truth) & (self.exam.kinds < 0)
        return float((self.values != self.exam.truth)[good].mean()) if good.any() else 0.0

    def by_fault(self) -> dict[str, float | None]:
        """For each kind of fault, the share of its error that is left; None if the sample had no room for it."""
        before, after = (
            np.bincount(self.exam.kinds.ravel() + 1, self.exam.loss(values).ravel(), len(FAULTS) + 2)[1:-1]
            for values in (self.exam.dirty.values, self.values)
        )
        return {f.name: float(left / was) if was else None for f, left, was in zip(FAULTS, after, before, strict=True)}

    def by_column(self) -> Floats:
        """Each measurement's F."""
        before, after = (self.exam.loss(values).sum(axis=1) for values in (self.exam.dirty.values, self.values))
        return after / np.maximum(before, 1e-9)


def _shares(right: Floats, cases: Floats) -> Floats:
    """The share that was right in each cell of the table. Where cases are few, it leans on ever wider groups."""
    share = np.full(right.shape, 0.5)
    for across in ((0, 1), (1,), ()):
        pooled_right, pooled = (counts.sum(axis=across, keepdims=True) for counts in (right, cases))
        share = (pooled_right + _PRIOR_CASES * share) / (pooled + _PRIOR_CASES)
    return np.clip(share.round(2), 0.01, 0.99)
