"""Lanes that repair faults: planted ones, or the real ones where the user has the truth."""

from typing import Any

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.errors import InputError, quoted
from cleanlane.lane.lane import Lane
from cleanlane.lane.pipelines import PlainPipeline
from cleanlane.lane.text import read_texts
from cleanlane.steps import FaultByTrees, FillByTrees, FillPath, Step, TooFast
from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Table, as_arrow
from cleanlane.tuning.assessment import Assessment
from cleanlane.tuning.budget import Budget
from cleanlane.tuning.cascade import cascade_of
from cleanlane.tuning.findings import Findings
from cleanlane.tuning.report import PLANTED, Report
from cleanlane.tuning.sample import Sample
from cleanlane.tuning.words import TextTuning, tune_text

_TEXT_ROWS, _TEXT_SHARE = 50_000, 0.1
_CASCADE_CELLS = 100_000
_NOTHING_TO_CLEAN = "no column holds measurements that vary, or text. See what was found with: cleanlane inspect FILE"


def tune_its_text(table: Table, truth: Table | None, schema: Schema, budget: Budget) -> TextTuning | None:
    """The steps for the table's text, if it has any that needs them."""
    if not any(column.name != schema.key for column in schema.texts):
        return None
    rows = np.arange(len(table))[-_TEXT_ROWS:]
    given, true = (None if part is None else read_texts(part.take(rows), schema) for part in (table, truth))
    seconds = budget.options.budget * (_TEXT_SHARE if schema.measurements else 0.5)
    return tune_text(given or {}, true, schema, budget.options.seed, budget.terms(is_long=False), seconds)


def tune_for_faults(
    sample: Sample, text: TextTuning | None, schema: Schema, budget: Budget
) -> tuple[list[Lane], Report, Floats]:
    """Every lane has the same steps for text. F is that of the measurements, if there are any."""
    faults = "Faults were planted in" if sample.as_sent is None else "The truth was set against"
    method = (
        f"{faults} a third of the sample, and that was cleaned by steps fitted on the rest. "
        "Error left is 0% for a perfect repair, and 100% for none."
    )
    measure = PLANTED if sample.as_sent is None else "error left"
    if sample.as_sent is None:
        method += " It compares lanes on planted faults, and is no measurement of your data."
    repairs, sections = (text.repairs, [text.section]) if text else (None, [])
    if not schema.measurements or (sample.as_sent is not None and not sample.screened.any()):
        if text is None:
            raise InputError(
                _NOTHING_TO_CLEAN if sample.as_sent is None else "the truth is the same as the sample. Check both."
            )
        facts: dict[str, Any] = {"lanes": {name: {"harm": text.harm} for name in ("fast", "thorough")}}
        return (
            [
                Lane(name=name, pipeline=PlainPipeline(is_keyed=bool(schema.key)), text=repairs, failure=text.failure)
                for name in facts["lanes"]
            ],
            Report("", method, sections, facts, measure=measure),
            sample.sigma,
        )
    sample = budget.screen(sample)
    pipelines, exam = budget.search(sample)
    if np.isfinite(TooFast().fit(sample.series).own).any():
        pipelines = {name: (TooFast(), *steps[:-1], FillPath(), steps[-1]) for name, steps in pipelines.items()}
    states = budget.fit(sample, list(pipelines.values()))
    assessed = {pipeline: Assessment.of(pipeline, exam, schema) for pipeline in set(pipelines.values())}
    findings, lanes = (
        Findings(schema, pipelines, {name: assessed[pipeline] for name, pipeline in pipelines.items()}),
        [],
    )
    for name, found in findings.lanes.items():
        stages = tuple((step, states[type(step)]) for step in pipelines[name] if isinstance(step, Step))
        lanes.append(
            Lane(
                name=name,
                pipeline=PlainPipeline(stages, found.confidence, bool(schema.key)),
                text=repairs,
                failure=found.failure,
            )
        )
    # Without trees, thorough takes little longer than fast and the doubting together.
    if any(isinstance(step, FaultByTrees | FillByTrees) for step in pipelines["thorough"]):
        lanes.append(
            cascade_of(lanes[0], lanes[-1], sample, min(budget.cells // 2, _CASCADE_CELLS), budget.options.seed)
        )
    facts = {
        "lanes": {name: {"harm": found.harm, "by_fault": found.by_fault()} for name, found in findings.lanes.items()}
    }
    return (
        lanes,
        Report("", method, [*findings.sections(measure), *sections], facts, findings.pictures, measure),
        sample.sigma,
    )


def aligned(truth: Table, table: Table, schema: Schema) -> Table:
    """The truth under the sample's names. Columns go by name, or else by position if they are as many."""
    if len(truth) != len(table):
        raise InputError(
            f"the truth has {len(truth):,} rows and the sample {len(table):,}. Give the same rows, in the same order."
        )
    names = schema.locate(truth)
    if len(names) < len(schema.names) == len(truth.names):
        names = dict(zip(schema.names, truth.names, strict=True))
    if absent := [column.name for column in (*schema.measurements, *schema.texts) if column.name not in names]:
        raise InputError(
            f"the truth has no column {quoted(absent[0])}. Give it the sample's columns; an empty cell is not scored."
        )
    return ColumnTable({ours: as_arrow(truth.column(theirs)) for ours, theirs in names.items()})
