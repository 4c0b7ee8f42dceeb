"""The service's tables of `cleanlane.toml`, which `CLEANLANE_<TABLE>_<KEY>` variables override."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomlkit
from pydantic import Field, field_validator, model_validator

from cleanlane.errors import WorkspaceError, quoted, suggest
from cleanlane.lane.lane import CASCADE, loss_of_gain
from cleanlane.tables.limits import Limits
from cleanlane.validation import Section, validate
from cleanlane.workspace.folder import SETTINGS_FILE, Workspace, write_settings
from cleanlane.workspace.state import Stream
from routing.analysis import suggested_beta
from routing.estimates import LanePrior
from routing.planner import Policy
from routing.router import StreamProfile
from routing.scenario import DISCARD
from service.logs import LogFormat

HANDLING_SECONDS = 0.002  # a first guess at a job's fetch, decode, encode and commit; measured once jobs run
# Secrets are no settings: they are read from the environment where they are used, and kept in no record.
TOKEN, SASL_PASSWORD, SSL_PASSWORD = "CLEANLANE_TOKEN", "CLEANLANE_KAFKA_SASL_PASSWORD", "CLEANLANE_KAFKA_SSL_PASSWORD"
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]

_ROUTING_TEMPLATE = """
[routing]
# How many seconds of response time one unit of F, the share of planted error left, is worth. Higher means
# cleaner and slower. At this value the thorough lane is used until its workers are about 70% busy.
beta = {beta}
# discard = true                 # under overload, pass some batches on raw and marked
# max_failure = 0.3              # the most mean F to plan for
# max_mean_response_time = 0.5   # seconds
# lanes = ["thorough", "fast"]   # pin the workers to these lanes, in turn
# p = {{ thorough = 0.7, fast = 0.3 }}  # pin the shares too
"""


class StreamRouting(Section):
    """How one stream counts in the plan."""

    weight: float = Field(default=1, gt=0, le=1e9)
    arrival_scv: float = Field(default=1, ge=0, le=1e6)


class Routing(Section):
    """The objective."""

    beta: float | None = Field(default=None, ge=0, le=1e12)
    discard: bool = False
    discipline: Literal["fifo", "non_preemptive"] = "fifo"
    priority: list[str] = Field(default_factory=list)
    max_failure: float | None = Field(default=None, ge=0, le=1)
    max_mean_response_time: float | None = Field(default=None, gt=0)
    lanes: list[str] = Field(default_factory=list)
    p: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    streams: dict[str, StreamRouting] = Field(default_factory=dict)

    @field_validator("discipline", mode="before")
    @classmethod
    def _is_not_preemptive(cls, value: object) -> object:
        if value == "preemptive":
            raise ValueError(
                'a worker cannot interrupt a job; "preemptive" is for plan and simulate. Use "non_preemptive".'
            )
        return value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.p and abs(sum(self.p.values()) - 1) > 1e-6:
            raise ValueError(f"the shares in p add up to {sum(self.p.values()):g}. Make them add up to 1.")
        if self.p.get(DISCARD) and not self.discard:
            raise ValueError("p discards batches, but discard is off. Set discard = true.")
        if self.priority and self.discipline == "fifo":
            raise ValueError('priority has no effect on a fifo queue. Set discipline = "non_preemptive".')
        return self


class Service(Section):
    """The running service."""

    workers: int = Field(default=2, ge=0, le=1024)
    log_format: LogFormat = "text"
    max_queue_seconds: float = Field(default=5, gt=0)
    max_history_bytes: int = Field(default=2**19, ge=0)
    retention_seconds: float = Field(default=86400, gt=0)
    dead_retention_seconds: float = Field(default=14 * 86400, gt=0)
    max_result_bytes: int = Field(default=2 * 2**30, gt=0)
    job_timeout_seconds: float = Field(default=60, gt=0, le=1e6)
    max_attempts: int = Field(default=3, ge=1)
    second_passes: bool = False
    max_second_pass_bytes: int = Field(default=256 * 2**20, gt=0)
    drain_seconds: float = Field(default=8, ge=0)
    allowed_hosts: list[str] = Field(default_factory=list)


class StreamTopics(Section):
    """A stream's own topic names."""

    input: Topic | None = None
    output: Topic | None = None
    changes: Topic | None = None


class Kafka(Section):
    """Topics, how single readings are gathered into batches, and how to reach the broker."""

    prefix: Topic = "cleanlane"
    dead: Topic | None = None
    partitions: int = Field(default=12, ge=1)
    linger_seconds: float = Field(default=0.05, ge=0, le=60)
    streams: dict[str, StreamTopics] = Field(default_factory=dict)
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    ssl_cafile: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _holds_no_secret(cls, table: Any) -> Any:
        if isinstance(table, dict) and any("password" in key for key in table):
            raise ValueError(f"a password has no place here. Remove it, and set {SASL_PASSWORD} or {SSL_PASSWORD}.")
        return table


class Settings(Section):
    """All of the service's settings."""

    routing: Routing = Routing()
    service: Service = Service()
    kafka: Kafka = Kafka()
    limits: Limits = Limits()


def read_token() -> str | None:
    """The bearer token, if one is set."""
    token = os.environ.get(TOKEN, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise WorkspaceError(
            f"{TOKEN} cannot go in an HTTP header. Use ASCII letters, digits and signs, with no space."
        )
    return token or None


def read_settings(workspace: Workspace | None = None, environment: Mapping[str, str] = os.environ) -> Settings:
    """The settings as they are written. Commands that have no workspace get those of the environment."""
    return validate(Settings, *_tables(workspace, environment))


def _tables(workspace: Workspace | None, environment: Mapping[str, str]) -> tuple[dict[str, dict[str, Any]], str]:
    """The tables with the environment laid over them, and what to call that in a message."""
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
    """The settings of a workspace, checked against its streams. `lane` pins every worker."""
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
        _check_names(f"{place}: {key}", names, list(workspace.streams), "stream")
    return settings


def common_lanes(streams: Iterable[Stream]) -> list[str]:
    """The lanes that all streams have, fastest first. A worker runs one lane for every stream."""
    first, *others = streams
    return [lane for lane in first.lanes if all(lane in stream.lanes for stream in others)]


def policy_of(workspace: Workspace, settings: Settings) -> Policy:
    """What the router is to aim for."""
    routing = settings.routing
    beta = max(map(beta_for, workspace.streams.values())) if routing.beta is None else routing.beta
    limits = routing.max_failure, routing.max_mean_response_time
    pins = tuple(routing.lanes), routing.p
    return Policy(beta, routing.discard, routing.discipline, *limits, *pins, settings.service.max_queue_seconds)


def profiles_of(workspace: Workspace, settings: Settings) -> list[StreamProfile]:
    """What the router knows of each stream at the start, in priority order."""
    profiles = []
    for name in dict.fromkeys([*settings.routing.priority, *workspace.streams]):
        lanes, own = workspace.streams[name].lanes, settings.routing.streams.get(name, StreamRouting())
        priors = {lane.name: LanePrior(max(lane.seconds_per_batch, 1e-4), lane.failure) for lane in lanes.values()}
        # What the cascade saves depends on how dirty the batches are, so it saves nothing until probes have shown it.
        priors[CASCADE] = replace(priors["thorough"], between=("thorough", "fast", loss_of_gain(lanes[CASCADE])))
        profiles.append(
            StreamProfile(name, priors, lanes["fast"].batch_rows, HANDLING_SECONDS, own.weight, own.arrival_scv)
        )
    return profiles


def beta_for(stream: Stream) -> float:
    """The beta to start from: thorough is worth its wait, against every other lane, until it is 70% busy."""
    fast, thorough = stream.lanes["fast"], stream.lanes["thorough"]
    slow = thorough.seconds_per_batch + HANDLING_SECONDS
    against = {
        name: suggested_beta(lane.seconds_per_batch + HANDLING_SECONDS, slow, lane.failure - thorough.failure)
        for name, lane in stream.lanes.items()
        if lane is not thorough
    }
    # A lane between may be all but as good. Beating it must not make a batch wait over a second for its downgrade.
    patient = float(f"{1 / max(fast.failure - thorough.failure, 1e-3):.3g}")
    return max(against["fast"], min(max(against.values()), patient))


def add_routing_table(path: Path, stream: Stream) -> None:
    """Write a commented [routing] table with a beta for this stream, unless the user has one."""
    text = (path / SETTINGS_FILE).read_text(encoding="utf-8-sig")
    if "routing" not in tomlkit.parse(text):
        write_settings(path, text + _ROUTING_TEMPLATE.format(beta=beta_for(stream)))


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _check_names(place: str, names: Iterable[str], known: list[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise WorkspaceError(f"{place}: {quoted(name)} is no {what}. {suggest(name, known)}")
