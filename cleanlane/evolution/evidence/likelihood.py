"""The record of evidence, and the likelihood ratio that most of it is made of."""

import math
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.schema.fingerprints import FEWEST, WINDOW, Fingerprint

STRONGEST = 6.0  # the most that one figure can say against a pair

# The two lines of a fingerprint's traits, and of its ties.
USUAL = 0
SPREAD = 1

_DEGREES_OF_FREEDOM = 4
_LEAST_CONTRAST = 1.5  # other columns are taken to scatter at least this many times more than the column itself


@dataclass(frozen=True)
class PairEvidence:
    """What the values say of one pair of an old column and a new one."""

    weight: float
    for_new_unit: float = -np.inf  # if it is the same quantity: the evidence that its unit has changed
    is_inconclusive: bool = False  # the values alone cannot settle it


IMPOSSIBLE = PairEvidence(-1e3)
NO_EVIDENCE = PairEvidence(0.0, is_inconclusive=True)


def log_ratio(
    difference: Floats, spread: Floats, least_spread: Floats | float, spread_of_others: Floats | float, noise: float
) -> Floats:
    """The evidence of figures that differ so much from the old column's; 0 where one is unknown.

    It compares Student's t around the old figure, with ν degrees of freedom, to a flat guess at another column's:

        log(spread_of_others / s) − (ν + 1) / 2 · log(1 + (difference / s)² / ν)

    where s = noise · √(spread² + least_spread²).
    """
    scale = np.hypot(spread, least_spread) * noise
    at_best = np.log(np.maximum(spread_of_others / scale, _LEAST_CONTRAST))
    decay = (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p((difference / scale) ** 2 / _DEGREES_OF_FREEDOM)
    return np.nan_to_num(np.maximum(at_best - decay, -STRONGEST))


def sampling_noise(old: Fingerprint, new: Fingerprint) -> float:
    """How many times the old column's spread between windows the two may differ by, through chance alone.

    It is about 1 for one window against a large sample. It grows as either column has fewer rows.
    """
    of_new = math.sqrt(0.6 + 0.4 * WINDOW / max(new.cells, FEWEST))
    of_old = (1 + WINDOW / max(old.cells, 1)) ** 0.7
    return of_new * of_old


def combined(weights: Floats | list[float]) -> float:
    """The sum of the weights that speak for a pair, less the Euclidean norm of those that speak against it.

    A calm spell or a storm puts many figures off at once, so those against do not simply add up.
    """
    return float(np.maximum(weights, 0).sum() - np.linalg.norm(np.minimum(weights, 0)))


def is_numeric(column: Fingerprint) -> bool:
    """Whether most of its cells are numbers."""
    return column.numeric > 0.5
