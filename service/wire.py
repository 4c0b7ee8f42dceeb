"""The stored form of jobs, change logs and completions, in SQLite and in Kafka alike.

A frame is a format number, the length of a JSON header, the header, and then binary parts.
"""

import struct
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from cleanlane.errors import WorkspaceError
from cleanlane.faults import Fault
from cleanlane.health.records import YARDSTICK
from cleanlane.health.verdicts import Verdicts
from cleanlane.lane.changes import ARRAYS, Changes, Remark, flags_for
from cleanlane.lane.history import Context
from cleanlane.lane.trace import fault_for
from cleanlane.tables import strict_json
from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.formats import Format
from cleanlane.tables.plain import PlainTable
from cleanlane.tables.records import RecordTable
from cleanlane.tables.schema import DEFAULT_MAX_FILL, Readings
from service.jobs import Completion, Job, Message, Status, Ticket

FORMAT = 3  # 2 lacks health and flags, and 1 also tables of plain lines; both are still read
DAMAGE = (struct.error, ValueError, LookupError, TypeError, OSError, StopIteration, pa.ArrowException)
_PREAMBLE = struct.Struct("<HI")


def pack(header: dict[str, Any], *parts: bytes) -> bytes:
    """A frame."""
    text = orjson.dumps(header | {"parts": [len(part) for part in parts]})
    return b"".join([_PREAMBLE.pack(FORMAT, len(text)), text, *parts])


def unpack(frame: bytes) -> tuple[dict[str, Any], list[bytes]]:
    """A frame's header and parts."""
    version, length = _PREAMBLE.unpack_from(frame)
    if not 1 <= version <= FORMAT:
        raise WorkspaceError(f"a job has format {version}, and this version reads {FORMAT}. Upgrade cleanlane.")
    start = _PREAMBLE.size + length
    header, parts = orjson.loads(frame[_PREAMBLE.size : start]), []
    for size in header["parts"]:
        parts.append(frame[start : start + size])
        start += size
    return header, parts


def encode_job(job: Job) -> bytes:
    """A job as a frame: its table as JSON records, plain lines or an Arrow stream, then its numbers and its history."""
    header: dict[str, Any] = {"ticket": job.ticket, "messages": job.messages}
    if isinstance(job.table, RecordTable):
        header["expected"], table = job.table.expected, strict_json.dumps(job.table.records)
        header["joined"] = job.table.joined
    elif isinstance(job.table, PlainTable):
        header["plain"], table = (job.table.names, job.table.separator, len(job.table)), job.table.lines
    else:
        batch, sink = job.table.to_arrow(), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        table = sink.getvalue().to_pybytes()
    arrays: dict[str, Any] = {}
    if readings := job.readings:
        header["keys"] = readings.keys
        arrays |= {"as_sent": readings.as_sent, "key_of_row": readings.key_of_row, "times": readings.times}
        arrays |= {
            "doubted": np.flatnonzero(readings.unreadable | (np.isnan(readings.values) != np.isnan(readings.as_sent)))
        }
    if context := job.context:
        arrays |= {"earlier": context.values, "earlier_times": context.times, "gaps": context.gaps}
        arrays |= _arrays_of(context.verdicts) if context.verdicts else {}
    return _pack_arrays(header, arrays, table)


def decode_job(frame: bytes) -> Job:
    """The reverse of `encode_job`."""
    try:
        return _decode_job(frame)
    except DAMAGE as error:
        raise WorkspaceError(f"a stored job is damaged ({type(error).__name__}). Send its batch again.") from None


def _decode_job(frame: bytes) -> Job:
    header, arrays, (body,) = _unpack_arrays(frame)
    table: RecordTable | ColumnTable
    if "expected" in header:
        table = RecordTable(strict_json.loads(body)).aligned(header["expected"], header.get("joined", {}))
    elif "plain" in header:
        names, separator, length = header["plain"]
        table = PlainTable(names, body, separator, length)
    else:
        table = ColumnTable.from_arrow(pa.ipc.open_stream(body).read_next_batch())
    readings = context = None
    if "as_sent" in arrays:
        values, doubted = arrays["as_sent"].copy(), np.zeros(arrays["as_sent"].shape, dtype=bool)
        doubted.put(arrays["doubted"], True)
        unreadable = doubted & np.isnan(values)
        values[doubted] = np.nan
        readings = Readings(
            values, arrays["as_sent"], unreadable, arrays.get("times"), arrays["key_of_row"], header["keys"]
        )
    if "earlier" in arrays:
        context = Context(arrays["earlier"], arrays["earlier_times"], arrays["gaps"], _verdicts_from(arrays))
    messages = tuple(
        Message(message["source"], message["key"], message["headers"], message["format"] and Format(message["format"]))
        for message in header["messages"]
    )
    return Job(Ticket(**header["ticket"]), table, readings, context, messages)


def _arrays_of(verdicts: Verdicts) -> dict[str, Any]:
    """Most cells have nothing to say, so only the others are stored."""
    cells = np.flatnonzero(verdicts.fault | verdicts.flag | (verdicts.age > DEFAULT_MAX_FILL)).astype(np.int32)
    own = {name: getattr(verdicts, name).take(cells) for name in ("fault", "flag", "age")}
    return own | {"judged": cells, "frames": verdicts.frames, "yardsticks": verdicts.yardsticks.view(np.uint8)}


def _verdicts_from(arrays: dict[str, Any]) -> Verdicts | None:
    if "judged" not in arrays:
        return None
    whole = {name: np.zeros(arrays["as_sent"].shape, arrays[name].dtype) for name in ("fault", "flag", "age")}
    for name, matrix in whole.items():
        matrix.put(arrays["judged"], arrays[name])
    return Verdicts(**whole, frames=arrays.get("frames"), yardsticks=arrays["yardsticks"].view(YARDSTICK))


def _pack_arrays(header: dict[str, Any], arrays: dict[str, Any], *parts: bytes) -> bytes:
    arrays = {name: array for name, array in arrays.items() if array is not None}
    shapes = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    return pack(header | {"arrays": shapes}, *(array.tobytes() for array in arrays.values()), *parts)


def _unpack_arrays(frame: bytes) -> tuple[dict[str, Any], dict[str, Any], list[bytes]]:
    header, parts = unpack(frame)
    described = zip(header["arrays"].items(), parts, strict=False)
    arrays = {name: np.frombuffer(part, kind).reshape(shape) for (name, (kind, shape)), part in described}
    return header, arrays, parts[len(arrays) :]


def encode_changes(changes: Changes) -> bytes:
    """A change log as a frame."""
    header = {name: value for name, value in vars(changes).items() if name not in (*ARRAYS, "unchecked")}
    header["remarks"] = list(map(tuple, changes.remarks))
    return _pack_arrays(header, {name: getattr(changes, name) for name in ARRAYS}, changes.unchecked)


def decode_changes(frame: bytes) -> Changes:
    """The reverse of `encode_changes`."""
    header, arrays, unchecked = _unpack_arrays(frame)
    header["unchecked"] = b"".join(unchecked)
    if "flag" not in arrays:
        faults = np.array([fault_for(reason) for _, reason in header["causes"]], dtype=np.uint8)
        is_text = arrays["column"] >= len(header["names"]) - header.get("text_columns", 0)
        arrays["fault"] = np.where(is_text, Fault.TEXT, faults[arrays["cause"]]).astype(np.uint8)
        arrays["flag"] = flags_for(arrays["old"], arrays["new"], arrays["applied"], arrays["fault"])
    header["remarks"] = [Remark(*remark) for remark in header.get("remarks", ())]
    return Changes(**{name: value for name, value in header.items() if name not in ("arrays", "parts")}, **arrays)


def encode_completion(completion: Completion, *job: bytes) -> bytes:
    """A completion as a frame. Where a client will fetch the result from another store, the job's frame goes along."""
    fields = {name: value for name, value in vars(completion).items() if name != "changes"}
    return pack({"completion": fields}, encode_changes(completion.changes), *job)


def decode_completion(frame: bytes) -> tuple[Completion, bytes | None]:
    """The reverse of `encode_completion`."""
    header, (changes, *job) = unpack(frame)
    fields = header["completion"]
    fields |= {"ticket": Ticket(**fields["ticket"]), "status": Status(fields["status"])}
    return Completion(**fields, changes=decode_changes(changes)), job[0] if job else None
