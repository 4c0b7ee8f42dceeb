"""Parses a raw batch into tables and numeric readings, one of each for every kind of device in the batch.

Every error that is the sender's fault is found here, before the batch changes any sensor's state.
"""

from dataclasses import replace
from typing import NamedTuple

from cleanlane.errors import TooLargeError
from cleanlane.evolution.adaptation import Adaptation
from cleanlane.evolution.foreign import is_foreign_table
from cleanlane.evolution.sorting import Piece
from cleanlane.io.formats import read_body
from cleanlane.io.limits import Limits
from cleanlane.io.record_table import RecordTable
from cleanlane.io.skipped_lines import read_skipping
from cleanlane.io.table import Table
from cleanlane.schema.readings import Readings
from cleanlane.stream_names import is_no_tuning, no_tuning, stream_of
from service.intake.offers import Body, Offer
from service.intake.schemas import Schemas
from service.jobs import wire
from service.jobs.envelopes import read_with_envelopes, sensors_by_row
from service.jobs.records import PIECE_MARK

_MOST_JOB_BYTES = 60 * 2**20
_BYTES_FOR_A_SENSORS_COLUMN = 40  # what a job holds for each column of each sensor: scale, gap and last reading


class Decoded(NamedTuple):
    """A parsed batch of one kind of device, with the lanes and the schema version that will clean it."""

    offer: Offer  # its `stream` is the stream of this kind of device
    tuning: str  # the version of the tuning that parsed the batch
    adaptation: Adaptation
    table: Table
    encoded: wire.EncodedTable
    readings: Readings


def decode(offer: Offer, schemas: Schemas, limits: Limits) -> list[Decoded]:
    """Parse a raw batch, and return one decoded piece for each kind of device in it.

    Raises `InputError` if any piece is unreadable or exceeds a limit.
    """
    sorter = schemas.sorter(offer.stream)
    skips = schemas.tracker(offer.stream).store.stream.settings.bad_rows == "skip"
    content = offer.content
    if isinstance(content, Body):
        table = read_body(content.data, content.format, sorter.names, limits, skips_bad_rows=skips, sent=offer.received)
    else:
        table = RecordTable(content, limits) if isinstance(content, list) else content
    if offer.tuning:  # it was sorted when it was first taken in
        pieces = [Piece(None if is_no_tuning(offer.tuning) else stream_of(offer.tuning), table, None)]
    else:
        pieces = sorter.pieces(table, lambda: sensors_by_row(offer.messages, len(table)))
    return [
        _decode_piece(_offer_of(piece, number, offer, len(table)), piece, schemas, limits, skips_bad_rows=skips)
        for number, piece in enumerate(pieces)
    ]


def _offer_of(piece: Piece, number: int, whole: Offer, rows: int) -> Offer:
    """Return the `Offer` (a raw batch that has no job yet) for the rows of one kind of device in the batch `whole`.

    `piece` holds those rows, `number` is its position among the batch's pieces, and `rows` is the whole batch's length.
    If the batch was gathered from Kafka messages of one reading each, the piece takes the messages of its own rows.
    Otherwise every piece after the first gets "+" and its number appended to the batch's id and to its message's
    identity.
    """
    offer = whole if piece.stream in (None, whole.stream) else replace(whole, stream=piece.stream)
    if piece.rows is None:
        return offer
    places = piece.rows.tolist()
    offer = replace(offer, content=piece.table, places=tuple(places), whole_rows=rows, rows_as=None)
    if whole.is_gathered and whole.messages:
        messages = tuple(whole.messages[row] for row in places)
        partitions = [whole.partitions[row] for row in places]
        return replace(offer, id=messages[0].source, messages=messages, partitions=partitions)
    mark = f"{PIECE_MARK}{number}" if number else ""
    messages = tuple(replace(message, source=message.source + mark) for message in whole.messages)
    return replace(offer, id=whole.id + mark, messages=messages, partitions=whole.partitions[:1])


def _decode_piece(offer: Offer, piece: Piece, schemas: Schemas, limits: Limits, *, skips_bad_rows: bool) -> Decoded:
    tracker = schemas.tracker(piece.stream, offer.tuning) if piece.stream else None
    may_be_foreign = True
    if tracker:
        limits.check_shape(len(piece.table), len(tracker.store.stream.schema.numbers))
        # A topic's message must not be refused today and taken tomorrow, only because others have brought its fields.
        if offer.is_from_topic:
            may_be_foreign = not offer.is_gathered and is_foreign_table(piece.table, tracker.names)

    def read(rows: Table) -> tuple[Adaptation, Table, Readings]:
        if tracker:
            adaptation, table = tracker.adapt(rows, is_gathered=offer.is_gathered, may_be_foreign=may_be_foreign)
        else:
            adaptation, table = schemas.untuned(offer.stream).adapt(rows), rows
        readings = read_with_envelopes(table, adaptation.stream.schema, offer.messages)
        limits.check("max_keys", len(readings.keys))
        return adaptation, table, readings

    if offer.is_gathered:  # a single reading that cannot be read becomes a dead letter
        adaptation, table, readings = read(piece.table)
    else:
        adaptation, table, readings = read_skipping(piece.table, read, skips_bad_rows=skips_bad_rows)[1]
    encoded = wire.encode_table(table)
    _check_size(len(encoded.body), readings)
    tuning = tracker.store.stream.version if tracker else no_tuning(offer.stream)
    return Decoded(offer, tuning, adaptation, table, encoded, readings)


def _check_size(table_bytes: int, readings: Readings) -> None:
    """Raise `TooLargeError` if a batch's job would take over 60 MiB.

    The check runs before the batch's sensors take any memory in the sensor state.
    """
    sensors = len(readings.keys)
    size = table_bytes + readings.as_sent.nbytes + _BYTES_FOR_A_SENSORS_COLUMN * sensors * len(readings.as_sent)
    if size > _MOST_JOB_BYTES:
        raise TooLargeError(
            f"the batch takes over {_MOST_JOB_BYTES >> 20} MiB once it is parsed, with what is known of its "
            f"{sensors:,} sensors. Send it in smaller batches."
        )
