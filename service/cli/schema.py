"""The `cleanlane schema` commands, which show and settle changes to a stream's columns."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from cleanlane.errors import InputError, located
from cleanlane.evolution import decisions
from cleanlane.evolution.adaptation import calls_for_refit, effects
from cleanlane.evolution.tracker import Tracker
from cleanlane.io.formats import NO_ROWS, name_of, read_file
from cleanlane.io.parts import read_parts
from cleanlane.workspace.folder import open_workspace
from cleanlane.workspace.versions import Operation, Version, Versions
from service.cli import terminal
from service.cli.options import AnyStream, File, Json, Workspace
from service.settings.loading import read_settings

schema = typer.Typer(help="See and settle changes to a stream's columns.", no_args_is_help=True)
NewName = Annotated[
    str | None, Argument(metavar="[COLUMN]", help="As it is now sent.  [default: every doubtful rename]")
]


@dataclass(frozen=True)
class StreamChoice:
    """The workspace and the stream that a user has chosen with `--using` and `--stream`."""

    workspace: Path
    stream: str | None

    def as_options(self) -> str:
        """Return this choice as shell-quoted `--using` and `--stream` options, for a command suggested to the user."""
        options = ["--using", str(self.workspace)]
        if self.stream:
            options += ["--stream", self.stream]
        return shlex.join(options)

    def tracker(self, *, stores: bool = True) -> Tracker:
        """Return a tracker of the chosen stream's schema versions, which saves new versions only if `stores` is set.

        A schema version is one set of column names that the stream has been sent with.
        """
        return Tracker(open_workspace(self.workspace).stream(self.stream), stores=stores)


@schema.command()
def history(using: Workspace, stream: AnyStream = None, json: Json = False) -> None:
    """List a stream's schema versions.

    Each version is shown with its changed columns, and with the effect of each change on the steps of the lanes.
    """
    choice = StreamChoice(using, stream)
    tracker = choice.tracker()
    versions = [_describe(version, tracker) for version in tracker.store.history.versions]
    if json:
        terminal.print_json({"stream": tracker.store.stream.name, "versions": versions})
        return
    for version in versions:
        _print(version)
    _ask_about_renames(tracker, choice)


@schema.command()
def preview(file: File, using: Workspace, stream: AnyStream = None, json: Json = False) -> None:
    """Show the schema changes that a file would bring.

    The file's columns are compared with the stream's known schema versions. Nothing is stored.
    """
    tracker = StreamChoice(using, stream).tracker(stores=False)
    known_versions = tracker.store.history.count
    with located(name_of(file)):
        first_part = next(read_parts(file, tracker.names, read_settings().limits), None)
        if first_part is None:
            raise InputError(NO_ROWS)
        adaptation, _ = tracker.adapt(first_part)
    is_new = adaptation.version.number > known_versions
    description = _describe(adaptation.version, tracker)
    if json:
        terminal.print_json(description | {"is_new": is_new})
        return
    terminal.results.print("This file would make a new version." if is_new else "This file's schema is known.")
    _print(description)


@schema.command()
def confirm(
    using: Workspace,
    column: NewName = None,
    old: Annotated[
        str | None, Option("--as", metavar="OLD", help="The column that it was, if not the one guessed.")
    ] = None,
    stream: AnyStream = None,
) -> None:
    """Confirm that a new column is an old one, renamed.

    The column is then cleaned as the old column was, so its values must be in the same unit.
    """
    if old and not column:
        raise InputError("--as says what one column was. Name that column too, as it is now sent.")
    _decide(StreamChoice(using, stream), lambda versions: decisions.confirm(versions, column, old))


@schema.command()
def reject(using: Workspace, column: NewName = None, stream: AnyStream = None) -> None:
    """Treat a column that looks renamed as a new column."""
    _decide(StreamChoice(using, stream), lambda versions: decisions.reject(versions, column))


@schema.command()
def rollback(
    using: Workspace,
    version: Annotated[int | None, Argument(metavar="[VERSION]", min=1, help="[default: the newest]")] = None,
    undo: Annotated[bool, Option("--undo", help="Bring a version that was rolled back into force again.")] = False,
    stream: AnyStream = None,
) -> None:
    """Undo the lanes' adaptation to a schema version.

    The columns that changed in that version then pass through uncleaned, and the tuned lanes clean the other columns.
    """
    decision = decisions.restore if undo else decisions.roll_back
    _decide(StreamChoice(using, stream), lambda versions: decision(versions, version))


@schema.command()
def refit(
    file: File,
    using: Workspace,
    stream: AnyStream = None,
    budget: Annotated[float, Option(metavar="SECONDS", min=0.001, help="The most time to search for.")] = 30,
) -> None:
    """Adapt the lanes to a file's added and deleted columns.

    A running service does such a refit by itself.
    """
    from cleanlane.tuning.refit import refit_version  # the tuner is slow to load, and only this subcommand needs it

    choice = StreamChoice(using, stream)
    tracker = choice.tracker()
    table = read_file(file, read_settings().limits)
    with located(name_of(file)):
        adaptation, _ = tracker.adapt(table)
        version = adaptation.version
        if version.is_rolled_back:
            remedy = f"cleanlane schema rollback {version.number} --undo {choice.as_options()}"
            raise InputError(f"its version is rolled back. First: {remedy}")
        if not calls_for_refit(version, tracker.store.stream):
            raise InputError("the tuned lanes have all that they need for it. To learn from it anyway, tune again.")
    with terminal.notes.status(f"Refitting for version {version.number}"):
        refit_version(tracker.store, version, table, budget)
    tracker.refresh()
    _print(_describe(tracker.store.history.get(version.number) or version, tracker))


def tell_of_version(version: Version, tracker: Tracker, choice: StreamChoice, file: Path) -> None:
    """Tell the user how a file's schema version affected its cleaning, and which commands to run about that.

    Nothing is printed for version 1, which is the schema that the stream was tuned on.
    """
    if version.number == 1:
        return
    changes = "; ".join(map(str, version.changes))
    lines = [f"Schema version {version.number}: {changes or tracker.status(version)}."]
    cleaned = tracker.lanes_of(version).schema.names
    passed = [sent_name for sent_name, tuned_name in version.columns.items() if tuned_name not in cleaned]
    if passed:
        lines.append(f"Passed through uncleaned: {', '.join(passed)}.")
    if tracker.rows_to_refit_on(version) and not version.refitted_on:
        lines.append(f"To adapt the lanes to it: cleanlane schema refit {shlex.quote(str(file))} {choice.as_options()}")
    if tracker.store.trouble:
        lines.append(tracker.store.trouble)
    for line in lines:
        terminal.notes.print(terminal.printable(line))
    if version.questions:
        _ask_about_renames(tracker, choice)


def _decide(choice: StreamChoice, decision: Callable[[Versions], Versions]) -> None:
    """Apply a user's decision to a stream's schema versions, save them, and print each version that changed."""
    tracker = choice.tracker()
    before = tracker.store.history
    tracker.store.change(decision)
    tracker.store.must_be_stored()
    for version in tracker.store.history.versions:
        if version != before.get(version.number):
            _print(_describe(version, tracker))


def _ask_about_renames(tracker: Tracker, choice: StreamChoice) -> None:
    for change in decisions.questions(tracker.store.history):
        arguments = f"{shlex.quote(change.column)} {choice.as_options()}"
        question = f'Is "{change.column}" the old "{change.old}", in the same unit? It passes through until you say:'
        for line in (question, f"  cleanlane schema confirm {arguments}", f"  cleanlane schema reject {arguments}"):
            terminal.notes.print(terminal.printable(line))


def _describe(version: Version, tracker: Tracker) -> dict[str, Any]:
    """Return a description of a schema version and its changes, in the form that `--json` prints.

    The effect of each change is worked out for the lanes that were in use before this version.
    """
    parent = tracker.store.history.get(version.parent)
    lanes_before = tracker.lanes_of(parent or replace(version, lanes=""))
    in_order = sorted(version.changes, key=lambda change: list(Operation).index(change.operation), reverse=True)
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
                for leaf, steps in effects(change, lanes_before).items()
            ],
        }
        for change in in_order
    ]
    return {
        "version": version.number,
        "parent": version.parent or None,
        "time": version.time or None,
        "status": tracker.status(version),
        "columns": version.columns,
        "changes": changes,
    }


def _print(version: dict[str, Any]) -> None:
    """Print a schema version as text, given the description that `_describe` returned for it."""
    heading = f"Version {version['version']}"
    if version["time"]:
        heading += f", from version {version['parent']} at {datetime.fromtimestamp(version['time']):%F %T}"
    terminal.results.print(terminal.printable(f"{heading}: {version['status']}"))
    if not version["changes"]:
        terminal.results.print(terminal.printable("  " + ", ".join(version["columns"])))
    for change in version["changes"]:
        terminal.results.print(terminal.printable(f"  {change['text']}"))
        for effect in change["steps"]:
            terminal.results.print(f"    {', '.join(effect['steps'])}: {effect['effect']} (leaf {effect['leaf']})")
