"""Caches what is built from the schema registry's answers, and briefly caches its refusals too."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cleanlane.errors import InputError

# How long a refusal is cached. That is long enough that a flood of bad messages causes no flood of requests, and short
# enough that a replay succeeds once the cause is mended.
REFUSAL_SECONDS = 5.0

Value = TypeVar("Value")


class AnswerCache(Generic[Value]):
    """A thread-safe cache for values that take a request to the schema registry to make.

    A value is kept for good. If making it raises `InputError`, that refusal is kept for a few seconds.
    """

    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}
        self._refusals: dict[Hashable, str] = {}
        self._refusals_expire = 0.0
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Return the cached value for a key, and call `make` to create it if there is none yet.

        A recent `InputError` from `make` is raised again without another call. A key that is already cached never waits
        while another key's value is made.
        """
        if key not in self._values:
            with self._lock:
                if key not in self._values:
                    self._values[key] = self._made(key, make)
        return self._values[key]

    def _made(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if time.monotonic() >= self._refusals_expire:
            self._refusals.clear()
            self._refusals_expire = time.monotonic() + REFUSAL_SECONDS
        if key in self._refusals:
            raise InputError(self._refusals[key])
        try:
            return make()
        except InputError as error:
            self._refusals[key] = str(error)
            raise
