"""The arguments of `cleanlane schema`."""

from typing import Annotated

import typer
from typer import Argument, Option

from service.cli.options import (
    AnyStream,
    File,
    Json,
    Workspace,
)

schema = typer.Typer(help="See and settle changes to a stream's columns.", no_args_is_help=True)
NewName = Annotated[
    str | None, Argument(metavar="[COLUMN]", help="As it is now sent.  [default: every doubtful rename]")
]


@schema.command("history")
def schema_history(using: Workspace, stream: AnyStream = None, json: Json = False) -> None:
    """Show each version, and what it did to each step."""
    from service.commands.schema import Place, run_history

    run_history(Place(using, stream), json)


@schema.command("preview")
def schema_preview(file: File, using: Workspace, stream: AnyStream = None, json: Json = False) -> None:
    """Show the changes that a file would bring. Nothing is stored."""
    from service.commands.schema import Place, run_preview

    run_preview(Place(using, stream), file, json)


@schema.command("confirm")
def schema_confirm(
    using: Workspace,
    column: NewName = None,
    old: Annotated[
        str | None, Option("--as", metavar="OLD", help="The column that it was, if not the one guessed.")
    ] = None,
    stream: AnyStream = None,
) -> None:
    """Take a column for a renamed one. It must be in the same unit."""
    from service.commands.schema import Place, run_confirm

    run_confirm(Place(using, stream), column, old)


@schema.command("reject")
def schema_reject(using: Workspace, column: NewName = None, stream: AnyStream = None) -> None:
    """Take a renamed column for a new one."""
    from service.commands.schema import Place, run_reject

    run_reject(Place(using, stream), column)


@schema.command("rollback")
def schema_rollback(
    using: Workspace,
    version: Annotated[int | None, Argument(metavar="[VERSION]", min=1, help="[default: the newest]")] = None,
    undo: Annotated[bool, Option("--undo", help="Bring a version that was rolled back into force again.")] = False,
    stream: AnyStream = None,
) -> None:
    """Undo what was adapted for a version. Its changed columns pass through, and the tuned lanes clean the rest."""
    from service.commands.schema import Place, run_rollback

    run_rollback(Place(using, stream), version, undo)


@schema.command("refit")
def schema_refit(
    file: File,
    using: Workspace,
    stream: AnyStream = None,
    budget: Annotated[float, Option(metavar="SECONDS", min=0.001, help="The most time to search for.")] = 30,
) -> None:
    """Adapt the lanes to a file's added and deleted columns. A service does this by itself."""
    from service.commands.schema import Place, run_refit

    run_refit(Place(using, stream), file, budget)
