"""The cleaning primitives, one family a file. Importing the package registers them all."""

from cleanlane.steps import fills, model, outliers, stuck, units
from cleanlane.steps.base import STEPS, Step

__all__ = ["STEPS", "Step", "fills", "model", "outliers", "stuck", "units"]
