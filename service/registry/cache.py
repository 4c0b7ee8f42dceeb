"""Keeps what was made from the registry's answers."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cleanlane.errors import InputError

# Long enough that a flood of bad messages is no flood of requests, and short enough for a replay after a remedy.
REFUSAL_SECONDS = 5.0

Value = TypeVar("Value")


class AnswerCache(Generic[Value]):
    """Keeps a value for good, and an InputError for a few seconds. Several threads may use it."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}
        self._refusals: dict[Hashable, str] = {}
        self._refusals_expire = 0.0
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The value for a key, which is made once. A known key never waits for the making of another."""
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
