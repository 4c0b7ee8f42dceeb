"""Defines `TunedStream`, and writes and reads the folder that holds what was fitted for a stream."""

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

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.errors import InputError, WorkspaceError, quoted, suggest
from cleanlane.health.physics import SettingsCache
from cleanlane.health.profile import Profile
from cleanlane.pipeline.lane import Lane, linked
from cleanlane.pipeline.pipelines import PlainPipeline
from cleanlane.schema.fingerprints import Fingerprint
from cleanlane.schema.model import Schema
from cleanlane.stream_names import is_no_tuning, no_tuning
from cleanlane.workspace.migrations.tuned_stream import profile_from_excerpt, upgraded
from cleanlane.workspace.plain import Arrays, from_plain, to_plain
from cleanlane.workspace.settings import StreamSettings, with_settings
from cleanlane.workspace.stored_lanes import lane_from_plain, lane_to_plain
from cleanlane.workspace.versions import REFITS

STATE_FORMAT = 5
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class TunedStream:
    """A stream together with its tuning: its schema, its lanes, its health profile and its settings.

    `lanes` is keyed by name, with the fastest lane first.
    """

    name: str
    schema: Schema
    lanes: dict[str, Lane]
    sigma: Floats  # each measurement's standard deviation without its faults: the unit of error
    excerpt: bytes  # the end of the sample as CSV, to warm workers up and to generate load with
    version: str = ""  # the name of its folder, once it has been saved
    prints: tuple[Fingerprint, ...] = ()  # a fingerprint of each of the sample's columns
    folder: Path | None = None  # the tuning's folder, once it has been saved
    settings: StreamSettings = field(default_factory=lambda: StreamSettings(state="unsaved-0"))
    profile: Profile | None = None  # the stored profile of the sensors' normal behaviour; see `health`
    keys: tuple[str, ...] = ()  # the keys of the sensors in the sample; see `sensors`

    @cached_property
    def health(self) -> Profile | None:
        """The profile of normal behaviour against which the health tests judge the stream's sensors, or None.

        A stream that was stored without a profile learns one from its excerpt, which is the stored end of its sample. A
        stream whose schema has a target column, for the user's model to predict, has no profile, because its rows are
        not a time series.
        """
        if self.profile or not (self.excerpt and self.schema.numbers) or self.schema.target:
            return self.profile
        return profile_from_excerpt(self.excerpt, self.schema)

    @cached_property
    def health_settings(self) -> SettingsCache | None:
        """A cache of the settings for the health tests, or None if the stream has no profile of normal behaviour.

        The settings are worked out from that profile and from the schema. Without the cache, each batch that is cleaned
        on its own would work them out again.
        """
        return SettingsCache(self.health) if self.health else None

    @property
    def is_untuned(self) -> bool:
        """True if the stream is only a placeholder, whose tuning is still to be learned."""
        return is_no_tuning(self.version)

    @property
    def sensors(self) -> set[str]:
        """The keys of the sensors that occur in the tuning's sample or in the stream's settings.

        A tuning in an older format lacks the sample's keys, and knows only those in the stored end of its sample.
        """
        return {*(self.keys or (self.health.keys if self.health else ())), *self.schema.sensors_by_key}

    @property
    def distinct_lanes(self) -> list[Lane]:
        """The stream's lanes, fastest first, without those that only duplicate `thorough`.

        These are the lanes that users are shown.
        """
        return [lane for lane in self.lanes.values() if not lane.is_copy]

    def lane(self, name: str) -> Lane:
        """Return the lane of this name, or raise `InputError` if the stream has no such lane."""
        if name not in self.lanes:
            raise InputError(f"stream {quoted(self.name)} has no lane {quoted(name)}. {suggest(name, self.lanes)}")
        return self.lanes[name]

    def refitted(self, version: str, files: Mapping[str, bytes] | None = None) -> "TunedStream":
        """Return the stream with the lanes of the refit `version`, under the same settings.

        The lanes are read from the refit's folder. If `files` is given, they are read from those files instead, which
        another machine has sent.
        """
        folder = (self.folder or Path()) / REFITS / version
        return self.with_lanes(read_state(self.name, folder, files.__getitem__ if files else None))

    def with_lanes(self, stream: "TunedStream") -> "TunedStream":
        """Return a copy of the argument `stream`, with the user's settings taken from this stream.

        `stream` is another tuning or a refit of the same stream, as it was read from its folder. The copy keeps the
        lanes of `stream`, and has no `folder`.
        """
        added = set(stream.schema.names) - set(self.schema.names)
        schema = with_settings(stream.schema, self.settings, added)
        return replace(stream, schema=schema, folder=None, settings=self.settings)

    def files(self, version: str) -> dict[str, bytes]:
        """Return the stored files of this tuning, or of its refit `version`, as bytes by file name.

        Another machine passes the files to `refitted` to load the lanes. The excerpt of the sample is left empty.
        """
        assert self.folder is not None
        folder = self.folder if version == self.version else self.folder / REFITS / version
        return {name: (folder / name).read_bytes() for name in ("lanes.json", "arrays.npz")} | {"excerpt.csv": b""}

    def with_aliases(self, aliases: Iterable[Sequence[str]]) -> "TunedStream":
        """Return a copy of the stream for batches in which some columns are sent under other names.

        Each alias is a pair of a column's name in the schema and the name that it is now sent under. The `aliases` are
        added to those that the stream's schema has already.
        """
        return replace(self, schema=self.schema.with_aliases(aliases))


def untuned_stream(name: str) -> TunedStream:
    """Return a placeholder stream for an input whose tuning is still to be learned.

    The placeholder has no columns, and its lanes have no steps.
    """
    lanes = (
        Lane(name=lane, pipeline=PlainPipeline(), failure=0.0, seconds_per_batch=1e-3, batch_rows=500)
        for lane in ("fast", "thorough")
    )
    return TunedStream(name, Schema(()), linked(lanes), np.empty(0), b"", no_tuning(name))


def write_state(stream: TunedStream, parent: Path) -> str:
    """Write a stream's tuning into a new folder under `parent`, and return the folder's name.

    The name ends in a hash of the content, so no other tuning is ever replaced.
    """
    arrays: Arrays = {}
    content = {
        "format": STATE_FORMAT,
        "schema": to_plain(stream.schema, arrays),
        "sigma": to_plain(stream.sigma, arrays),
        "prints": to_plain(stream.prints, arrays),
        "profile": to_plain(stream.profile, arrays),
        "keys": stream.keys,
        "lanes": [lane_to_plain(lane, arrays) for lane in stream.lanes.values()],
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


def read_state(name: str, folder: Path, read: Callable[[str], bytes] | None = None) -> TunedStream:
    """Read the tuning that `write_state` wrote into `folder`, and return it as the stream `name`.

    If the files are not on this disk, pass `read`, which returns a file's bytes by its name. Older formats are
    converted in memory. Raises `WorkspaceError` if the tuning is damaged or too new.
    """
    read = read or (lambda file: (folder / file).read_bytes())
    try:
        content = json.loads(read("lanes.json"))
        if content["format"] > STATE_FORMAT:
            raise WorkspaceError(f"{folder} was written by a newer cleanlane. Upgrade cleanlane, or tune again.")
        with np.load(io.BytesIO(read("arrays.npz")), allow_pickle=False) as archive:
            arrays = dict(archive)
        excerpt = read("excerpt.csv")
        if content["format"] < STATE_FORMAT:
            content = upgraded(content, arrays, excerpt)
        lanes = [lane_from_plain(lane, arrays) for lane in content["lanes"]]
        schema = from_plain(Schema, content["schema"], arrays)
        sigma = from_plain(Floats, content["sigma"], arrays)
        prints = from_plain(tuple[Fingerprint, ...], content["prints"], arrays)
        profile = from_plain(Profile, content["profile"], arrays)
    except _DAMAGE as error:
        cause = f"{type(error).__name__}: {error}"
        raise WorkspaceError(f"{folder} is damaged ({cause}). Restore it from a copy, or tune again.") from None
    return TunedStream(
        name=name,
        schema=schema,
        lanes=linked(lanes),
        sigma=sigma,
        excerpt=excerpt,
        version=folder.name,
        prints=prints,
        folder=folder,
        profile=profile,
        keys=tuple(content["keys"]),
    )
