"""A local cluster of three real Kafka brokers, each of which can be killed and started again."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Self

from kafka.errors import KafkaError

from benchmarks.processes import LocalBroker
from service.broker.clients import Broker
from service.errors import UnavailableError
from service.loadtest.client import free_port

NODES = 3
_PATIENCE_SECONDS = 300
_PROPERTIES = [
    f"default.replication.factor={NODES}",
    f"offsets.topic.replication.factor={NODES}",
    f"transaction.state.log.replication.factor={NODES}",
    "transaction.state.log.min.isr=2",
    "transaction.state.log.num.partitions=4",
    "min.insync.replicas=2",
    # A killed broker may join again only when its session has ended, which otherwise takes 9 s.
    "broker.heartbeat.interval.ms=500",
    "broker.session.timeout.ms=4000",
]


class LocalCluster:
    """A cluster of three Kafka brokers on this machine, which runs for the length of a `with` block.

    Every topic has a replica on each broker, and a write needs two of the replicas.
    """

    def __init__(self) -> None:
        controllers = {node: free_port() for node in range(1, NODES + 1)}
        voters = ",".join(f"{node}@127.0.0.1:{port}" for node, port in controllers.items())
        self.brokers = [
            LocalBroker(
                properties=[f"node.id={node}", f"controller.quorum.voters={voters}", *_PROPERTIES],
                controller_port=port,
            )
            for node, port in controllers.items()
        ]
        self.address = ",".join(broker.address for broker in self.brokers)

    def __enter__(self) -> Self:
        with ThreadPoolExecutor(NODES) as threads:  # together, since no broker listens before it has a quorum
            list(threads.map(LocalBroker.start, self.brokers))
        return self

    def __exit__(self, *_: object) -> None:
        for broker in self.brokers:
            broker.__exit__()

    def crash(self, broker: LocalBroker) -> None:
        """Kill one broker with SIGKILL, start it again, and wait until all replicas are in sync."""
        broker.kill(*broker.children())
        broker.start()
        self.wait_until_in_sync()

    def roll(self) -> None:
        """Do a rolling restart: shut each broker down cleanly and start it again, one after the other."""
        for broker in self.brokers:
            broker.process.terminate()
            broker.process.wait()
            broker.start()
            self.wait_until_in_sync()

    def wait_until_in_sync(self) -> None:
        """Wait until every partition is in sync on all three brokers, or raise TimeoutError after five minutes.

        Until the replicas are in sync, the loss of another broker would stop all writes.
        """
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(UnavailableError, KafkaError), closing(Broker(self.address).admin()) as admin:
                partitions = [partition for topic in admin.describe_topics() for partition in topic["partitions"]]
                if all(len(partition["isr_nodes"]) == NODES for partition in partitions):
                    return
            time.sleep(0.3)
        raise TimeoutError("the brokers' replicas are still not in sync")
