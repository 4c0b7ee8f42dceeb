"""Provides what a first background tuning and a later one share: finding the schema, tuning and saving."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from cleanlane.errors import InputError
from cleanlane.io.skipped_lines import read_skipping
from cleanlane.io.table import Table
from cleanlane.labels.rows import LabelRow
from cleanlane.schema.inference.schema_search import Hints, find_schema
from cleanlane.schema.model import Schema
from cleanlane.tuning.options import Options
from cleanlane.tuning.tuner import Tuning, tune_stream
from cleanlane.workspace.folder import Workspace, open_workspace, save_stream
from cleanlane.workspace.learned import LEARNED_FILE, Learned
from cleanlane.workspace.settings import StreamSettings
from service.jobs.envelopes import sample_with_envelopes
from service.jobs.records import Message

# A tuning gets one second of budget for this many cells, so that a small sample's tuning is soon in force.
_CELLS_FOR_A_SECOND = 4_000
_LEAST_SECONDS = 1
_MOST_UNREADABLE = 0.1  # as a share of the rows. With more, the schema is more likely to be wrong than the rows are


def sample_schema(table: Table, messages: Sequence[Message], hints: Hints) -> tuple[Table, Schema]:
    """Infer a sample's schema, and return the sample's readable rows together with that schema.

    Raises `InputError` if more than a tenth of the rows cannot be read.
    """
    table, hints = sample_with_envelopes(table, messages, hints)
    readable, schema = read_skipping(table, partial(find_schema, hints=hints), skips_bad_rows=True)
    if (unreadable := len(table) - len(readable)) > _MOST_UNREADABLE * len(table):
        raise InputError(f"{unreadable:,} of {len(table):,} rows cannot be read: {readable.skipped[-1].reason}")
    return readable, schema


def tuned_on(
    table: Table, schema: Schema, stream: str, settings: StreamSettings, labels: Sequence[LabelRow] = ()
) -> Tuning:
    """Tune a stream on a sample, and return the tuning without saving it.

    The time budget grows with the sample's size, up to the stream's `refit_seconds`, and is at least one second.
    """
    budget = max(min(len(table) * len(table.names) / _CELLS_FOR_A_SECOND, settings.refit_seconds), _LEAST_SECONDS)
    return tune_stream(table, schema, Options(stream=stream, budget=budget), labels=labels)


def put_in_force(workspace: Workspace, tuning: Tuning, learned: Learned, when: Mapping[str, str]) -> str | None:
    """Save a tuning that was made in the background as its stream's current one, and return the tuning's version.

    If a user or another `serve` process has changed any stream's tuning after `workspace` was opened, nothing is saved
    and the result is None.
    """

    def versions(one: Workspace) -> list[str]:
        return [stream.version for stream in one.streams.values()]

    if versions(open_workspace(workspace.path)) != versions(workspace):
        return None
    stream = replace(tuning.stream, settings=tuning.stream.settings.model_copy(update={"when": dict(when)}))
    return save_stream(stream, workspace.path, tuning.report.html(), notes={LEARNED_FILE: learned.to_bytes()})
