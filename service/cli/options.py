"""Defines the arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cleanlane.errors import InputError
from cleanlane.workspace.database_url import anchored, check_database_url


class BadRowsChoice(StrEnum):
    """The values of `--bad-rows`: refuse a file that has an unreadable row, or skip and report that row."""

    REFUSE = "refuse"
    SKIP = "skip"


File = Annotated[
    Path, Argument(metavar="FILE", help="CSV, JSON, JSON Lines, Parquet or .xlsx, also in gzip; - for standard input.")
]
Sample = Annotated[
    str, Argument(metavar="SAMPLE", help="A file of past readings; - for standard input; or kafka://BOOTSTRAP/TOPIC.")
]
Directory = Annotated[Path, Argument(metavar="DIR", help="The workspace that tune wrote.")]
Workspace = Annotated[Path, Option("--using", metavar="DIR", help="The workspace that tune wrote.")]
ScenarioFile = Annotated[
    Path, Argument(metavar="SCENARIO", help="A JSON file of streams and servers; - for standard input.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="For the random choices.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Draw it: .png, .svg or .pdf.")]
Key = Annotated[str | None, Option(metavar="COL[,COL...]", help="The column or columns that tell sensors apart.")]
Value = Annotated[str | None, Option(metavar="COL", help="The column that has all the values of a long table.")]
Wide = Annotated[bool, Option("--wide", help="Take each column of numbers as a series, whatever it looks like.")]
Time = Annotated[str | None, Option(metavar="COL[,COL...]", help="The column or columns of the time.")]
Missing = Annotated[list[str] | None, Option(metavar="VALUE", help="A code that means no reading. May be repeated.")]
DateOrder = Annotated[str | None, Option(metavar="dmy|mdy", help="How to read 03/04/2024.")]
Timezone = Annotated[str | None, Option(metavar="ZONE", help="Of times without an offset, such as Europe/Berlin.")]
BadRows = Annotated[
    BadRowsChoice | None, Option(metavar="refuse|skip", help="With skip, a row that cannot be read is only reported.")
]
BatchRows = Annotated[int, Option(metavar="N", min=1, help="Rows in a batch.")]
StreamName = Annotated[str, Option(metavar="NAME", help="The stream.")]
Url = Annotated[str | None, Option("--url", metavar="URL", help="A service, such as http://127.0.0.1:8000.")]
Bootstrap = Annotated[str | None, Option(metavar="BOOTSTRAP", help="A Kafka cluster, such as 127.0.0.1:9092.")]
Using = Annotated[Path | None, Option(metavar="DIR", help="With --kafka: the workspace whose [kafka] settings apply.")]
AnyStream = Annotated[str | None, Option("--stream", metavar="NAME", help="The stream, if the workspace has several.")]
DataFolder = Annotated[
    Path | None, Option("--data", metavar="DIR", help="The data folder, if serve was given one of its own.")
]


def database_url(given: str) -> str:
    """Check the database URL given with `--into`, and return it with a SQLite file's path made absolute."""
    try:
        return anchored(check_database_url(given), Path.cwd())
    except ValueError as error:
        raise InputError(f"--into: {error}") from None
