"""Lets kafka-python read a record whose header name is not UTF-8. By itself it would fail the whole fetch, for ever."""

from typing import Any

from kafka.record.default_records import DefaultRecordBatch

_read_strictly = DefaultRecordBatch._read_msg


class _Lenient(bytearray):
    """Bytes whose slices decode with backslash escapes, such as `\\xff`, in place of an error."""

    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        return _Lenient(found) if isinstance(place, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "backslashreplace") -> str:
        return super().decode(encoding, errors)


def _read_record(batch: Any) -> Any:
    try:
        return _read_strictly(batch)
    except UnicodeDecodeError:
        batch._buffer = _Lenient(batch._buffer)
        return _read_strictly(batch)


def tolerate_any_header_name() -> None:
    """Patch kafka-python, for every consumer of this process."""
    DefaultRecordBatch._read_msg = _read_record
