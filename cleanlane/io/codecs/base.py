"""Defines the interfaces that a data format must implement to be read and written."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from cleanlane.io.arrow_table import joined_end_to_end
from cleanlane.io.limits import Limits
from cleanlane.io.table import Table


@dataclass(frozen=True)
class LargeFile:
    """An input file that a codec is to read in parts, given as chunks of bytes and, if possible, as a path."""

    chunks: Iterator[bytes]  # The file's content from its start, decompressed if the file is gzip.
    path: Path | None  # Where to open the file for random access. None if the file is piped or is gzip.


class FileWriter(Protocol):
    """The interface of an object that writes several tables, one after another, into a single file."""

    def write(self, table: Table) -> None:
        """Append the table's rows to the file."""

    def finish(self) -> None:
        """Write whatever the format still needs to complete the file. Call this once, after the last table."""


class Codec(Protocol):
    """The interface for reading and writing tables in one data format, such as CSV.

    To add a format, subclass `Codec` and implement `recognises`, `read` and `write`. Override `read_parts` and
    `file_writer` only if the format's files may be larger than memory.
    """

    name: str  # The format's name as an attribute of `Format`, such as "CSV".
    # The accepted media types, in lower case. The first is the one that cleanlane sends, and stores in jobs.
    media_types: tuple[str, ...]
    suffixes: tuple[str, ...]  # The suffixes of output files in this format, in lower case and with the dot.
    keeps_origins: bool = False  # True if the codec can write only records that it has read itself.
    # The names of more general formats that a sender may declare for this one, such as "JSON" for SenML.
    is_a_form_of: tuple[str, ...] = ()

    @abstractmethod
    def recognises(self, body: bytes) -> bool:
        """Return whether a body looks like this codec's format. `body` may be only the start of a file."""

    @abstractmethod
    def read(self, body: bytes, expected: Collection[str], limits: Limits) -> Table:
        """Parse a whole body in this codec's format, and return it as a table.

        `expected` holds the column names that the body probably has. Raises `InputError` if the body is malformed. An
        implementation must check `limits` before it allocates the memory that they guard.
        """

    @abstractmethod
    def write(self, table: Table) -> bytes:
        """Encode the table in this codec's format, and return the bytes of a complete file or message."""

    def read_parts(self, file: LargeFile, expected: Collection[str], limits: Limits) -> Iterator[Table] | None:
        """Return an iterator over a large file's rows, as a series of tables of bounded size.

        Return None if the file must be read whole, which is the default. In that case no chunk of the file may be
        consumed.
        """
        return None

    def file_writer(self, file: IO[bytes]) -> FileWriter:
        """Return a writer that puts several tables into `file`, as one file in this codec's format.

        The default writer holds all the tables in memory until its `finish` is called.
        """
        return _BufferingWriter(self, file)


class ReadOnlyCodec(Codec):
    """The base class for a format that cleanlane reads but never writes, such as an Excel workbook.

    A body in such a format is converted to CSV on arrival, and is answered in CSV. The codec has no media type, and so
    is not a `Format`. It is chosen by the body's content, whatever format the sender declares.
    """

    media_types = ()
    suffixes = ()

    @abstractmethod
    def to_csv(self, body: bytes, limits: Limits) -> bytes:
        """Convert the table in `body` to CSV, and return the CSV's bytes."""

    def write(self, table: Table) -> bytes:
        raise NotImplementedError(f"{self.name} is only read")


class _BufferingWriter:
    """The default `FileWriter`, which holds all tables in memory and encodes them as one in `finish`."""

    def __init__(self, codec: Codec, file: IO[bytes]) -> None:
        self._codec = codec
        self._file = file
        self._tables: list[Table] = []

    def write(self, table: Table) -> None:
        self._tables.append(table)

    def finish(self) -> None:
        whole = self._tables[0] if len(self._tables) == 1 else joined_end_to_end(self._tables)
        self._file.write(self._codec.write(whole))
