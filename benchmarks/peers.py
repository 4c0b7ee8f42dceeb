"""The peers on Kafka: python -m benchmarks.peers PEER BOOTSTRAP INPUT OUTPUT [ARGUMENT ...]"""

import sys
import tempfile
from collections.abc import Callable
from io import BytesIO

import pandas as pd

from benchmarks.baseline import pandas_script


def quix(bootstrap: str, source: str, target: str, *measurements: str) -> None:
    """Quix Streams, with the pandas script's function on each message."""
    _run_quix(bootstrap, source, target, lambda body: pandas_script(body, list(measurements), "station"))


def quix_with_cleanlane(bootstrap: str, source: str, target: str, workspace: str) -> None:
    """Quix Streams, with cleanlane's fast lane and health through the Python API. The sensors' state is not stored."""
    import cleanlane

    feed = cleanlane.load(workspace).feed()
    _run_quix(
        bootstrap, source, target, lambda body: feed.clean(pd.read_csv(BytesIO(body)), "fast").rows.to_csv(index=False)
    )


def _run_quix(bootstrap: str, source: str, target: str, clean: Callable[[bytes], str]) -> None:
    """At least once, which is its default."""
    from quixstreams import Application

    with tempfile.TemporaryDirectory() as state:
        app = Application(
            bootstrap, consumer_group=target, auto_offset_reset="earliest", loglevel="ERROR", state_dir=state
        )
        messages = app.dataframe(app.topic(source, value_deserializer="bytes"))
        messages.apply(clean).to_topic(app.topic(target, value_serializer="str"))
        app.run()


def loop(bootstrap: str, source: str, target: str) -> None:
    """kafka-python alone: each message goes out as it came, and nothing is parsed or waited for."""
    from kafka import KafkaConsumer, KafkaProducer

    producer = KafkaProducer(bootstrap_servers=bootstrap)
    for message in KafkaConsumer(source, bootstrap_servers=bootstrap, group_id=target, auto_offset_reset="earliest"):
        producer.send(target, message.value, message.key)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    peer = {"quix": quix, "quix-cleanlane": quix_with_cleanlane, "loop": loop}[name]
    peer(*arguments)
