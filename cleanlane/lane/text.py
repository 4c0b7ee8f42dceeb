"""A lane's repairs to text. They need no history, and never empty a cell: where a step would, it is only flagged."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.faults import Fault, Flag
from cleanlane.lane.changes import Changes
from cleanlane.steps import OutsideSet, TextStep
from cleanlane.steps.texts import MISSING, Texts, Words
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Table

TextStages: TypeAlias = tuple[tuple[TextStep[Any], Any], ...]


@dataclass(frozen=True)
class TextRepairs:
    """Fitted steps, and for each the share of its repairs that were right."""

    stages: TextStages
    confidence: Floats

    def clean(self, table: Table, schema: Schema) -> Changes:
        """The repairs to a batch. The key tells about other columns, but is never changed."""
        given, own_names = read_texts(table, schema), schema.locate(table)
        after, set_by = run_text_steps(self.stages, given)
        for name in (column.name for column in schema.texts if column.allowed and column.name in given):
            set_by[name][(after[name].codes == MISSING) & (given[name].codes != MISSING)] = len(self.stages) - 1
        columns = [c for c in schema.texts if c.name in given and c.clean and c.name != schema.key]
        words: list[str] = []
        entries = [np.empty((6, 0))]
        for number, column in enumerate(columns):
            rows, pair = np.flatnonzero(set_by[column.name] >= 0), []
            for version in (given[column.name], after[column.name]):
                used, place = np.unique(version.codes[rows], return_inverse=True)
                pair.append(np.where(used[place] == MISSING, np.nan, len(words) + place))
                words += [version.words[code] if code != MISSING else "" for code in used.tolist()]
            is_made = ~np.isnan(pair[1]) & schema.repairs(column)
            entries.append(np.array(np.broadcast_arrays(rows, number, *pair, set_by[column.name][rows], is_made)))
        row, line, old, new, cause, applied = np.concatenate(entries, axis=1)
        row, line, cause = (whole.astype(np.int64) for whole in (row, line, cause))
        names, causes = [own_names[c.name] for c in columns], [(step.name, step.reason) for step, _ in self.stages]
        fault = np.full(len(row), Fault.TEXT, dtype=np.uint8)
        flag = np.where(applied > 0, Flag.REPAIRED, np.where(np.isnan(old), Flag.MISSING, Flag.SUSPECT))
        return Changes(
            names=names,
            causes=causes,
            row=row,
            column=line,
            old=old,
            new=new,
            cause=cause,
            confidence=self.confidence[cause],
            applied=applied > 0,
            flag=flag.astype(np.uint8),
            fault=fault,
            unrepaired=0,
            words=words,
            text_columns=len(names),
        )


def with_allowed_words(tuned: TextRepairs | None, schema: Schema) -> TextRepairs | None:
    """The tuned steps, and after them the user's sets of allowed words."""
    if not (allowed := tuple((column.name, *column.allowed) for column in schema.texts if column.allowed)):
        return tuned
    stages, confidence = (tuned.stages, tuned.confidence) if tuned else ((), np.empty(0))
    return TextRepairs((*stages, (OutsideSet(allowed), None)), np.append(confidence, np.nan))


def read_texts(table: Table, schema: Schema) -> Texts:
    """The columns of text that the table has, by the schema's names."""
    names = schema.locate(table)
    return {
        column.name: Words.read(table.column(names[column.name])) for column in schema.texts if column.name in names
    }


def run_text_steps(stages: TextStages, given: Texts) -> tuple[Texts, dict[str, Ints]]:
    """The text after the steps, and for each cell that now holds another word the step that put it there; else -1."""
    texts, set_by = dict(given), {name: np.full(len(column.codes), -1) for name, column in given.items()}
    for place, (step, state) in enumerate(stages):
        for name, column in step.apply(texts, state).items():
            set_by[name][texts[name].differs(column)] = place
            texts[name] = column
    for name, column in texts.items():
        changed, is_repair = given[name].differs(column), np.zeros(len(column.codes), dtype=bool)
        is_repair[changed] = column.codes[changed] != MISSING
        set_by[name][~is_repair] = -1
    return texts, set_by
