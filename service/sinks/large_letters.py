"""Handles dead letters that are too large for the dead-letter topic.

Such a letter is compressed and stored in pieces on an internal topic. A small letter that points to the pieces takes
its place.
"""

from contextlib import closing
from dataclasses import asdict

import orjson

from service.broker.cluster import Cluster
from service.broker.pieces import compress, send_pieces
from service.jobs.replies import Record
from service.sinks.encoding import own_headers, to_record
from service.sinks.messages import Outgoing, bare


def letter_in_pieces(cluster: Cluster, letter: Record) -> Record | None:
    """Store an oversized dead letter in pieces on Kafka, and return a small letter that points to the pieces.

    Return None if `letter` is itself such a pointer, and so cannot be made smaller.
    """
    headers: dict[str, object] = dict(own_headers(letter))
    if "pieces" in headers:
        return None
    with closing(cluster.broker.producer()) as producer:
        pieces = send_pieces(cluster, producer, compress(letter.body))
    source = str(headers.pop("source"))
    headers["pieces"] = orjson.dumps(asdict(pieces)).decode()
    return to_record(Outgoing(letter.topic, None, bare(source), headers), cluster.names)
