"""`cleanlane schema`."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from cleanlane.errors import InputError, located
from cleanlane.evolution import decisions
from cleanlane.evolution.adaptation import calls_for_refit, effects
from cleanlane.evolution.tracker import Tracker
from cleanlane.tables.formats import name_of, read_file
from cleanlane.tables.parts import read_parts
from cleanlane.workspace.folder import open_workspace
from cleanlane.workspace.versions import Operation, Version, Versions
from service.commands import terminal
from service.settings.loading import read_settings


@dataclass(frozen=True)
class Place:
    """A stream of a workspace."""

    workspace: Path
    stream: str | None

    def __str__(self) -> str:
        return shlex.join(["--using", str(self.workspace), *(["--stream", self.stream] if self.stream else [])])

    def tracker(self, *, stores: bool = True) -> Tracker:
        """Its versions."""
        return Tracker(open_workspace(self.workspace).stream(self.stream), stores=stores)


def run_history(place: Place, as_json: bool) -> None:
    """Print every version that is kept."""
    tracker = place.tracker()
    versions = [_described(version, tracker) for version in tracker.ledger.history.versions]
    if as_json:
        terminal.print_json({"stream": tracker.ledger.stream.name, "versions": versions})
        return
    for version in versions:
        _print(version)
    _ask(tracker, place)


def run_preview(place: Place, file: Path, as_json: bool) -> None:
    """Print the version that the file's first part would get."""
    tracker = place.tracker(stores=False)
    known = tracker.ledger.history.count
    with located(name_of(file)):
        if (table := next(read_parts(file, tracker.names, read_settings().limits), None)) is None:
            raise InputError("it has no rows. Give a file with a header and at least one row.")
        version = tracker.adapt(table)[0].version
    described = _described(version, tracker) | {"is_new": version.number > known}
    if as_json:
        terminal.print_json(described)
    else:
        terminal.results.print(
            "This file would make a new version." if described["is_new"] else "This file's schema is known."
        )
        _print(described)


def run_confirm(place: Place, column: str | None, old: str | None) -> None:
    """Confirm one rename, or all that are in doubt."""
    if old and not column:
        raise InputError("--as says what one column was. Name that column too, as it is now sent.")
    _decide(place, lambda history: decisions.confirm(history, column, old))


def run_reject(place: Place, column: str | None) -> None:
    """Reject one rename, or all that are in doubt."""
    _decide(place, lambda history: decisions.reject(history, column))


def run_rollback(place: Place, number: int | None, undo: bool) -> None:
    """Roll a version back, or undo that."""
    _decide(place, lambda history: (decisions.restore if undo else decisions.roll_back)(history, number))


def run_refit(place: Place, file: Path, seconds: float) -> None:
    """Refit for the file's version, on the file."""
    from cleanlane.tuning.refit import refit_version

    tracker, table = place.tracker(), read_file(file, read_settings().limits)
    with located(name_of(file)):
        version = tracker.adapt(table)[0].version
        if version.is_rolled_back:
            raise InputError(
                f"its version is rolled back. First: cleanlane schema rollback {version.number} --undo {place}"
            )
        if not calls_for_refit(version, tracker.ledger.stream):
            raise InputError("the tuned lanes have all that they need for it. To learn from it anyway, tune again.")
    with terminal.notes.status(f"Refitting for version {version.number}"):
        refit_version(tracker.ledger, version, table, seconds)
    tracker.refresh()
    _print(_described(tracker.ledger.history.get(version.number) or version, tracker))


def tell_of(version: Version, tracker: Tracker, place: Place, file: Path) -> None:
    """Say what a file's schema meant for its cleaning."""
    if version.number == 1:
        return
    lines = [f"Schema version {version.number}: {'; '.join(map(str, version.changes)) or tracker.status(version)}."]
    cleaned = tracker.lanes_of(version).schema.names
    if passed := [sent for sent, ours in version.columns.items() if ours not in cleaned]:
        lines.append(f"Passed through uncleaned: {', '.join(passed)}.")
    if tracker.rows_to_refit_on(version) and not version.refitted_on:
        lines.append(f"To adapt the lanes to it: cleanlane schema refit {shlex.quote(str(file))} {place}")
    for line in filter(None, (*lines, tracker.ledger.trouble)):
        terminal.notes.print(terminal.printable(line))
    if version.questions:
        _ask(tracker, place)


def _decide(place: Place, decision: Callable[[Versions], Versions]) -> None:
    before = (tracker := place.tracker()).ledger.history
    tracker.ledger.change(decision)
    tracker.ledger.must_be_stored()
    for version in tracker.ledger.history.versions:
        if version != before.get(version.number):
            _print(_described(version, tracker))


def _ask(tracker: Tracker, place: Place) -> None:
    for change in decisions.questions(tracker.ledger.history):
        arguments = f"{shlex.quote(change.column)} {place}"
        question = f'Is "{change.column}" the old "{change.old}", in the same unit? It passes through until you say:'
        for line in (question, f"  cleanlane schema confirm {arguments}", f"  cleanlane schema reject {arguments}"):
            terminal.notes.print(terminal.printable(line))


def _described(version: Version, tracker: Tracker) -> dict[str, Any]:
    lanes = tracker.lanes_of(tracker.ledger.history.get(version.parent) or replace(version, lanes=""))
    changes = [
        {
            "operation": change.operation,
            "column": change.column,
            "old": change.old,
            "doubtful": change.is_doubtful,
            "new_unit": change.has_new_unit,
            "text": str(change),
            "steps": [
                {"leaf": int(leaf), "robust": leaf.is_robust, "effect": leaf.effect, "steps": steps}
                for leaf, steps in effects(change, lanes).items()
            ],
        }
        for change in sorted(version.changes, key=lambda change: list(Operation).index(change.operation), reverse=True)
    ]
    whence = {"version": version.number, "parent": version.parent or None, "time": version.time or None}
    return whence | {"status": tracker.status(version), "columns": version.columns, "changes": changes}


def _print(version: dict[str, Any]) -> None:
    whence = (
        version["time"] and f", from version {version['parent']} at {datetime.fromtimestamp(version['time']):%F %T}"
    )
    terminal.results.print(terminal.printable(f"Version {version['version']}{whence or ''}: {version['status']}"))
    if not version["changes"]:
        terminal.results.print(terminal.printable("  " + ", ".join(version["columns"])))
    for change in version["changes"]:
        terminal.results.print(terminal.printable(f"  {change['text']}"))
        for effect in change["steps"]:
            terminal.results.print(f"    {', '.join(effect['steps'])}: {effect['effect']} (leaf {effect['leaf']})")
