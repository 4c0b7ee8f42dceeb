"""Keeping libraries from importing what a command does not need. That is a fifth of the start of a short `clean`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


def load_libraries_lightly() -> None:
    """Load Arrow without pandas, and Numba without SciPy's linear algebra. Both can still be imported afterwards.

    Each of the two looks once for its optional companion. Arrow takes pandas up after all when `to_pandas` is called.
    No loop of ours uses the linear algebra.
    """
    with _absent("pandas"):
        import_module("pyarrow").array([])
    with _absent("scipy.linalg.cython_blas"):
        import_module("numba.np.arraymath")


@contextmanager
def _absent(module: str) -> Iterator[None]:
    """Make importing a module fail for a while, unless it has been imported already."""
    if module in sys.modules:
        yield
        return
    sys.modules[module] = None  # type: ignore[assignment]  # this is how Python is told to raise ImportError
    try:
        yield
    finally:
        del sys.modules[module]
