"""A quick start for the commands that read a file and end."""

import os
import sys
from importlib import import_module


def start_lightly() -> None:
    """Load NumPy without its pool of threads, and Arrow without pandas. Call this before either is imported.

    Arrow looks for pandas once, when it makes its first array. pandas can still be imported afterwards, and Arrow
    takes it up after all when `to_pandas` is called.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.meta_path.insert(0, refusal := _NoPandas())
    try:
        import_module("pyarrow").array([])
    finally:
        sys.meta_path.remove(refusal)


class _NoPandas:
    """A finder of modules that makes importing pandas fail."""

    def find_spec(self, fullname: str, *_: object, **__: object) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(fullname)
