"""The codec for SenML in JSON (RFC 8428).

A SenML message, or pack, is an array of records. Each record is resolved against the base fields before it, such as the
base name and the base time. The result is a long table, which has one row for each value.
"""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.errors import InputError, quoted
from cleanlane.io.cells.instants import EPOCH_LIMIT
from cleanlane.io.codecs.base import Codec
from cleanlane.io.codecs.json import JsonText
from cleanlane.io.json import strict_json
from cleanlane.io.limits import Limits
from cleanlane.io.record_table import ORIGIN, RecordTable
from cleanlane.io.table import Record, Table

_BASE = {"bn": "", "bt": 0, "bu": "", "bv": 0, "bs": 0, "bver": 10}
_LABELS = {*_BASE, "n", "u", "v", "vs", "vb", "vd", "s", "t", "ut"}
_VALUES = ("v", "vs", "vb", "vd", "s")
_FIRST_RECORD = re.compile(rb'(?:\xef\xbb\xbf)?\s*\[\s*(\{\s*"(?:b[a-z]{1,3}|[nuvst]|v[sbd])"[^{}]*\})')
_SNIFFED_BYTES = 4096
_DECIMALS = 12  # A value plus its base value is rounded to this many decimals, to remove floating-point noise.
_FIRST_ABSOLUTE_TIME = 2**28  # In seconds. A smaller time is relative to when its pack was sent (RFC 8428, 4.5.3).


class SenmlCodec(Codec):
    """The codec for SenML in JSON (RFC 8428).

    A body is either one pack, which is an array of SenML records, or one pack on each line.
    """

    name = "SENML"
    media_types = ("application/senml+json",)
    suffixes = (".senml",)
    keeps_origins = True
    is_a_form_of = ("JSON", "JSON_LINES")

    def recognises(self, body: bytes) -> bool:
        match = _FIRST_RECORD.match(body, 0, _SNIFFED_BYTES)
        labels = {label.decode() for label in re.findall(rb'"(\w+)"\s*:', match[1])} if match else set()
        is_a_reading = "n" in labels and not labels.isdisjoint(_VALUES)
        if labels <= _LABELS:
            return "bn" in labels or is_a_reading
        return is_a_reading and not labels.isdisjoint(_BASE)  # SenML allows fields of the sender's own

    def read(self, body: bytes, expected: Collection[str], limits: Limits) -> Table:
        text = JsonText(body, limits)
        first_line, _, rest = text.body.strip().partition(b"\n")
        has_several = rest and first_line.rstrip().endswith(b"]")
        records: list[Record] = []
        for line in filter(bytes.strip, text.body.splitlines() if has_several else [text.body]):
            pack = text.parse(line, "the pack")
            if not isinstance(pack, list):
                raise InputError('a SenML pack is an array. Send one such as [{"n": "temp", "v": 21.5}].')
            text.check_rows(pack)
            records += _resolved(pack, len(records))
        return RecordTable(records, limits)

    def write(self, table: Table) -> bytes:
        """Encode a table that was read from SenML as one SenML pack, and return the bytes.

        A table that is exactly one whole pack is written as it was sent, with its base fields and any repaired values.
        Any other table is written as resolved records, which have no base fields. A record with no value left is
        omitted. Raises `InputError` if the rows were not read from SenML.
        """
        if not isinstance(table, RecordTable) or not all(type(one.get(ORIGIN)) is list for one in table.records):
            raise InputError("only rows that came as SenML can be written so. Ask for CSV, JSON or Parquet.")
        if _is_whole_pack(table.records):
            return strict_json.dumps(list(map(_as_it_came, table.records)))
        pack = (
            {label: cell for label, cell in record.items() if cell is not None and label != ORIGIN}
            for record in table.records
        )
        return strict_json.dumps([record for record in pack if not record.keys().isdisjoint(_VALUES)])


def with_absolute_times(table: Table, sent: float) -> Table:
    """Return the table with SenML's relative times made absolute, by adding `sent` to them.

    `sent` is when the message was sent, in seconds since 1970. A table that has no relative SenML times is returned
    unchanged.
    """
    records = _senml_records(table)
    if not any(map(_is_relative, records)):
        return table
    return RecordTable([one | {"t": round(sent + one["t"], 6)} if _is_relative(one) else one for one in records])


def without_unknown_times(table: Table, times: Floats) -> Floats:
    """Return the rows' times, with NaN for each relative SenML time that cannot be compared with the others.

    A file does not say when its packs (SenML messages) were sent. So relative times are kept only if the table has a
    single pack and no absolute times.
    """
    records = _senml_records(table)
    is_relative = np.array(list(map(_is_relative, records)), dtype=bool)
    if not is_relative.any() or (is_relative.all() and sum(one[ORIGIN][0] == 0 for one in records) <= 1):
        return times
    return np.where(is_relative, np.nan, times)


def _senml_records(table: Table) -> list[Record]:
    records = table.records if isinstance(table, RecordTable) else []
    return records if records and type(records[0].get(ORIGIN)) is list else []


def _is_relative(record: Record) -> bool:
    return type(record.get("t")) in (int, float) and -EPOCH_LIMIT < record["t"] < _FIRST_ABSOLUTE_TIME


def _is_whole_pack(records: list[Record]) -> bool:
    """Return whether the records can be written back as the SenML pack that was sent, with its base fields.

    A pack is one SenML message, and its base fields hold what its records share, such as a base time or a base value.
    The records must be a single pack, in order from its first record. No value may have changed, except that the
    numeric value `v` may have been repaired. An emptied `v` rules the pack out, since a reader would take the base
    value for the omitted `v`.
    """
    if any(record[ORIGIN][0] != position or record.get("v", 0) is None for position, record in enumerate(records)):
        return False
    pairs = zip(records, _resolved([record[ORIGIN][1] for record in records], 0), strict=True)
    return all(now.get(label) == sent.get(label) for now, sent in pairs for label in _VALUES if label != "v")


def _resolved(pack: list[Record], rows_before: int) -> list[Record]:
    """Return the records of a SenML pack with the base name, time, unit, value and sum applied to them.

    Each result stores three things in its hidden field `ORIGIN`: its position in the pack, the record as it was sent,
    and its base value. `rows_before` is the number of rows in earlier packs, for the row number in an error.
    """
    base: dict[str, Any] = dict(_BASE)
    has_times = any("t" in sent or sent.get("bt") for sent in pack)  # a record without one is then at the time 0
    records = []
    for position, sent in enumerate(pack):
        record = {"n": None, **sent}
        for label in _BASE.keys() & sent.keys():
            base[label] = record.pop(label)
        try:
            record["n"] = base["bn"] + sent.get("n", "")
            if has_times:
                record["t"] = base["bt"] + sent.get("t", 0)
            if base["bu"]:
                record.setdefault("u", base["bu"])
            for label, of_base in (("v", "bv"), ("s", "bs")):
                if base[of_base] and label in sent:
                    record[label] = round(base[of_base] + sent[label], _DECIMALS)
        except (TypeError, OverflowError):
            cause = f"row {rows_before + position + 1} is not valid SenML: {quoted(sent)}"
            raise InputError(f"{cause}. Give names as text, and times and values as numbers.") from None
        record[ORIGIN] = [position, sent, base["bv"]]
        records.append(record)
    return records


def _as_it_came(record: Record) -> Record:
    _, sent, base_value = record[ORIGIN]
    added = {label: cell for label, cell in record.items() if label not in _LABELS and label != ORIGIN}
    if "v" not in sent:
        return sent | added
    return sent | {"v": round(record["v"] - base_value, _DECIMALS) if base_value else record["v"]} | added
