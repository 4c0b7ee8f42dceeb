"""Finishes the jobs that an earlier release has left in its Kafka work topics.

Up to wire format 7, every job went through the topics `<prefix>.work.<priority>`.
"""

import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import count, takewhile
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import CommitFailedError

from cleanlane.errors import WorkspaceError
from service.broker.clients import confirm, records_up_to
from service.broker.cluster import Cluster
from service.broker.headers import position_of
from service.broker.pieces import whole
from service.jobs import frames, wire
from service.jobs.records import Destination, JobKind, Reason
from service.remote.servers import send_result
from service.sinks.encoding import to_record
from service.sinks.messages import bare, dead_letter
from service.sinks.publisher import Publisher
from service.sinks.results import reply_with_messages
from service.sinks.writing import reply_to
from service.workers.work import perform

log = logging.getLogger(__name__)


def finish_old_jobs(cluster: Cluster, producer: Any) -> None:
    """Run the jobs that an earlier release has left in its Kafka work topics, and publish their results.

    If two processes do this at the same time, a result may be published twice.
    """
    with closing(cluster.broker.admin()) as admin, cluster.broker.reaching():
        names = (cluster.names.own(f"work.{priority}") for priority in count())
        topics = list(takewhile(partial(cluster.has_topic, admin), names))
    if not topics:
        return
    group = cluster.names.own("workers")
    with (
        closing(cluster.broker.reader(group)) as consumer,
        closing(Publisher(cluster)) as publisher,
        cluster.broker.reaching(),
    ):
        for record in _unfinished(consumer, topics):
            _finish(record, cluster, producer, publisher)


def _unfinished(consumer: Any, topics: list[str]) -> Iterator[Any]:
    """Yield the Kafka records in the old work topics that the earlier release's workers had not committed.

    After the last record, commit the topics' end offsets.
    """
    partitions = [TopicPartition(topic, number) for topic in topics for number in consumer.partitions_for_topic(topic)]
    consumer.assign(partitions)
    ends = consumer.end_offsets(partitions)
    yield from records_up_to(consumer, ends)
    with suppress(CommitFailedError):
        consumer.commit({partition: OffsetAndMetadata(end, "", -1) for partition, end in ends.items()}, 10_000)


def _finish(record: Any, cluster: Cluster, producer: Any, publisher: Publisher) -> None:
    try:
        job = wire.decode_job(frame := whole(cluster, record.value))
    except WorkspaceError as error:
        letter = dead_letter(cluster.names, "", bare(position_of(record)), record.value, str(error), None)
        publisher.publish([to_record(letter, cluster.names)], [], "")
        return
    ticket = job.ticket
    # The messages of an ordered job are still uncommitted in their input topic, and changed labels are found again.
    is_made_again = frames.header_of(frame)["ticket"].get("is_ordered") or ticket.reason is Reason.LABELS
    if is_made_again or ticket.kind is JobKind.PROBE:
        return
    reply = reply_to(job, perform(job, cluster.config, waited=0), partial(reply_with_messages, cluster))
    publisher.publish(reply.records, job.messages if ticket.is_batch else [], ticket.stream)
    if ticket.destination is Destination.STORE:
        confirm([send_result(cluster, producer, wire.encode_completion(reply.done, frame), origin="")])
    log.info("finished the batch %s, which an earlier release had queued", ticket.id)
