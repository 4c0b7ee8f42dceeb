"""Test the delivery of results on three real Kafka brokers, while workers, servers and brokers are killed."""

import pytest

from benchmarks import cluster
from benchmarks.brokers import LocalCluster
from tests.support import program

pytestmark = pytest.mark.kafka


@pytest.mark.parametrize(
    ("delivery", "victims"),
    [
        ("exactly_once", ["worker", "serve", "broker", "remote", "serve", "roll", "worker"]),
        ("at_least_once", ["serve", "worker", "broker", "serve"]),
    ],
)
def test_nothing_is_lost_or_out_of_order_and_exactly_once_repeats_nothing(workspace, delivery, victims):
    program("java", "apt-get install default-jre-headless maven")
    with LocalCluster() as brokers:
        tally = cluster.run(workspace, brokers, delivery, 10_000, victims, seed=1)
    assert (tally.sent, tally.lost, tally.out_of_order) == (10_000, 0, 0)
    assert tally.seen_at_last_kill > 0
    assert tally.repeated == 0 or delivery == "at_least_once"
