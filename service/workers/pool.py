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
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection

from cleanlane.processes import ONE_THREAD
from service.errors import UnavailableError
from service.workers.link import READY, Briefing
from service.workers.watch import Watch

log = logging.getLogger(__name__)

_RESTART_PAUSE = 0.5
_STOP_SECONDS = 15
_START_SECONDS = 120
_STRIKES_KEPT = 1000


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker process needs to know: its data folder if embedded, or else its broker."""

    name: str
    workspace: str
    lane: str | None = None
    data: str | None = None
    bootstrap: str | None = None


class WorkerPool:
    """Keeps one process running for each spec. No worker outlives the pool's process."""

    def __init__(
        self,
        specs: Sequence[WorkerSpec],
        settings_text: Callable[[], str],
        on_report: Callable[[bytes], None] = lambda _: None,
    ) -> None:
        self._settings_text, self._on_report = settings_text, on_report
        self._stopping = threading.Event()
        self._links: dict[str, socket.socket] = {}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._ready: set[str] = set()
        self._watches = {spec.name: Watch() for spec in specs}
        self._strikes: dict[str, list[str]] = {}
        self._failed_starts = 0
        self._changed = threading.Condition()
        self._threads = [
            threading.Thread(target=self._keep_running, args=(s,), name=s.name, daemon=True) for s in specs
        ]

    @property
    def is_ready(self) -> bool:
        """Whether every worker has loaded its lanes and can take jobs."""
        return len(self._ready) == len(self._threads)

    @property
    def names(self) -> list[str]:
        """The workers' names."""
        return list(self._watches)

    def is_down(self, name: str) -> bool:
        """Whether this is one of the pool's workers, and is being started again."""
        return name in self._processes and name not in self._ready

    def start(self) -> None:
        """Start the workers, and wait until they are ready."""
        for thread in self._threads:
            thread.start()
        threading.Thread(target=self._end_the_hung, name="watchdog", daemon=True).start()
        with self._changed:
            self._changed.wait_for(lambda: self.is_ready or self._failed_starts, _START_SECONDS)
        if not self.is_ready:
            raise UnavailableError("a worker did not start; its reason is above. Mend that, and start again.")

    def wake(self, name: str) -> None:
        """Tell a worker that it has work. One that is down looks at its queue when it is back."""
        with self._changed, suppress(KeyError, OSError):
            if name in self._ready:
                self._links[name].send(b"!", socket.MSG_DONTWAIT)

    def stop(self) -> None:
        """Let each worker finish its present job, then end it."""
        with self._changed:
            self._stopping.set()
            for link in self._links.values():
                with suppress(OSError):
                    link.shutdown(socket.SHUT_WR)
        for name, process in self._processes.items():
            try:
                process.wait(_STOP_SECONDS if name in self._ready else 0)
            except subprocess.TimeoutExpired:
                process.kill()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()

    def _keep_running(self, spec: WorkerSpec) -> None:
        while (process := self._launch(spec)) is not None:
            self._listen(spec.name)
            status = process.wait()
            with self._changed:
                cause = self._blame(self._watches[spec.name], status)
                self._links.pop(spec.name).close()
                self._failed_starts += spec.name not in self._ready
                self._ready.discard(spec.name)
                self._changed.notify_all()
            if not self._stopping.wait(_RESTART_PAUSE):
                log.warning("%s %s; starting it again", spec.name, cause)

    def _blame(self, watch: Watch, status: int) -> str:
        """Why a worker ended. That counts against the job in its hands, unless it hung while waiting for its queue."""
        doing = watch.read()
        is_late = time.monotonic() > doing.deadline
        cause = (
            "ran out of time" if is_late else f"ended with signal {-status}" if status < 0 else f"exited with {status}"
        )
        if doing.attempt and (doing.is_cleaning or not is_late):
            self._strikes.setdefault(doing.attempt, []).append(cause)
            if len(self._strikes) > _STRIKES_KEPT:
                del self._strikes[next(iter(self._strikes))]
        return cause

    def _end_the_hung(self) -> None:
        while not self._stopping.wait(0.25):
            with self._changed:
                for name, process in self._processes.items():
                    if time.monotonic() > self._watches[name].read().deadline:
                        process.kill()

    def _launch(self, spec: WorkerSpec) -> subprocess.Popen[bytes] | None:
        with self._changed:
            if self._stopping.is_set():
                return None
            (self._links[spec.name], theirs), watch = socket.socketpair(), self._watches[spec.name]
            watch.say(_START_SECONDS)
            with theirs:
                # -P keeps a folder named "service" in the user's working directory from being taken for ours.
                command = [sys.executable, "-P", "-m", "service.workers.process", json.dumps(asdict(spec))]
                self._processes[spec.name] = subprocess.Popen(
                    command, stdin=theirs.fileno(), env=os.environ | ONE_THREAD, pass_fds=[watch.descriptor]
                )
            return self._processes[spec.name]

    def _listen(self, name: str) -> None:
        with Connection(os.dup(self._links[name].fileno())) as reports, suppress(EOFError, OSError):
            with self._changed:
                briefing = asdict(Briefing(self._settings_text(), self._watches[name].descriptor, self._strikes))
            reports.send_bytes(json.dumps(briefing).encode())
            while True:
                if (frame := reports.recv_bytes()) != READY:
                    self._on_report(frame)
                    continue
                with self._changed:
                    self._ready.add(name)
                    self._changed.notify_all()
                self.wake(name)  # for any job that came since it last looked
