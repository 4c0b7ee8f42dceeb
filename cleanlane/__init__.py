"""Tune cleaning pipelines on a sample of sensor data, and apply them to batches.

`tune` learns from a sample and returns a `Cleaner`, which can be saved in a workspace folder and loaded again::

    cleaner = cleanlane.tune(sample, key="sensor", time="time", budget=30)
    cleaner.save("workspace")
    result = cleanlane.load("workspace").clean(batch, lane="fast")

To tune pipelines for the score of a predictive model, use `topk_cleaning` or `CleaningSearchCV`. The steps that
pipelines are made of are in `cleanlane.steps`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cleanlane.errors import CleanlaneError, InputError, TuningWarning, WorkspaceError

if TYPE_CHECKING:
    from cleanlane.cleaner import Cleaner, Feed, load
    from cleanlane.result import Result
    from cleanlane.tuning.models.api import (
        CleaningPipeline,
        FittedPipeline,
        apply_pipeline,
        fit_pipeline,
        topk_cleaning,
    )
    from cleanlane.tuning.models.estimator import CleaningSearchCV
    from cleanlane.tuning.models.task import Constraints
    from cleanlane.tuning.tuner import tune

__all__ = [
    "Cleaner",
    "CleaningPipeline",
    "CleaningSearchCV",
    "CleanlaneError",
    "Constraints",
    "Feed",
    "FittedPipeline",
    "InputError",
    "Result",
    "TuningWarning",
    "WorkspaceError",
    "apply_pipeline",
    "fit_pipeline",
    "load",
    "topk_cleaning",
    "tune",
]

# Imported on first use, so that `cleanlane --help` does not wait for NumPy, Arrow and SciPy.
_MODULE_OF_NAME = {
    **dict.fromkeys(("Cleaner", "Feed", "load"), "cleaner"),
    "Result": "result",
    **dict.fromkeys(
        ("CleaningPipeline", "FittedPipeline", "apply_pipeline", "fit_pipeline", "topk_cleaning"), "tuning.models.api"
    ),
    "CleaningSearchCV": "tuning.models.estimator",
    "Constraints": "tuning.models.task",
    "tune": "tuning.tuner",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module 'cleanlane' has no attribute {name!r}")
    return getattr(import_module(f"cleanlane.{_MODULE_OF_NAME[name]}"), name)
