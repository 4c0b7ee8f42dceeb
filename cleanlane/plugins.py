"""Finds and imports the steps and handlers that installed packages offer through entry points."""

import re
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from cleanlane.errors import WorkspaceError, quoted

STEP_GROUP = "cleanlane.steps"
HANDLER_GROUP = "cleanlane.handlers"
_PACKAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_package_of_module: dict[str, str] = {}  # maps a loaded plugin's top-level module to its package


def load_steps() -> None:
    """Import every step that an installed package offers. Importing a step registers it."""
    for entry in sorted(entry_points(group=STEP_GROUP), key=lambda entry: entry.name):
        _load(entry)


def is_own(step: type) -> bool:
    """Return whether a step class is a user's own, which means that it is defined outside cleanlane."""
    return _top_module(step.__module__) != "cleanlane"


def package_of(step: type) -> str | None:
    """Return the name of the installed package that offers a step class, or None if no loaded plugin does."""
    return _package_of_module.get(_top_module(step.__module__))


@cache
def handler_class(name: str) -> Any:
    """Import and return the handler class that the settings name as `package:name`, or as `name` alone.

    Raises `WorkspaceError` if no installed package offers the handler.
    """
    package, _, own_name = name.rpartition(":")
    for entry in entry_points(group=HANDLER_GROUP, name=own_name):
        if not package or (entry.dist and _normalised(entry.dist.name) == _normalised(package)):
            return _load(entry)
    raise WorkspaceError(f"no installed package offers the handler {quoted(own_name)}. {how_to_install(package)}")


def how_to_install(package: str | None) -> str:
    """Return a sentence for an error message that tells the user to install a missing plugin package.

    The package's name comes from a file. So it is put into a `pip install` command only if it looks like a plain
    package name.
    """
    if package and _PACKAGE.fullmatch(package):
        return f"Install {package} wherever cleanlane runs: pip install {package}"
    return "Install the package that offers it, wherever cleanlane runs."


def _load(entry: EntryPoint) -> Any:
    package = entry.dist.name if entry.dist else entry.module
    try:
        loaded = entry.load()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise WorkspaceError(
            f"{package} offers {quoted(entry.name)}, which cannot be imported ({cause}). Mend or uninstall it."
        ) from None
    _package_of_module[_top_module(entry.module)] = package
    return loaded


def _top_module(name: str) -> str:
    return name.partition(".")[0]


def _normalised(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()
