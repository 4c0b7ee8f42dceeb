"""Kafka Connect's envelope, {"schema": ..., "payload": ...}. Its converter reads only what the schema declares."""

from typing import Any

from cleanlane.tables.records import RecordTable
from cleanlane.tables.table import Record, Table


def has_connect_envelope(table: Table) -> bool:
    """Judged by its first record."""
    return isinstance(table, RecordTable) and bool(table.records) and _is_envelope(table.records[0])


def with_schemas_amended(table: Table) -> Table:
    """With each flag declared, and each emptied field made optional."""
    records = table.to_records()
    return RecordTable(
        [one | {"schema": _amended(one["schema"], one["payload"])} if _is_envelope(one) else one for one in records]
    )


def _is_envelope(record: Record) -> bool:
    return record.keys() == {"schema", "payload"} and _is_struct(record["schema"], record["payload"])


def _is_struct(schema: Any, value: Any) -> bool:
    fields = schema.get("fields") if isinstance(schema, dict) else None
    is_declared = isinstance(fields, list) and all(
        isinstance(one, dict) and type(one.get("field")) is str for one in fields
    )
    return is_declared and isinstance(value, dict)


def _amended(schema: Record, value: Any) -> Record:
    if value is None:
        return schema | {"optional": True}
    if not _is_struct(schema, value):
        return schema
    fields = [_amended(one, value[one["field"]]) if one["field"] in value else one for one in schema["fields"]]
    declared = {one["field"] for one in fields}
    for name, cell in value.items():
        if name not in declared and name.removesuffix("_flag") in declared:
            fields.append({"field": name, "type": "string" if isinstance(cell, str) else "int32", "optional": True})
    return schema | {"fields": fields}
