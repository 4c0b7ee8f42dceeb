"""`cleanlane dead`."""

from datetime import datetime
from pathlib import Path

from cleanlane.errors import InputError
from cleanlane.workspace.folder import open_workspace
from service.commands import terminal
from service.jobs.outcomes import DeadLetter
from service.loadtest.client import Client
from service.settings.loading import read_settings
from service.sources.letters import DeadLetters, Replay


class _ServedLetters:
    def __init__(self, client: Client) -> None:
        self._client = client

    def letters(self) -> list[DeadLetter]:
        return [DeadLetter(**letter) for letter in self._client.get("/v1/dead")]

    def replay(self) -> Replay:
        answer = self._client.request("POST", "/v1/dead/replay")
        return Replay(answer["replayed"], [DeadLetter(**letter) for letter in answer["left"]])


def find_letters(url: str | None, kafka: str | None, workspace: Path | None) -> DeadLetters:
    """The dead letters of a running service, or those in a cluster."""
    if url is not None and kafka is None:
        return _ServedLetters(Client(url))
    if kafka is None or url is not None:
        raise InputError("say where the dead letters are: give either --url or --kafka.")
    from service.broker.clients import Broker
    from service.broker.cluster import TopicNames
    from service.sources.topic_letters import TopicLetters

    settings = read_settings(open_workspace(workspace) if workspace else None).kafka
    return TopicLetters(Broker(kafka, settings), TopicNames(settings))


def run_list(dead: DeadLetters, as_json: bool) -> None:
    """Print each with its reason."""
    letters = dead.letters()
    if as_json:
        terminal.print_json({"dead_letters": letters})
    elif letters:
        _print(letters)
    else:
        terminal.notes.print("There are no dead letters.")


def run_replay(dead: DeadLetters, as_json: bool) -> int:
    """Send them again. Returns the exit status: 1 if some could not be."""
    replay = dead.replay()
    if as_json:
        terminal.print_json(replay)
    else:
        terminal.results.print(f"Sent {replay.replayed:,} again." + " These could not be:" * bool(replay.left))
        if replay.left:
            _print(replay.left)
    return int(bool(replay.left))


def _print(letters: list[DeadLetter]) -> None:
    rows = ((f"{datetime.fromtimestamp(d.time):%Y-%m-%d %H:%M:%S}", d.stream, d.source, d.reason) for d in letters)
    terminal.results.print(terminal.table(["time", "stream", "source", "reason"], rows))
