"""What the user may say of a change: that a rename is one, that it is none, or that a version is to be undone."""

from dataclasses import replace

from cleanlane.errors import InputError, quoted, suggest
from cleanlane.workspace.versions import Change, Name, Operation, Version, Versions


def questions(history: Versions) -> list[Change]:
    """The doubtful renames that are still open."""
    return list(dict.fromkeys(change for version in history.versions for change in version.questions))


def confirm(history: Versions, column: str | None = None, old: str | None = None) -> Versions:
    """Take a column for a renamed one, in its old unit: for `old`, or else for the one that it was thought to be.

    Without a column, every open question is answered so.
    """
    for name in [column] if column else _asked(history):
        version, change = _change_of(history, name)
        lost = sorted(_lost(history, version, name))
        if (was := old or change.old) not in lost:
            remedy = f"Say which it was with --as. {suggest(was or name, lost)}" if lost else "It can only be new."
            raise InputError(f"{quoted(name)} cannot stand for {quoted(was) if was else 'a known column'}. {remedy}")
        history = _settled(history, version, name, was)
    return history


def reject(history: Versions, column: str | None = None) -> Versions:
    """Take a column for a new one, and the one that it was thought to be for deleted."""
    for name in [column] if column else _asked(history):
        version, change = _change_of(history, name)
        if change.old in (None, name):
            raise InputError(f"{quoted(name)} is not taken for a renamed column, so there is nothing to reject.")
        history = _settled(history, version, name, None)
    return history


def roll_back(history: Versions, number: int | None = None) -> Versions:
    """Clean a version's batches by the tuned lanes, with its changed columns passed through. By default the newest."""
    active = [version.number for version in history.versions[1:] if not version.is_rolled_back]
    if not active:
        raise InputError("there is no change to roll back. See them with: cleanlane schema history")
    if (version := history.get(number or active[-1])) is None or version.number not in active:
        raise InputError(f"version {number} cannot be rolled back. Choose from {', '.join(map(str, active))}.")
    return history.with_version(replace(version, is_rolled_back=True))


def restore(history: Versions, number: int | None = None) -> Versions:
    """Undo a rollback. By default that of the newest version that has one."""
    if not (undone := [v for v in history.versions if v.is_rolled_back and number in (None, v.number)]):
        raise InputError("no such version is rolled back. See which are with: cleanlane schema history")
    return history.with_version(replace(undone[-1], is_rolled_back=False))


def _asked(history: Versions) -> list[str]:
    if not (asked := questions(history)):
        raise InputError("no rename is in doubt. To overrule one that was found, name its column as it is now sent.")
    return list(dict.fromkeys(change.column for change in asked))


def _change_of(history: Versions, column: str) -> tuple[Version, Change]:
    """The latest change that brought a column, by its new name or its old."""
    came = [(v, c) for v in history.versions for c in v.changes if c.operation is not Operation.DELETE]
    came += [(v, c) for v in reversed(history.versions) for c in v.questions]
    if found := next(((v, c) for v, c in reversed(came) if c.column == column), None):
        return found
    names = list(dict.fromkeys(change.column for _, change in came))
    remedy = f"Name it as it is now sent. {suggest(column, names)}" if names else "No column has."
    raise InputError(f"{quoted(column)} has not been added or renamed. {remedy}")


def _lost(history: Versions, version: Version, column: str) -> set[str]:
    """The columns that one could be: those of earlier versions that this has under no other name."""
    earlier = {ours for other in history.versions if other.number < version.number for ours in other.columns.values()}
    olds = {change.old for change in version.changes if change.column == column and change.old}
    return olds | earlier - {name.ours for name in version.names if name.sent != column} - {column}


def _settled(history: Versions, first: Version, column: str, old: str | None) -> Versions:
    """With the column's identity changed in the version that brought it, and in those that descend from that."""
    family = {first.number}
    for version in history.versions:
        if version.number not in family and version.parent not in family:
            continue
        family.add(version.number)
        if column not in version.columns:
            continue
        changes = [change for change in version.changes if change.column not in (column, old)]
        changes = [Change(Operation.ADD, c.column) if old and c.old == old else c for c in changes]
        for was in (change for change in version.changes if change.column == column):
            changes.append(Change(Operation.RENAME if old else Operation.ADD, column, old))
            is_sent = any(name.ours == was.old and name.sent != column for name in version.names)
            changes += [Change(Operation.DELETE, was.subject)] * (was.old not in (None, old) and not is_sent)
        names = tuple(Name(column, old or column) if name.sent == column else name for name in version.names)
        unsettled = tuple(c for c in version.unsettled if c.column != column and c.old != old)
        fresh = Version(version.number, names, version.time, version.parent, tuple(changes), version.rows, unsettled)
        history = history.with_version(replace(fresh, date_order=version.date_order, is_decided=True))
    return history
