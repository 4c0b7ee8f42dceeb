"""The `cleanlane dead` commands, which list dead letters (input that could not be cleaned) and resend them."""

from datetime import datetime
from pathlib import Path

import typer

from cleanlane.errors import InputError
from cleanlane.workspace.folder import open_workspace
from service.cli import terminal
from service.cli.options import Bootstrap, Json, Url, Using
from service.jobs.outcomes import DeadLetter
from service.loadtest.client import Client
from service.settings.loading import read_settings
from service.sources.letters import DeadLetters, Replay

dead = typer.Typer(help="See what could not be cleaned, and send it again.", no_args_is_help=True)


@dead.command("list")
def list_letters(url: Url = None, kafka: Bootstrap = None, using: Using = None, json: Json = False) -> None:
    """List the dead letters, with the reason for each.

    A dead letter is input that could not be cleaned. Give --url to ask a running service, or --kafka to read a cluster.
    """
    letters = _find_letters(url, kafka, using).letters()
    if json:
        terminal.print_json({"dead_letters": letters})
    elif letters:
        _print(letters)
    else:
        terminal.notes.print("There are no dead letters.")


@dead.command("replay")
def replay_letters(url: Url = None, kafka: Bootstrap = None, using: Using = None, json: Json = False) -> None:
    """Send each dead letter to be cleaned again.

    Each letter is sent once, under its original identity. The command exits with 1 if some letters cannot be sent.
    """
    replay = _find_letters(url, kafka, using).replay()
    if json:
        terminal.print_json(replay)
    elif replay.left:
        terminal.results.print(f"Sent {replay.replayed:,} again. These could not be:")
        _print(replay.left)
    else:
        terminal.results.print(f"Sent {replay.replayed:,} again.")
    if replay.left:
        raise typer.Exit(1)


class _ServedLetters:
    """Lists and replays the dead letters of a running service, through the service's HTTP API."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def letters(self) -> list[DeadLetter]:
        return [DeadLetter(**letter) for letter in self._client.get("/v1/dead")]

    def replay(self) -> Replay:
        answer = self._client.request("POST", "/v1/dead/replay")
        return Replay(answer["replayed"], [DeadLetter(**letter) for letter in answer["left"]])


def _find_letters(url: str | None, kafka: str | None, workspace: Path | None) -> DeadLetters:
    """Return access to the dead letters of the service at `url`, or to those in the Kafka cluster `kafka`.

    Raises `InputError` unless exactly one of the two addresses is given.
    """
    if url is not None and kafka is None:
        return _ServedLetters(Client(url))
    if kafka is None or url is not None:
        raise InputError("say where the dead letters are: give either --url or --kafka.")
    # Imported here, so that only --kafka waits for the Kafka client to load.
    from service.broker.clients import Broker
    from service.broker.names import TopicNames
    from service.sources.topic_letters import TopicLetters

    settings = read_settings(open_workspace(workspace) if workspace else None).kafka
    return TopicLetters(Broker(kafka, settings), TopicNames(settings))


def _print(letters: list[DeadLetter]) -> None:
    rows = [
        (f"{datetime.fromtimestamp(letter.time):%Y-%m-%d %H:%M:%S}", letter.stream, letter.source, letter.reason)
        for letter in letters
    ]
    terminal.results.print(terminal.table(["time", "stream", "source", "reason"], rows))
