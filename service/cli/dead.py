"""The arguments of `cleanlane dead`."""

import typer

from service.cli.options import (
    Bootstrap,
    Json,
    Url,
    Using,
)

dead = typer.Typer(help="See what could not be cleaned, and send it again.", no_args_is_help=True)


@dead.command("list")
def list_dead(url: Url = None, kafka: Bootstrap = None, using: Using = None, json: Json = False) -> None:
    """Show each dead letter, with its reason."""
    from service.commands.dead import find_letters, run_list

    run_list(find_letters(url, kafka, using), json)


@dead.command("replay")
def replay_dead(url: Url = None, kafka: Bootstrap = None, using: Using = None, json: Json = False) -> None:
    """Send each again, once, under its old identity. Exits with 1 if some cannot be."""
    from service.commands.dead import find_letters, run_replay

    raise typer.Exit(run_replay(find_letters(url, kafka, using), json))
