"""Serializes HTTP batches as entries of the journal, and reads them back.

This module also builds the job that keeps a journaled batch as a dead letter, if the batch is refused after a restart.
"""

import time

from cleanlane.io.formats import Format
from cleanlane.io.record_table import RecordTable
from service.intake.offers import Body, Content, Offer
from service.jobs import frames, wire
from service.jobs.records import Job, Message, Ticket


def encode_entry(offer: Offer, tuning: str) -> bytes:
    """Serialize an HTTP batch as a journal entry, together with the version of the tuning that accepted it.

    The entry holds the body as it arrived. For a piece of a split batch, or a replay that is already parsed, it holds
    the table instead.
    """
    header = {"id": offer.id, "received": offer.received, "is_replay": offer.is_replay, "tuning": tuning}
    if offer.places:
        header |= {"places": offer.places, "whole_rows": offer.whole_rows}
    if isinstance(offer.content, Body):
        return frames.pack(header | {"format": offer.content.format}, offer.content.data)
    assert not isinstance(offer.content, list)
    table = wire.encode_table(offer.content)
    return frames.pack(header | {"table": table.header}, table.body)


def decode_entry(frame: bytes, stream: str, *, is_finished: bool) -> Offer:
    """Rebuild the `Offer` of an HTTP batch from its journal entry.

    A damaged entry raises one of the exceptions in `frames.DAMAGE`.
    """
    header, _, (data,) = frames.unpack(frame)
    content: Content
    if "table" in header:
        content = wire.decode_table(header["table"], data)
    else:
        content = Body(data, header["format"] and Format(header["format"]))
    return Offer(
        id=header["id"],
        stream=stream,
        content=content,
        received=header["received"],
        tuning=header["tuning"],
        places=tuple(header.get("places", ())),
        whole_rows=header.get("whole_rows", 0),
        is_replay=header["is_replay"],
        is_finished=is_finished,
    )


def unread_job(offer: Offer, origin: str) -> Job:
    """Return a job that holds a refused batch as it arrived, so that the batch can be kept as a dead letter.

    A raw body is not parsed. It is stored as the value of the job's only message.
    """
    ticket = Ticket(offer.id, offer.stream, 0, "", "", 0, offer.received, time.time(), origin=origin)
    if isinstance(offer.content, Body):
        body, format = offer.content
        headers = [("content-type", str(format))] if format else []
        message = Message(offer.id, None, headers, format or Format.JSON, original=body.decode("latin-1"))
        return Job(ticket, RecordTable([]), messages=(message,))
    assert not isinstance(offer.content, list)
    return Job(ticket, offer.content)


def content_of(job: Job) -> Content:
    """Return the raw body or the table that a failed HTTP job holds, so that the batch can be replayed."""
    if job.messages and (message := job.messages[0]).original is not None:
        return Body(message.original.encode("latin-1"), message.format if message.headers else None)
    return RecordTable(job.table.records) if isinstance(job.table, RecordTable) else job.table
