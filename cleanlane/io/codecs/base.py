"""What a format must provide to be read and written."""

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
    """A file that is to be read in parts."""

    chunks: Iterator[bytes]  # its content from the start, out of any gzip
    path: Path | None  # where to open it for random access; None if it is piped or in gzip


class FileWriter(Protocol):
    """Writes several tables as one file."""

    def write(self, table: Table) -> None:
        """Add the table's rows."""

    def finish(self) -> None:
        """Complete the file."""


class Codec(Protocol):
    """One format. Subclass this, and leave out the last two methods unless files may be larger than memory."""

    name: str  # its attribute of `Format`, such as "CSV"
    media_types: tuple[str, ...]  # in lower case. The first is the one that is sent, and stored in jobs
    suffixes: tuple[str, ...]  # of the files that are written in it: in lower case, with the dot
    keeps_origins: bool = False  # whether it writes only the records that it has read
    is_a_form_of: tuple[str, ...] = ()  # the names of codecs that a sender may declare for it

    @abstractmethod
    def recognises(self, body: bytes) -> bool:
        """Whether a body, or the start of one, looks like this format."""

    @abstractmethod
    def read(self, body: bytes, expected: Collection[str], limits: Limits) -> Table:
        """Parse a whole body. `expected` are the column names that it probably has.

        Raises `InputError` if the body is malformed. Checks `limits` before it spends the memory that they guard.
        """

    @abstractmethod
    def write(self, table: Table) -> bytes:
        """The table as a whole body."""

    def read_parts(self, file: LargeFile, expected: Collection[str], limits: Limits) -> Iterator[Table] | None:
        """The file's rows, some at a time. None, with no chunk taken, if the file must be read whole."""
        return None

    def file_writer(self, file: IO[bytes]) -> FileWriter:
        """A writer of one file from several tables. By default it holds them all in memory until the end."""
        return _BufferingWriter(self, file)


class ReadOnlyCodec(Codec):
    """A format that is converted to CSV on arrival, and answered in CSV.

    It has no media type, and so is not a `Format`. Its content identifies it, whatever the sender declares.
    """

    media_types = ()
    suffixes = ()

    @abstractmethod
    def to_csv(self, body: bytes, limits: Limits) -> bytes:
        """The body's table as CSV."""

    def write(self, table: Table) -> bytes:
        raise NotImplementedError(f"{self.name} is only read")


class _BufferingWriter:
    def __init__(self, codec: Codec, file: IO[bytes]) -> None:
        self._codec = codec
        self._file = file
        self._tables: list[Table] = []

    def write(self, table: Table) -> None:
        self._tables.append(table)

    def finish(self) -> None:
        whole = self._tables[0] if len(self._tables) == 1 else joined_end_to_end(self._tables)
        self._file.write(self._codec.write(whole))
