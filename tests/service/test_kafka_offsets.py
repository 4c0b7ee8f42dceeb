"""Test what `serve` does when Kafka offsets, messages or topics vanish.

The tests' broker deletes messages as soon as they have expired.
"""

import json
import time
from contextlib import closing, contextmanager

import pytest
from confluent_kafka import Producer
from kafka import OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource

from benchmarks.processes import LocalBroker
from tests.support import cleanlane, metric, program, serving, until, variables
from tests.topics import Topics, header

pytestmark = pytest.mark.kafka

DAY_MS = 86_400_000


@pytest.fixture(scope="module")
def broker():
    """Start a Kafka broker that deletes expired messages at once, and yield its address.

    The broker limits the compaction lag. So it refuses one of cleanlane's topic settings, as a managed cluster would.
    """
    program("java", "apt-get install default-jre-headless maven")
    properties = [
        "log.retention.check.interval.ms=200",
        "log.initial.task.delay.ms=0",
        f"log.cleaner.max.compaction.lag.ms={DAY_MS}",
    ]
    with LocalBroker(None, properties) as running:
        yield running.address


class Deployment(Topics):
    """A service whose Kafka topics have one partition each, with methods for what an operator can do to it."""

    def __init__(self, broker, workspace, folder):
        super().__init__(broker)
        self.workspace = workspace
        self.folder = folder
        self.settings["kafka_partitions"] = 1
        self.group = f"{self.prefix}.intake.readings"
        self.partition = TopicPartition(self.input, 0)
        self.output = f"{self.prefix}.out.readings"
        self.changes = f"{self.prefix}.changes.readings"
        # With the health topic there, only the test of refused settings depends on how those are handled.
        self.health = f"{self.prefix}.health.readings"
        self.clients.create_topics({self.input: (1, {"retention.ms": -1}), self.health: (1, {})})

    @contextmanager
    def serving(self, **settings):
        options = "--kafka", self.broker, "--workers", 1, "--lane", "fast"
        with (
            (self.folder / "log").open("w") as log,
            serving(self.workspace, self.folder / "data", *options, log=log, **self.settings, **settings) as server,
        ):
            yield server

    def log(self):
        return (self.folder / "log").read_text()

    def admin(self, method, *arguments, **options):
        with closing(self.clients.admin()) as admin:
            return getattr(admin, method)(*arguments, **options)

    def readings(self, count, **options):
        return self.produce([("k", json.dumps({"wind": 2 + n % 7 / 10})) for n in range(count)], **options)

    def published_up_to(self, source):
        """Wait until the output topic has the result of the input `source`, and return all its results' identities.

        A result's identity is its input message's topic:partition:offset. A result that was published twice is listed
        twice.
        """

        def sources():
            found = [header(record, "source") for record in self.consume("out.readings")]
            return source in found and found

        return until(sources)

    def committed(self):
        commit = self.admin("list_group_offsets", self.group)[self.group].get(self.partition)
        return commit and commit.offset

    def reset(self, offset):
        with closing(self.clients.reader(self.group)) as consumer:
            consumer.assign([self.partition])
            consumer.commit({self.partition: OffsetAndMetadata(offset, "", -1)})

    def expire_group(self):
        """Delete the service's consumer group, which is what the broker does after a week with no member in it."""
        until(lambda: self.admin("describe_groups", [self.group])[self.group]["group_state"] == "Empty")
        self.admin("delete_groups", [self.group])
        assert self.committed() is None

    def config(self, topic, name):
        described = self.admin("describe_configs", [ConfigResource("topic", topic)], config_filter="all")
        return described["topic"][topic][name]["value"]

    def wait_for_retention(self):
        """Wait until the broker has made one whole pass over all its topics in search of expired messages."""
        for number in range(2):
            canary = Topics(self.broker, f"{self.prefix}-{number}")
            self.clients.create_topics({canary.input: (1, {})})
            canary.produce([("k", "old")], timestamp=1)
            partition = TopicPartition(canary.input, 0)
            with closing(self.clients.reader()) as consumer:
                until(lambda partition=partition: consumer.beginning_offsets([partition])[partition])


@pytest.fixture
def deployment(broker, workspace, tmp_path):
    return Deployment(broker, workspace, tmp_path)


def test_an_offset_past_the_end_skips_nothing_and_repeats_nothing(deployment):
    sent = deployment.readings(20)
    deployment.reset(320)
    with deployment.serving():
        assert deployment.published_up_to(sent[-1]) == sent
    assert "offset 320 lies past the end" in deployment.log()

    deployment.reset(320)
    with deployment.serving():  # no message comes, and the partition outgrows the offset before the next start
        until(lambda: deployment.committed() == 20)
    sent += deployment.readings(310)
    with deployment.serving():
        assert deployment.published_up_to(sent[-1]) == sent


def test_input_that_was_deleted_unread_is_logged_and_counted_once(deployment):
    deployment.readings(5)
    deployment.admin("delete_records", {deployment.partition: 5})  # before the first start, and so no loss
    sent = deployment.readings(10)
    with deployment.serving() as server:
        deployment.published_up_to(sent[-1])
        assert metric(server, "lost_messages_total") == 0

    sent += deployment.readings(40)[30:]
    deployment.admin("delete_records", {deployment.partition: 45})
    with deployment.serving() as server:
        assert deployment.published_up_to(sent[-1]) == sent
        assert metric(server, "lost_messages_total") == 30
        assert "offsets 15 to 44 of partition 0" in deployment.log()

        # While it runs: an open transaction holds the reader back, and its messages are deleted meanwhile.
        producer = Producer({"bootstrap.servers": deployment.broker, "transactional.id": deployment.prefix})
        producer.init_transactions()
        producer.begin_transaction()
        for _ in range(7):
            producer.produce(deployment.input, b'{"wind": 2}')
        producer.flush()
        deployment.admin("delete_records", {deployment.partition: 62})
        until(lambda: metric(server, "lost_messages_total") == 37)
        producer.commit_transaction()
        until(lambda: deployment.committed() == 63)

    deployment.admin("delete_records", {deployment.partition: 63})  # the transaction's marker is no message
    sent += deployment.readings(1)
    with deployment.serving() as server:
        assert deployment.published_up_to(sent[-1]) == sent
        assert metric(server, "lost_messages_total") == 0


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_nothing_is_published_again_when_the_groups_offsets_are_gone_but_a_reset_works(deployment, delivery):
    sent = deployment.readings(30)
    with deployment.serving(kafka_delivery=delivery) as server:
        deployment.published_up_to(sent[-1])
        if delivery == "exactly_once":
            server.kill()
    deployment.expire_group()
    sent += deployment.readings(5)
    with deployment.serving(kafka_delivery=delivery):
        assert deployment.published_up_to(sent[-1]) == sent

    deployment.reset(10)
    [last] = deployment.readings(1)
    with deployment.serving(kafka_delivery=delivery):
        assert deployment.published_up_to(last) == [*sent, *sent[10:], last]


@pytest.mark.parametrize("made_by", ["serve", "an earlier release"])
def test_the_results_of_an_old_backlog_keep_their_timestamps_and_stay(deployment, made_by):
    if made_by == "an earlier release":
        deployment.clients.create_topics({deployment.output: (1, {}), deployment.changes: (1, {})})
    long_ago = int(1000 * time.time()) - 30 * DAY_MS
    deployment.readings(20, timestamp=long_ago)
    deployment.produce([("k", '{"wind": "ERR"}')], timestamp=long_ago)
    with deployment.serving():
        until(lambda: deployment.committed() == 21)
    deployment.wait_for_retention()
    assert [record.timestamp for record in deployment.consume("out.readings")] == [long_ago] * 21
    assert {record.timestamp for record in deployment.consume("changes.readings")} == {long_ago}


def test_a_retention_is_left_alone_if_it_was_chosen_or_if_it_will_do(deployment):
    deployment.clients.create_topics({deployment.output: (1, {"retention.ms": DAY_MS}), deployment.changes: (1, {})})
    deployment.readings(1, timestamp=int(1000 * time.time()) - 2 * DAY_MS)
    with deployment.serving():
        until(lambda: deployment.committed() == 1)
    assert deployment.config(deployment.output, "retention.ms") == str(DAY_MS)
    assert deployment.config(deployment.changes, "retention.ms") == str(7 * DAY_MS)
    assert f"{deployment.output} would soon delete" in deployment.log()
    options = "--kafka", deployment.broker, "--json"
    checked = cleanlane("topics", deployment.workspace, *options, env=variables(deployment.settings))
    assert {one["name"] for one in json.loads(checked.stdout)["findings"]} == {deployment.output, deployment.changes}


@pytest.mark.parametrize("ordered", ["true", "false"])
def test_a_deleted_output_is_named_and_waited_for_and_not_made_with_the_brokers_defaults(deployment, ordered):
    with deployment.serving(kafka_ordered=ordered) as server:
        deployment.published_up_to(*deployment.readings(1))
        until(lambda: deployment.committed() == 1)
        deployment.admin("delete_topics", [deployment.output])
        sent = deployment.readings(3)
        until(lambda: f"{deployment.output} is missing".encode() in server.get("/readyz").data)
        assert deployment.output not in deployment.admin("list_topics")
        deployment.clients.create_topics({deployment.output: (1, {})})
        until(lambda: set(sent) <= set(deployment.published_up_to(sent[-1])))
        until(lambda: server.get("/readyz").status == 200)


def test_a_refused_setting_is_left_out_if_it_can_be_and_is_named_in_any_case(deployment):
    deployment.admin("delete_topics", [deployment.health])
    options = "--port", 0, "--data", deployment.folder / "data", "--kafka", deployment.broker
    env = variables(deployment.settings | {"kafka_replication_factor": 3})
    refusal = " ".join(cleanlane("serve", deployment.workspace, *options, env=env, status=2).stderr.split())
    assert "replication factor of 3" in refusal
    assert "ACL" not in refusal

    with deployment.serving():
        deployment.published_up_to(*deployment.readings(1))
    assert f"{deployment.health} is created without min.compaction.lag.ms" in deployment.log()
    assert deployment.config(deployment.health, "cleanup.policy") == "compact"
    assert deployment.config(deployment.health, "max.message.bytes") == str(8 * 2**20)
