"""Compiling the hot loops with Numba. Their machine code is kept on disk, so only the first use waits.

A loop allocates nothing. It fills arrays that it is given, and by convention those are its last parameters.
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
    """Inline a small function into the compiled loops that call it. Python can still call it too."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def inlined_sum(function: Function) -> Function:
    """Inline a function as `inlined` does, and let its sums be reordered so that the processor adds several at once."""
    return cast(Function, register_jitable(forceinline=True, fastmath={"reassoc", "contract"}, **_OPTIONS)(function))


def shared(function: Function) -> Function:
    """Let compiled code call this larger function. Its machine code is not copied into each place that calls it."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def compiled(function: Function) -> Function:
    """Compile a function to machine code, which runs without the GIL."""
    return _compiled(function, nogil=True)


def compiled_brief(function: Function) -> Function:
    """Compile a short-running function. It keeps the GIL, since taking the GIL back would cost more than the call."""
    return _compiled(function, nogil=False)


def contiguous(array: NDArray[Any]) -> NDArray[Any]:
    """Return an array as a loop must get it. Numba would compile the loop anew for a read-only or a strided one."""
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
    """Numba's cache, which reads machine code without first importing all of Numba's compiler and SciPy.

    Those imports are a quarter of a command's start, and a loop that allocates nothing does not need them.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@cache
def _digest(module: str) -> str:
    """Return a digest of a module's source. If it has compiled code, the digest covers what it imports as well."""
    file = Path(__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py")
    source = file.read_bytes() if file.exists() else b""  # a package has no file of its own name
    imported = [name.decode() for name in _OWN_IMPORT.findall(source)]
    others = "".join(map(_digest, imported)) if __name__ in imported else ""
    return sha256(source + others.encode()).hexdigest()
