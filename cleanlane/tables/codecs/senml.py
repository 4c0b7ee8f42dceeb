"""SenML in JSON (RFC 8428). Each record is resolved against the base fields before it, which makes a long table."""

import re
from collections.abc import Collection
from typing import Any

from cleanlane.errors import InputError, quoted
from cleanlane.tables import strict_json
from cleanlane.tables.codecs.base import Codec
from cleanlane.tables.codecs.json import JsonText
from cleanlane.tables.limits import Limits
from cleanlane.tables.records import ORIGIN, RecordTable
from cleanlane.tables.table import Record, Table

_BASE = {"bn": "", "bt": 0, "bu": "", "bv": 0, "bs": 0, "bver": 10}
_LABELS = {*_BASE, "n", "u", "v", "vs", "vb", "vd", "s", "t", "ut"}
_VALUES = ("v", "vs", "vb", "vd", "s")
_FIRST_RECORD = re.compile(rb'(?:\xef\xbb\xbf)?\s*\[\s*(\{\s*"(?:b[a-z]{1,3}|[nuvst]|v[sbd])"[^{}]*\})')
_SNIFFED_BYTES = 4096
_DECIMALS = 12  # of a sum with a base; beyond them is the noise of floats


class SenmlCodec(Codec):
    """One pack, or one on each line."""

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
        """As it came if it is still one whole pack, and else resolved. A record whose value was emptied is left out."""
        if not isinstance(table, RecordTable) or not all(type(one.get(ORIGIN)) is list for one in table.records):
            raise InputError("only rows that came as SenML can be written so. Ask for CSV, JSON or Parquet.")
        kept = [record for record in table.records if record.get("v", 0) is not None]
        if [record[ORIGIN][0] for record in kept] == list(range(len(kept))):
            return strict_json.dumps(list(map(_as_it_came, kept)))
        pack = [
            {label: cell for label, cell in record.items() if label != ORIGIN and cell is not None} for record in kept
        ]
        return strict_json.dumps([record for record in pack if any(label in record for label in _VALUES)])


def _resolved(pack: list[Record], rows_before: int) -> list[Record]:
    """Each keeps as its origin its position, itself as it came, and its base value."""
    base: dict[str, Any] = dict(_BASE)
    records = []
    for position, sent in enumerate(pack):
        base |= {label: sent[label] for label in _BASE if label in sent}
        record = {"n": None} | {label: cell for label, cell in sent.items() if label not in _BASE}
        try:
            record["n"] = base["bn"] + sent.get("n", "")
            if base["bt"] or "t" in sent:
                record["t"] = base["bt"] + sent.get("t", 0)
            if base["bu"]:
                record.setdefault("u", base["bu"])
            for label in ("v", "s"):
                if label in sent and base[f"b{label}"]:
                    record[label] = round(base[f"b{label}"] + sent[label], _DECIMALS)
        except TypeError:
            cause = f"row {rows_before + position + 1} is not valid SenML: {quoted(sent)}"
            raise InputError(f"{cause}. Give names as text, and times and values as numbers.") from None
        records.append(record | {ORIGIN: [position, sent, base["bv"]]})
    return records


def _as_it_came(record: Record) -> Record:
    _, sent, base_value = record[ORIGIN]
    added = {label: cell for label, cell in record.items() if label not in (*_LABELS, ORIGIN)}
    if "v" not in sent:
        return sent | added
    return sent | {"v": round(record["v"] - base_value, _DECIMALS) if base_value else record["v"]} | added
