"""Converts the frames (serialized jobs and results) of earlier releases to the current format.

Because of this module, `wire.py` needs to know only the current format. A stored result is never rewritten. Its frames
are converted here each time that it is read.
"""

from typing import Any

import numpy as np
import orjson

from cleanlane.faults import Fault
from cleanlane.pipeline.changelog.changes import flag_for
from cleanlane.pipeline.trace import fault_for
from cleanlane.workspace.migrations.health_records import current_norms
from service.jobs.frames import Unpacked
from service.jobs.records import Destination, JobKind, Reason

# the reason for a redo, by the kind of job that stood for it before format 8
_REASONS = {"second_pass": Reason.SECOND_PASS, "revision": Reason.LABELS}


def current_job(job: Unpacked) -> Unpacked:
    """Return a job's unpacked frame, converted to the current format if an earlier release wrote it.

    Before format 8, the job's Kafka messages were in the frame's header, and not in a binary part.
    """
    header, arrays, parts = job
    if "messages" not in header:
        return job
    messages = header.pop("messages")
    header["ticket"] = _current_ticket(header["ticket"], is_for_a_topic=bool(messages))
    if messages and messages[0]["format"] is None:  # before format 4, only a missing format marked single readings
        header["ticket"]["is_gathered"] = True
    if "yardsticks" in arrays:  # before format 7
        arrays["norms"] = current_norms(arrays["yardsticks"]).view(np.uint8)
    return Unpacked(header, arrays, [*[*parts, b"", b""][:3], orjson.dumps(messages)])


def current_changes(log: Unpacked) -> Unpacked:
    """Return a change log's unpacked frame, converted to the current format if an earlier release wrote it.

    Before format 3, a change log stored no faults or flags. They are derived here from each entry's reason and values.
    """
    header, arrays, _ = log
    if "flag" not in arrays:
        faults = np.array([fault_for(reason) for _, reason in header["causes"]], dtype=np.uint8)
        is_text = arrays["column"] >= len(header["names"]) - header.get("text_columns", 0)
        arrays["fault"] = np.where(is_text, Fault.TEXT, faults[arrays["cause"]]).astype(np.uint8)
        flags = map(flag_for, arrays["old"], arrays["new"], arrays["applied"], arrays["fault"])
        arrays["flag"] = np.fromiter(flags, np.uint8)
    return log


def current_completion(completion: Unpacked) -> Unpacked:
    """Return the unpacked frame of a finished job's report, converted if an earlier release wrote it."""
    header, _, (_, *job) = completion
    fields = header["completion"]
    if "reason" not in fields["ticket"]:
        # An older second pass does not say where its result went. Revising a result that is not stored does nothing.
        is_stored = bool(job or fields["ticket"].get("revises"))
        fields["ticket"] = _current_ticket(fields["ticket"], is_for_a_topic=not is_stored)
    return completion


def _current_ticket(fields: dict[str, Any], *, is_for_a_topic: bool) -> dict[str, Any]:
    if "kind" not in fields:  # before format 4, the kind and the destination followed from the fields that were set
        fields = {name: value for name, value in fields.items() if value is not None}
        if "probe_seed" in fields:
            fields |= {"kind": JobKind.PROBE, "destination": Destination.NOWHERE}
        else:
            fields["kind"] = "second_pass" if "revises" in fields else JobKind.BATCH
            fields["destination"] = Destination.TOPIC if is_for_a_topic else Destination.STORE
    reason = _REASONS.get(fields["kind"])
    fields.setdefault("revision", 2 if reason else 1)  # before format 6
    for name in ("reply_partition", "reply_token", "is_ordered"):
        fields.pop(name, None)
    return fields | {"kind": JobKind.REDO if reason else fields["kind"], "reason": reason, "rows_as": None}
