"""What a deployment needs of a cluster: its topics, and the rights to use them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from cleanlane.errors import WorkspaceError
from service.broker.names import TopicNames
from service.settings.tables import Settings

FOR_EVER = -1  # as a topic's retention
STATE_RETENTION_SECONDS = 3 * 86400
_BRIEFLY_MS = 600_000
_SMALL_SEGMENTS = {"segment.bytes": 65 * 2**20, "segment.ms": _BRIEFLY_MS}  # room is given back a segment at a time
_LATEST_STATES = {"cleanup.policy": "compact", "min.compaction.lag.ms": 7 * 86_400_000}  # and a week of all changes
_READ = ("READ",)
_WRITE = ("WRITE",)
_READ_AND_WRITE = ("READ", "WRITE")


@dataclass(frozen=True)
class TopicNeed:
    """A topic, as cleanlane would create it."""

    name: str
    holds: str
    partitions: int
    operations: tuple[str, ...]  # that cleanlane must be allowed
    optional_operations: Mapping[str, str] = field(default_factory=dict)  # each with what it is for
    configs: Mapping[str, object] = field(default_factory=dict)
    is_internal: bool = False

    @property
    def optional_configs(self) -> Mapping[str, object]:
        """The settings that only save room. Some managed clusters refuse them."""
        return _SMALL_SEGMENTS if self.is_internal else {}


def is_essential(name: str, value: object) -> bool:
    """Return whether a topic would lose messages that cleanlane relies on, if it lacked this setting."""
    return name == "cleanup.policy" or (name, value) == ("retention.ms", FOR_EVER)


def topics_needed(settings: Settings, streams: Collection[str]) -> list[TopicNeed]:
    """The users' topics first, and then the internal ones."""
    names = TopicNames(settings.kafka)
    needs = [*_users_topics(names, settings, streams), *_internal_topics(names, settings, streams)]
    all_names = [need.name for need in needs]
    for topic in map(names.input, streams):
        if all_names.count(topic) > 1:
            raise WorkspaceError(f"the topic {topic} is an input and has another use too. Give each its own name.")
    return needs


def groups_needed(settings: Settings, streams: Collection[str]) -> list[str]:
    """cleanlane must be allowed to READ each."""
    names = TopicNames(settings.kafka)
    return [*map(names.intake_group, streams), names.workers_group, names.replay_group]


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
    kept = {"retention.ms": int(1000 * settings.service.dead_retention_seconds)}
    return [*needs, TopicNeed(names.dead, "dead letters", partitions, _READ_AND_WRITE, configs=kept)]


def _internal_topics(names: TopicNames, settings: Settings, streams: Collection[str]) -> list[TopicNeed]:
    partitions = settings.kafka.partitions
    service = settings.service

    def internal(name: str, holds: str, partitions: int, configs: Mapping[str, object], **more: str) -> TopicNeed:
        optional = {"DESCRIBE_CONFIGS": "to send internal messages of over 1 MB whole", **more}
        return TopicNeed(name, holds, partitions, _READ_AND_WRITE, optional, configs, True)

    for_ever = {
        "retention.ms": FOR_EVER,
        "retention.bytes": FOR_EVER,
    }  # `KafkaQueue.tidy` deletes the jobs that are done
    work = names.work(len(streams))
    briefly = {"retention.ms": _BRIEFLY_MS}
    like_results = {"retention.ms": int(1000 * service.retention_seconds), "retention.bytes": service.max_result_bytes}
    like_dead_letters = {"retention.ms": int(1000 * service.dead_retention_seconds)}
    return [
        *(internal(name, "jobs", partitions, for_ever, DELETE="to delete the jobs that are done") for name in work),
        *(internal(names.results(stream), "results, for their serve", partitions, briefly) for stream in streams),
        internal(names.own("done"), "results of HTTP batches", 1, like_results),
        internal(names.own("control"), "plans", 1, briefly),
        internal(names.own("sightings"), "when sensors last reported", 1, briefly),
        internal(names.own("lanes"), "fitted lanes", 1, {"cleanup.policy": "compact,delete", **like_dead_letters}),
        internal(names.own("pieces"), "pieces of large messages", partitions, like_dead_letters),
        internal(names.own("state"), "sensors' state", partitions, {"retention.ms": 1000 * STATE_RETENTION_SECONDS}),
        internal(names.own("marks"), "where inputs and replays began", 1, {"cleanup.policy": "compact"}),
        internal(names.own("offsets"), "how far inputs are published", 1, {"cleanup.policy": "compact"}),
    ]
