"""The `cleanlane sample` command, which prints synthetic readings with faults to try cleanlane on."""

from pathlib import Path
from typing import Annotated

from typer import Option

from service.cli import terminal
from service.demo.fleet import dirty_sample


def sample(
    rows: Annotated[int, Option(metavar="N", min=1, max=5_000_000, help="How many.")] = 12_000,
    skip: Annotated[int, Option(metavar="N", min=0, max=5_000_000, help="Start after this many rows.")] = 0,
) -> None:
    """Print synthetic readings with faults, as CSV."""
    terminal.write_output(Path("-"), dirty_sample(rows, skip))
