"""One tuned stream, and the folder that holds what was fitted for it."""

import hashlib
import json
import os
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.errors import InputError, WorkspaceError, quoted, suggest
from cleanlane.lane.lane import Lane
from cleanlane.lane.text import TextRepairs, TextStages
from cleanlane.lane.trace import Stages
from cleanlane.steps import STEPS
from cleanlane.tables.schema import Schema
from cleanlane.workspace.plain import Arrays, from_plain, to_plain

STATE_FORMAT = 1
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Stream:
    """A named source of batches: its schema, and its lanes, fastest first."""

    name: str
    schema: Schema
    lanes: dict[str, Lane]
    sigma: Floats  # each measurement's standard deviation without its faults: the unit of error
    excerpt: bytes  # the end of the sample as CSV, to warm workers up and to generate load with
    version: str = ""  # the name of its folder, once it has been saved

    def lane(self, name: str) -> Lane:
        """The lane of this name."""
        if name not in self.lanes:
            raise InputError(f"stream {quoted(self.name)} has no lane {quoted(name)}. {suggest(name, self.lanes)}")
        return self.lanes[name]


def write_state(stream: Stream, parent: Path) -> str:
    """Write the stream into a new folder, named by its content so that it replaces nothing. Returns that name."""
    arrays: Arrays = {}
    content = {
        "format": STATE_FORMAT,
        "schema": to_plain(stream.schema, arrays),
        "sigma": to_plain(stream.sigma, arrays),
        "lanes": [_lane_to_plain(lane, arrays) for lane in stream.lanes.values()],
    }
    text = json.dumps(content, indent=1, ensure_ascii=False).encode()
    digest = hashlib.sha256(text + stream.excerpt + b"".join(array.tobytes() for array in arrays.values()))
    name = f"{stream.name}-{digest.hexdigest()[:10]}"
    parent.mkdir(parents=True, exist_ok=True)
    if not (parent / name).exists():
        with tempfile.TemporaryDirectory(dir=parent, prefix=".partial-") as scratch:
            folder = Path(scratch, name)
            folder.mkdir()
            (folder / "lanes.json").write_bytes(text)
            (folder / "excerpt.csv").write_bytes(stream.excerpt)
            np.savez_compressed(folder / "arrays.npz", allow_pickle=False, **arrays)
            for file in folder.iterdir():
                with file.open("rb") as written:
                    os.fsync(written.fileno())
            folder.rename(parent / name)
    return name


def read_state(name: str, folder: Path) -> Stream:
    """Read what `write_state` wrote."""
    try:
        content = json.loads((folder / "lanes.json").read_bytes())
        if content["format"] > STATE_FORMAT:
            raise WorkspaceError(f"{folder} was written by a newer cleanlane. Upgrade cleanlane, or tune again.")
        with np.load(folder / "arrays.npz", allow_pickle=False) as archive:
            arrays = dict(archive)
        excerpt = (folder / "excerpt.csv").read_bytes()
        lanes = [_lane_from_plain(lane, arrays) for lane in content["lanes"]]
        schema, sigma = from_plain(Schema, content["schema"], arrays), from_plain(Floats, content["sigma"], arrays)
    except _DAMAGE as error:
        cause = f"{type(error).__name__}: {error}"
        raise WorkspaceError(f"{folder} is damaged ({cause}). Restore it from a copy, or tune again.") from None
    return Stream(name, schema, {lane.name: lane for lane in lanes}, sigma, excerpt, folder.name)


def _lane_to_plain(lane: Lane, arrays: Arrays) -> dict[str, Any]:
    def stages(own: Stages | TextStages) -> list[dict[str, Any]]:
        return [{"step": s.name, "settings": to_plain(s, arrays), "state": to_plain(state, arrays)} for s, state in own]

    text = lane.text and {"steps": stages(lane.text.stages), "confidence": to_plain(lane.text.confidence, arrays)}
    measured = {"failure": lane.failure, "seconds_per_batch": lane.seconds_per_batch, "batch_rows": lane.batch_rows}
    return {
        "name": lane.name,
        **measured,
        "confidence": to_plain(lane.confidence, arrays),
        "steps": stages(lane.stages),
        "text": text,
    }


def _lane_from_plain(data: dict[str, Any], arrays: Arrays) -> Lane:
    def stage(saved: dict[str, Any]) -> tuple[Any, Any]:
        if (step := STEPS.get(saved["step"])) is None:
            raise WorkspaceError(
                f"the workspace has the step {quoted(saved['step'])}. Import the module that defines it first."
            )
        return from_plain(step, saved["settings"], arrays), from_plain(step.state_type, saved["state"], arrays)

    text = data["text"] and TextRepairs(
        tuple(map(stage, data["text"]["steps"])), from_plain(Floats, data["text"]["confidence"], arrays)
    )
    measured = (
        data["failure"],
        from_plain(Floats, data["confidence"], arrays),
        data["seconds_per_batch"],
        data["batch_rows"],
    )
    return Lane(data["name"], tuple(map(stage, data["steps"])), text, *measured)
