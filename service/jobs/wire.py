"""The frames of jobs, change logs and completions, in SQLite and in Kafka alike."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cleanlane.errors import WorkspaceError
from cleanlane.faults import Fault
from cleanlane.health.records import COLUMN_NORMS
from cleanlane.health.verdicts import Verdicts
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.csv.plain_table import PlainTable
from cleanlane.io.formats import Format
from cleanlane.io.json import strict_json
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Skipped, Table
from cleanlane.labels.label import Label, Verdict
from cleanlane.pipeline.changelog.changes import ARRAYS, Changes, Inserted, Remark, flag_for
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.revision.revising import Earlier
from cleanlane.pipeline.trace import fault_for
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.schema.readings import Readings, Sources
from cleanlane.workspace.migrations.health_records import current_norms
from cleanlane.workspace.plain import from_plain, to_plain
from service.jobs.frames import DAMAGE, pack, unpack
from service.jobs.outcomes import Completion, Status
from service.jobs.records import Destination, Job, JobKind, Message, Ticket

_VERDICT_MATRICES = ("fault", "flag", "age")
_SCHEMAS_CACHED = 64


class EncodedTable(NamedTuple):
    """A table as a job's frame holds it."""

    header: dict[str, Any]
    body: bytes


def encode_table(table: Table) -> EncodedTable:
    """As JSON records, plain lines or an Arrow stream: whichever is nearest to how it came."""
    if isinstance(table, RecordTable):
        return EncodedTable({"expected": table.expected, "joined": table.joined}, strict_json.dumps(table.records))
    if isinstance(table, PlainTable):
        return EncodedTable({"plain": (table.names, table.separator, len(table))}, table.lines)
    batch = table.to_arrow()
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return EncodedTable({}, sink.getvalue().to_pybytes())


def _decode_table(header: dict[str, Any], body: bytes) -> Table:
    if "expected" in header:
        return RecordTable(strict_json.loads(body)).aligned(header["expected"], header.get("joined", {}))
    if "plain" in header:
        names, separator, length = header["plain"]
        return PlainTable(names, body, separator, length)
    return ColumnTable.from_arrow(pa.ipc.open_stream(body).read_next_batch())


def encode_job(job: Job, table: EncodedTable | None = None) -> bytes:
    """A job as a frame. `table` is its table, if that has been encoded already."""
    table = table or encode_table(job.table)
    header = {"ticket": job.ticket, "messages": job.messages, **table.header}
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
        if context.verdicts:
            arrays |= _encode_verdicts(context.verdicts)
        if context.labels:
            header["labels"] = context.labels
    parts = [table.body, _encode_schema(job.schema) if job.schema else b""]
    if job.earlier:
        header["earlier_labels"] = job.earlier.labels
        parts.append(encode_changes(job.earlier.changes))
    return pack(header, *parts, arrays=arrays)


def decode_job(frame: bytes) -> Job:
    """The reverse of `encode_job`. Raises `WorkspaceError` if the frame is damaged, or newer."""
    try:
        return _decode_job(frame)
    except DAMAGE as error:
        raise WorkspaceError(f"a stored job is damaged ({type(error).__name__}). Send its batch again.") from None


def _decode_job(frame: bytes) -> Job:
    header, arrays, parts = unpack(frame)
    body, schema, earlier = [*parts, b"", b""][:3]
    messages = tuple(map(_decode_message, header["messages"]))
    ticket = _decode_ticket(header["ticket"], has_messages=bool(messages))
    if messages and messages[0].format is None:  # before format 4, only this said so
        ticket = replace(ticket, is_gathered=True)
    context = None
    if "earlier" in arrays:
        context = Context(arrays["earlier"], arrays["earlier_times"], arrays["gaps"], _decode_verdicts(arrays))
        context = replace(context, repeated=arrays.get("repeated"), labels=_decode_labels(header.get("labels", ())))
    table = _decode_table(header, body)
    table.skipped = [Skipped(*fields) for fields in header.get("skipped", ())]
    return Job(
        ticket=ticket,
        table=table,
        readings=_decode_readings(arrays, header["keys"]) if "as_sent" in arrays else None,
        context=context,
        messages=messages,
        schema=_decode_schema(schema) if schema else None,
        earlier=Earlier(decode_changes(earlier), _decode_labels(header["earlier_labels"])) if earlier else None,
    )


def _decode_labels(labels: Iterable[dict[str, Any]]) -> tuple[Label, ...]:
    return tuple(Label(Verdict(fields.pop("verdict")), **fields) for fields in labels)


def _decode_message(fields: dict[str, Any]) -> Message:
    for name in ("format", "unpacked_to"):
        if fields.get(name):
            fields[name] = Format(fields[name])
    return Message(**fields)


def _decode_ticket(fields: dict[str, Any], *, has_messages: bool) -> Ticket:
    if "kind" not in fields:
        fields = _with_kind(fields, has_messages)
    fields = fields | {"kind": JobKind(fields["kind"]), "destination": Destination(fields["destination"])}
    fields.setdefault("revision", 2 if fields["kind"] is JobKind.SECOND_PASS else 1)  # before format 6
    return Ticket(**fields)


def _with_kind(fields: dict[str, Any], has_messages: bool) -> dict[str, Any]:
    """Migrate a ticket from before format 4, whose kind and destination followed from the fields that were set."""
    fields = {name: value for name, value in fields.items() if value is not None}
    if "probe_seed" in fields:
        return fields | {"kind": JobKind.PROBE, "destination": Destination.NOWHERE}
    kind = JobKind.SECOND_PASS if "revises" in fields else JobKind.BATCH
    return fields | {"kind": kind, "destination": Destination.TOPIC if has_messages else Destination.STORE}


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


def _encode_verdicts(verdicts: Verdicts) -> dict[str, Any]:
    """Most cells have nothing to say, so only the others are stored."""
    cells = np.flatnonzero(verdicts.fault | verdicts.flag | (verdicts.age > DEFAULT_MAX_FILL)).astype(np.int32)
    own = {name: getattr(verdicts, name).take(cells) for name in _VERDICT_MATRICES}
    return own | {"judged": cells, "frames": verdicts.rescalings, "norms": verdicts.norms.view(np.uint8)}


def _decode_verdicts(arrays: dict[str, Any]) -> Verdicts | None:
    if "judged" not in arrays:
        return None
    whole = {name: np.zeros(arrays["as_sent"].shape, arrays[name].dtype) for name in _VERDICT_MATRICES}
    for name, matrix in whole.items():
        matrix.put(arrays["judged"], arrays[name])
    norms = arrays["norms"].view(COLUMN_NORMS) if "norms" in arrays else current_norms(arrays["yardsticks"])
    return Verdicts(**whole, rescalings=arrays.get("frames"), norms=norms)


@lru_cache(_SCHEMAS_CACHED)
def _encode_schema(schema: Schema) -> bytes:
    return json.dumps(to_plain(schema, {})).encode()


@lru_cache(_SCHEMAS_CACHED)
def _decode_schema(text: bytes) -> Schema:
    return from_plain(Schema, json.loads(text), {})


def encode_changes(changes: Changes) -> bytes:
    """A change log as a frame."""
    header = {name: value for name, value in vars(changes).items() if name not in (*ARRAYS, "unchecked")}
    header["remarks"] = list(map(tuple, changes.remarks))
    header["inserted"] = list(map(tuple, changes.inserted))
    return pack(header, changes.unchecked, arrays={name: getattr(changes, name) for name in ARRAYS})


def decode_changes(frame: bytes) -> Changes:
    """The reverse of `encode_changes`."""
    header, arrays, unchecked = unpack(frame)
    if "flag" not in arrays:
        arrays = _with_flags(arrays, header)
    header["unchecked"] = b"".join(unchecked)
    header["causes"] = list(map(tuple, header["causes"]))
    header["remarks"] = [Remark(*remark) for remark in header.get("remarks", ())]
    header["inserted"] = [Inserted(*row) for row in header.get("inserted", ())]
    fields: dict[str, Any] = header | arrays
    return Changes(**fields)


def _with_flags(arrays: dict[str, Any], header: dict[str, Any]) -> dict[str, Any]:
    """Migrate a log from before format 3. Its faults and flags follow from its reasons."""
    faults = np.array([fault_for(reason) for _, reason in header["causes"]], dtype=np.uint8)
    is_text = arrays["column"] >= len(header["names"]) - header.get("text_columns", 0)
    fault = np.where(is_text, Fault.TEXT, faults[arrays["cause"]]).astype(np.uint8)
    flags = map(flag_for, arrays["old"], arrays["new"], arrays["applied"], fault)
    return arrays | {"fault": fault, "flag": np.fromiter(flags, np.uint8)}


def encode_completion(completion: Completion, job: bytes | None = None) -> bytes:
    """A completion as a frame. Where a client will fetch the result from another store, the job's frame goes along."""
    fields = {name: value for name, value in vars(completion).items() if name != "changes"}
    return pack({"completion": fields}, encode_changes(completion.changes), *([job] if job else []))


def decode_completion(frame: bytes) -> tuple[Completion, bytes | None]:
    """The reverse of `encode_completion`."""
    header, _, (changes, *job) = unpack(frame)
    fields = header["completion"]
    # An older second pass does not say where its result went. Revising a result that is not stored does nothing.
    is_stored = bool(job or fields["ticket"].get("revises"))
    fields["ticket"] = _decode_ticket(fields["ticket"], has_messages=not is_stored)
    fields["status"] = Status(fields["status"])
    return Completion(**fields, changes=decode_changes(changes)), job[0] if job else None
