"""A timer signal that interrupts a running job, so that a worker can check for more urgent jobs.

Python runs a signal's handler in the main thread, between two bytecode instructions. So the handler can do another job
from start to finish, and the interrupted job then resumes exactly where it was.
"""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def looking_up(seconds: float, look: Callable[[], bool]) -> Iterator[None]:
    """Interrupt the `with` block every `seconds` to call `look`, until `look` returns False.

    The calls come from a SIGALRM handler, so this works only on the main thread. `look` may itself enter a nested
    `looking_up` block.
    """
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
        # the default handler would end the process
        signal.signal(signal.SIGALRM, outer if callable(outer) else on_alarm)
