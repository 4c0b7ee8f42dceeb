"""Tune cleaning pipelines on a sample of sensor data, and apply them to batches.

cleaner = cleanlane.tune(sample, key="sensor", time="time", budget=30)
cleaner.save("workspace")
result = cleanlane.load("workspace").clean(batch, lane="fast")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cleanlane.errors import CleanlaneError, InputError, WorkspaceError

if TYPE_CHECKING:
    from cleanlane.cleaner import Cleaner, Result, load
    from cleanlane.tuning.tuner import tune

__all__ = ["Cleaner", "CleanlaneError", "InputError", "Result", "WorkspaceError", "load", "tune"]

# Imported on first use, so that `cleanlane --help` does not wait for NumPy, Arrow and SciPy.
_HOMES = {"Cleaner": "cleaner", "Result": "cleaner", "load": "cleaner", "tune": "tuning.tuner"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cleanlane' has no attribute {name!r}")
    return getattr(import_module(f"cleanlane.{_HOMES[name]}"), name)
