"""Putting results back in the order of their input partitions. Nothing is sent here."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from service.jobs.outcomes import Completion
from service.jobs.records import Message
from service.jobs.replies import Record
from service.sinks.delivery import Finished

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
    """The owner lines the messages up, other threads bring their results, and the publisher takes them out."""

    def __init__(self, checkpoints: Mapping[int, str], *, is_ordered: bool = True) -> None:
        """`checkpoints` are those in force, by partition. Unless `is_ordered`, only the offsets wait for their turn."""
        self.has_news = threading.Event()  # is set when there may be something to release
        self.checkpoints = dict(checkpoints)  # by partition: the last that has been released
        self._is_ordered = is_ordered
        self._out_of_turn = Release()
        self._lines: defaultdict[int, deque[Place]] = defaultdict(deque)
        self._jobs: dict[str, _Job] = {}  # those that have no result yet, by attempt, oldest first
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
            is_awaited = bool(self._jobs or self._out_of_turn.jobs)
            return is_awaited or any(line and line[0].messages is not None for line in self._lines.values())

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
        if place.messages is not None:
            self.has_news.set()
        return place

    def divide(self, partition: int, place: Place, count: int) -> list[Place]:
        """Return so many places for the pieces of one message. Its offset is committed only with the last."""
        others = [Place(place.offset - 1, size=0, input=place.input) for _ in range(count - 1)]
        with self._lock:
            line = self._lines[partition]
            position = next(position for position, one in enumerate(line) if one is place)
            for other in reversed(others):
                line.insert(position, other)
        return [*others, place]

    def expect(self, attempt: str, places: Sequence[Place]) -> None:
        """Note that the job of this attempt will settle these places."""
        with self._lock:
            self._jobs[attempt] = _Job(places)

    def settle(self, finished: Finished) -> None:
        """Take the result of a job that is expected. This is the sink of an input topic's jobs."""
        reply = finished.reply
        with self._lock:
            job = self._jobs.pop(finished.job.ticket.attempt)
            results: list[list[Record]] = [[] for _ in job.places]
            if self._is_ordered:
                job.done = reply.done
                for position, record in zip(reply.answers, reply.records, strict=True):
                    results[position].append(record)
            else:
                self._out_of_turn.messages += reply.records
                self._out_of_turn.inputs += (place.input for place in job.places if place.input)
                self._out_of_turn.jobs.append(reply.done)
            for place, result in zip(job.places, results, strict=True):
                place.job = job
                place.messages = result
        self.has_news.set()

    def settle_alone(self, place: Place, record: Record) -> None:
        """Take what has become of a message that needs no job."""
        place.messages = [record]
        self.has_news.set()

    def release(self) -> Release:
        """Take out the settled places at the head of each line, and the results that need not wait."""
        self.has_news.clear()
        with self._lock:
            release, self._out_of_turn = self._out_of_turn, Release()
            for partition, line in self._lines.items():
                self._release_from(partition, line, release)
        if release.is_cut_short:
            self.has_news.set()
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
                self.checkpoints[partition] = place.checkpoint
            release.offsets[partition] = place.offset + 1, self.checkpoints[partition]
            if job := place.job:
                place.job = None  # or the two would keep each other in memory
                job.released += 1
                if job.done and job.released == len(job.places):
                    release.jobs.append(job.done)
        self._bytes -= size
        release.is_cut_short |= bool(line) and line[0].messages is not None
