"""Lists what a deployment needs of a Kafka cluster: its topics, its groups, and the rights to use them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from cleanlane.errors import WorkspaceError
from service.broker.names import TopicNames
from service.settings.tables import Settings

FOR_EVER = -1  # the value of retention.ms that keeps messages without a time limit
_BRIEFLY_MS = 600_000
_SMALL_SEGMENTS = {"segment.bytes": 65 * 2**20, "segment.ms": _BRIEFLY_MS}  # room is given back a segment at a time
# Keep each key's latest message for good, and every message for at least a week.
_LATEST_STATES = {"cleanup.policy": "compact", "min.compaction.lag.ms": 7 * 86_400_000}
_READ = ("READ",)
_WRITE = ("WRITE",)
_READ_AND_WRITE = ("READ", "WRITE")


@dataclass(frozen=True)
class TopicNeed:
    """A description of one Kafka topic that cleanlane needs: how to create it, and which rights it takes.

    `holds` says in words what the topic is for.
    """

    name: str
    holds: str
    partitions: int
    operations: tuple[str, ...]  # the ACL operations that cleanlane must be allowed on the topic
    optional_operations: Mapping[str, str] = field(default_factory=dict)  # each operation with its purpose
    configs: Mapping[str, object] = field(default_factory=dict)
    is_internal: bool = False

    @property
    def optional_configs(self) -> Mapping[str, object]:
        """The topic's Kafka settings that only save disk space, and that some managed clusters refuse.

        Only internal topics, which no program but cleanlane reads, have any.
        """
        return _SMALL_SEGMENTS if self.is_internal else {}


def is_essential(name: str, value: object) -> bool:
    """Return whether a Kafka topic setting is essential, so that a topic must not be created without it.

    Without an essential setting, the topic would lose messages that cleanlane relies on.
    """
    return name == "cleanup.policy" or (name, value) == ("retention.ms", FOR_EVER)


def topics_needed(settings: Settings, streams: Collection[str]) -> list[TopicNeed]:
    """Return the Kafka topics that a single `serve` with its own workers needs for these streams.

    The topics that users read and write come before the internal ones. Raises `WorkspaceError` if an input topic has a
    second use.
    """
    names = TopicNames(settings.kafka)
    needs = [*_users_topics(names, settings, streams), *_internal_topics(names, settings)]
    all_names = [need.name for need in needs]
    for topic in map(names.input, streams):
        if all_names.count(topic) > 1:
            raise WorkspaceError(f"the topic {topic} is an input and has another use too. Give each its own name.")
    return needs


def groups_needed(settings: Settings, streams: Collection[str]) -> list[str]:
    """Return the names of the Kafka consumer groups on which cleanlane needs the READ permission."""
    names = TopicNames(settings.kafka)
    return [*map(names.intake_group, streams), names.replay_group]


def _users_topics(names: TopicNames, settings: Settings, streams: Collection[str]) -> list[TopicNeed]:
    partitions = settings.kafka.partitions
    # A result has its input's timestamp, however old, and Kafka counts retention from there.
    for_ever = {"retention.ms": FOR_EVER}
    keeping = dict.fromkeys(("DESCRIBE_CONFIGS", "ALTER_CONFIGS"), "to keep the results of old readings")
    needs = []
    for stream in streams:
        needs += [
            TopicNeed(names.input(stream), "raw readings", partitions, _READ, {"WRITE": "to replay dead letters"}),
            TopicNeed(names.output(stream), "cleaned readings", partitions, _WRITE, keeping, for_ever),
            TopicNeed(names.changes(stream), "change logs", partitions, _WRITE, keeping, for_ever),
            TopicNeed(names.health(stream), "sensors' changes of state", 1, _READ_AND_WRITE, configs=_LATEST_STATES),
        ]
    kept = _like_dead_letters(settings)
    return [*needs, TopicNeed(names.dead, "dead letters", partitions, _READ_AND_WRITE, configs=kept)]


def shared_topics_needed(settings: Settings) -> list[TopicNeed]:
    """Return the further Kafka topics that are needed once there is a second `serve`, or a `cleanlane worker`.

    The control topic, on which `serve` processes and workers announce themselves, comes last. That is because a running
    `serve` takes its existence as the sign that the other topics exist.
    """
    names = TopicNames(settings.kafka)
    partitions = settings.kafka.partitions
    service = settings.service
    briefly = {"retention.ms": _BRIEFLY_MS}
    like_results = {"retention.ms": int(1000 * service.retention_seconds), "retention.bytes": service.max_result_bytes}
    latest_lanes = {"cleanup.policy": "compact,delete", **_like_dead_letters(settings)}
    return [
        _internal(names.own("jobs"), "jobs for workers on other machines", partitions, briefly),
        _internal(names.own("replies"), "those workers' results", partitions, briefly),
        _internal(names.own("lanes"), "fitted lanes for those workers", 1, latest_lanes),
        _internal(names.own("done"), "results of HTTP batches, for other servers", 1, like_results),
        _internal(names.own("sightings"), "when sensors last reported", 1, briefly),
        _internal(names.own("control"), "which servers and workers there are", 1, briefly),
    ]


def _internal_topics(names: TopicNames, settings: Settings) -> list[TopicNeed]:
    compacted = {"cleanup.policy": "compact"}
    return [
        _internal(names.own("pieces"), "large messages", settings.kafka.partitions, _like_dead_letters(settings)),
        _internal(names.own("marks"), "where inputs and replays began", 1, compacted),
        _internal(names.own("offsets"), "how far inputs are published, and sensors' state", 1, compacted),
    ]


def _internal(name: str, holds: str, partitions: int, configs: Mapping[str, object]) -> TopicNeed:
    optional = {"DESCRIBE_CONFIGS": "to send internal messages of over 1 MB whole"}
    return TopicNeed(name, holds, partitions, _READ_AND_WRITE, optional, configs, is_internal=True)


def _like_dead_letters(settings: Settings) -> dict[str, object]:
    return {"retention.ms": int(1000 * settings.service.dead_retention_seconds)}
