"""Tunes the lanes that repair faults, as opposed to lanes that serve a predictive model.

The lanes are scored on planted faults, or on the sample's real faults if the user has given the true values.
"""

from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.errors import InputError
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.pipelines import PlainPipeline
from cleanlane.schema.column import Kind
from cleanlane.schema.model import Schema
from cleanlane.steps import Disturbance, FillPath, Step, TooFast
from cleanlane.steps.disturbance import FEWEST_COLUMNS
from cleanlane.tuning.cascade import cascade_of
from cleanlane.tuning.driver import Driver, has_trees
from cleanlane.tuning.objectives.assessment import Assessment
from cleanlane.tuning.report.page import ERROR_LEFT, PLANTED_ERROR_LEFT, Report
from cleanlane.tuning.report.planted_faults import FaultReport
from cleanlane.tuning.sample.screened_sample import Sample
from cleanlane.tuning.text import TextTuning

_MOST_CASCADE_CELLS = 100_000


class FaultLanes(NamedTuple):
    """The fitted lanes that `tune_for_faults` returns, with their report.

    The lanes' seconds for a batch have not been measured yet, and no lane refers yet to the next slower one.
    `with_timed_lanes` does both.
    """

    lanes: list[Lane]
    report: Report
    sigma: Floats  # each measurement's standard deviation in the screened sample, which is the unit of the lanes' error


def tune_for_faults(sample: Sample, text: TextTuning | None, schema: Schema, driver: Driver) -> FaultLanes:
    """Blank the sample's own faults, then choose, fit and assess the lanes, and return them.

    Every lane gets the same steps for text, which are those in `text`. A lane's F (the share of the error that it
    leaves) is measured on the measurement columns if there are any, and otherwise on the text.
    """
    measurements_are_true = sample.has_truth and not sample.faulty_share.any()
    if not schema.measurements or measurements_are_true:
        return _lanes_without_measurements(sample, text, schema)

    sample = driver.screen(sample)
    chosen = driver.search(sample)
    pipelines = chosen.by_lane
    has_time = sample.series.timeline.interval is not None
    if has_time and len(schema.measurements) >= FEWEST_COLUMNS:
        pipelines = {name: (Disturbance(), *steps) for name, steps in pipelines.items()}
    has_trajectories = np.isfinite(TooFast().fit(sample.series).own).any()
    if has_trajectories:
        pipelines = {name: (TooFast(), *steps[:-1], FillPath(), steps[-1]) for name, steps in pipelines.items()}
    states = driver.fit(sample, pipelines.values(), chosen.trial_fit_seconds)

    of_pipeline = {pipeline: Assessment.of(pipeline, chosen.test_set, schema) for pipeline in set(pipelines.values())}
    assessments = {name: of_pipeline[pipeline] for name, pipeline in pipelines.items()}
    lanes = {}
    for name, assessment in assessments.items():
        stages = tuple((step, states[type(step)]) for step in pipelines[name] if isinstance(step, Step))
        lanes[name] = Lane(
            name=name,
            pipeline=PlainPipeline(stages=stages, confidence=assessment.confidence, is_keyed=bool(schema.key)),
            text=text.repairs if text else None,
            failure=assessment.failure,
        )
    # Without trees, thorough takes little longer than fast and the doubting together.
    if any(map(has_trees, pipelines["thorough"])):
        cells = min(driver.cells // 2, _MOST_CASCADE_CELLS)
        cascade = cascade_of(lanes["fast"], lanes["thorough"], sample, cells, driver.options.seed)
        lanes[cascade.name] = cascade

    details = FaultReport(schema=schema, test_set=chosen.test_set, pipelines=pipelines, assessments=assessments)
    sections = [*chosen.own_steps, *details.sections(_measure(sample))]
    if text:
        sections.append(text.section)
    facts = {name: {"harm": found.harm, "by_fault": found.by_fault()} for name, found in assessments.items()}
    report = Report(
        method=_method(sample),
        sections=sections,
        facts={"lanes": facts},
        pictures=details.pictures,
        measure=_measure(sample),
    )
    return FaultLanes(lanes=list(lanes.values()), report=report, sigma=sample.sigma)


def _lanes_without_measurements(sample: Sample, text: TextTuning | None, schema: Schema) -> FaultLanes:
    if text is None and sample.has_truth:
        raise InputError("the truth is the same as the sample. Check both.")
    if text is None and set(schema.held_kinds) <= {Kind.CONSTANT, Kind.NUMBER}:
        raise InputError(
            "no column holds measurements that vary, or text. See what was found with: cleanlane inspect FILE"
        )
    no_steps = PlainPipeline(is_keyed=bool(schema.key))
    if text is None:
        lanes = [Lane(name=name, pipeline=no_steps, failure=0.0) for name in ("fast", "thorough")]
        method = "Counters, angles and states are cleaned by fixed rules. No faults were planted, so F says nothing."
        return FaultLanes(lanes=lanes, report=Report(method=method, sections=[]), sigma=sample.sigma)
    lanes = [
        Lane(name=name, pipeline=no_steps, text=text.repairs, failure=text.failure) for name in ("fast", "thorough")
    ]
    facts = {"lanes": {lane.name: {"harm": text.harm} for lane in lanes}}
    report = Report(method=_method(sample), sections=[text.section], facts=facts, measure=_measure(sample))
    return FaultLanes(lanes=lanes, report=report, sigma=sample.sigma)


def _measure(sample: Sample) -> str:
    return ERROR_LEFT if sample.has_truth else PLANTED_ERROR_LEFT


def _method(sample: Sample) -> str:
    """Return the report's paragraph that explains how its figures were measured."""
    common = (
        "a third of the sample, and that was cleaned by steps fitted on the rest. "
        "Error left is 0% for a perfect repair, and 100% for none."
    )
    if sample.has_truth:
        return f"The truth was set against {common}"
    return f"Faults were planted in {common} It compares lanes on planted faults, and is no measurement of your data."
