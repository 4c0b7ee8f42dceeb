"""Steps and handlers that installed packages offer by entry point."""

import re
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from cleanlane.errors import WorkspaceError, quoted

STEP_GROUP = "cleanlane.steps"
HANDLER_GROUP = "cleanlane.handlers"
_PACKAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_package_of_module: dict[str, str] = {}  # by its top-level name


def load_steps() -> None:
    """Import every offered step, which registers it."""
    for entry in sorted(entry_points(group=STEP_GROUP), key=lambda entry: entry.name):
        _load(entry)


def is_own(step: type) -> bool:
    """Whether a step is a user's, and not the library's."""
    return _top_module(step.__module__) != "cleanlane"


def package_of(step: type) -> str | None:
    """The installed package that offers a step, if one does."""
    return _package_of_module.get(_top_module(step.__module__))


@cache
def handler_class(name: str) -> Any:
    """The class of the handler that the settings call `package:name`, or `name` alone."""
    package, _, own_name = name.rpartition(":")
    for entry in entry_points(group=HANDLER_GROUP, name=own_name):
        if not package or (entry.dist and _normalised(entry.dist.name) == _normalised(package)):
            return _load(entry)
    raise WorkspaceError(f"no installed package offers the handler {quoted(own_name)}. {how_to_install(package)}")


def how_to_install(package: str | None) -> str:
    """A remedy. The name comes from a file, so it goes into a command only if it is plain."""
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
