"""Puts results back into the order of their Kafka input partitions. This module sends nothing."""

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
_MOST_BYTES_WAITING = 64 * 2**20  # counts the input messages; their results take about as much again
# These two limits apply to each partition in one release, so that a transaction stays short.
_MOST_MESSAGES_RELEASED = 2000
_MOST_BYTES_RELEASED = 2**20


@dataclass(slots=True)
class Place:
    """An entry for one input message in the queue that keeps a Kafka partition's results in order.

    The entry holds the message's output records once they are known.
    """

    offset: int
    size: int  # in bytes
    input: Message | None = None  # kept for a dead letter, in case a topic refuses its result
    messages: list[Record] | None = None  # the output records for the message; None until they are known
    checkpoint: str | None = None  # a new checkpoint, to be committed with this offset and later ones
    job: "_Job | None" = None


@dataclass
class _Job:
    """The reorder buffer's record of one job: its messages' queue entries, and how many have left for publishing."""

    places: Sequence[Place]
    since: float = field(default_factory=time.monotonic)
    done: Completion | None = None
    released: int = 0  # how many of `places` have been released


@dataclass
class Release:
    """The output records whose turn to be published has come, with the input offsets to commit afterwards."""

    messages: list[Record] = field(default_factory=list)
    inputs: list[Message] = field(default_factory=list)  # the input messages that `messages` answer
    # by partition, the next offset to read and the checkpoint to commit with it
    offsets: dict[int, tuple[int, str]] = field(default_factory=dict)
    jobs: list[Completion] = field(default_factory=list)  # the jobs whose last message is in this release
    is_cut_short: bool = False  # True if a size limit ended the release, and more output is ready


class Resequencer:
    """A reorder buffer that releases results in the order of their Kafka input messages, partition by partition.

    The topic's reader thread queues a `Place` for each input message. Other threads fill the places with results, in
    any order. The publisher's thread takes the filled places from the head of each queue.
    """

    def __init__(self, checkpoints: Mapping[int, str], *, is_ordered: bool = True) -> None:
        """Create an empty reorder buffer.

        `checkpoints` holds each partition's current checkpoint, which is the text that is committed with its offsets.
        If `is_ordered` is False, a job's result is released as soon as it arrives, and only the offsets keep their
        order.
        """
        self.has_news = threading.Event()  # is set when there may be something to release
        self.checkpoints = dict(checkpoints)  # by partition, the last checkpoint that has been released
        self._is_ordered = is_ordered
        self._out_of_turn = Release()
        self._lines: defaultdict[int, deque[Place]] = defaultdict(deque)
        self._jobs: dict[str, _Job] = {}  # the jobs that have no result yet, by attempt, oldest first
        self._bytes = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        with self._lock:
            return sum(map(len, self._lines.values()))

    @property
    def is_full(self) -> bool:
        """True if the queued input has reached 50,000 messages or 64 MiB, so that the reader should pause."""
        return self._bytes >= _MOST_BYTES_WAITING or len(self) >= _MOST_MESSAGES_WAITING

    @property
    def is_moving(self) -> bool:
        """True if more output will be released even if no more input is queued.

        That is so while a job's result is awaited, or while a result is ready for release.
        """
        with self._lock:
            is_awaited = bool(self._jobs or self._out_of_turn.jobs)
            return is_awaited or any(line and line[0].messages is not None for line in self._lines.values())

    @property
    def longest_wait(self) -> float:
        """The seconds that the oldest pending job has waited for its result, or 0 if no job is pending."""
        with self._lock:
            return next((time.monotonic() - job.since for job in self._jobs.values()), 0.0)

    def line_up(self, partition: int, place: Place) -> Place:
        """Append an input message's entry, which will hold its output, to its partition's queue, and return it."""
        with self._lock:
            self._lines[partition].append(place)
            self._bytes += place.size
        if place.messages is not None:
            self.has_news.set()
        return place

    def divide(self, partition: int, place: Place, count: int) -> list[Place]:
        """Split one message's queue entry into `count` entries, one for each piece of its batch, and return them.

        A batch is cleaned in pieces if it has several kinds of device. The entries are returned in queue order, and the
        original one comes last. So the message's offset is committed only after every piece is published.
        """
        others = [Place(place.offset - 1, size=0, input=place.input) for _ in range(count - 1)]
        with self._lock:
            line = self._lines[partition]
            position = next(position for position, one in enumerate(line) if one is place)
            for other in reversed(others):
                line.insert(position, other)
        return [*others, place]

    def expect(self, attempt: str, places: Sequence[Place]) -> None:
        """Register a job that awaits its result, with the queue entries of the input messages that it cleans.

        `attempt` is the job's `Ticket.attempt`, a string that tells the job apart from a replay of the same batch.
        """
        with self._lock:
            self._jobs[attempt] = _Job(places)

    def settle(self, finished: Finished) -> None:
        """Store a finished job's output records in the queue entries of its input messages, and wake the publisher.

        The job must have been registered with `expect`. This method is the `output` sink of every job from an input
        topic.
        """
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
        """Store the output of a message that needs no job, such as a tombstone or a dead letter, in its queue entry."""
        place.messages = [record]
        self.has_news.set()

    def release(self) -> Release:
        """Remove and return the output that may be published now.

        That is the output of each partition's oldest messages, up to the first that has no result yet, plus any results
        that need not keep their order. One call takes at most 2,000 messages, or about 1 MiB of input, from each
        partition.
        """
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
