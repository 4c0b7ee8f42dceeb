"""Cuts the start-up time of short-lived commands, by loading NumPy and Arrow without their slow extras."""

import os
import sys
from importlib import import_module


def start_lightly() -> None:
    """Load NumPy without its thread pool, and Arrow without pandas, so that a command starts sooner.

    Call this function before either library is imported. Arrow tries to import pandas when it builds its first array,
    so this function builds one while that import is blocked. pandas can be imported afterwards, and `to_pandas` still
    works, because Arrow then tries again.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.meta_path.insert(0, refusal := _NoPandas())
    try:
        import_module("pyarrow").array([])
    finally:
        sys.meta_path.remove(refusal)


class _NoPandas:
    """An import finder for `sys.meta_path` that makes importing pandas fail."""

    def find_spec(self, fullname: str, *_: object, **__: object) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(fullname)
