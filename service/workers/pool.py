"""Starting worker processes, hearing from them, and starting them again when they die or hang."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from multiprocessing.connection import Connection

from cleanlane.processes import ONE_THREAD
from service.errors import UnavailableError
from service.workers.heartbeat import Heartbeat
from service.workers.link import READY, Briefing, WorkerSpec

log = logging.getLogger(__name__)

_RESTART_PAUSE = 0.5  # this and the next four: seconds
_STOP_SECONDS = 15
_START_SECONDS = 120
_STALL_SECONDS = 1.5  # without a heartbeat
_CHECK_SECONDS = 0.25
_CRASHES_KEPT = 1000  # attempts


class WorkerState(StrEnum):
    """Whether a worker can be given jobs."""

    RUNNING = "running"
    RESTARTING = "restarting"
    STALLED = "stalled"  # its process exists, but does not run: it is stopped, frozen or starved


@dataclass
class _Worker:
    spec: WorkerSpec
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    process: subprocess.Popen[bytes] | None = None
    link: socket.socket | None = None
    is_ready: bool = False
    was_stopped: bool = False  # by a signal, and killed for that


class WorkerPool:
    """Keeps one process running for each spec. No worker outlives the pool's process."""

    def __init__(
        self,
        specs: Sequence[WorkerSpec],
        settings_text: Callable[[], str],
        on_report: Callable[[bytes], None] = lambda _: None,
    ) -> None:
        self._settings_text = settings_text
        self._on_report = on_report
        self._workers = {spec.name: _Worker(spec) for spec in specs}
        self._crashes: dict[str, list[str]] = {}  # as `Briefing` has them
        self._has_failed_to_start = False
        self._stopping = threading.Event()
        self._changed = threading.Condition()  # guards all of the above
        self._threads: list[threading.Thread] = []

    @property
    def names(self) -> list[str]:
        """The workers' names."""
        return list(self._workers)

    def state(self, name: str) -> WorkerState:
        """A worker of another pool counts as running, for as long as its queue lists it."""
        worker = self._workers.get(name)
        if worker is None:
            return WorkerState.RUNNING
        if not worker.is_ready:
            return WorkerState.RESTARTING
        return WorkerState.STALLED if worker.heartbeat.silence() > _STALL_SECONDS else WorkerState.RUNNING

    def is_running(self, name: str) -> bool:
        """Whether it can do jobs now."""
        return self.state(name) is WorkerState.RUNNING

    def keeps_first_job(self, name: str) -> bool:
        """Whether a worker that does not run may have been stopped by its first job, which would stop others too."""
        worker = self._workers.get(name)
        if worker is None or worker.was_stopped:
            return False
        return not worker.is_ready or bool(worker.heartbeat.activity().attempt)

    def start(self) -> None:
        """Start the workers, and wait until they are ready."""
        for name, worker in self._workers.items():
            self._threads.append(threading.Thread(target=self._keep_running, args=(worker,), name=name, daemon=True))
            self._threads[-1].start()
        threading.Thread(target=self._end_the_hung, name="watchdog", daemon=True).start()
        with self._changed:
            self._changed.wait_for(lambda: self._are_all_ready() or self._has_failed_to_start, _START_SECONDS)
        if not self._are_all_ready():
            raise UnavailableError("a worker did not start; its reason is above. Mend that, and start again.")

    def wake(self, name: str) -> None:
        """Tell a worker that it has work. One that is down looks at its queue when it is back."""
        with self._changed, suppress(OSError):
            worker = self._workers.get(name)
            if worker and worker.is_ready and worker.link:
                worker.link.send(b"!", socket.MSG_DONTWAIT)

    def stop(self) -> None:
        """Let each worker finish its present job, then end it."""
        with self._changed:
            self._stopping.set()
            for worker in self._workers.values():
                if worker.link:
                    with suppress(OSError):
                        worker.link.shutdown(socket.SHUT_WR)
        for worker in self._workers.values():
            if worker.process:
                try:
                    worker.process.wait(_STOP_SECONDS if worker.is_ready else 0)
                except subprocess.TimeoutExpired:
                    worker.process.kill()
        for thread in self._threads:
            thread.join()

    def _are_all_ready(self) -> bool:
        return all(worker.is_ready for worker in self._workers.values())

    def _keep_running(self, worker: _Worker) -> None:
        while launched := self._launch(worker):
            process, link = launched
            self._listen(worker, link)
            status = process.wait()
            with self._changed:
                cause = self._note_end(worker, status)
                link.close()
                self._has_failed_to_start |= not worker.is_ready
                worker.is_ready = False
                self._changed.notify_all()
            if not self._stopping.wait(_RESTART_PAUSE):
                log.warning("%s %s; starting it again", worker.spec.name, cause)

    def _note_end(self, worker: _Worker, status: int) -> str:
        """Why a worker ended. That counts against the job in its hands, unless the job cannot have caused it."""
        if worker.was_stopped:
            return "was stopped with a job in hand"
        activity = worker.heartbeat.activity()
        is_late = time.monotonic() > activity.deadline
        if is_late:
            cause = "ran out of time"
        elif status < 0:
            cause = f"ended with signal {-status}"
        else:
            cause = f"exited with {status}"
        if activity.attempt and (activity.is_cleaning or not is_late):
            self._crashes.setdefault(activity.attempt, []).append(cause)
            if len(self._crashes) > _CRASHES_KEPT:
                del self._crashes[next(iter(self._crashes))]
        return cause

    def _end_the_hung(self) -> None:
        while not self._stopping.wait(_CHECK_SECONDS):
            with self._changed:
                for worker in self._workers.values():
                    if worker.process is None:
                        continue
                    worker.was_stopped |= self._is_stopped_in_the_way(worker, worker.process.pid)
                    if worker.was_stopped or time.monotonic() > worker.heartbeat.activity().deadline:
                        worker.process.kill()

    def _is_stopped_in_the_way(self, worker: _Worker, pid: int) -> bool:
        """Whether a signal has stopped it with a job that another could do. It may hold the write lock too."""
        if self.state(worker.spec.name) is not WorkerState.STALLED or not worker.heartbeat.activity().attempt:
            return False
        if not any(map(self.is_running, self._workers)):
            return False
        with suppress(ChildProcessError):
            return os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        return False

    def _launch(self, worker: _Worker) -> tuple[subprocess.Popen[bytes], socket.socket] | None:
        """Its process, and our end of the link to it; None if the pool is stopping."""
        # -P keeps a folder named "service" in the user's working directory from being taken for ours.
        command = [sys.executable, "-P", "-m", "service.workers.process", json.dumps(asdict(worker.spec))]
        with self._changed:
            if self._stopping.is_set():
                return None
            worker.was_stopped = False
            worker.heartbeat.announce(_START_SECONDS)
            worker.link, theirs = socket.socketpair()
            with theirs:
                worker.process = subprocess.Popen(
                    command, stdin=theirs.fileno(), env=os.environ | ONE_THREAD, pass_fds=[worker.heartbeat.descriptor]
                )
            return worker.process, worker.link

    def _listen(self, worker: _Worker, link: socket.socket) -> None:
        """Brief the worker, then pass its reports on until it ends."""
        with Connection(os.dup(link.fileno())) as connection, suppress(EOFError, OSError):
            with self._changed:
                briefing = asdict(Briefing(self._settings_text(), worker.heartbeat.descriptor, self._crashes))
            connection.send_bytes(json.dumps(briefing).encode())
            while True:
                frame = connection.recv_bytes()
                if frame != READY:
                    self._on_report(frame)
                    continue
                with self._changed:
                    worker.is_ready = True
                    self._changed.notify_all()
                self.wake(worker.spec.name)  # for any job that came since it last looked
