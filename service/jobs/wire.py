"""Serializes jobs, change logs and completions to binary frames, and reads them back.

The same frames travel between `serve` and its workers, and are stored in the log of results.
"""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from cleanlane.errors import WorkspaceError
from cleanlane.health.judgements import Judgements
from cleanlane.health.records import COLUMN_NORMS
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.csv.plain_table import PlainTable
from cleanlane.io.formats import Format
from cleanlane.io.json import strict_json
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Skipped, Table
from cleanlane.labels.label import Label, Verdict
from cleanlane.pipeline.changelog.changes import ARRAYS, Changes, Inserted, Remark
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.revision.revising import Earlier
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.schema.readings import Readings, Sources
from cleanlane.workspace.plain import from_plain, to_plain
from service.jobs import older_frames
from service.jobs.frames import DAMAGE, header_of, pack, unpack
from service.jobs.outcomes import Completion, Status
from service.jobs.records import Destination, Job, JobKind, Message, Reason, Republishing, Ticket

_JUDGEMENT_MATRICES = ("fault", "flag", "age")
_SCHEMAS_CACHED = 64


class EncodedTable(NamedTuple):
    """A table serialized for a job's frame: the header fields that describe the encoding, and the bytes."""

    header: dict[str, Any]
    body: bytes


def encode_table(table: Table) -> EncodedTable:
    """Serialize a table for a job's frame, in the encoding that is closest to the form in which it arrived.

    The encodings are JSON records, plain lines of delimited text, and an Arrow stream.
    """
    if isinstance(table, RecordTable):
        return EncodedTable({"expected": table.expected, "joined": table.joined}, strict_json.dumps(table.records))
    if isinstance(table, PlainTable):
        return EncodedTable({"plain": (table.names, table.separator, len(table))}, table.lines)
    batch = table.to_arrow()
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return EncodedTable({}, sink.getvalue().to_pybytes())


def decode_table(header: dict[str, Any], body: bytes) -> Table:
    """Rebuild a table from the header and the body that `encode_table` made of it."""
    if "expected" in header:
        return RecordTable(strict_json.loads(body)).aligned(header["expected"], header.get("joined", {}))
    if "plain" in header:
        names, separator, length = header["plain"]
        return PlainTable(names, body, separator, length)
    return ColumnTable.from_arrow(pa.ipc.open_stream(body).read_next_batch())


def encode_job(job: Job, table: EncodedTable | None = None) -> bytes:
    """Serialize a job to a frame, and return the frame's bytes.

    If the job's table is already encoded, pass it as `table` to avoid encoding it twice.
    """
    table = table or encode_table(job.table)
    header = {"ticket": job.ticket, **table.header}
    if job.table.skipped:
        header["skipped"] = list(map(tuple, job.table.skipped))
    arrays: dict[str, Any] = {}
    if readings := job.readings:
        is_doubted = readings.unreadable | (np.isnan(readings.values) != np.isnan(readings.as_sent))
        header["keys"] = readings.keys
        arrays["as_sent"] = readings.as_sent
        arrays["key_of_row"] = readings.key_of_row
        arrays["times"] = readings.times
        arrays["doubted"] = np.flatnonzero(is_doubted)
        arrays["sources"] = readings.sources and np.array(readings.sources, dtype=np.int32)
    if context := job.context:
        arrays["earlier"] = context.values
        arrays["earlier_times"] = context.times
        arrays["gaps"] = context.gaps
        arrays["repeated"] = context.repeated
        if context.judgements:
            arrays |= _encode_judgements(context.judgements)
        if context.labels:
            header["labels"] = context.labels
    if job.earlier:
        header["earlier_labels"] = job.earlier.labels
        header["earlier_sensors"] = job.earlier.sensors
    schema = _encode_schema(job.schema) if job.schema else b""
    earlier = encode_changes(job.earlier.changes) if job.earlier else b""
    return pack(header, table.body, schema, earlier, orjson.dumps(job.messages), arrays=arrays)


def decode_job(frame: bytes, *, with_rows: bool = True) -> Job:
    """Rebuild a job from the frame that `encode_job` made.

    A caller that needs only the numeric readings saves time with `with_rows=False`. The job's table is then empty, and
    its Kafka messages have only their `source`.

    Raises `WorkspaceError` if the frame is damaged, or was written by a newer release.
    """
    try:
        return _decode_job(frame, with_rows)
    except DAMAGE as error:
        raise WorkspaceError(f"a stored job is damaged ({type(error).__name__}). Send its batch again.") from None


def _decode_job(frame: bytes, with_rows: bool) -> Job:
    header, arrays, (body, schema, earlier, messages) = older_frames.current_job(unpack(frame))
    context = None
    if "earlier" in arrays:
        context = Context(
            values=arrays["earlier"],
            times=arrays["earlier_times"],
            gaps=arrays["gaps"],
            judgements=_decode_judgements(arrays),
            repeated=arrays.get("repeated"),
            labels=_decode_labels(header.get("labels", ())),
        )
    table = decode_table(header, body) if with_rows else RecordTable([])
    table.skipped = [Skipped(*fields) for fields in header.get("skipped", ())]
    return Job(
        ticket=_decode_ticket(header["ticket"]),
        table=table,
        readings=_decode_readings(arrays, header["keys"]) if "as_sent" in arrays else None,
        context=context,
        messages=tuple(map(_decode_message if with_rows else _decode_identity, orjson.loads(messages))),
        schema=_decode_schema(schema) if schema else None,
        earlier=_decode_earlier(earlier, header) if earlier else None,
    )


def ticket_of(frame: bytes) -> Ticket:
    """Return the ticket in a job's frame, without decoding the job's data.

    The frame must be in the current format.
    """
    return _decode_ticket(header_of(frame)["ticket"])


def _decode_earlier(changes: bytes, header: dict[str, Any]) -> Earlier:
    sensors = header.get("earlier_sensors", ())
    return Earlier(decode_changes(changes), _decode_labels(header["earlier_labels"]), sensors and tuple(sensors))


def _decode_labels(labels: Iterable[dict[str, Any]]) -> tuple[Label, ...]:
    return tuple(Label(Verdict(fields.pop("verdict")), **fields) for fields in labels)


def _decode_message(fields: dict[str, Any]) -> Message:
    for name in ("format", "unpacked_to"):
        if fields.get(name):
            fields[name] = Format(fields[name])
    return Message(**fields)


def _decode_identity(fields: dict[str, Any]) -> Message:
    return Message(fields["source"], None, [], None)


def _decode_ticket(fields: dict[str, Any]) -> Ticket:
    fields["kind"] = JobKind(fields["kind"])
    fields["destination"] = Destination(fields["destination"])
    fields["reason"] = fields["reason"] and Reason(fields["reason"])
    fields["places"] = tuple(fields.get("places", ()))
    fields["republishing"] = Republishing(fields.get("republishing", Republishing.BOTH))
    fields["rows_as"] = fields["rows_as"] and Format(fields["rows_as"])
    return Ticket(**fields)


def _decode_readings(arrays: dict[str, Any], keys: list[str]) -> Readings:
    values = arrays["as_sent"].copy()
    is_doubted = np.zeros(values.shape, dtype=bool)
    is_doubted.put(arrays["doubted"], True)
    unreadable = is_doubted & np.isnan(values)
    values[is_doubted] = np.nan
    return Readings(
        values=values,
        as_sent=arrays["as_sent"],
        unreadable=unreadable,
        times=arrays.get("times"),
        key_of_row=arrays["key_of_row"],
        keys=keys,
        sources=Sources(*arrays["sources"].astype(np.int64)) if "sources" in arrays else None,
    )


def _encode_judgements(judgements: Judgements) -> dict[str, Any]:
    """Return the results of the health tests on a batch as sparse arrays, by name, for a serialized job.

    A cell is stored only if it has a fault or a flag, or if its value has been repeated for more than 48 readings. Most
    cells have none of these.
    """
    cells = np.flatnonzero(judgements.fault | judgements.flag | (judgements.age > DEFAULT_MAX_FILL)).astype(np.int32)
    own = {name: getattr(judgements, name).take(cells) for name in _JUDGEMENT_MATRICES}
    if judgements.since is not None and judgements.is_aside is not None:
        own["since"] = judgements.since.take(cells[own["fault"] > 0])
        own["aside"] = np.flatnonzero(judgements.is_aside)
    return own | {"judged": cells, "frames": judgements.rescalings, "norms": judgements.norms.view(np.uint8)}


def _decode_judgements(arrays: dict[str, Any]) -> Judgements | None:
    if "judged" not in arrays:
        return None
    whole = {name: np.zeros(arrays["as_sent"].shape, arrays[name].dtype) for name in _JUDGEMENT_MATRICES}
    for name, matrix in whole.items():
        matrix.put(arrays["judged"], arrays[name])
    if "since" in arrays:
        whole["since"] = np.full(arrays["as_sent"].shape, np.nan)
        whole["since"].put(arrays["judged"][arrays["fault"] > 0], arrays["since"])
        whole["is_aside"] = np.zeros(arrays["as_sent"].shape, dtype=bool)
        whole["is_aside"].put(arrays["aside"], True)
    return Judgements(**whole, rescalings=arrays.get("frames"), norms=arrays["norms"].view(COLUMN_NORMS))


@lru_cache(_SCHEMAS_CACHED)
def _encode_schema(schema: Schema) -> bytes:
    return json.dumps(to_plain(schema, {})).encode()


@lru_cache(_SCHEMAS_CACHED)
def _decode_schema(text: bytes) -> Schema:
    return from_plain(Schema, json.loads(text), {})


def encode_changes(changes: Changes) -> bytes:
    """Serialize a change log to a frame, and return the frame's bytes."""
    header = {name: value for name, value in vars(changes).items() if name not in (*ARRAYS, "unchecked")}
    header["remarks"] = list(map(tuple, changes.remarks))
    header["inserted"] = list(map(tuple, changes.inserted))
    return pack(header, changes.unchecked, arrays={name: getattr(changes, name) for name in ARRAYS})


def decode_changes(frame: bytes) -> Changes:
    """Rebuild a change log from the frame that `encode_changes` made."""
    header, arrays, unchecked = older_frames.current_changes(unpack(frame))
    header["unchecked"] = b"".join(unchecked)
    header["causes"] = list(map(tuple, header["causes"]))
    header["remarks"] = [Remark(*remark) for remark in header.get("remarks", ())]
    header["inserted"] = [Inserted(*row) for row in header.get("inserted", ())]
    fields: dict[str, Any] = header | arrays
    return Changes(**fields)


def encode_completion(completion: Completion, job: bytes | None = None) -> bytes:
    """Serialize a completion (the report of a finished job) to a frame, and return the frame's bytes.

    Pass the job's frame as `job` if the receiver has to store the result, and does not have the job.
    """
    fields = {name: value for name, value in vars(completion).items() if name != "changes"}
    return pack({"completion": fields}, encode_changes(completion.changes), *([job] if job else []))


class DecodedCompletion(NamedTuple):
    """The contents of a completion's frame: the completion, its change log's frame, and its job's frame, if any."""

    done: Completion
    log: bytes  # the frame of its change log, which can be stored as it is
    job: bytes | None


def decode_completion(frame: bytes) -> DecodedCompletion:
    """Rebuild a completion, the report of a finished job, from the bytes that `encode_completion` made.

    The result also has the still encoded change log, and the still encoded job if that was sent along.
    """
    header, _, (log, *job) = older_frames.current_completion(unpack(frame))
    fields = header["completion"]
    fields["ticket"] = _decode_ticket(fields["ticket"])
    fields["status"] = Status(fields["status"])
    return DecodedCompletion(Completion(**fields, changes=decode_changes(log)), log, job[0] if job else None)
