"""The `cleanlane explain` command, which accounts for a retained result and checks that it can be reproduced."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from cleanlane.errors import InputError
from cleanlane.io.table import Record
from cleanlane.workspace.folder import open_workspace
from service.audit.explanation import Auditor, Explanation
from service.audit.folders import stores_of
from service.cli import terminal
from service.cli.options import DataFolder, Json, Workspace

_HEADINGS = ">row", "sensor", "time", "column", "readings", ">becomes", "flag", "reason", ">rule"


def explain(
    using: Workspace,
    id: Annotated[
        str | None, Argument(metavar="[ID]", help="A batch's id, or a message's identity: TOPIC:PARTITION:OFFSET.")
    ] = None,
    data: DataFolder = None,
    every: Annotated[bool, Option("--all", help="Clean every retained batch again, and only report on that.")] = False,
    json: Json = False,
) -> None:
    """Show why a batch or a message was changed, and clean it again.

    The command exits with 1 unless cleaning again gives the same result as the one that the service stored.
    """
    if (id is None) != every:
        raise InputError("say what to explain: give either an ID or --all.")
    workspace = open_workspace(using)
    stores = stores_of(using, data)
    if id is not None:
        explanation = Auditor(workspace, stores).explain(id)
        if json:
            terminal.print_json(vars(explanation) | {"is_reproduced": explanation.is_reproduced})
        else:
            _print(explanation)
        raise typer.Exit(0 if explanation.is_reproduced else 1)

    auditor = Auditor(workspace, stores)
    count = 0
    others = []
    for store in stores:
        for batch in store.ids():
            checks = list(map(auditor.check, store.revisions(batch)))  # none, if it has just expired
            count += bool(checks)
            others += [{"id": batch, **vars(check)} for check in checks if not check.is_same]
    _report(count, others, json=json)
    raise typer.Exit(1 if others else 0)


def _report(count: int, others: list[dict[str, Any]], *, json: bool) -> None:
    same = count - len({other["id"] for other in others})
    if json:
        terminal.print_json({"batches": count, "reproduced": same, "others": others})
        return
    terminal.results.print(f"Cleaned {count:,} batches again. {same:,} are the same in every revision.")
    if others:
        rows = [(other["id"], other["revision"], other["remark"]) for other in others]
        terminal.results.print(terminal.table(["batch", ">revision", "outcome"], rows))


def _print(explanation: Explanation) -> None:
    say = terminal.results.print
    within = "" if explanation.id == explanation.batch else f", in the batch {explanation.batch}"
    say(
        terminal.printable(f"{explanation.id}{within}, of the stream {explanation.stream}. Rows: {explanation.rows:,}.")
    )
    rules = list(dict.fromkeys(entry["rule"] for entry in explanation.changes))
    if rules:
        say()
        say(terminal.table(_HEADINGS, [_row(entry, rules.index(entry["rule"]) + 1) for entry in explanation.changes]))
        say()
        say(terminal.table([">rule", ""], enumerate(rules, start=1)))
    else:
        say("Nothing in it was changed or doubted.")
    say()
    rows = [(check.revision, check.model or "", check.lane or "", check.remark) for check in explanation.revisions]
    say(terminal.table([">revision", "tuning", "lane", "outcome"], rows))


def _row(entry: Record, rule: int) -> list[object]:
    """Return the cells of one row of the table that `explain` prints, for one change log entry.

    The raw value is shown in brackets, between its neighbouring readings. Below the table, `explain` prints a numbered
    list of the cleaning rules behind the changes, and `rule` is this entry's number in that list.
    """
    around = [*map(_shown, entry["before"]), f"[{_shown(entry['old'])}]", *map(_shown, entry["after"])]
    becomes = _shown(entry["new"]) if entry["applied"] else "stays"
    place = [entry["row"], *(entry[name] or "" for name in ("key", "time", "column"))]
    return [*place, " ".join(around), becomes, entry["flag"], entry["reason"], rule]


def _shown(value: object) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "-" if value is None else str(value)
