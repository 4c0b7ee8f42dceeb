"""Looking up from a job now and then. Python runs a signal's handler in the main thread, between two instructions.

So a handler can do another job whole, and the first then goes on exactly where it was.
"""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def looking_up(seconds: float, look: Callable[[], bool]) -> Iterator[None]:
    """Within the block, call `look` after every so many seconds, until it returns False. It may enter such a block."""
    is_over = False

    def on_alarm(*_: object) -> None:
        if not is_over and look():
            signal.setitimer(signal.ITIMER_REAL, seconds)

    outer = signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        is_over = True
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, outer if callable(outer) else on_alarm)  # the default would end the process
