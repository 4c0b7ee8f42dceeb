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
    for name in [column] if column else _columns_in_doubt(history):
        version, change = _change_of(history, name)
        candidates = sorted(_possible_old_names(history, version, name))
        was = old or change.old
        if was not in candidates:
            remedy = "It can only be new."
            if candidates:
                remedy = f"Say which it was with --as. {suggest(was or name, candidates)}"
            raise InputError(f"{quoted(name)} cannot stand for {quoted(was) if was else 'a known column'}. {remedy}")
        history = _settled(history, version, name, was)
    return history


def reject(history: Versions, column: str | None = None) -> Versions:
    """Take a column for a new one, and the one that it was thought to be for deleted."""
    for name in [column] if column else _columns_in_doubt(history):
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
    version = history.get(number or active[-1])
    if version is None or version.number not in active:
        raise InputError(f"version {number} cannot be rolled back. Choose from {', '.join(map(str, active))}.")
    return history.with_version(replace(version, is_rolled_back=True))


def restore(history: Versions, number: int | None = None) -> Versions:
    """Undo a rollback. By default that of the newest version that has one."""
    undone = [version for version in history.versions if version.is_rolled_back and number in (None, version.number)]
    if not undone:
        raise InputError("no such version is rolled back. See which are with: cleanlane schema history")
    return history.with_version(replace(undone[-1], is_rolled_back=False))


def _columns_in_doubt(history: Versions) -> list[str]:
    asked = questions(history)
    if not asked:
        raise InputError("no rename is in doubt. To overrule one that was found, name its column as it is now sent.")
    return list(dict.fromkeys(change.column for change in asked))


def _change_of(history: Versions, column: str) -> tuple[Version, Change]:
    """The change that brought a column, and its version: the oldest open question about it, or else the latest."""
    arrivals = [
        (version, change)
        for version in history.versions
        for change in version.changes
        if change.operation is not Operation.DELETE
    ]
    arrivals += [(version, change) for version in reversed(history.versions) for change in version.questions]
    for version, change in reversed(arrivals):
        if change.column == column:
            return version, change
    names = list(dict.fromkeys(change.column for _, change in arrivals))
    remedy = f"Name it as it is now sent. {suggest(column, names)}" if names else "No column has."
    raise InputError(f"{quoted(column)} has not been added or renamed. {remedy}")


def _possible_old_names(history: Versions, version: Version, column: str) -> set[str]:
    """What a column was thought to be, and the columns of earlier versions that this one has under no other name."""
    suspected = {change.old for change in version.changes if change.column == column and change.old}
    earlier = {ours for other in history.versions if other.number < version.number for ours in other.columns.values()}
    still_sent = {name.ours for name in version.names if name.sent != column}
    return suspected | (earlier - still_sent - {column})


def _settled(history: Versions, first: Version, column: str, old: str | None) -> Versions:
    """The history with the column's identity set in the version that brought it, and in that version's descendants."""
    lineage = {first.number}
    for version in history.versions:
        if version.number in lineage or version.parent in lineage:
            lineage.add(version.number)
            if column in version.columns:
                history = history.with_version(_with_identity(version, column, old))
    return history


def _with_identity(version: Version, column: str, old: str | None) -> Version:
    """The version in which `column` is the renamed `old`, or new without one. Any refit that it had is void."""
    return Version(
        number=version.number,
        names=tuple(Name(column, old or column) if name.sent == column else name for name in version.names),
        time=version.time,
        parent=version.parent,
        changes=_changes_with_identity(version, column, old),
        rows=version.rows,
        unsettled=tuple(change for change in version.unsettled if change.column != column and change.old != old),
        date_order=version.date_order,
        is_decided=True,
    )


def _changes_with_identity(version: Version, column: str, old: str | None) -> tuple[Change, ...]:
    changes = []
    for change in version.changes:
        if change.column not in (column, old):
            was_taken_for_old = old and change.old == old
            changes.append(Change(Operation.ADD, change.column) if was_taken_for_old else change)

    for overruled in version.changes:
        if overruled.column == column:
            changes.append(Change(Operation.RENAME if old else Operation.ADD, column, old))
            is_still_sent = any(name.ours == overruled.old and name.sent != column for name in version.names)
            if overruled.old not in (None, old) and not is_still_sent:
                changes.append(Change(Operation.DELETE, overruled.subject))
    return tuple(changes)
