"""Context managers that run a background thread for the duration of a `with` block."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_STOP_SECONDS = 15


@contextmanager
def in_background(name: str, work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work` on a daemon thread for the duration of the `with` block.

    `work` is passed an event, which is set when the block ends and tells `work` to stop. The block then waits up to 15
    seconds for the thread.
    """
    stopping = threading.Event()
    thread = threading.Thread(target=work, args=(stopping,), name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(_STOP_SECONDS)


@contextmanager
def every(seconds: float, purpose: str, work: Callable[[], None], *, is_due_at_the_end: bool = False) -> Iterator[None]:
    """Call `work` every `seconds` on a background thread, for the duration of the `with` block.

    An exception does not stop the timer, and only the first of several failures in a row is logged. `purpose` names the
    thread, and completes the log message "cannot ...". With `is_due_at_the_end`, `work` is called once more when the
    block ends.
    """

    def repeat(stopping: threading.Event) -> None:
        is_failing = False
        is_over = False
        while not is_over:
            is_over = stopping.wait(seconds - time.monotonic() % seconds)
            if is_over and not is_due_at_the_end:
                return
            try:
                work()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    log.warning("cannot %s, and trying again: %s: %s", purpose, type(error).__name__, error)
                is_failing = True

    with in_background(purpose, repeat):
        yield
