"""Splits a sample with several kinds of device into one stream for each kind, for `cleanlane tune`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cleanlane.evolution.device_kinds import DeviceKind, is_measured, likeness, name_for
from cleanlane.schema.inference.schema_search import Hints
from cleanlane.tuning.tuner import MIN_ROWS
from cleanlane.workspace.folder import open_workspace, stream_names
from cleanlane.workspace.state import TunedStream
from service.cli import terminal
from service.cli.samples import NamedSample, kind_in_words
from service.jobs.envelopes import KEY_COLUMN

_SAME_KIND = 0.5  # the share of fields that a kind must have in common with a tuned stream, to take its place


class KindSample(NamedTuple):
    """The rows of a sample that belong to one kind of device, with the condition that identifies the kind."""

    sample: NamedSample
    when: dict[str, str]  # the field that names the device's type, with its value; empty if there is no such field


def streams_for_kinds(sample: NamedSample, input: str, workspace: Path) -> dict[str, KindSample]:
    """Split a sample by kind of device, print the split, and return each kind's rows by stream name.

    The result is empty if the sample has only one kind. A kind with too few rows to tune on is left out. A kind that
    the workspace already has keeps its stream, with that stream's settings and verdicts.
    """
    kinds = sample.device_kinds()
    if all(len(own.table) < MIN_ROWS for _, own in kinds):
        return {}
    earlier = open_workspace(workspace).tuned_streams_of(input) if input in stream_names(workspace) else {}
    terminal.notes.print(f"The sample has {len(kinds)} kinds of device. To take them for one, give --one-kind.")
    streams: dict[str, KindSample] = {}
    for kind, own in kinds:
        if len(own.table) < MIN_ROWS:
            outcome = "are too few to tune on, so this kind will pass unchecked"
        else:
            others = {field for other, _ in kinds if other is not kind for field in other.fields}
            taken = {*earlier, *streams}
            name = _earlier_stream(kind, {name: one for name, one in earlier.items() if name not in streams})
            name = name or (name_for(kind, input, others, taken) if input in taken else input)
            streams[name] = KindSample(own, kind.when)
            outcome = f"become the stream {name}"
        terminal.notes.print(
            terminal.printable(f"  The {len(own.table):,} rows where {kind_in_words(kind)} {outcome}.")
        )
    return streams


def hints_for(sample: NamedSample, hints: Hints) -> Hints:
    """Return what the user has said about a sample's columns, without any key or time column that the sample lacks.

    The options are given once for a whole input, but the sample of one kind of device has only some of its columns.
    """
    names = {*sample.table.names, KEY_COLUMN}
    has_key = not isinstance(hints.key, str) or hints.key in names or names.issuperset(hints.key.split(","))
    return replace(hints, key=hints.key if has_key else None, time=hints.time if names.issuperset(hints.time) else ())


def _earlier_stream(kind: DeviceKind, streams: Mapping[str, TunedStream]) -> str | None:
    def likeness_to(name: str) -> float:
        if kind.when and streams[name].settings.when:
            return float(kind.when == streams[name].settings.when)
        return likeness(frozenset(kind.fields), set(filter(is_measured, streams[name].schema.names)))

    return max((name for name in streams if likeness_to(name) >= _SAME_KIND), key=likeness_to, default=None)
