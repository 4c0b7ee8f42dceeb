"""Defines the record of evidence for a column rename, and the log-likelihood ratio behind most such evidence."""

import math
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.schema.fingerprints import FEWEST, WINDOW, Fingerprint

STRONGEST = 6.0  # The most evidence that one statistic can give against a pair of columns.

# Indices into the first axis of a fingerprint's `traits` and `ties`: the median over windows, and the spread.
USUAL = 0
SPREAD = 1

_DEGREES_OF_FREEDOM = 4
_LEAST_CONTRAST = 1.5  # other columns are taken to scatter at least this many times more than the column itself


@dataclass(frozen=True)
class PairEvidence:
    """The evidence, from values alone, that a new column is a particular old column under another name.

    `weight` is roughly a log-likelihood ratio, so above 0 it speaks for the rename and below 0 against it.
    `for_new_unit` is the evidence that the unit has changed, supposing that both columns hold the same quantity.
    `is_inconclusive` says that the values alone cannot settle the question.
    """

    weight: float
    for_new_unit: float = -np.inf  # if it is the same quantity: the evidence that its unit has changed
    is_inconclusive: bool = False  # the values alone cannot settle it


IMPOSSIBLE = PairEvidence(-1e3)
NO_EVIDENCE = PairEvidence(0.0, is_inconclusive=True)


def log_ratio(
    difference: Floats, spread: Floats, least_spread: Floats | float, spread_of_others: Floats | float, noise: float
) -> Floats:
    """Return the evidence that two columns are the same, from the `difference` in each of their statistics.

    The evidence is a log-likelihood ratio. It compares Student's t around the old column's statistic, with ν = 4
    degrees of freedom, to a flat distribution for the statistic of some other column:

        log(spread_of_others / s) − (ν + 1) / 2 · log(1 + (difference / s)² / ν)

    Here s = noise · √(spread² + least_spread²), where `spread` is how much the statistic varies within the old column.
    `least_spread` keeps s above 0 for a statistic that never varied, and `noise` widens s when the batch has few rows.
    `spread_of_others` is how much the statistic differs between unrelated columns.
    The evidence is never below -6, and is 0 where a statistic is unknown (NaN).
    """
    scale = np.hypot(spread, least_spread) * noise
    at_best = np.log(np.maximum(spread_of_others / scale, _LEAST_CONTRAST))
    decay = (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p((difference / scale) ** 2 / _DEGREES_OF_FREEDOM)
    return np.nan_to_num(np.maximum(at_best - decay, -STRONGEST))


def sampling_noise(old: Fingerprint, new: Fingerprint) -> float:
    """Return the factor by which small samples widen the chance difference between two columns' statistics.

    `old` summarises a known column, and `new` a column that may be the same one renamed. The factor multiplies the
    amount by which a statistic of the old column varies between windows of 96 consecutive rows. It is about 1 when one
    window of the new column is compared with a large sample of the old column. It grows as either column has fewer
    rows.
    """
    of_new = math.sqrt(0.6 + 0.4 * WINDOW / max(new.cells, FEWEST))
    of_old = (1 + WINDOW / max(old.cells, 1)) ** 0.7
    return of_new * of_old


def combined(weights: Floats | list[float]) -> float:
    """Return the total of several pieces of evidence for a rename, with the negative pieces discounted.

    The total is the sum of the positive weights, less the Euclidean norm of the negative weights. A calm spell or a
    storm shifts many statistics at once, so the weights against a rename do not simply add up.
    """
    return float(np.maximum(weights, 0).sum() - np.linalg.norm(np.minimum(weights, 0)))


def is_numeric(column: Fingerprint) -> bool:
    """Return whether more than half of a column's non-empty cells are numbers, going by its statistical summary."""
    return column.numeric > 0.5
