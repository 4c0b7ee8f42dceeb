"""Decorators that compile the library's hot loops with Numba.

The machine code is cached on disk, so only the first use waits for the compiler.

A compiled loop must allocate nothing. It fills arrays that it is given, and by convention those arrays are its last
parameters.
"""

import re
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.extending import register_jitable
from numpy.typing import NDArray

# The loops allocate nothing, and counting references to their arrays would take most of their time.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
# `_LightCache` calls private methods of this version of Numba. With any other version, the standard cache is used.
_NUMBA_OF_THE_LIGHT_CACHE = 0, 68
_OWN_IMPORT = re.compile(rb"^from (cleanlane\.[\w.]+) import", re.MULTILINE)

Function = TypeVar("Function", bound=Callable[..., Any])


def inlined(function: Function) -> Function:
    """Register a small function so that Numba inlines it into the compiled loops that call it.

    Plain Python can still call the function too.
    """
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def inlined_sum(function: Function) -> Function:
    """Register a small function to be inlined into compiled loops, and let Numba reorder its sums.

    Reordering lets the processor add several numbers at once. In all else this decorator is like `inlined`.
    """
    return cast(Function, register_jitable(forceinline=True, fastmath={"reassoc", "contract"}, **_OPTIONS)(function))


def shared(function: Function) -> Function:
    """Register a larger function so that compiled loops can call it.

    In contrast to `inlined`, the function's machine code is not copied into each place that calls it.
    """
    return cast(Function, register_jitable(**_OPTIONS)(function))


def compiled(function: Function) -> Function:
    """Compile a function with Numba to machine code that releases the GIL while it runs."""
    return _compiled(function, nogil=True)


def compiled_brief(function: Function) -> Function:
    """Compile a short-running function with Numba to machine code that keeps the GIL.

    Releasing the GIL and taking it back would cost more than the call itself.
    """
    return _compiled(function, nogil=False)


def contiguous(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array in the form that compiled loops expect: writable and C-contiguous.

    The array is copied only if it is not in that form. Numba would compile a loop again for a read-only or a strided
    array.
    """
    return array if array.flags.carray else np.array(array, order="C")


def _compiled(function: Function, *, nogil: bool) -> Function:
    # Numba renews cached code only when the function's own file changes. It names the cache after the function,
    # so a digest in that name makes it notice a change in the helpers and constants of other files too.
    function.__qualname__ += f"_{_digest(function.__module__)[:8]}"
    try:
        loop = numba.njit(function, cache=True, nogil=nogil, **_OPTIONS)
    except RuntimeError:  # no folder can be written, so each process compiles for itself
        return cast(Function, numba.njit(function, nogil=nogil, **_OPTIONS))
    if numba.version_info.short == _NUMBA_OF_THE_LIGHT_CACHE:
        loop._cache = _LightCache(function)
    return cast(Function, loop)


class _LightCache(FunctionCache):  # type: ignore[misc]
    """A Numba disk cache that loads machine code without importing all of Numba's compiler and SciPy.

    Those imports take a quarter of a command's start-up time, and a loop that allocates nothing does not need them.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@cache
def _digest(module: str) -> str:
    """Return a SHA-256 digest of a module's source, which changes when its compiled code may be stale.

    If the module imports from `cleanlane.compiled`, the digest also covers the cleanlane modules that it imports from.
    """
    file = Path(__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py")
    source = file.read_bytes() if file.exists() else b""  # a package has no file of its own name
    imported = [name.decode() for name in _OWN_IMPORT.findall(source)]
    others = "".join(map(_digest, imported)) if __name__ in imported else ""
    return sha256(source + others.encode()).hexdigest()
