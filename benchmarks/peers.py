"""The rival programs, or peers, whose throughput from one Kafka topic to another is compared with cleanlane's.

Run one with `python -m benchmarks.peers PEER BOOTSTRAP INPUT OUTPUT [ARGUMENT ...]`.
"""

import sys
import tempfile
from collections.abc import Callable
from io import BytesIO

import pandas as pd

from benchmarks.baseline import pandas_script


def quix(bootstrap: str, source: str, target: str, *measurements: str) -> None:
    """Run Quix Streams from the topic `source` to `target`, and clean each message with the baseline pandas script."""
    _run_quix(bootstrap, source, target, lambda body: pandas_script(body, list(measurements), "station"))


def quix_with_cleanlane(bootstrap: str, source: str, target: str, workspace: str) -> None:
    """Run Quix Streams from the topic `source` to `target`, and clean each message with cleanlane's Python API.

    Each message goes through the health tests and the `fast` lane. The sensors' state is not stored.
    """
    import cleanlane

    feed = cleanlane.load(workspace).feed()
    _run_quix(
        bootstrap, source, target, lambda body: feed.clean(pd.read_csv(BytesIO(body)), "fast").rows.to_csv(index=False)
    )


def _run_quix(bootstrap: str, source: str, target: str, clean: Callable[[bytes], str]) -> None:
    """Run a Quix Streams application that applies `clean` to each message of `source`, and publishes to `target`.

    Delivery is at least once, which is the default of Quix Streams.
    """
    from quixstreams import Application

    with tempfile.TemporaryDirectory() as state:
        app = Application(
            bootstrap, consumer_group=target, auto_offset_reset="earliest", loglevel="ERROR", state_dir=state
        )
        messages = app.dataframe(app.topic(source, value_deserializer="bytes"))
        messages.apply(clean).to_topic(app.topic(target, value_serializer="str"))
        app.run()


def loop(bootstrap: str, source: str, target: str) -> None:
    """Copy each message from the topic `source` to `target` with kafka-python alone, as a baseline for throughput.

    The loop parses nothing, and waits for no acknowledgement.
    """
    from kafka import KafkaConsumer, KafkaProducer

    producer = KafkaProducer(bootstrap_servers=bootstrap)
    for message in KafkaConsumer(source, bootstrap_servers=bootstrap, group_id=target, auto_offset_reset="earliest"):
        producer.send(target, message.value, message.key)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    peer = {"quix": quix, "quix-cleanlane": quix_with_cleanlane, "loop": loop}[name]
    peer(*arguments)
