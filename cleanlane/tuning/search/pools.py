"""The pools that score pipelines for the search: in this process, in local processes, or on a Dask cluster."""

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

# Holds each thread's objective. An objective has a cache, so threads must not share one.
_this_thread = threading.local()


@dataclass(frozen=True)
class PoolSettings:
    """The choice of where pipelines are scored: in a number of local processes, or on a Dask cluster.

    If `scheduler` has an address, its cluster is used and `processes` is ignored.
    """

    processes: int = 1
    scheduler: str | None = None

    def open(self, objective: Objective) -> "Pool":
        """Start and return the pool that these settings describe, which will score pipelines with `objective`."""
        if self.scheduler:
            return _DaskPool(objective, self.scheduler)
        return _ProcessPool(objective, self.processes) if self.processes > 1 else _InlinePool(objective)


class Pool(Protocol):
    """The protocol for an executor that scores pipelines with one objective, locally or on a cluster."""

    slots: int  # how many pipelines may be submitted to the pool at a time

    def submit(self, pipeline: Pipeline, timeout: float | None) -> Future[Score]:
        """Start scoring a pipeline, and return a future for its score.

        A pool that works in the caller's thread must itself stop the scoring after `timeout` seconds.
        """
        ...

    def restart(self) -> None:
        """Abandon all running evaluations and get ready for new ones, after one has hung or crashed a process."""
        ...

    def close(self) -> None:
        """Release the pool's processes, or its connection to the cluster."""
        ...


class _InlinePool:
    """A pool without processes, which scores each pipeline in the caller's thread as soon as it is submitted."""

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
    """Raise `TimeoutError` inside the block if the block runs for longer than `seconds`.

    The timeout uses SIGALRM. So it is skipped outside the main thread, and when another alarm is already set.
    """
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
    """A pool that scores pipelines in local processes, each of which is sent the objective once.

    It uses loky, which unlike multiprocessing does not import the caller's script again in each process.
    """

    def __init__(self, objective: Objective, processes: int) -> None:
        self._objective = objective
        self._processes = processes
        self.slots = processes + 1  # One more pipeline waits in the queue, so that no process is ever idle.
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
    """A pool that scores pipelines on a Dask cluster.

    The objective and its data are sent once, as the result of a task. Dask computes a task's result again if it is
    lost, which it cannot do for scattered data.
    """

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
        """Do nothing, because the cluster belongs to the user and must not be restarted.

        A hung task keeps its thread on the cluster, and the other tasks go on.
        """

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
    """Return a controller for the thread pools of the numeric libraries, such as BLAS and OpenMP.

    Callers limit each library to one thread. A score is then the same to the last digit, wherever it is computed.
    """
    import scipy.linalg  # noqa: F401  (its own BLAS must be loaded to be found)

    return ThreadpoolController()
