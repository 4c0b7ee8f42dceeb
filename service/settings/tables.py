"""Defines and validates the service's tables in `cleanlane.toml`: `[routing]`, `[service]` and `[kafka]`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cleanlane.io.limits import Limits
from cleanlane.validation import Section
from queueing_models.classes import Discipline
from routing.scenario import DISCARD, Dispatch
from service.settings.logs import LogFormat
from service.settings.secrets import SASL_PASSWORD, SSL_PASSWORD

_ROWS_PER_TIMEOUT = 50_000

Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
Url = Annotated[str, Field(pattern=r"^https?://[^@\s]+$")]


class _Limits(Section):
    """The optional limits that a routing plan must keep, on the error left unrepaired and on the response time.

    `max_failure` limits F, the share of the planted error that the lanes leave. The limits on the mean and on the 95th
    percentile of the response time are in seconds.
    """

    max_failure: float | None = Field(default=None, ge=0, le=1)
    max_mean_response_time: float | None = Field(default=None, gt=0)
    max_p95_response_time: float | None = Field(default=None, gt=0)


class StreamRouting(_Limits):
    """The settings under `[routing.streams.<name>]`: one stream's weight, burstiness and limits in the plan.

    `weight` says how much the stream's response time counts in the cost that the router minimizes. `arrival_scv` says
    how irregularly its batches arrive: 0 on a clock, 1 at random, and above 1 in bursts.
    """

    weight: float = Field(default=1, gt=0, le=1e9)
    arrival_scv: float = Field(default=1, ge=0, le=1e6)


class RoutingSettings(_Limits):
    """The settings under `[routing]`: the router's objective and limits, and how batches are dispatched to lanes."""

    beta: float | None = Field(default=None, ge=0, le=1e12)
    discard: bool = False
    discipline: Discipline = "fifo"
    priority: list[str] = Field(default_factory=list)
    dispatch: Dispatch = "random"
    downgrade: bool | None = None
    lanes: list[str] = Field(default_factory=list)
    p: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    streams: dict[str, StreamRouting] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.p and abs(sum(self.p.values()) - 1) > 1e-6:
            raise ValueError(f"the shares in p add up to {sum(self.p.values()):g}. Make them add up to 1.")
        if self.p.get(DISCARD) and not self.discard:
            raise ValueError("p discards batches, but discard is off. Set discard = true.")
        if self.dispatch == "queues" and self.p:
            raise ValueError('p fixes the shares, which dispatch = "queues" leaves to the queues. Remove one of them.')
        if self.dispatch == "queues" and self.downgrade is False and not self.lanes:
            raise ValueError('dispatch = "queues" chooses the lane by the wait. Remove downgrade, or pin the lanes.')
        if self.priority and self.discipline == "fifo":
            raise ValueError(
                'priority has no effect on a fifo queue. Set discipline = "preemptive" or "non_preemptive".'
            )
        return self


class ServiceSettings(Section):
    """The settings under `[service]`: workers, queue limits, retention, timeouts, learning and monitoring."""

    workers: int = Field(default=2, ge=0, le=1024)
    log_format: LogFormat = "text"
    max_queue_seconds: float = Field(default=5, gt=0)
    max_history_bytes: int = Field(default=2**19, ge=0)
    retention_seconds: float = Field(default=30 * 86400, gt=0)  # a slow sensor's fault takes days to prove
    dead_retention_seconds: float = Field(default=14 * 86400, gt=0)
    max_result_bytes: int = Field(default=2 * 2**30, gt=0)
    max_topic_result_bytes: int = Field(default=2**30, ge=0)
    job_timeout_seconds: float = Field(default=60, gt=0, le=1e6)
    max_attempts: int = Field(default=3, ge=1)
    learn: bool = False
    reach_back: bool = True
    second_passes: bool | None = None  # None turns second passes on for the streams that have a database
    max_second_pass_bytes: int = Field(default=256 * 2**20, gt=0)
    silent_intervals: float = Field(default=5, ge=0, le=1e9)
    sensor_retention_seconds: float = Field(default=30 * 86400, gt=0)
    max_trace_bytes: int = Field(default=128 * 2**20, ge=0)
    drain_seconds: float = Field(default=8, ge=0)
    allowed_hosts: list[str] = Field(default_factory=list)

    def timeout_for(self, rows: int) -> float:
        """Return the timeout, in seconds, for a job with this many rows.

        The timeout is `job_timeout_seconds` for up to 50,000 rows, and grows in proportion for a larger job.
        """
        return self.job_timeout_seconds * max(rows / _ROWS_PER_TIMEOUT, 1)


class StreamTopics(Section):
    """The settings under `[kafka.streams.<name>]`: topic names that replace one stream's default ones."""

    input: Topic | None = None
    output: Topic | None = None
    changes: Topic | None = None
    health: Topic | None = None


class KafkaSettings(Section):
    """The settings under `[kafka]`: topics, delivery, the batching of single readings, and access to the broker."""

    bootstrap: str | None = None
    ordered: bool = True
    delivery: Literal["at_least_once", "exactly_once"] = "at_least_once"
    republish: bool = False  # whether automatic corrections go to the output topic too
    start: Literal["beginning", "end"] = "beginning"
    schema_registry: Url | None = None
    prefix: Topic = "cleanlane"
    dead: Topic | None = None
    partitions: int = Field(default=12, ge=1)
    replication_factor: int | None = Field(default=None, ge=1)
    max_message_bytes: int = Field(default=8 * 2**20, ge=2**19, le=64 * 2**20)
    linger_seconds: float = Field(default=0.05, ge=0, le=60)
    streams: dict[str, StreamTopics] = Field(default_factory=dict)
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    sasl_username: str | None = None
    oauth_token_url: Url | None = None
    oauth_token_file: str | None = None
    oauth_scope: str | None = None
    oauth_extensions: dict[str, str] = Field(default_factory=dict)
    ssl_strict: bool = True
    ssl_cafile: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _holds_no_secret(cls, table: Any) -> Any:
        if isinstance(table, dict) and any("password" in key for key in table):
            raise ValueError(f"a password has no place here. Remove it, and set {SASL_PASSWORD} or {SSL_PASSWORD}.")
        return table

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.delivery == "exactly_once" and not self.ordered:
            raise ValueError("exactly_once commits offsets with their results, which needs order. Set ordered = true.")
        if self.delivery == "exactly_once" and self.republish:
            raise ValueError("republish sends a message again, which exactly_once forbids. Choose one of them.")
        return self


class Settings(Section):
    """All of the service's settings: the tables `[routing]`, `[service]`, `[kafka]` and `[limits]`."""

    routing: RoutingSettings = RoutingSettings()
    service: ServiceSettings = ServiceSettings()
    kafka: KafkaSettings = KafkaSettings()
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.kafka.delivery == "exactly_once" and self.service.second_passes:
            raise ValueError("a second pass publishes a message again, which exactly_once forbids. Choose one of them.")
        return self
