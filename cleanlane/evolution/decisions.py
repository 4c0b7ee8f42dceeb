"""Applies the user's decisions to a stream's schema history: to confirm or reject a rename, or to roll back."""

from dataclasses import replace

from cleanlane.errors import InputError, quoted, suggest
from cleanlane.workspace.versions import Change, Name, Operation, Version, Versions


def questions(history: Versions) -> list[Change]:
    """Return the doubtful renames in a schema history that the user has not yet confirmed or rejected.

    A rename is doubtful if a new column may be a vanished one under another name, but the evidence is too weak to
    accept that without asking.
    """
    return list(dict.fromkeys(change for version in history.versions for change in version.questions))


def confirm(history: Versions, column: str | None = None, old: str | None = None) -> Versions:
    """Return the schema history with `column` confirmed as a known column that was renamed and kept its unit.

    `column` is the name as it is now sent. `old` is the known column's first name, by which the steps know it, and
    defaults to the column that was suspected. If `column` is None, every suspected rename that awaits the user's
    decision is confirmed. `InputError` is raised if there is nothing to confirm, or if the old column is not one that
    `column` could have replaced.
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
    """Return the schema history with a rename rejected, so that `column` counts as new and the old one as deleted.

    `column` is the name as it is now sent. If `column` is None, every suspected rename that awaits the user's decision
    is rejected. `InputError` is raised if there is no such rename.
    """
    for name in [column] if column else _columns_in_doubt(history):
        version, change = _change_of(history, name)
        if change.old in (None, name):
            raise InputError(f"{quoted(name)} is not taken for a renamed column, so there is nothing to reject.")
        history = _settled(history, version, name, None)
    return history


def roll_back(history: Versions, number: int | None = None) -> Versions:
    """Return the schema history with the version `number` marked as rolled back.

    The batches of a rolled-back version are cleaned by the originally tuned lanes, and its changed columns pass through
    uncleaned. `number` defaults to the newest version that is not rolled back yet. Raises `InputError` if the version
    is the first one, is unknown, or is rolled back already.
    """
    active = [version.number for version in history.versions[1:] if not version.is_rolled_back]
    if not active:
        raise InputError("there is no change to roll back. See them with: cleanlane schema history")
    version = history.get(number or active[-1])
    if version is None or version.number not in active:
        raise InputError(f"version {number} cannot be rolled back. Choose from {', '.join(map(str, active))}.")
    return history.with_version(replace(version, is_rolled_back=True))


def restore(history: Versions, number: int | None = None) -> Versions:
    """Return the schema history with the rollback of the version `number` undone.

    The default is the newest version that is rolled back. `InputError` is raised if there is no such version.
    """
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
    """Return the schema version in which a column was added or renamed, and the change that records this.

    If a suspected rename to the column still awaits the user's decision, the oldest version with that rename is
    returned. Otherwise the latest version that added or renamed the column is returned. `InputError` is raised if no
    version did.
    """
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
    """Return the first names of the known columns that `column` could be a rename of in this schema version.

    The candidates are any column that this version already records as renamed to `column`, and the columns of earlier
    versions that this version does not have under another name.
    """
    suspected = {change.old for change in version.changes if change.column == column and change.old}
    earlier = {ours for other in history.versions if other.number < version.number for ours in other.columns.values()}
    still_sent = {name.ours for name in version.names if name.sent != column}
    return suspected | (earlier - still_sent - {column})


def _settled(history: Versions, first: Version, column: str, old: str | None) -> Versions:
    """Return the schema history with `column` recorded as the renamed column `old`, or as new if `old` is None.

    The decision is applied to the version `first`, in which the column appeared. It is also applied to each later
    version that was derived from `first`, directly or not, and has the column.
    """
    lineage = {first.number}
    for version in history.versions:
        if version.number in lineage or version.parent in lineage:
            lineage.add(version.number)
            if column in version.columns:
                history = history.with_version(_with_identity(version, column, old))
    return history


def _with_identity(version: Version, column: str, old: str | None) -> Version:
    """Return a copy of a schema version in which `column` is the renamed column `old`, or is new if `old` is None.

    The copy is marked as decided by the user. Any refit that the version had is dropped, and a rollback stays.
    """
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
        is_rolled_back=version.is_rolled_back,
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
