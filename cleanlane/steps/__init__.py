"""The cleaning primitives, one family a file. Importing the package registers them all."""

from cleanlane.steps import fills, outliers, stuck, units
from cleanlane.steps.base import STEPS, Step
from cleanlane.steps.learned import judge, model, refill

__all__ = ["STEPS", "Step", "fills", "judge", "model", "outliers", "refill", "stuck", "units"]
