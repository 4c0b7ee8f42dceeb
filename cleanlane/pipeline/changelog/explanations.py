"""Describes in words the rule that produced an entry of the change log."""

import inspect
from dataclasses import fields
from typing import Any

from cleanlane.pipeline.evidence.user_labels import LABEL
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.trace import HEALTH
from cleanlane.pipeline.user_rules.checks import CHECK
from cleanlane.steps import Primitive

_OF_OTHERS = {
    HEALTH: "health: judged by what was learned of this sensor, and by all its earlier readings.",
    LABEL: "label: a verdict in labels.csv.",
    CHECK: "check: a rule in cleanlane.toml.",
    "read": "read: found as the cell was read, by the column's codes and range in cleanlane.toml.",
}


def rule_behind(step: str, reason: str, lane: Lane | None) -> str:
    """Return a description of the rule behind a log entry that has this `step` and `reason`.

    The text names the lane's step that doubted the cell and the step that set it, each with its settings and its
    criterion. An entry gets a fixed sentence if it comes from health, from a user's label or check, or from parsing the
    input. If no step of `lane` matches, the text only repeats the step and the reason.
    """
    if step in _OF_OTHERS:
        return _OF_OTHERS[step]
    problem = reason.partition(";")[0]
    lanes = [one for one in (lane, lane and lane.second_opinion, lane and lane.better) if one]
    steps = [own for one in lanes for own in one.steps]
    finder = next((own for own in steps if problem in (own.reason, *getattr(own, "reasons", ()))), None)
    setter = next((own for own in steps if own.name == step), None)
    described = dict.fromkeys(_described(own) for own in (finder, setter) if own)
    return " Then ".join(described) or f"{step}: {reason}."


def _described(step: Primitive[Any]) -> str:
    settings = ", ".join(f"{own.name} = {getattr(step, own.name)}" for own in fields(step) if "range" in own.metadata)
    criterion = " ".join((inspect.getdoc(step) or "").partition("\n\n")[0].split())
    return f"{step.name} ({settings}): {criterion}" if settings else f"{step.name}: {criterion}"
