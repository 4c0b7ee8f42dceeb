"""Everything that leaves for Kafka: cleaned messages, change logs, dead letters and completions."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

from cleanlane.lane.changes import Changes
from cleanlane.lane.cleaned import cleaned_table
from cleanlane.lane.flags import with_flags
from cleanlane.lane.log import log_records
from cleanlane.tables import strict_json
from cleanlane.tables.formats import Format, write_table
from cleanlane.tables.table import Record, Table
from service import wire
from service.jobs import Completion, Job, Message, Outcome, Status
from service.transports import Stopwatch
from service.transports.kafka import clients
from service.transports.kafka.cluster import Cluster

_TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)
_LARGEST_REPORT = clients.MAX_MESSAGE_BYTES - 2**16
_Times = tuple[float, float, float]


class _Letter(NamedTuple):
    topic: str
    value: bytes | None
    message: Message
    headers: dict[str, object]


class _Held(NamedTuple):
    job: Job
    frame: bytes
    outcome: Outcome
    letters: list[_Letter]
    worker: str | None
    times: _Times


class Outflow:
    """Each method but `hold` returns once the broker has what it sent, so a caller may commit its offset after it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.producer = cluster.broker.producer()
        self._held: list[_Held] = []

    def deliver(self, job: Job, frame: bytes, outcome: Outcome, worker: str | None, stopwatch: Stopwatch) -> None:
        """Publish a job's result, then its completion. For an HTTP batch, the completion carries the result."""
        outcome, letters = self._written(job, frame, outcome)
        refusal = self._send(letters, job.ticket.stream)
        self._complete(job, frame, _unless(refusal, outcome), worker, stopwatch.read())

    def hold(self, job: Job, frame: bytes, outcome: Outcome, worker: str | None, stopwatch: Stopwatch) -> None:
        """Write a result, and keep it for `release`, so that several share a request."""
        self._held.append(_Held(job, frame, *self._written(job, frame, outcome), worker, stopwatch.read()))

    def release(self) -> None:
        """Deliver all that is held. If this fails, it is still held."""
        if sends := [list(map(self._start_sending, one.letters)) for one in self._held]:
            clients.hurry(self.producer)
        refusals = [
            self._confirm(one.letters, own, one.job.ticket.stream) for one, own in zip(self._held, sends, strict=True)
        ]
        held, self._held, now = self._held, [], time.time()
        for one, refusal in zip(held, refusals, strict=True):
            started, finished, processor = one.times
            times = now - (finished - started), now, processor  # being held counts as waiting, and not as service
            self._complete(one.job, one.frame, _unless(refusal, one.outcome), one.worker, times)

    def pass_tombstone(self, stream: str, message: Message) -> None:
        """Send a message without a value on as it is."""
        headers: dict[str, object] = {"status": Status.DISCARDED, "lane": "none", "changes": 0}
        self._send([_Letter(self._cluster.names.output(stream), None, message, headers)], stream)

    def set_aside(self, stream: str, message: Message, value: bytes | None, reason: str) -> None:
        """Send a message to the dead letters."""
        self._send([self._dead_letter(stream, message, value, reason, is_input=True)], stream)

    def set_job_aside(self, source: str, frame: bytes | None, reason: str) -> None:
        """Send a message of a work topic that is no job to the dead letters."""
        self._send([self._dead_letter("", Message(source, None, [], None), frame, reason)], "")

    def close(self) -> None:
        """Send what is left, and disconnect."""
        self.producer.close(timeout=5)

    def _written(self, job: Job, frame: bytes, outcome: Outcome) -> tuple[Outcome, list[_Letter]]:
        try:
            return outcome, list(self._letters(job, outcome))
        except Exception as error:
            outcome = Outcome.failure(outcome.lane, f"its result cannot be written: {type(error).__name__}: {error}")
            message = Message(job.ticket.id, None, [], None)
            return outcome, [self._dead_letter(job.ticket.stream, message, frame, outcome.error)]

    def _complete(self, job: Job, frame: bytes, outcome: Outcome, worker: str | None, times: _Times) -> None:
        done = Completion.of(job, outcome, worker, times)
        report = wire.encode_completion(done, *[frame] * job.is_fetched)
        if len(report) > _LARGEST_REPORT and job.is_fetched:
            reason = "its rows and its change log are too large for one Kafka message. Send smaller batches."
            outcome, letters = self._written(job, frame, Outcome.failure(outcome.lane, reason))
            self._send(letters, job.ticket.stream)
            self._complete(job, frame, outcome, worker, times)
            return
        if len(report) > _LARGEST_REPORT:  # the log has gone out already, and would only be counted
            report = wire.encode_completion(replace(done, changes=Changes.none()))
        sent = self.producer.send(self._cluster.names.own("done"), report)
        if not job.messages and job.ticket.probe_seed is None:
            clients.hurry(self.producer)
            clients.confirm([sent])

    def _letters(self, job: Job, outcome: Outcome) -> Iterator[_Letter]:
        stream, table = job.ticket.stream, job.table
        if job.ticket.probe_seed is not None or (job.ticket.revises and outcome.status is Status.FAILED):
            return
        if aside := job.set_aside(outcome.changes):
            yield from self._letters(*aside)
        if outcome.status is Status.FAILED:
            messages = job.messages or (Message(job.ticket.id, None, [], Format.JSON),)
            values = _values(table, messages[0].format)
            for message, value in zip(messages, values, strict=True):
                yield self._dead_letter(stream, message, value, outcome.error, is_input=True)
            return
        if not job.messages:
            return
        format = job.messages[0].format
        schema = self._cluster.config.schema(job.ticket)
        if outcome.status is Status.CLEANED:
            table = cleaned_table(table, outcome.changes, schema, format)
        elif schema.flags:
            table = with_flags(table, table, outcome.changes, schema)
        logs: dict[int, list[Record]] = {0: log_records(outcome.changes, job.table, schema)}
        for change in logs.pop(0) if format is None else ():
            # Gathered readings go out one to a message again, each as its own row 0.
            logs.setdefault(change["row"], []).append(change | {"row": 0})
        cleaned, dropped = iter(_values(table, format)), set() if format else set(outcome.changes.dropped)
        output, changes = self._cluster.names.output(stream), self._cluster.names.changes(stream)
        revision = 2 if job.ticket.revises else 1
        common = {"status": outcome.status, "lane": outcome.lane or "none", "schema": job.ticket.schema_version}
        for index, message in enumerate(job.messages):
            log = logs.get(index, [])
            headers: dict[str, object] = {**common, "revision": revision, "changes": len(log)}
            if outcome.changes.remarks and (
                flagged := {one["row"] for one in log if one["column"] is None and not one["applied"]}
            ):
                headers["flagged"] = len(flagged)
            if index not in dropped:
                yield _Letter(output, next(cleaned), message, headers)
            if log or job.ticket.revises:  # an empty log replaces that of the first pass too
                about = Message(message.source, message.key, [], Format.JSON)
                yield _Letter(changes, strict_json.dumps(log), about, {"lane": outcome.lane, "revision": revision})

    def _dead_letter(
        self, stream: str, message: Message, value: bytes | None, reason: str | None, *, is_input: bool = False
    ) -> _Letter:
        """`is_input` says that the value could be sent to the stream again."""
        headers: dict[str, object] = {"status": Status.FAILED, "stream": stream, "reason": (reason or "")[:2000]}
        if is_input:
            headers["input"] = self._cluster.names.input(stream)
        return _Letter(self._cluster.names.dead, value, message, headers)

    def _send(self, letters: Sequence[_Letter], stream: str) -> str | None:
        """Returns why, if one became a dead letter instead."""
        if sends := list(map(self._start_sending, letters)):
            clients.hurry(self.producer)
        return self._confirm(letters, sends, stream)

    def _confirm(self, letters: Sequence[_Letter], sends: Sequence[Any], stream: str) -> str | None:
        refusal = None
        for letter, sent in zip(letters, sends, strict=True):
            try:
                if sent is None:
                    raise MessageSizeTooLargeError
                sent.get()
            except _TOO_LARGE:
                instead = self._instead_of(letter, stream)
                refusal = self._send([instead], stream) or str(instead.headers["reason"])
        return refusal

    def _instead_of(self, letter: _Letter, stream: str) -> _Letter:
        """What to send when a topic refuses a message for its size. Trying again would never end."""
        if letter.topic != self._cluster.names.dead:
            reason = f"the result is too large for {letter.topic}. Raise that topic's max.message.bytes."
            return self._dead_letter(stream, letter.message, letter.value, reason, is_input="status" in letter.headers)
        if letter.value is None:
            raise MessageSizeTooLargeError(f"{letter.topic} takes no dead letter. Raise its max.message.bytes.")
        reason = f"{letter.headers['reason']} Its value is too large for this topic; read it at its source."
        return self._dead_letter(stream, Message(letter.message.source, None, [], None), None, reason)

    def _start_sending(self, letter: _Letter) -> Any:
        message = letter.message
        headers = [
            (name, value.encode("latin-1")) for name, value in message.headers if not name.startswith("cleanlane-")
        ]
        ours = {"source": message.source} | letter.headers
        headers += [(f"cleanlane-{name}", str(value).encode()) for name, value in ours.items()]
        key = None if message.key is None else message.key.encode("latin-1")
        try:
            return self.producer.send(
                letter.topic, clients.NULL if letter.value is None else letter.value, key, headers
            )
        except _TOO_LARGE:
            return None


def _unless(refusal: str | None, outcome: Outcome) -> Outcome:
    return replace(outcome, status=Status.FAILED, error=outcome.error or refusal) if refusal else outcome


def _values(table: Table, format: Format | None) -> list[bytes]:
    """The table as one message in this format, or as one message a reading."""
    if format is None:
        return [strict_json.dumps(record) for record in table.to_records()]
    return [write_table(table, format)]
