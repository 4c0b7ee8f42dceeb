"""Putting results back in the order of their input partitions. Nothing is sent here."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from service.broker.records import Record
from service.jobs.outcomes import Completion
from service.jobs.records import Message
from service.sinks.replies import Reply

_MOST_MESSAGES_WAITING = 50_000
_MOST_BYTES_WAITING = 64 * 2**20  # of the input; their results take about as much
_MOST_MESSAGES_RELEASED = 2000  # this and the next: of one partition at a time, so that a transaction stays short
_MOST_BYTES_RELEASED = 2**20


@dataclass(slots=True)
class Place:
    """An input message's place in its partition's line."""

    offset: int
    size: int  # in bytes
    input: Message | None = None  # kept for a dead letter, in case a topic refuses its result
    messages: list[Record] | None = None  # what it has become; None until that is known
    checkpoint: str | None = None  # to be committed with the offsets, from this one on
    job: "_Job | None" = None


@dataclass
class _Job:
    places: Sequence[Place]
    since: float = field(default_factory=time.monotonic)
    done: Completion | None = None
    released: int = 0  # of its places


@dataclass
class Release:
    """What may be published now."""

    messages: list[Record] = field(default_factory=list)
    inputs: list[Message] = field(default_factory=list)  # the input messages that those answer
    offsets: dict[int, tuple[int, str]] = field(default_factory=dict)  # by partition: the next, and its checkpoint
    jobs: list[Completion] = field(default_factory=list)  # those whose last message is among them
    is_cut_short: bool = False  # whether more may be taken at once


class Resequencer:
    """One thread lines the messages up, and another brings their results and takes them out."""

    def __init__(self, checkpoints: Mapping[int, str]) -> None:
        """`checkpoints` are those in force, by partition."""
        self._checkpoints = dict(checkpoints)
        self._lines: defaultdict[int, deque[Place]] = defaultdict(deque)
        self._jobs: dict[str, _Job] = {}  # those that have no result yet, by token, oldest first
        self._bytes = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        with self._lock:
            return sum(map(len, self._lines.values()))

    @property
    def is_full(self) -> bool:
        """Whether so much waits that no more should be read."""
        return self._bytes >= _MOST_BYTES_WAITING or len(self) >= _MOST_MESSAGES_WAITING

    @property
    def is_moving(self) -> bool:
        """Whether something is still to be released, with nothing more lined up or queued."""
        with self._lock:
            return bool(self._jobs) or any(line and line[0].messages is not None for line in self._lines.values())

    @property
    def longest_wait(self) -> float:
        """For how many seconds the oldest job has had no result."""
        with self._lock:
            return next((time.monotonic() - job.since for job in self._jobs.values()), 0.0)

    def line_up(self, partition: int, place: Place) -> Place:
        """Put a place at the end of its partition's line."""
        with self._lock:
            self._lines[partition].append(place)
            self._bytes += place.size
        return place

    def expect(self, token: str, places: Sequence[Place]) -> None:
        """A job with this token will settle these places."""
        with self._lock:
            self._jobs[token] = _Job(places)

    def cancel(self, token: str) -> None:
        """The job was not queued after all."""
        with self._lock:
            self._jobs.pop(token, None)

    def settle(self, reply: Reply) -> bool:
        """Take a job's result. Returns False for a repeat, and for a job of an earlier owner."""
        with self._lock:
            job = self._jobs.pop(reply.done.ticket.reply_token, None)
        if job is None:
            return False
        job.done = reply.done
        results: list[list[Record]] = [[] for _ in job.places]
        for position, record in zip(reply.answers, reply.records, strict=True):
            results[position].append(record)
        for place, result in zip(job.places, results, strict=True):
            place.job = job
            place.messages = result
        return True

    def release(self) -> Release:
        """Take out the settled places at the head of each line."""
        release = Release()
        with self._lock:
            for partition, line in self._lines.items():
                self._release_from(partition, line, release)
        return release

    def _release_from(self, partition: int, line: deque[Place], release: Release) -> None:
        count = 0
        size = 0
        while line and count < _MOST_MESSAGES_RELEASED and size < _MOST_BYTES_RELEASED:
            place = line[0]
            if place.messages is None:
                break
            line.popleft()
            count += 1
            size += place.size
            release.messages += place.messages
            if place.input:
                release.inputs.append(place.input)
            if place.checkpoint is not None:
                self._checkpoints[partition] = place.checkpoint
            release.offsets[partition] = place.offset + 1, self._checkpoints[partition]
            if job := place.job:
                place.job = None  # or the two would keep each other in memory
                job.released += 1
                if job.done and job.released == len(job.places):
                    release.jobs.append(job.done)
        self._bytes -= size
        release.is_cut_short |= bool(line) and line[0].messages is not None
