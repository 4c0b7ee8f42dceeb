"""Assesses a chosen pipeline on faults that the search has not seen.

The assessment gives F (the share of the error that is left), the harm to good cells, and the confidence of each kind of
repair.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.pipeline.trace import DEPTHS, FINDINGS, MISSING, UNTOUCHED, Trace
from cleanlane.schema.model import Schema
from cleanlane.steps import Step
from cleanlane.steps.faults import FAULTS, plant
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import spread
from cleanlane.tuning.objectives.base import EPSILON, Pipeline
from cleanlane.tuning.objectives.folds import NO_FAULT, ValidationSet

_NEAR = 0.25  # standard deviations: a repair is right if it ends this near the truth, and nearer than it began
_PRIOR_CASES = 5  # the weight of a wider group's share in that of a narrower one


@dataclass(frozen=True)
class Assessment:
    """The result of cleaning the test set with one pipeline, from which its quality figures are computed.

    The test set is made of held-out rows of the sample, with planted or real faults and their true values.
    """

    test_set: ValidationSet
    values: Floats  # the cleaned measurements
    confidence: Floats  # the share of right repairs, by [actor, column, class of depth], as `PlainPipeline` holds it
    repairs: Ints  # [step, column]: the cells that each step doubted or filled

    @classmethod
    def of(cls, pipeline: Pipeline, test_set: ValidationSet, schema: Schema) -> Self:
        """Clean the test set with a pipeline, and return the assessment.

        The test set is made of rows from one third of the sample, with planted or real faults. The steps use the states
        that were fitted on the other two thirds. Gaps are also planted in the numeric columns that are not
        measurements, such as counters, to measure how often their fills are right.
        """
        sample = test_set.fold.sample
        measurements = len(sample.sigma)
        held = test_set.dirty.with_values(sample.held[:, test_set.rows])
        held_sigma = spread(held.values)
        dirty = held.with_values(np.concatenate([test_set.dirty.values, _with_gaps(held, held_sigma)]))

        stages = tuple((step, test_set.fold.state(step)) for step in pipeline if isinstance(step, Step))
        trace = Trace.of(stages, dirty, schema.held_kinds)
        values = test_set.rounded(trace.values[:measurements])
        confidence = _confidence(
            trace,
            cleaned=np.concatenate([values, trace.values[measurements:]]),
            truth=np.concatenate([test_set.truth, held.values]),
            sigma=np.append(sample.sigma, held_sigma),
        )

        names = np.array([name for name, _ in trace.actors] + [""])  # `UNTOUCHED` is -1, and so picks the last
        finders = names[trace.found_by[:measurements]]
        setters = names[trace.set_by[:measurements]]
        repairs = [((setters == step.name) | (finders == step.name)).sum(axis=1) for step in pipeline]
        return cls(test_set=test_set, values=values, confidence=confidence, repairs=np.array(repairs))

    @property
    def failure(self) -> float:
        """The pipeline's F: the error that is left after cleaning, as a share of the error before."""
        return float(self._loss_after().sum() / max(self._loss_before().sum(), EPSILON))

    @property
    def harm(self) -> float:
        """The share of the test set's good cells that the pipeline changed."""
        is_good = self.test_set.is_good
        return float((self.values != self.test_set.truth)[is_good].mean()) if is_good.any() else 0.0

    def by_fault(self) -> dict[str, float | None]:
        """Return, for each kind of planted fault, the share of its error that the pipeline leaves.

        The share is None for a kind that the sample had no room to plant.
        """
        is_faulty = self.test_set.kinds != NO_FAULT
        kinds = self.test_set.kinds[is_faulty]
        before = np.bincount(kinds, self._loss_before()[is_faulty], minlength=len(FAULTS))
        after = np.bincount(kinds, self._loss_after()[is_faulty], minlength=len(FAULTS))
        return {
            fault.name: float(after[kind] / before[kind]) if before[kind] else None for kind, fault in enumerate(FAULTS)
        }

    def by_column(self) -> Floats:
        """Return, for each measurement column, the share of its error that the pipeline leaves (its F)."""
        return self._loss_after().sum(axis=1) / np.maximum(self._loss_before().sum(axis=1), EPSILON)

    def _loss_before(self) -> Floats:
        return self.test_set.loss(self.test_set.dirty.values)

    def _loss_after(self) -> Floats:
        return self.test_set.loss(self.values)


def _with_gaps(series: Series, sigma: Floats) -> Floats:
    """Return the series' values with gaps planted in them, and with no other kind of planted fault."""
    if not len(series.values):
        return series.values
    decimals = np.zeros(len(series.values), dtype=np.int64)
    spoiled = plant(series, sigma, decimals, np.random.default_rng(0))
    return np.where(np.isnan(spoiled.values), np.nan, series.values)


def _confidence(trace: Trace, cleaned: Floats, truth: Floats, sigma: Floats) -> Floats:
    """Return the smoothed share of repairs that were right, which the change log gives as their confidence.

    The array is indexed by [actor, column, band of depth]. The actor is the step or check that found the fault. The
    depth is how far inside a gap the repaired cell lies, and `DEPTHS` says where each band begins. A share that rests
    on few repairs is drawn toward that of a wider group. A repair is right if it ends within a quarter of a standard
    deviation of the truth, and nearer than the faulty value was.
    """
    dirty = trace.given.values
    error = np.abs(cleaned - truth)
    was_as_near = np.abs(dirty - truth) <= error
    is_right = (error <= _NEAR * sigma[:, None]) & ~was_as_near

    finder = np.where(np.isnan(dirty), MISSING, trace.found_by)
    is_repair = (finder != UNTOUCHED) & ~np.isnan(error) & (trace.values != dirty)
    column, row = np.nonzero(is_repair)
    groups = finder[column, row], column, trace.depth()[column, row]
    cases = np.zeros((len(trace.actors), len(sigma), len(DEPTHS) + 1))
    right = np.zeros_like(cases)
    np.add.at(cases, groups, 1)
    np.add.at(right, groups, is_right[column, row])

    confidence = _smoothed_shares(right, cases)
    confidence[: len(FINDINGS)] = confidence[MISSING]  # a code or an unreadable cell is filled as any gap is
    return confidence


def _smoothed_shares(right: Floats, cases: Floats) -> Floats:
    """Return `right / cases` for each group of repairs, shrunk toward a wider group's share if cases are few.

    `cases` counts the repairs, and `right` those that were right. Both arrays are indexed by
    [actor, column, band of depth]. The actor is the step or check that found the fault, and the depth is how far inside
    a gap the repaired cell lies. From the widest to the narrowest, a group has the repairs of one band; of one band and
    actor; and of one band, actor and column.
    """
    actor_axis, column_axis = 0, 1
    share = np.full(right.shape, 0.5)
    for pooled_axes in ((actor_axis, column_axis), (column_axis,), ()):
        pooled_right = right.sum(axis=pooled_axes, keepdims=True)
        pooled_cases = cases.sum(axis=pooled_axes, keepdims=True)
        share = (pooled_right + _PRIOR_CASES * share) / (pooled_cases + _PRIOR_CASES)
    return as_confidence(share)


def as_confidence(shares: Floats) -> Floats:
    """Round shares to two decimals and clip them to between 0.01 and 0.99, as confidences for the change log."""
    return shares.round(2).clip(0.01, 0.99)
