"""Keeps cleaned records valid inside Kafka Connect's envelope, `{"schema": ..., "payload": ...}`.

Connect's JSON converter reads only the fields that the envelope's schema declares. So the schema must be amended when
cleaning adds a flag field or empties a value.
"""

from typing import Any

from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Record, Table

_SUFFIX = "_flag"
_PAYLOAD_FLAG = "payload" + _SUFFIX


def has_connect_envelope(table: Table) -> bool:
    """Return whether any record of the table is a Kafka Connect envelope, with a `schema` and a `payload`."""
    return isinstance(table, RecordTable) and any(_is_envelope(one) for one in table.records if "payload" in one)


def with_schemas_amended(table: Table) -> Table:
    """Return the table with the schema in each Kafka Connect envelope updated to match its cleaned payload.

    Each added flag field is declared in the schema. Each emptied field is made optional and loses its default.
    """
    assert isinstance(table, RecordTable)
    return RecordTable([_amended_envelope(one) if _is_envelope(one) else one for one in table.records])


def without_outer_flag(record: Record) -> tuple[Record, dict[str, Any]]:
    """Remove the field `payload_flag` from a Kafka Connect envelope, and return the envelope and the flags.

    An envelope has the fields `schema` and `payload`. If the payload is not a struct, cleaning puts its flags into a
    third field, `payload_flag`, and Connect's converter would refuse such an envelope. The flags are keyed by column
    name. Any other record is returned unchanged, with no flags.
    """
    if _PAYLOAD_FLAG not in record or not _is_envelope(record):
        return record, {}
    flag = record[_PAYLOAD_FLAG]
    flags = {f"payload.{path}": one for path, one in flag.items()} if isinstance(flag, dict) else {"payload": flag}
    return {"schema": record["schema"], "payload": record["payload"]}, flags


def _is_envelope(record: Record) -> bool:
    if record.keys() - {_PAYLOAD_FLAG} != {"schema", "payload"}:
        return False
    return isinstance(record["schema"], dict) and not record["schema"].keys().isdisjoint(("type", "fields"))


def _amended_envelope(record: Record) -> Record:
    record = record | _with_map_flags_apart("payload", record["schema"], record["payload"])
    schema, payload = _amended(_split_flags(record["schema"])[0], record["payload"])
    return record | {"schema": schema, "payload": payload}


def _amended(schema: Any, value: Any) -> tuple[Any, Any]:
    """Return a Kafka Connect schema and its cleaned value, adjusted so that Connect's converter reads them correctly.

    The schema of a null value becomes optional and loses its default. Structs, maps and arrays are adjusted
    recursively, and a struct's schema gains its flag fields.
    """
    if not isinstance(schema, dict):
        return schema, value
    if value is None:  # the converter would read the default in its place
        return {key: entry for key, entry in schema.items() if key != "default"} | {"optional": True}, None
    if isinstance(value, dict) and _is_struct(schema):
        return _amended_struct(schema, value)
    if isinstance(value, dict) and schema.get("type") == "map":
        values, entries = schema.get("values"), {}
        for key, entry in value.items():
            values, entries[key] = _amended(values, entry)
        return schema | {"values": values}, entries
    if isinstance(value, list) and None in value and schema.get("type") == "array":
        return schema | {"items": _amended(schema.get("items"), None)[0]}, value
    return schema, value


def _is_struct(schema: Record) -> bool:
    fields = schema.get("fields")
    return isinstance(fields, list) and all(isinstance(one, dict) and type(one.get("field")) is str for one in fields)


def _amended_struct(schema: Record, struct: Record) -> tuple[Record, Record]:
    struct = dict(struct)
    declared = {field["field"] for field in schema["fields"]}
    fields = []
    for field in schema["fields"]:
        name = field["field"]
        if name + _SUFFIX not in declared:
            struct |= _with_map_flags_apart(name, field, struct.get(name))
        amended = field
        if name in struct:
            amended, struct[name] = _amended(field, struct[name])
        fields.append(amended)
    for name, cell in struct.items():
        if name not in declared and name.removesuffix(_SUFFIX) in declared:
            fields.append({"field": name} | _flag_schema(cell))
    return schema | {"fields": fields}, struct


def _with_map_flags_apart(name: str, schema: Record, value: Any) -> Record:
    """Split a Kafka Connect map that holds flags into two fields: the values in `name`, and the flags in `<name>_flag`.

    Return an empty dictionary if the value is not a map or has no flags. Connect's converter would read a flag as 0 if
    the flag stayed in a map of numbers.
    """
    if schema.get("type") != "map" or not isinstance(value, dict):
        return {}
    entries, flags = _split_flags(value)
    return {name: entries, name + _SUFFIX: flags} if flags else {}


def _flag_schema(flag: Any) -> Record:
    if isinstance(flag, list):
        return {"type": "array", "items": _flag_schema(next(filter(None, flag), "")), "optional": True}
    if isinstance(flag, dict):
        values = _flag_schema(next(iter(flag.values()), ""))
        return {"type": "map", "keys": {"type": "string", "optional": False}, "values": values, "optional": True}
    return {"type": "string" if isinstance(flag, str) else "int32", "optional": True}


def _split_flags(record: Record) -> tuple[Record, dict[str, Any]]:
    """Return a copy of an object without its `<field>_flag` entries at any depth, and the removed flags.

    The flags are keyed by the dotted path of the field that each one describes.
    """
    rest: Record = {}
    flags = {}
    for name, cell in record.items():
        if name.endswith(_SUFFIX) and name.removesuffix(_SUFFIX) in record:
            flags[name.removesuffix(_SUFFIX)] = cell
        elif isinstance(cell, dict):
            rest[name], nested = _split_flags(cell)
            flags |= {f"{name}.{path}": flag for path, flag in nested.items()}
        else:
            rest[name] = cell
    return rest, flags
