"""An HTTP batch as an entry of the journal, and as a dead letter if that entry can no longer be read."""

import time

from cleanlane.io.formats import Format
from cleanlane.io.record_table import RecordTable
from service.intake.offers import Body, Content, Offer
from service.jobs import frames, wire
from service.jobs.records import Job, Message, Ticket


def encode_entry(offer: Offer, tuning: str) -> bytes:
    """Return an offer as a frame. It holds the body as it came, or the table of a piece or of a replay."""
    header = {"id": offer.id, "received": offer.received, "is_replay": offer.is_replay, "tuning": tuning}
    if offer.places:
        header |= {"places": offer.places, "whole_rows": offer.whole_rows}
    if isinstance(offer.content, Body):
        return frames.pack(header | {"format": offer.content.format}, offer.content.data)
    assert not isinstance(offer.content, list)
    table = wire.encode_table(offer.content)
    return frames.pack(header | {"table": table.header}, table.body)


def decode_entry(frame: bytes, stream: str, *, is_finished: bool) -> Offer:
    """Return the offer in an entry. A damaged frame raises one of `frames.DAMAGE`."""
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
    """Return a job that keeps an offer as it came. A body goes into it unparsed, as the value of its one message."""
    ticket = Ticket(offer.id, offer.stream, 0, "", "", 0, offer.received, time.time(), origin=origin)
    if isinstance(offer.content, Body):
        body, format = offer.content
        headers = [("content-type", str(format))] if format else []
        message = Message(offer.id, None, headers, format or Format.JSON, original=body.decode("latin-1"))
        return Job(ticket, RecordTable([]), messages=(message,))
    assert not isinstance(offer.content, list)
    return Job(ticket, offer.content)


def content_of(job: Job) -> Content:
    """Return what a failed HTTP batch is to be offered as, when it is replayed."""
    if job.messages and (message := job.messages[0]).original is not None:
        return Body(message.original.encode("latin-1"), message.format if message.headers else None)
    return RecordTable(job.table.records) if isinstance(job.table, RecordTable) else job.table
