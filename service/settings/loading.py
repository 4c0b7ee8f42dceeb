"""Reads the service's settings from a workspace, with overrides from `CLEANLANE_<TABLE>_<KEY>` variables."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from cleanlane.errors import WorkspaceError, quoted, suggest
from cleanlane.validation import validate
from cleanlane.workspace.folder import SETTINGS_FILE, Workspace
from cleanlane.workspace.state import TunedStream
from routing.scenario import DISCARD
from service.settings.secrets import SASL_PASSWORD, SSL_PASSWORD
from service.settings.tables import Settings


def read_settings(workspace: Workspace | None = None, environment: Mapping[str, str] = os.environ) -> Settings:
    """Return a workspace's settings, with the overrides from environment variables applied.

    Without a workspace, the settings come from the defaults and the environment alone. Unlike `load_settings`, this
    function does not check lane and stream names against the workspace.
    """
    return validate(Settings, *_tables(workspace, environment))


def _tables(workspace: Workspace | None, environment: Mapping[str, str]) -> tuple[dict[str, dict[str, Any]], str]:
    """Return the raw settings tables with the environment's overrides applied, and a description of their sources.

    The description names the file and the variables that were used, for error messages.
    """
    tables = {name: dict(getattr(workspace.settings, name)) if workspace else {} for name in Settings.model_fields}
    places = [str(workspace.path / SETTINGS_FILE)] if workspace else []
    for variable, text in environment.items():
        table, _, key = variable.removeprefix("CLEANLANE_").lower().partition("_")
        if variable.startswith("CLEANLANE_") and table in tables and variable not in (SASL_PASSWORD, SSL_PASSWORD):
            tables[table][key] = text if key == "sasl_username" else _parse_value(text)
            places.append(variable)
    return tables, " with ".join(places)


def load_settings(
    workspace: Workspace, lane: str | None = None, environment: Mapping[str, str] = os.environ
) -> Settings:
    """Return a workspace's settings with environment overrides, after checking the lanes and streams that they name.

    `lane` pins every worker to that lane. Raises `WorkspaceError` for a lane or a stream that does not exist.
    """
    tables, place = _tables(workspace, environment)
    lanes = common_lanes(workspace.streams.values())
    if lane:
        _check_names("--lane", [lane], lanes, "lane of every stream")
        tables["routing"] |= {"lanes": [lane], "p": {}}
    settings = validate(Settings, tables, place)
    routing = settings.routing
    _check_names(f"{place}: routing.lanes", routing.lanes, lanes, "lane of every stream")
    _check_names(f"{place}: routing.p", routing.p, [*(routing.lanes or lanes), DISCARD], "lane in use")
    named = {
        "routing.priority": routing.priority,
        "routing.streams": routing.streams,
        "kafka.streams": settings.kafka.streams,
    }
    for key, names in named.items():
        _check_names(f"{place}: {key}", names, workspace.inputs, "stream")
    return settings


def common_lanes(streams: Iterable[TunedStream]) -> list[str]:
    """Return the names of the lanes that all of these streams have, fastest first.

    Only those lanes can be given to a worker, because a worker runs one lane for every stream.
    """
    first, *others = streams
    return [lane for lane in first.lanes if all(lane in stream.lanes for stream in others)]


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _check_names(place: str, names: Iterable[str], known: list[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise WorkspaceError(f"{place}: {quoted(name)} is no {what}. {suggest(name, known)}")
