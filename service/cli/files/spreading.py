"""Runs the cleaning jobs for file parts in this process, in a pool of processes, or on a Dask cluster.

Each job cleans a run of consecutive rows independently of the other jobs. This is the data-parallel plan of the SAGA
paper (Siddiqi, Kern and Boehm, 2023).
"""

import pickle
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing

from cleanlane.clusters import connect
from cleanlane.errors import CleanlaneError
from cleanlane.io.parts import PART_BYTES
from cleanlane.processes import ONE_THREAD, belong_to_parent
from service.cli.files.parts import CleanedPart, PartJob, clean_part
from service.cli.files.paths import FileTask

_PARTS_FOR_A_PROCESS = 2  # with fewer parts, starting a process takes longer than it saves
_LEAST_FILE_BYTES = PART_BYTES // 100  # a smaller file takes about as long as one of this size


def processes_for(tasks: Sequence[FileTask]) -> int:
    """Return how many processes are worth starting to clean these files, judged by the files' total size.

    The number is at least 1, and at most the number of cores. A pipe has no size, so it gets one process.
    """
    size = sum(max(task.file.stat().st_size, _LEAST_FILE_BYTES) for task in tasks if task.file.is_file())
    worth_starting = size // (_PARTS_FOR_A_PROCESS * PART_BYTES)
    if worth_starting < 2:
        return 1
    from loky import cpu_count

    return min(worth_starting, cpu_count())


def cleaned_parts(
    jobs: Iterator[PartJob | None], processes: int, scheduler: str | None
) -> Generator[CleanedPart | None, None, None]:
    """Clean each job's part of a file, and yield the results in the order of the jobs.

    A None among the jobs, which marks the end of a file, is passed on in its place. The jobs run on the Dask
    `scheduler` if one is given, or else in a process pool if `processes` is above 1, or else in this process.
    """
    if scheduler:
        with closing(connect(scheduler)) as client, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            executor = client.get_executor(pure=False)
            yield from _in_order(jobs, executor.submit, sum(client.nthreads().values()))
    elif processes > 1:
        from loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(processes, initializer=belong_to_parent, env=ONE_THREAD)
        try:
            yield from _in_order(jobs, pool.submit, processes)
        except BrokenExecutor:
            raise CleanlaneError("a process was killed, perhaps for want of memory. Give fewer --processes.") from None
        finally:
            pool.shutdown(kill_workers=True)
    else:
        for job in jobs:
            yield clean_part(job) if job else None


def _in_order(
    jobs: Iterator[PartJob | None], submit: Callable[..., Future[bytes]], slots: int
) -> Iterator[CleanedPart | None]:
    """Submit cleaning jobs to an executor, and yield their results in the order of the jobs.

    `slots` is how many jobs the executor can run at once, and up to one more than that are in flight. If reading the
    next job fails, the results of all earlier jobs are yielded before the error is raised.
    """
    import cloudpickle

    started: deque[Future[bytes] | None] = deque()

    def finished(keep: int) -> Iterator[CleanedPart | None]:
        while sum(map(bool, started)) > keep or (started and started[0] is None):
            future = started.popleft()
            yield pickle.loads(future.result()) if future else None

    while True:
        try:
            job = next(jobs)
        except StopIteration:
            break
        except CleanlaneError:
            yield from finished(keep=0)
            raise
        started.append(submit(_clean_pickled, cloudpickle.dumps(job)) if job else None)
        yield from finished(keep=slots)
    yield from finished(keep=0)


def _clean_pickled(job: bytes) -> bytes:
    """Clean a pickled `PartJob`, and return the pickled `CleanedPart`.

    Both travel as bytes, because Dask would take a dataclass apart in search of its own futures.
    """
    return pickle.dumps(clean_part(pickle.loads(job)))
