"""Handles SIGINT and SIGTERM for the commands that run until they are stopped."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def until_stopped() -> Iterator[None]:
    """Run a `with` block until SIGINT or SIGTERM arrives, and then leave the block without an error.

    Both signals unwind the stack, so that everything started inside the block stops in order.
    """
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
