"""The steps that a first tuning and a later one have in common."""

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

_CELLS_FOR_A_SECOND = 4_000  # of the budget, so that a small sample is soon in force
_LEAST_SECONDS = 1
_MOST_UNREADABLE = 0.1  # of the rows. If there are more, the schema is more likely to be wrong than they are


def sample_schema(table: Table, messages: Sequence[Message], hints: Hints) -> tuple[Table, Schema]:
    """Return a sample without the rows that cannot be read, and its schema. Many such rows are an error."""
    table, hints = sample_with_envelopes(table, messages, hints)
    readable, schema = read_skipping(table, partial(find_schema, hints=hints), skips_bad_rows=True)
    if (unreadable := len(table) - len(readable)) > _MOST_UNREADABLE * len(table):
        raise InputError(f"{unreadable:,} of {len(table):,} rows cannot be read: {readable.skipped[-1].reason}")
    return readable, schema


def tuned_on(
    table: Table, schema: Schema, stream: str, settings: StreamSettings, labels: Sequence[LabelRow] = ()
) -> Tuning:
    """Tune for at most the stream's `refit_seconds`."""
    budget = max(min(len(table) * len(table.names) / _CELLS_FOR_A_SECOND, settings.refit_seconds), _LEAST_SECONDS)
    return tune_stream(table, schema, Options(stream=stream, budget=budget), labels=labels)


def put_in_force(workspace: Workspace, tuning: Tuning, learned: Learned, when: Mapping[str, str]) -> str | None:
    """Save a tuning, and return its version. Return None if a user or another server has tuned in the meantime."""

    def versions(one: Workspace) -> list[str]:
        return [stream.version for stream in one.streams.values()]

    if versions(open_workspace(workspace.path)) != versions(workspace):
        return None
    stream = replace(tuning.stream, settings=tuning.stream.settings.model_copy(update={"when": dict(when)}))
    return save_stream(stream, workspace.path, tuning.report.html(), notes={LEARNED_FILE: learned.to_bytes()})
