"""How the commands that run until they are stopped come to an end."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def until_stopped() -> Iterator[None]:
    """SIGINT and SIGTERM both unwind the stack, so that everything stops in order, and end the block with no error."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
