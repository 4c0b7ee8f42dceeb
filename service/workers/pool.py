"""Starts the local worker processes, exchanges jobs and replies with them, and restarts any that die or hang."""

import json
import logging
import os
import secrets
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from enum import StrEnum

from cleanlane.processes import ONE_THREAD
from service.errors import UnavailableError
from service.jobs.records import Ticket
from service.jobs.replies import Crash, encode_crash
from service.workers.crew import Handover
from service.workers.heartbeat import Heartbeat
from service.workers.link import READY, Briefing, Link, WorkerSpec

log = logging.getLogger(__name__)

_RESTART_PAUSE = 0.5  # seconds between a worker's death and its restart
_EXIT_SECONDS = 2  # how long a worker may take to exit after its link has closed
_START_SECONDS = 120
_STALL_SECONDS = 1.5  # after this long without a heartbeat, a worker gets no more jobs
_TAKEOVER_SECONDS = 4  # after this long without a heartbeat, a worker's waiting jobs go to other workers
_CHECK_SECONDS = 0.25


class WorkerState(StrEnum):
    """The state of a worker process: running, restarting or stalled. Only a running worker can do jobs.

    A stalled worker's process exists, but has given no heartbeat for over 1.5 seconds.
    """

    RUNNING = "running"
    RESTARTING = "restarting"
    STALLED = "stalled"  # its process exists, but does not run: it is stopped, frozen or starved


@dataclass
class _Worker:
    """The pool's record of one worker: its spec, its heartbeat, and its current process and socket."""

    spec: WorkerSpec
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    process: subprocess.Popen[bytes] | None = None
    link: Link | None = None
    life: str | None = None  # an id that changes at each restart; None until the process is ready
    not_before: float = 0.0  # the earliest `time.monotonic` at which the worker may be started again
    was_stopped: bool = False  # True if a signal suspended the process, which is therefore killed


class WorkerPool:
    """Keeps one local worker process running for each `WorkerSpec`, and passes jobs and replies to and from them.

    One thread supervises all the workers. No worker outlives the process that owns the pool.
    """

    def __init__(
        self, specs: Sequence[WorkerSpec], settings_text: Callable[[], str], on_replies: Callable[[list[bytes]], None]
    ) -> None:
        """Set up the pool, without starting any process yet.

        `settings_text` returns the text of the last valid `cleanlane.toml`, which each new worker is sent. `on_replies`
        is called on the pool's thread with the encoded replies from the workers. It also gets an encoded crash notice
        for each job that killed its worker.
        """
        self._settings_text = settings_text
        self._on_replies = on_replies
        self._workers = {spec.name: _Worker(spec) for spec in specs}
        self._has_started = threading.Event()  # all workers are ready, or one has failed to get so far
        self._is_stopping = False
        self._alarm, self._alarm_button = socket.socketpair()  # wakes the thread
        self._alarm_button.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="workers", daemon=True)

    @property
    def names(self) -> list[str]:
        """The names of all the pool's workers, including those that are not running."""
        return list(self._workers)

    def state(self, name: str) -> WorkerState:
        """Return the state of the named worker: running, restarting or stalled.

        A stalled worker has given no heartbeat for over 1.5 seconds. A name that is not in the pool is taken for a
        worker on another machine. Such a worker counts as running, because it is listed only while its announcements
        keep arriving.
        """
        worker = self._workers.get(name)
        if worker is None:
            return WorkerState.RUNNING
        if worker.life is None:
            return WorkerState.RESTARTING
        return WorkerState.STALLED if worker.heartbeat.silence() > _STALL_SECONDS else WorkerState.RUNNING

    def is_running(self, name: str) -> bool:
        """Return True if the named worker can do jobs now, and False if it is restarting or stalled."""
        return self.state(name) is WorkerState.RUNNING

    def life(self, name: str) -> str | None:
        """Return the named worker's life, an id that changes at each restart, or None if the worker is not ready."""
        return self._workers[name].life

    def send(self, name: str, ticket: Ticket, frame: bytes) -> str | None:
        """Send an encoded job to the named worker, and return the worker's life, an id that changes at each restart.

        If the worker is not ready, send nothing and return None.
        """
        worker = self._workers[name]
        life, link = worker.life, worker.link
        if life is None or link is None or life != worker.life:
            return None
        link.send(frame, ticket.priority)
        if link.has_unsent:
            self._wake()
        return life

    def has_lost(self, ticket: Ticket, handover: Handover) -> bool:
        """Return True if a job should be sent again, because its worker has died or has had no heartbeat for 4 seconds.

        A worker without a heartbeat keeps the job that it is working on, because that job may be the cause of its
        silence.
        """
        worker = self._workers[handover.worker]
        if worker.life != handover.life:
            return True
        return worker.heartbeat.silence() > _TAKEOVER_SECONDS and worker.heartbeat.activity().attempt != ticket.attempt

    def start(self) -> None:
        """Start the worker processes, and wait until all are ready.

        Raises `UnavailableError` if a worker fails to start, or is not ready within two minutes.
        """
        self._thread.start()
        if self._workers and not (self._has_started.wait(_START_SECONDS) and self._are_all_ready()):
            raise UnavailableError("a worker did not start; its reason is above. Mend that, and start again.")

    def stop(self) -> None:
        """Kill the worker processes at once, and stop the pool's thread.

        Killing is safe, because a worker holds nothing that cannot be made again.
        """
        self._is_stopping = True
        self._wake()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        next_check = 0.0
        while not self._is_stopping:
            try:
                if time.monotonic() >= next_check:
                    next_check = time.monotonic() + _CHECK_SECONDS
                    self._check()
                if replies := self._exchange():
                    self._on_replies(replies)
            except Exception:
                log.exception("the workers' thread has met an error, and goes on")
        for worker in self._workers.values():
            if worker.process:
                worker.process.kill()
                worker.process.wait()

    def _exchange(self) -> list[bytes]:
        """Poll the workers' sockets once, send buffered bytes, and return the replies and crash notices received."""
        linked = {worker.link.fileno(): (worker, worker.link) for worker in self._workers.values() if worker.link}
        poller = select.poll()
        poller.register(self._alarm, select.POLLIN)
        for _, link in linked.values():
            poller.register(link, select.POLLIN | (select.POLLOUT if link.has_unsent else 0))
        replies = []
        for descriptor, event in poller.poll(1000 * _CHECK_SECONDS):
            if descriptor not in linked:
                self._alarm.recv(4096)
                continue
            worker, link = linked[descriptor]
            if event & select.POLLOUT:
                link.flush()
            if event != select.POLLOUT:
                replies += self._receive(worker, link)
        return replies

    def _receive(self, worker: _Worker, link: Link) -> list[bytes]:
        try:
            received = [frame for _, frame in link.receive()]
        except EOFError:
            return self._note_end(worker, link)
        if received == [READY]:
            worker.life = secrets.token_hex(8)
            if self._are_all_ready():
                self._has_started.set()
            return []
        return received

    def _note_end(self, worker: _Worker, link: Link) -> list[bytes]:
        """Clean up after a worker whose socket has closed, and schedule its restart.

        Return a list with one encoded crash notice if the worker's current job may have caused its death. Otherwise
        return an empty list.
        """
        process = worker.process
        assert process is not None
        activity = worker.heartbeat.activity()
        is_late = time.monotonic() > activity.deadline
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS)
        process.kill()
        status = process.wait()
        if worker.was_stopped:
            cause = "was stopped with a job in hand"
        elif is_late:
            cause = "ran out of time"
        else:
            cause = f"ended with signal {-status}" if status < 0 else f"exited with {status}"
        if self._has_started.is_set():
            log.warning("%s %s; starting it again", worker.spec.name, cause)
        worker.life = worker.link = worker.process = None
        worker.not_before = time.monotonic() + _RESTART_PAUSE
        link.close()
        self._has_started.set()
        is_to_blame = activity.attempt and not worker.was_stopped and (activity.is_cleaning or not is_late)
        return [encode_crash(Crash(activity.attempt, cause))] if is_to_blame else []

    def _check(self) -> None:
        """Start the workers that are down, and kill those that are past their deadline for reporting progress.

        A worker is also killed if a signal has suspended it during a job that another worker could do.
        """
        for worker in self._workers.values():
            if worker.process is None:
                if time.monotonic() >= worker.not_before:
                    self._launch(worker)
                continue
            worker.was_stopped |= self._is_stopped_in_the_way(worker, worker.process.pid)
            if worker.was_stopped or time.monotonic() > worker.heartbeat.activity().deadline:
                worker.process.kill()

    def _is_stopped_in_the_way(self, worker: _Worker, pid: int) -> bool:
        """Return True if a signal such as SIGSTOP has suspended a worker during a job that another worker could do."""
        if self.state(worker.spec.name) is not WorkerState.STALLED or not worker.heartbeat.activity().attempt:
            return False
        if not any(map(self.is_running, self._workers)):
            return False
        with suppress(ChildProcessError):
            return os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        return False

    def _launch(self, worker: _Worker) -> None:
        # -P keeps a folder named "service" in the user's working directory from being taken for ours.
        command = [sys.executable, "-P", "-m", "service.workers.process", json.dumps(asdict(worker.spec))]
        worker.was_stopped = False
        worker.heartbeat.announce(_START_SECONDS)
        ours, theirs = socket.socketpair()
        with theirs:
            worker.process = subprocess.Popen(
                command, stdin=theirs.fileno(), env=os.environ | ONE_THREAD, pass_fds=[worker.heartbeat.descriptor]
            )
        worker.link = Link(ours)
        worker.link.send(json.dumps(asdict(Briefing(self._settings_text(), worker.heartbeat.descriptor))).encode())

    def _are_all_ready(self) -> bool:
        return all(worker.life for worker in self._workers.values())

    def _wake(self) -> None:
        with suppress(BlockingIOError):  # the thread has many wake-ups to read already
            self._alarm_button.send(b"!")
