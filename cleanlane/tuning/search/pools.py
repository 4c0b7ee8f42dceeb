"""Where pipelines are scored: in this process, in a pool of others, or on a Dask cluster."""

import pickle
import secrets
import signal
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import cloudpickle
from threadpoolctl import ThreadpoolController

from cleanlane.clusters import connect
from cleanlane.processes import ONE_THREAD, belong_to_parent
from cleanlane.tuning.objectives.base import Objective, Pipeline, Score

_this_thread = threading.local()  # has the objective, which caches and so is not shared between threads


@dataclass(frozen=True)
class PoolSettings:
    """So many local processes, or else the cluster of this scheduler."""

    processes: int = 1
    scheduler: str | None = None

    def open(self, objective: Objective) -> "Pool":
        """Start a pool, and send it the objective."""
        if self.scheduler:
            return _DaskPool(objective, self.scheduler)
        return _ProcessPool(objective, self.processes) if self.processes > 1 else _InlinePool(objective)


class Pool(Protocol):
    """Scores pipelines."""

    slots: int  # how many to give it at a time

    def submit(self, pipeline: Pipeline, timeout: float | None) -> Future[Score]:
        """Start on one. A pool that works in the caller's thread must itself stop it after `timeout`."""
        ...

    def restart(self) -> None:
        """Give up all that were started, after one has hung or has ended a process."""
        ...

    def close(self) -> None:
        """Let go of the processes."""
        ...


class _InlinePool:
    """Scores each pipeline at once, in the caller's thread."""

    slots = 1

    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def submit(self, pipeline: Pipeline, timeout: float | None) -> Future[Score]:
        future: Future[Score] = Future()
        try:
            with _alarm(timeout), _numeric_libraries().limit(limits=1):
                future.set_result(self._objective.score(pipeline))
        except Exception as error:
            future.set_exception(error)
        return future

    def restart(self) -> None: ...

    def close(self) -> None: ...


@contextmanager
def _alarm(seconds: float | None) -> Iterator[None]:
    """Interrupt what is inside after this time, if this thread can, and no other alarm is set."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    until_other_alarm, _ = signal.getitimer(signal.ITIMER_REAL)
    if not seconds or not is_main_thread or until_other_alarm:
        yield
        return

    def interrupt(*_: object) -> None:
        raise TimeoutError(f"it took over {seconds:.3g} s")

    earlier_handler = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier_handler)


class _ProcessPool:
    """Unlike multiprocessing, loky does not import the caller's script again in each process."""

    def __init__(self, objective: Objective, processes: int) -> None:
        self._objective = objective
        self._processes = processes
        self.slots = processes + 1  # one waits, so that no process is idle between two
        self._start()

    def _start(self) -> None:
        from loky import ProcessPoolExecutor

        self._pool = ProcessPoolExecutor(
            self._processes, initializer=_install, initargs=(self._objective,), env=ONE_THREAD
        )

    def submit(self, pipeline: Pipeline, timeout: float | None) -> Future[Score]:
        return self._pool.submit(_score, pipeline)

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        self._pool.shutdown(wait=True, kill_workers=True)


def _install(objective: Objective) -> None:
    _this_thread.objective = objective
    belong_to_parent()


def _score(pipeline: Pipeline) -> Score:
    return _this_thread.objective.score(pipeline)


class _DaskPool:
    """The data goes once, as a task's result: unlike scattered data, that is made again if it is lost."""

    def __init__(self, objective: Objective, scheduler: str) -> None:
        self._client = connect(scheduler)
        self._name = f"objective-{secrets.token_hex(8)}"
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the size of the task
            self._data = self._client.submit(bytes, cloudpickle.dumps(objective), key=self._name)
        self._executor = self._client.get_executor(pure=False)
        self.slots = sum(self._client.nthreads().values()) + 1

    def submit(self, pipeline: Pipeline, timeout: float | None) -> Future[Score]:
        return self._executor.submit(_score_remotely, self._name, self._data, cloudpickle.dumps(pipeline))

    def restart(self) -> None:
        """The cluster is not ours to restart. A hung task keeps its thread, and the others go on."""

    def close(self) -> None:
        self._client.close()


def _score_remotely(name: str, objective: bytes, pipeline: bytes) -> Score:
    if getattr(_this_thread, "name", None) != name:
        _this_thread.objective = pickle.loads(objective)
        _this_thread.name = name
    with _numeric_libraries().limit(limits=1):
        return _score(pickle.loads(pipeline))


@cache
def _numeric_libraries() -> Any:
    """Their thread pools. With one thread each, a score is the same to the last digit wherever it is made."""
    import scipy.linalg  # noqa: F401  (its own BLAS must be loaded to be found)

    return ThreadpoolController()
