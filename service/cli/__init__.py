"""The `cleanlane` command line: the list of commands, their lazy loading, and the entry point.

To add a command NAME, write `service/cli/NAME.py` and add a line to `COMMANDS`. The file defines `NAME`: a function
whose parameters are the options and whose docstring is the help, or a `typer.Typer` of subcommands.

A command's file is imported only when that command is asked for. So `cleanlane --help` answers at once, and
`fit_into_cap` runs before any native library is loaded.
"""

import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from cleanlane.errors import CleanlaneError
from service.cli.address_space import fit_into_cap, out_of_memory
from service.cli.quick_start import start_lightly

# Each command with the first sentence of its help, in the order of `cleanlane --help`.
COMMANDS = {
    "demo": "Watch it work on a synthetic fleet.",
    "sample": "Print synthetic readings with faults, as CSV.",
    "inspect": "Show how a file is read.",
    "tune": "Learn a fast and a thorough lane from a sample.",
    "clean": "Clean a file, or a folder of files.",
    "serve": "Clean batches as they arrive, over HTTP and from Kafka.",
    "worker": "Add a worker, on any machine, to a service that runs on Kafka.",
    "topics": "Show the Kafka topics and ACLs that a workspace needs.",
    "send": "Send a file to a service in batches.",
    "plan": "Solve a scenario for p*, the best routing.",
    "simulate": "Simulate a scenario under its best plan, beside the formula.",
    "validate": "Check the models against a live service.",
    "label": "Give verdicts on sensors, and correct their drift.",
    "tunings": "List, compare and roll back a stream's tunings.",
    "explain": "Show why a batch or a message was changed, and clean it again.",
    "schema": "See and settle changes to a stream's columns.",
    "dead": "See what could not be cleaned, and send it again.",
}

_SHORT = "inspect", "clean"  # the commands that spend much of their run time on starting up
# These commands hold millions of a file's records. At its default threshold, the garbage collector would scan all of
# those records again and again.
_ON_FILES = "inspect", "clean", "tune"
_OBJECTS_BETWEEN_COLLECTIONS = 200_000

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG  # a full disk, a quota, and a cap on the size of a file
_USER_ERROR_STATUS = 2
_BROKEN_PIPE_STATUS = 128 + signal.SIGPIPE  # what a shell reports for a process that this signal ended


def _import_for_good(name: str) -> ModuleType:
    """Import and return a command's module, keeping the imported objects away from the garbage collector.

    Objects made by imports are never garbage, and scanning them again and again would take a fifth of the import time.
    The command's own process settings, such as its BLAS threads and collection threshold, are applied first.
    """
    gc.disable()
    try:
        command = name.rpartition(".")[2]
        if command in _SHORT:
            start_lightly()
        if command == "serve":  # the solver's matrices are tiny, and BLAS's idle threads would spin on a whole core
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        if command in _ON_FILES:
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


class _LazyCommands(Mapping[str, Any]):
    """A mapping from names to CLI commands, which imports a command's module only when it is looked up."""

    def __getitem__(self, name: str) -> Any:
        if name not in COMMANDS:
            raise KeyError(name)
        definition = getattr(_import_for_good(f"service.cli.{name}"), name)
        parent = typer.Typer(rich_markup_mode=None)
        if isinstance(definition, typer.Typer):
            parent.add_typer(definition, name=name)
        else:
            parent.command(name)(definition)
        return typer.main.get_group(parent).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


class _LazyGroup(TyperGroup):
    """The top-level Typer group of all commands, which loads a command only when that command is needed."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _LazyCommands()  # type: ignore[assignment]  # nothing adds to it

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the commands in the help from `COMMANDS`, without importing them."""
        summaries = [TyperCommand(name, help=summary) for name, summary in COMMANDS.items()]
        TyperGroup(commands=summaries).format_commands(ctx, formatter)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"cleanlane {version('cleanlane')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Declare the global options, which come before a command's name. `--version` is the only one."""


app = typer.Typer(
    cls=_LazyGroup,
    callback=_options,
    help="Clean streams of sensor data: tune a fast and a thorough lane on a sample, then route batches between them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main() -> None:
    """Run the command named on the command line. This is the entry point of `cleanlane`.

    A user's mistake, a lack of memory or a full disk prints one message and exits with status 2.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name may not fit the terminal's encoding
    try:
        fit_into_cap()
        try:
            app(prog_name="cleanlane")
        finally:
            print(end="", flush=True)  # output that is still buffered can fail too
    except MemoryError:
        print(f"cleanlane: {out_of_memory()}", file=sys.stderr)
        sys.exit(_USER_ERROR_STATUS)
    except CleanlaneError as error:
        print(f"cleanlane: {error}", file=sys.stderr)
        sys.exit(_USER_ERROR_STATUS)
    except BrokenPipeError:
        _discard_output()
        sys.exit(_BROKEN_PIPE_STATUS)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        _discard_output()
        remedy = "Free space, or write it to another disk."
        print(f"cleanlane: the output cannot be written: {error.strerror}. {remedy}", file=sys.stderr)
        sys.exit(_USER_ERROR_STATUS)


def _discard_output() -> None:
    """Drop whatever is still buffered for standard output, by redirecting that stream to the null device.

    Python would otherwise try to write the buffer as it exits, and print an error when that fails.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
