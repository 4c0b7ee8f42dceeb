"""Dead letters that are too large for their topic. Each is stored in pieces, and a small letter points to them."""

from contextlib import closing
from dataclasses import asdict

import orjson

from service.broker.cluster import Cluster
from service.broker.pieces import compress, send_pieces
from service.jobs.replies import Record
from service.sinks.encoding import own_headers, to_record
from service.sinks.messages import Outgoing, bare


def letter_in_pieces(cluster: Cluster, letter: Record) -> Record | None:
    """Store a dead letter in pieces, and return a letter that points to them, or None if it is such a pointer."""
    headers: dict[str, object] = dict(own_headers(letter))
    if "pieces" in headers:
        return None
    with closing(cluster.broker.producer()) as producer:
        pieces = send_pieces(cluster, producer, compress(letter.body))
    source = str(headers.pop("source"))
    headers["pieces"] = orjson.dumps(asdict(pieces)).decode()
    return to_record(Outgoing(letter.topic, None, bare(source), headers), cluster.names)
