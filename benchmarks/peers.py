"""The peers on Kafka: python -m benchmarks.peers (quix | loop) BOOTSTRAP INPUT OUTPUT [COLUMN ...]"""

import sys

from benchmarks.baseline import pandas_script


def quix(bootstrap: str, source: str, target: str, *measurements: str) -> None:
    """Quix Streams, with the pandas script's function on each message. At least once, which is its default."""
    from quixstreams import Application

    app = Application(bootstrap, consumer_group=target, auto_offset_reset="earliest", loglevel="ERROR")
    messages = app.dataframe(app.topic(source, value_deserializer="bytes"))
    cleaned = messages.apply(lambda body: pandas_script(body, list(measurements), "station"))
    cleaned.to_topic(app.topic(target, value_serializer="str"))
    app.run()


def loop(bootstrap: str, source: str, target: str) -> None:
    """kafka-python alone: each message goes out as it came, and nothing is parsed or waited for."""
    from kafka import KafkaConsumer, KafkaProducer

    producer = KafkaProducer(bootstrap_servers=bootstrap)
    for message in KafkaConsumer(source, bootstrap_servers=bootstrap, group_id=target, auto_offset_reset="earliest"):
        producer.send(target, message.value, message.key)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    peer = {"quix": quix, "loop": loop}[name]
    peer(*arguments)
