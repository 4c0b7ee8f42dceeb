"""Counts what `cleanlane clean` has read and changed, and prints the summary at the end."""

from dataclasses import dataclass, field

from cleanlane.errors import quoted
from cleanlane.io.table import Skipped, Table
from cleanlane.sequencer import no_room_for
from service.cli import terminal
from service.cli.files.parts import CleanedPart
from service.cli.samples import tell_of_skipped


@dataclass
class Totals:
    """The running counts of rows and cells over all the file parts that `cleanlane clean` has handled."""

    rows: int = 0
    changed: int = 0
    flagged: int = 0
    unrepaired: int = 0
    dropped: int = 0
    missing_rows: int = 0
    inserted: int = 0
    unknown: set[str] = field(default_factory=set)  # quantities of a long table that the sample lacks
    skipped: list[Skipped] = field(default_factory=list)
    forgotten: int = 0  # the most sensors of one part that there was no room to remember
    untuned: int = 0  # rows of a kind of device that has no tuning

    def add_read(self, table: Table, forgotten: int) -> None:
        """Count the rows and the skipped lines of a table that has just been read.

        `forgotten` is the number of the table's sensors whose state there was no room to keep.
        """
        self.rows += len(table)
        self.skipped += table.skipped
        self.forgotten = max(self.forgotten, forgotten)

    def add_cleaned(self, part: CleanedPart) -> None:
        """Add a cleaned part's changed and flagged cells, and its dropped, missing and inserted rows, to the totals."""
        for changes in part.changes:
            made = len(changes.made())
            self.changed += made
            self.flagged += len(changes) - made
            self.unrepaired += changes.unrepaired
            self.dropped += len(changes.dropped)
            self.missing_rows += changes.missing_rows
            self.inserted += len(changes.inserted)
        self.unknown |= part.unknown

    def tell(self, lane: str) -> None:
        """Print the summary of a `cleanlane clean` run, and any warnings, to standard error."""
        counts = [f"{self.changed:,} cells changed"]
        if self.flagged:
            counts.append(f"{self.flagged:,} only flagged")
        if self.dropped:
            counts.append(f"{self.dropped:,} rows dropped")
        line = f"Cleaned {self.rows:,} rows on the {lane} lane: {', '.join(counts)}."
        if self.unrepaired:
            line += f" {self.unrepaired:,} stay missing, in gaps or faults too long to fill."
        terminal.notes.print(line)
        if self.missing_rows:
            outcome = (
                f"{self.inserted:,} were inserted" if self.inserted else "To have them inserted, set insert_missing"
            )
            terminal.notes.print(f"{self.missing_rows:,} rows are missing, by their sensors' clocks. {outcome}.")
        if self.unknown:
            names = ", ".join(map(quoted, sorted(self.unknown)[:5]))
            line = (
                f"{len(self.unknown):,} quantities pass through uncleaned, such as {names}. Tune on a sample with them."
            )
            terminal.notes.print(terminal.printable(line))
        if self.untuned:
            line = f"{self.untuned:,} rows are of a kind of device that has no tuning, and pass through unchecked."
            terminal.notes.print(f"{line} Tune on a sample with them.")
        tell_of_skipped(self.skipped)
        if self.forgotten:
            terminal.notes.print(no_room_for(self.forgotten))
