"""Decides when a background tuning is due, runs it in a process of its own, and reports progress to the user."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from cleanlane.errors import quoted
from cleanlane.health.seasons import SeasonWatch
from cleanlane.processes import ONE_THREAD
from cleanlane.stream_names import is_no_tuning
from cleanlane.workspace.learned import Learned
from cleanlane.workspace.state import TunedStream
from service.jobs.records import Reason
from service.learning.tasks import READINGS_TO_LEARN_FROM, Answer, Task
from service.settings.live import LiveConfig
from service.storage.retained import Retained
from service.storage.unwatched import Watched

log = logging.getLogger(__name__)


class _Topic(NamedTuple):
    """What a background tuning task works on: a stream that is already tuned, or an input's readings with no tuning.

    This class has nothing to do with Kafka topics.
    """

    stream: str
    is_of_new_kinds: bool


class _Look(NamedTuple):
    """A record of the last background tuning task for a stream or an input, which decides when the next is due.

    `seen` is the number of rows that had arrived when the task began, and `answer` says how many more to wait for.
    """

    seen: int  # how many of the subject's rows had been counted when the task began
    answer: Answer
    was_stale: bool = False


class _RunningTuning(NamedTuple):
    """A learning task in progress, with its process and the temporary file that receives the process's answer."""

    task: Task
    seen: int
    process: subprocess.Popen[bytes]
    output: IO[bytes]


class _Tuning:
    """The signs that a stream's current tuning should be redone, gathered from the readings cleaned with it.

    There are three signs. A column is stale if most sensors' values have left the range that the tuning's sample
    showed. Rows may name quantities that the sample lacked. And the tuning may have been learned from a sample below
    the size limit, so that a larger one can replace it.
    """

    def __init__(self, stream: TunedStream) -> None:
        self.version = stream.version
        self.seasons = SeasonWatch(stream.health, stream.schema) if stream.health else None
        self.stale: list[str] = []  # the stale columns, which stay listed until a task has looked at them
        self.rows_of_new_quantities = 0
        self.can_grow = (learned := Learned.read(stream.folder)) is not None and not learned.is_full


class Learner:
    """Watches the service's results, and starts a background tuning whenever one is due.

    One tuning task runs at a time, in a process of the lowest priority. If the setting `learn` is off, the learner
    starts no task. It then only reports readings that have no tuning, and stale tunings, for which most sensors have
    left the range that the tuning's sample showed.
    """

    def __init__(
        self, config: LiveConfig, data: Path, stores: Sequence[Retained], is_recleaning: Callable[[], bool]
    ) -> None:
        self._config = config
        self._data = data
        self._is_recleaning = is_recleaning
        self._seen: Counter[_Topic] = Counter()  # how many rows have been seen since this process began
        self._looks: dict[_Topic, _Look] = {}
        self._tunings: dict[str, _Tuning] = {}  # by stream
        self._running: _RunningTuning | None = None
        self._workspace = config.workspace  # the workspace as `_follow_workspace` last saw it
        self._written = ""  # the tuning that a task has just made, until the service has taken it up
        # The inputs that may have untuned readings which no task has counted.
        self._uncounted = {name for name in config.workspace.inputs if any(one.has_untuned(name) for one in stores)}

    def note(self, results: Sequence[Watched]) -> None:
        """Count the rows of newly finished batches, and check them for signs that a stream needs tuning again.

        The signs are values outside the range that the tuning's sample showed, and quantities that the sample lacked.
        """
        for _, job, _, is_new in results:
            ticket = job.ticket
            if is_new:
                self._seen[_Topic(ticket.stream, is_no_tuning(ticket.stream_version))] += ticket.rows
            tuning = self._tuning_of(ticket.stream)
            is_first_look = is_new or ticket.reason is Reason.TUNING
            if not (tuning and is_first_look and ticket.stream_version == tuning.version and job.readings):
                continue
            if job.readings.sources is not None:
                tuning.rows_of_new_quantities += int(np.count_nonzero(job.readings.sources.line < 0))
            if tuning.seasons and job.context and job.context.judgements:
                tuning.seasons.add(job.readings, job.context.judgements)
                if news := [name for name in tuning.seasons.stale_columns() if name not in tuning.stale]:
                    tuning.stale = [*tuning.stale, *news]
                    log.warning("%s", self._about_staleness(ticket.stream, tuning.stale))

    def tick(self) -> None:
        """Collect the answer of a learning task that has finished, and start the next task that is due.

        Only one timer thread may call this method.
        """
        if self._running and self._running.process.poll() is not None:
            self._note_end(self._running)
            self._running = None
        if self._workspace is not self._config.workspace and not self._running:
            self._follow_workspace()
        if not (self._running or self._written or self._is_recleaning()) and (task := next(self._due(), None)):
            self._running = self._start(task)

    def close(self) -> None:
        """Kill the running learning task, if there is one. The task begins again after the service's next start."""
        if self._running:
            self._running.process.kill()
            self._running.process.wait()

    def is_busy(self) -> bool:
        """Return whether a learning task is running or due, or a new tuning is still being applied.

        A new tuning is being applied until the service has loaded it, and has cleaned the retained results again with
        it.
        """
        return bool(self._running or self._written or self._is_recleaning() or next(self._due(), None))

    def stale_columns(self) -> dict[str, list[str]]:
        """Return, by tuned stream, the columns in which most sensors have left the range of the tuning's sample."""
        tunings = {name: self._tuning_of(name) for name in self._config.workspace.streams}
        return {name: one.seasons.stale_columns() if one.seasons else [] for name, one in tunings.items() if one}

    def problems(self) -> list[str]:
        """Return a message for each problem with background tuning that the user should act on.

        The problems are tuning tasks that failed or need the user's help, columns in which most sensors have left the
        range that the tuning's sample showed, and readings that pass with no tuning while the setting `learn` is off.
        """
        found = [look.answer.question for look in list(self._looks.values()) if look.answer.question]
        found += [self._about_staleness(name, columns) for name, columns in self.stale_columns().items() if columns]
        if not self._config.settings.service.learn:
            remedy = "Start serve with --learn, or tune on a sample that has them."
            found += [
                f"{name} has readings without a tuning, which pass unchecked. {remedy}"
                for name, stream in self._config.workspace.streams.items()
                if stream.is_untuned or self._seen[_Topic(name, True)]
            ]
        return found

    def progress(self) -> list[str]:
        """Return a sentence for the user about each background tuning that is running or still collecting rows.

        There is also a sentence while stored batches are being cleaned again with a new tuning.
        """
        lines = ["the retained results are being cleaned again, with a new tuning."] if self._is_recleaning() else []
        running = self._running.task if self._running else None
        if running and not running.is_of_new_kinds:
            lines.append(f"the recent readings of {running.stream} are being tried for a new tuning.")
        for name in self._config.workspace.inputs if self._config.settings.service.learn else ():
            topic = _Topic(name, True)
            seen, answer, _ = self._looks.get(topic, _Look(0, Answer(wanted=READINGS_TO_LEARN_FROM)))
            rows = answer.rows + self._seen[topic] - seen
            is_untuned = self._config.workspace.streams[name].is_untuned
            if (rows or is_untuned) and not (answer.question or answer.version):
                wanted = answer.rows + answer.wanted
                state = f"It has {rows:,} rows" + (
                    f" of about {wanted:,}." if rows < wanted else ", and is looking at them."
                )
                subject = name if is_untuned else f"a new kind of device in {name}"
                lines.append(f"{subject} is being learned, so its values leave unchecked for now. {state}")
        return lines

    def _tuning_of(self, name: str) -> _Tuning | None:
        stream = self._config.workspace.streams.get(name)
        if stream is None or stream.is_untuned:
            return None
        if name not in self._tunings or self._tunings[name].version != stream.version:
            self._tunings[name] = _Tuning(stream)
        return self._tunings[name]

    def _follow_workspace(self) -> None:
        """Update the schedule of learning tasks after the service has reloaded its workspace.

        The last answer of a task is forgotten if it reported a problem or made a tuning, so that the task can run
        again. A changed setting may have solved the problem, and a new tuning now covers some of the rows that the task
        had counted. A tuning that the user has chosen, as by a rollback, is left alone until enough new rows have come.
        """
        before, self._workspace = self._workspace, self._config.workspace
        written, self._written = self._written, ""
        for topic, look in list(self._looks.items()):
            if look.answer.question or look.answer.version:
                del self._looks[topic]
                self._uncounted |= {topic.stream} if topic.is_of_new_kinds else set()
        for name, stream in self._workspace.streams.items():
            if name in before.streams and stream.version not in (before.streams[name].version, written):
                # The user has chosen this tuning, perhaps by a rollback. The same readings are not to undo that.
                rows = max(self._seen[topic := _Topic(name, False)], READINGS_TO_LEARN_FROM)
                self._looks[topic] = _Look(self._seen[topic], Answer(wanted=rows), was_stale=True)

    def _due(self) -> Iterator[Task]:
        if not self._config.settings.service.learn:
            return
        for name in self._config.workspace.inputs:
            topic = _Topic(name, True)
            if name in self._uncounted or self._has_enough(topic, READINGS_TO_LEARN_FROM):
                yield Task(name, is_of_new_kinds=True)
        for name in self._config.workspace.streams:
            if tuning := self._tuning_of(name):
                topic = _Topic(name, False)
                is_newly_stale = tuning.stale and not (topic in self._looks and self._looks[topic].was_stale)
                may_be_due = tuning.stale or tuning.can_grow or tuning.rows_of_new_quantities >= READINGS_TO_LEARN_FROM
                if is_newly_stale or (may_be_due and self._has_enough(topic, 0)):
                    yield Task(name, is_of_new_kinds=False, stale=tuning.stale)

    def _has_enough(self, topic: _Topic, at_first: int) -> bool:
        seen, answer, _ = self._looks.get(topic, _Look(0, Answer(wanted=at_first)))
        return self._seen[topic] >= seen + answer.wanted

    def _start(self, task: Task) -> _RunningTuning:
        if task.is_of_new_kinds:
            self._uncounted.discard(task.stream)
        arguments = str(self._config.path), str(self._data), json.dumps(vars(task))
        output = tempfile.TemporaryFile()  # noqa: SIM115  # it is closed when the task's answer is read
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "service.learning.process", *arguments],
            stdout=output,
            env=os.environ | ONE_THREAD | {"LOKY_MAX_CPU_COUNT": "1"},
        )
        return _RunningTuning(task, self._seen[_Topic(task.stream, task.is_of_new_kinds)], process, output)

    def _note_end(self, running: _RunningTuning) -> None:
        task, seen, process, output = running
        with output:
            output.seek(0)
            printed = output.read()
        if process.returncode:
            cause = f"the process that tunes {task.stream} has ended with {process.returncode}."
            answer = Answer(wanted=max(seen // 4, 1), question=f"{cause} It is tried again when more rows have come.")
        else:
            answer = Answer(**json.loads(printed.splitlines()[-1]))
        topic = _Topic(task.stream, task.is_of_new_kinds)
        if answer.question and not (topic in self._looks and self._looks[topic].answer.question == answer.question):
            log.warning("%s", answer.question)
        if answer.news:
            log.info("%s", answer.news)
        self._looks[topic] = _Look(seen, answer, was_stale=bool(task.stale))
        self._written = answer.version
        if not task.is_of_new_kinds and (tuning := self._tuning_of(task.stream)):
            tuning.stale = tuning.seasons.stale_columns() if tuning.seasons else []
            tuning.rows_of_new_quantities = 0

    def _about_staleness(self, stream: str, columns: Sequence[str]) -> str:
        remedy = "It will be tuned again." if self._config.settings.service.learn else "Tune again, or add --learn."
        return (
            f"the tuning of {stream} is stale: in {', '.join(map(quoted, columns))}, most sensors have left the range "
            f"that its sample showed, as in a new season. {remedy}"
        )
