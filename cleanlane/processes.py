"""The set-up that the child processes of the tuner and of the service have in common."""

import ctypes
import signal
import sys

# The processes are the parallelism. Threads of a numeric library inside each would only fight over the cores.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_PR_SET_PDEATHSIG = 1


def belong_to_parent() -> None:
    """Make the calling child process ignore Ctrl-C, and on Linux make it die with its parent.

    The parent handles Ctrl-C. Linux kills the child when the parent's thread that started it ends, even if the child is
    hung.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
