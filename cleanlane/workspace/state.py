"""One tuned stream, and the folder that holds what was fitted for it."""

import hashlib
import io
import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.errors import InputError, WorkspaceError, quoted, suggest
from cleanlane.health.profile import Profile
from cleanlane.lane.doubts import Doubts
from cleanlane.lane.lane import CASCADE, Kept, Lane, linked
from cleanlane.lane.text import TextRepairs, TextStages
from cleanlane.lane.trace import Stages
from cleanlane.steps import STEPS
from cleanlane.tables.delimited import read_delimited
from cleanlane.tables.fingerprints import Fingerprint, fingerprints
from cleanlane.tables.schema import Schema
from cleanlane.workspace.plain import Arrays, from_plain, to_plain
from cleanlane.workspace.settings import StreamSettings, with_settings
from cleanlane.workspace.versions import REFITS

STATE_FORMAT = 3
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
    prints: tuple[Fingerprint, ...] = ()  # of the sample's columns
    folder: Path | None = None  # of a tuning that has been saved
    settings: StreamSettings = field(default_factory=lambda: StreamSettings(state="unsaved-0"))
    profile: Profile | None = None  # of its sensors' health; see `health`

    @cached_property
    def health(self) -> Profile | None:
        """What health knows. A stream that was tuned without it learns it from its excerpt, at first use.

        There is none for a table that was tuned for a model: its rows stand alone.
        """
        if self.profile or not (self.excerpt and self.schema.numbers) or self.schema.target:
            return self.profile
        from cleanlane.health.learning import learn_profile

        schema = replace(self.schema, aliases=())
        learned = learn_profile(schema.read(read_delimited(self.excerpt, schema.names)), schema)
        return replace(learned, has_frames=False)

    def lane(self, name: str) -> Lane:
        """The lane of this name."""
        if name not in self.lanes:
            raise InputError(f"stream {quoted(self.name)} has no lane {quoted(name)}. {suggest(name, self.lanes)}")
        return self.lanes[name]

    def refitted(self, version: str, files: Mapping[str, bytes] | None = None) -> "Stream":
        """Other lanes of this stream, under its settings: from its folder, or from the `files` of another's."""
        folder = (self.folder or Path()) / REFITS / version
        stream = read_state(self.name, folder, files.__getitem__ if files else None)
        added = set(stream.schema.names) - set(self.schema.names)
        schema = with_settings(stream.schema, self.settings, added)
        return replace(stream, schema=schema, folder=None, settings=self.settings)

    def files(self, version: str) -> dict[str, bytes]:
        """Its own folder's files or a refit's, for `refitted` on another machine, which has no use for the excerpt."""
        assert self.folder is not None
        folder = self.folder if version == self.version else self.folder / REFITS / version
        return {name: (folder / name).read_bytes() for name in ("lanes.json", "arrays.npz")} | {"excerpt.csv": b""}

    def with_aliases(self, aliases: Iterable[Sequence[str]]) -> "Stream":
        """The same, for batches in which these columns have other names."""
        return replace(self, schema=self.schema.with_aliases(aliases))


def write_state(stream: Stream, parent: Path) -> str:
    """Write the stream into a new folder, named by its content so that it replaces nothing. Returns that name."""
    arrays: Arrays = {}
    content = {
        "format": STATE_FORMAT,
        "schema": to_plain(stream.schema, arrays),
        "sigma": to_plain(stream.sigma, arrays),
        "prints": to_plain(stream.prints, arrays),
        "profile": to_plain(stream.profile, arrays),
        "lanes": [_lane_to_plain(lane, arrays) for lane in stream.lanes.values()],
    }
    text = json.dumps(content, ensure_ascii=False).encode()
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


def read_state(name: str, folder: Path, read: Callable[[str], bytes] | None = None) -> Stream:
    """Read what `write_state` wrote. `read` gives the folder's files, if they are not on this disk."""
    read = read or (lambda file: (folder / file).read_bytes())
    try:
        content = json.loads(read("lanes.json"))
        if content["format"] > STATE_FORMAT:
            raise WorkspaceError(f"{folder} was written by a newer cleanlane. Upgrade cleanlane, or tune again.")
        with np.load(io.BytesIO(read("arrays.npz")), allow_pickle=False) as archive:
            arrays = dict(archive)
        excerpt = read("excerpt.csv")
        lanes = [_lane_from_plain(lane, arrays) for lane in content["lanes"]]
        schema, sigma = from_plain(Schema, content["schema"], arrays), from_plain(Floats, content["sigma"], arrays)
        if content["format"] == 1 and excerpt:
            prints = tuple(fingerprints(read_delimited(excerpt, schema.names), schema).values())
        else:
            prints = from_plain(tuple[Fingerprint, ...], content.get("prints", []), arrays)
        profile = from_plain(Profile, content.get("profile"), arrays)
    except _DAMAGE as error:
        cause = f"{type(error).__name__}: {error}"
        raise WorkspaceError(f"{folder} is damaged ({cause}). Restore it from a copy, or tune again.") from None
    return Stream(name, schema, linked(lanes), sigma, excerpt, folder.name, prints, folder, profile=profile)


def _lane_to_plain(lane: Lane, arrays: Arrays) -> dict[str, Any]:
    if lane.name == CASCADE:  # `linked` gives it the steps of the other lanes again
        lane = replace(lane, stages=(), text=None, confidence=None, kept=None)

    def stages(own: Stages | TextStages) -> list[dict[str, Any]]:
        return [{"step": s.name, "settings": to_plain(s, arrays), "state": to_plain(state, arrays)} for s, state in own]

    text = lane.text and {"steps": stages(lane.text.stages), "confidence": to_plain(lane.text.confidence, arrays)}
    kept = lane.kept and {
        "lane": _lane_to_plain(lane.kept.lane, arrays),
        "lines": to_plain([lane.kept.reads, lane.kept.trust], arrays),
    }
    measured = {"failure": lane.failure, "seconds_per_batch": lane.seconds_per_batch, "batch_rows": lane.batch_rows}
    return {
        "name": lane.name,
        **measured,
        "confidence": to_plain(lane.confidence, arrays),
        "steps": stages(lane.stages),
        "text": text,
        "kept": kept,
        "doubts": to_plain(lane.doubts, arrays),
        "is_keyed": lane.is_keyed,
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
    if kept := data.get("kept"):
        kept = Kept(_lane_from_plain(kept["lane"], arrays), *from_plain(list[Floats], kept["lines"], arrays))
    doubts, stages = from_plain(Doubts, data.get("doubts"), arrays), tuple(map(stage, data["steps"]))
    return Lane(data["name"], stages, text, *measured, kept, doubts, is_keyed=data.get("is_keyed", False))
