"""Compiling the hot loops with Numba. Their machine code is kept on disk, so only the first use waits."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

# The loops allocate nothing, and counting references to their arrays would take most of their time.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

Function = TypeVar("Function", bound=Callable[..., Any])


def inlined(function: Function) -> Function:
    """A plain function that compiled code may call too."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def compiled(function: Function) -> Function:
    """A function that runs as machine code, without the interpreter's lock."""
    return _compiled(function, nogil=True)


def compiled_brief(function: Function) -> Function:
    """The same for one that always ends within a moment. It keeps the lock, since getting that back takes longer."""
    return _compiled(function, nogil=False)


def _compiled(function: Function, *, nogil: bool) -> Function:
    try:
        return cast(Function, numba.njit(function, cache=True, nogil=nogil, **_OPTIONS))
    except RuntimeError:  # no folder can be written, so each process compiles for itself
        return cast(Function, numba.njit(function, nogil=nogil, **_OPTIONS))
