"""Reports what `fast` and `thorough` do differently on the user's own readings, with no faults planted."""

from collections import Counter, defaultdict

from cleanlane.faults import Flag
from cleanlane.io.table import Table
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.sequencer import Sequencer
from cleanlane.tuning.report.page import ReportSection
from cleanlane.workspace.state import TunedStream

# Each kind of difference, by its name for programs, with its heading in the report.
_HEADINGS = {
    "estimated_differently": "both repair, differently",
    "repaired_only_by_fast": "only fast repairs",
    "repaired_only_by_thorough": "only thorough repairs",
    "doubted_only_by_fast": "only fast doubts",
    "doubted_only_by_thorough": "only thorough doubts",
}


def lane_differences(stream: TunedStream, table: Table) -> dict[str, dict[str, int]]:
    """Clean a table on `fast` and on `thorough`, and count the cells that the two lanes treat differently.

    The result maps each column to a count for each kind of difference, such as "repaired_only_by_fast". A column
    without any difference is left out.
    """
    schema = stream.schema
    readings = schema.read(table)
    context = Sequencer().advance(stream, readings, schema)
    fast, thorough = (
        _outcomes(clean_batch(stream.lane(name), table, readings, schema, context)) for name in ("fast", "thorough")
    )
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for cell in sorted(fast.keys() | thorough.keys()):
        by_fast, by_thorough = fast.get(cell), thorough.get(cell)
        if by_fast is not None and by_thorough is not None:
            counts[cell[0]]["estimated_differently"] += by_fast != by_thorough
        elif by_fast is not None or by_thorough is not None:
            counts[cell[0]]["repaired_only_by_fast" if by_thorough is None else "repaired_only_by_thorough"] += 1
        elif (cell in fast) != (cell in thorough):
            counts[cell[0]]["doubted_only_by_fast" if cell in fast else "doubted_only_by_thorough"] += 1
    return {column: {kind: own[kind] for kind in _HEADINGS} for column, own in counts.items() if own.total()}


def section_of(differences: dict[str, dict[str, int]], rows: int) -> ReportSection:
    """Return the report's table of the cells in which `fast` and `thorough` differ.

    `differences` is the result of `lane_differences`, and `rows` is the number of rows that were compared.
    """
    totals = {kind: sum(own[kind] for own in differences.values()) for kind in _HEADINGS}
    lines = [
        [column, *(f"{count:,}" for count in own.values())]
        for column, own in (*differences.items(), ("all columns", totals))
    ]
    headings = ["column", *(f">{heading}" for heading in _HEADINGS.values())]
    return ReportSection(
        f"Cells in which the lanes differ, in the last {rows:,} rows of the sample as it is", headings, lines
    )


def _outcomes(changes: Changes) -> dict[tuple[str, int], float | None]:
    """Return the repaired value of each cell in a change log, keyed by the cell's column name and row.

    The value is None for a cell that was only doubted, or was emptied.
    """
    entries = zip(
        changes.column.tolist(), changes.row.tolist(), changes.new.tolist(), changes.flag.tolist(), strict=True
    )
    return {(changes.names[column], row): new if flag == Flag.REPAIRED else None for column, row, new, flag in entries}
