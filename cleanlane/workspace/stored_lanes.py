"""Converts a lane to and from its stored form in `lanes.json`.

All kinds of pipeline are stored with the same fields. A field that a kind does not use is null.
"""

from typing import Any

from cleanlane.arrays import Floats
from cleanlane.errors import WorkspaceError, quoted
from cleanlane.pipeline.cascade_doubts import Doubts
from cleanlane.pipeline.lane import CASCADE, Lane
from cleanlane.pipeline.pipelines import CascadePipeline, LanePipeline, PlainPipeline, RefitPipeline
from cleanlane.pipeline.text_repairs import TextRepairs, TextStages
from cleanlane.pipeline.trace import Stages
from cleanlane.plugins import how_to_install, load_steps, package_of
from cleanlane.steps import STEPS
from cleanlane.workspace.plain import Arrays, from_plain, to_plain


def lane_to_plain(lane: Lane, arrays: Arrays) -> dict[str, Any]:
    """Return a lane as JSON data, and add its NumPy arrays to `arrays`.

    The cascade lane runs `fast` on every row, and then `thorough` on the doubtful rows. Its steps are left out, because
    they are taken from those two lanes again after loading.
    """
    pipeline = lane.pipeline
    main = pipeline.main
    text = None
    kept = None
    if lane.name == CASCADE:
        main = PlainPipeline(is_keyed=main.is_keyed)
    else:
        if lane.text:
            text = {
                "steps": _stages_to_plain(lane.text.stages, arrays),
                "confidence": to_plain(lane.text.confidence, arrays),
            }
        if isinstance(pipeline, RefitPipeline):
            kept = {
                "lane": lane_to_plain(pipeline.tuned, arrays),
                "lines": to_plain([pipeline.current_lines, pipeline.refit_weights], arrays),
            }
    return {
        "name": lane.name,
        "failure": lane.failure,
        "seconds_per_batch": lane.seconds_per_batch,
        "batch_rows": lane.batch_rows,
        "confidence": to_plain(main.confidence, arrays),
        "steps": _stages_to_plain(main.stages, arrays),
        "text": text,
        "kept": kept,
        "doubts": to_plain(pipeline.doubts, arrays) if isinstance(pipeline, CascadePipeline) else None,
        "is_keyed": main.is_keyed,
    }


def lane_from_plain(data: dict[str, Any], arrays: Arrays) -> Lane:
    """Rebuild a lane from the JSON data and the arrays that `lane_to_plain` made of it.

    The cascade lane, which combines `fast` and `thorough`, comes back with no steps. Pass all the lanes to the function
    `linked`, which gives it the steps of those two.
    """
    text = None
    if data["text"]:
        text = TextRepairs(
            stages=_stages_from_plain(data["text"]["steps"], arrays),
            confidence=from_plain(Floats, data["text"]["confidence"], arrays),
        )
    return Lane(
        name=data["name"],
        pipeline=_pipeline_from_plain(data, arrays),
        text=text,
        failure=data["failure"],
        seconds_per_batch=data["seconds_per_batch"],
        batch_rows=data["batch_rows"],
    )


def _pipeline_from_plain(data: dict[str, Any], arrays: Arrays) -> LanePipeline:
    """Rebuild a lane's pipeline from the lane's stored JSON data.

    If the field `doubts` is set, the result is a cascade, which runs `fast` and then `thorough` on the doubtful rows.
    If the field `kept` is set, the result runs the lane as first tuned, and then steps that were refitted for a changed
    schema. Otherwise it is a plain sequence of steps.
    """
    main = PlainPipeline(
        stages=_stages_from_plain(data["steps"], arrays),
        confidence=from_plain(Floats, data["confidence"], arrays),
        is_keyed=data["is_keyed"],
    )
    if data["doubts"]:
        return CascadePipeline(fast=main, thorough=main, doubts=from_plain(Doubts, data["doubts"], arrays))
    if data["kept"]:
        lines, weights = from_plain(list[Floats], data["kept"]["lines"], arrays)
        tuned = lane_from_plain(data["kept"]["lane"], arrays)
        return RefitPipeline(main=main, tuned=tuned, current_lines=lines, refit_weights=weights)
    return main


def _stages_to_plain(stages: Stages | TextStages, arrays: Arrays) -> list[dict[str, Any]]:
    return [
        {"step": step.name, "settings": to_plain(step, arrays), "state": to_plain(state, arrays)}
        | ({"package": package} if (package := package_of(type(step))) else {})
        for step, state in stages
    ]


def _stages_from_plain(stored: list[dict[str, Any]], arrays: Arrays) -> tuple[tuple[Any, Any], ...]:
    stages = []
    for stage in stored:
        if stage["step"] not in STEPS:
            load_steps()
        step_type = STEPS.get(stage["step"])
        if step_type is None:
            remedy = how_to_install(stage.get("package"))
            if "package" not in stage:
                remedy = f"Import the module that defines it first. Or: {remedy}"
            raise WorkspaceError(f"the workspace has the step {quoted(stage['step'])}, which is not here. {remedy}")
        step = from_plain(step_type, stage["settings"], arrays)
        stages.append((step, from_plain(step_type.state_type, stage["state"], arrays)))
    return tuple(stages)
