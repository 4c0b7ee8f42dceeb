"""The cleaning steps that lanes are made of, and the base classes for writing your own.

Each file holds one family of steps. Importing this package registers every built-in step in `STEPS`, a dictionary from
a step's name to its class.

Examples
--------
>>> STEPS["spike"] is Spike
True
>>> STEPS["spike"](k=4).k
4
"""

from cleanlane.steps.base import STEPS, EncodingStep, Primitive, Step, TextStep, TrainingStep, tunable
from cleanlane.steps.constraints import DropDuplicates, DropNotUnique, OutsideSet
from cleanlane.steps.dataset import Dataset
from cleanlane.steps.disturbance import Disturbance
from cleanlane.steps.fills import FillForward, FillLevel, Interpolate
from cleanlane.steps.learned.corrector import FillByTrees
from cleanlane.steps.learned.detector import FaultByTrees
from cleanlane.steps.learned.model import FillByModel, OutlierByModel
from cleanlane.steps.outliers import OutOfRange, Spike
from cleanlane.steps.scope import Category, Uses
from cleanlane.steps.series import Series
from cleanlane.steps.speed import FillPath, TooFast
from cleanlane.steps.stuck import Stuck
from cleanlane.steps.tabular.classes import Abstain, FlipLabels, Smote, TomekLinks, UnderSample
from cleanlane.steps.tabular.encoding import EncodeDate, EncodeFrequency, EncodeOneHot, EncodeOrdinal, WeightOfEvidence
from cleanlane.steps.tabular.imputation import FillByMice, FillDefault, FillMean, FillMedian
from cleanlane.steps.tabular.outliers import Dbscan, OutlierByIqr, OutlierBySd, Winsorize
from cleanlane.steps.tabular.scaling import Normalize, Pca, Ppca, Scale
from cleanlane.steps.text.dependencies import FillByDependency
from cleanlane.steps.text.forms import FillMode, FixLength, FixType, LowerCase, NotAvailable, Stem
from cleanlane.steps.text.sources import VoteOfSources
from cleanlane.steps.text.swaps import SwapValues
from cleanlane.steps.text.typos import CorrectTypos
from cleanlane.steps.units import Offset, UnitSlip

__all__ = [
    "STEPS",
    "Abstain",
    "Category",
    "CorrectTypos",
    "Dataset",
    "Dbscan",
    "Disturbance",
    "DropDuplicates",
    "DropNotUnique",
    "EncodeDate",
    "EncodeFrequency",
    "EncodeOneHot",
    "EncodeOrdinal",
    "EncodingStep",
    "FaultByTrees",
    "FillByDependency",
    "FillByMice",
    "FillByModel",
    "FillByTrees",
    "FillDefault",
    "FillForward",
    "FillLevel",
    "FillMean",
    "FillMedian",
    "FillMode",
    "FillPath",
    "FixLength",
    "FixType",
    "FlipLabels",
    "Interpolate",
    "LowerCase",
    "Normalize",
    "NotAvailable",
    "Offset",
    "OutOfRange",
    "OutlierByIqr",
    "OutlierByModel",
    "OutlierBySd",
    "OutsideSet",
    "Pca",
    "Ppca",
    "Primitive",
    "Scale",
    "Series",
    "Smote",
    "Spike",
    "Stem",
    "Step",
    "Stuck",
    "SwapValues",
    "TextStep",
    "TomekLinks",
    "TooFast",
    "TrainingStep",
    "UnderSample",
    "UnitSlip",
    "Uses",
    "VoteOfSources",
    "WeightOfEvidence",
    "Winsorize",
    "tunable",
]
