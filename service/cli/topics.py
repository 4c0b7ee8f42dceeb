"""The `cleanlane topics` command, which lists the Kafka topics and ACLs that a workspace needs."""

from collections.abc import Collection
from typing import Annotated, NamedTuple

import typer

from service.broker.audit import ClusterProblem, audit
from service.broker.cluster import Cluster
from service.broker.needs import TopicNeed, groups_needed, shared_topics_needed, topics_needed
from service.cli import terminal
from service.cli.options import Directory, Json
from service.settings.live import LiveConfig
from service.settings.tables import Settings


class _Acl(NamedTuple):
    """One Kafka permission that a deployment needs: an operation on a topic, a group or a transactional id."""

    resource: str  # topic, group or transactional_id
    name: str
    pattern: str  # literal or prefixed
    operation: str
    only_for: str  # what an optional permission is needed for; empty if the permission is required


def topics(
    workspace: Directory,
    kafka: Annotated[
        str | None, typer.Option(metavar="BOOTSTRAP", help="Check this cluster, and exit with 1 if it lacks something.")
    ] = None,
    scale_out: Annotated[
        bool, typer.Option("--scale-out", help="Add those for a second serve, or for workers on other machines.")
    ] = False,
    json: Json = False,
) -> None:
    """Show the Kafka topics and ACLs that a workspace needs.

    With --kafka, the command also checks that cluster, and exits with 1 if the cluster lacks something.
    """
    config = LiveConfig(workspace)
    streams = config.workspace.inputs
    needs = topics_needed(config.settings, streams) + (shared_topics_needed(config.settings) if scale_out else [])
    acls = _acls(config.settings, streams, needs)
    findings = audit(Cluster(kafka, config), streams, needs) if kafka else None
    if json:
        terminal.print_json(
            {
                "topics": [
                    {
                        "name": need.name,
                        "partitions": need.partitions,
                        "configs": need.configs,
                        "optional_configs": need.optional_configs,
                    }
                    for need in needs
                ],
                "acls": [acl._asdict() for acl in acls],
                "findings": findings and [finding._asdict() for finding in findings],
            }
        )
    else:
        _print_needs(needs, acls)
        if findings is not None:
            _print_findings(findings)
    if any(finding.is_fatal for finding in findings or ()):
        raise typer.Exit(1)


def _acls(settings: Settings, streams: Collection[str], needs: list[TopicNeed]) -> list[_Acl]:
    acls = []
    for need in needs:
        operations = dict.fromkeys(need.operations, "") | dict(need.optional_operations)
        acls += [_Acl("topic", need.name, "literal", operation, why) for operation, why in operations.items()]
    acls += [_Acl("group", group, "literal", "READ", "") for group in groups_needed(settings, streams)]
    if settings.kafka.delivery == "exactly_once":
        acls.append(_Acl("transactional_id", f"{settings.kafka.prefix}.", "prefixed", "WRITE", ""))
    return acls


def _print_needs(needs: list[TopicNeed], acls: list[_Acl]) -> None:
    rows = []
    for need in needs:
        configs = [f"{key}={value}" for key, value in need.configs.items()]
        rows.append((need.name, need.partitions, need.holds, " ".join(configs)))
    terminal.results.print(terminal.table(["topic", ">partitions", "holds", "configs"], rows))

    operations: dict[tuple[str, str], list[str]] = {}
    for acl in acls:
        name = f"{acl.name}*" if acl.pattern == "prefixed" else acl.name
        operations.setdefault((acl.resource, name), []).append(f"({acl.operation})" if acl.only_for else acl.operation)
    terminal.results.print()
    terminal.results.print(
        terminal.table(["ACL on", "name", "operations"], [(*on, " ".join(own)) for on, own in operations.items()])
    )
    optional = dict.fromkeys(f"({acl.operation}) is needed {acl.only_for}." for acl in acls if acl.only_for)
    terminal.results.print("\n" + "\n".join(optional))


def _print_findings(findings: list[ClusterProblem]) -> None:
    terminal.results.print()
    if findings:
        rows = [("lacking" if one.is_fatal else "note", one.name, one.problem) for one in findings]
        terminal.results.print(terminal.table(["", "name", "finding"], rows))
    if not any(finding.is_fatal for finding in findings):
        terminal.results.print("The cluster has all that this workspace needs.")
