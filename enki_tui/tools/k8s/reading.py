"""The tools that read from a cluster."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import AliasChoices, Field

from enki_tui.core.errors import ToolError
from enki_tui.core.text import counted, one_line
from enki_tui.core.tool import CallContext, Effects, Findings, Outcome
from enki_tui.tools.k8s import condensing
from enki_tui.tools.k8s.condensing import is_healthy, name_of, pods_table, worst_first
from enki_tui.tools.k8s.kubectl import InCluster, Json, Kubectl, Name, Target
from enki_tui.tools.k8s.pod_secrets import PodSecrets
from enki_tui.tools.tables import table
from enki_tui.tools.times import OptionalMoment, as_utc
from enki_tui.tools.typed import TypedTool

Args = TypeVar("Args", bound=InCluster)
MOST_ROWS = 200
_MOST_HEALTHY = 30
_LOG_BYTES = 10_000_000


@dataclass(frozen=True)
class Report:
    """The result of a Kubernetes tool: a summary for the user, and text for the model."""

    summary: str
    text: str
    succeeded: bool = True
    findings: Findings | None = None


class ClusterTool(TypedTool[Args], Generic[Args]):
    """The base of the Kubernetes tools. It resolves the target, and names it at the top of the result."""

    def __init__(self, kubectl: Kubectl) -> None:
        self.kubectl = kubectl

    def effects(self, args: Args) -> Effects:
        return Effects()

    @abstractmethod
    async def act(self, args: Args, target: Target) -> Report: ...

    async def run(self, args: Args, context: CallContext) -> Outcome:
        target = await self.kubectl.target(args)
        report = await self.act(args, target)
        display: dict[str, Any] = {"summary": one_line(report.summary, 60)}
        if report.findings:
            display["findings"] = {str(target): 1, **report.findings}
        return Outcome(f"[{target}]\n{report.text}", "ok" if report.succeeded else "failed", display)

    async def events_of(self, target: Target, kind: str, name: str, secrets: PodSecrets, *more: str) -> str:
        about = f"--field-selector=involvedObject.kind={kind},involvedObject.name={name}"
        try:
            events = await self.kubectl.items(target, "events", about, *more)
            return condensing.events_table(secrets.redact_fields(events))
        except ToolError as error:
            return f"The events cannot be read. {error}"


class Listing(InCluster):
    selector: str = Field("", pattern=r"^[\w./=!,() -]*$", description="Labels, such as app=web")
    all_namespaces: bool = False

    @property
    def flags(self) -> list[str]:
        flags = [f"--selector={self.selector}"] if self.selector else []
        if self.all_namespaces:
            flags.append("--all-namespaces")
        return flags


class OfPod(InCluster):
    name: Name = Field(validation_alias=AliasChoices("name", "pod", "pod_name"))


def _worst_pods(pods: list[Json], *, with_namespace: bool) -> Report:
    unhealthy = len([pod for pod in pods if not is_healthy(pod)])
    summary = f"{counted(len(pods), 'pod')}, {unhealthy} unhealthy"
    shown = min(unhealthy + _MOST_HEALTHY, MOST_ROWS)
    lines = [summary]
    if pods:
        lines.append(pods_table(worst_first(pods)[:shown], with_namespace=with_namespace))
    if len(pods) > shown:
        lines.append(f"[{len(pods) - shown} more are left out.]")
    return Report(summary, "\n".join(lines))


class GetPods(ClusterTool[Listing]):
    """Lists pods as a table that is bounded in size."""

    name = "k8s_get_pods"
    description = "List pods, the unhealthy first."
    arguments = Listing

    async def act(self, args: Listing, target: Target) -> Report:
        return _worst_pods(await self.kubectl.items(target, "pods", *args.flags), with_namespace=args.all_namespaces)


class DescribePod(ClusterTool[OfPod]):
    """Condenses one pod and its events, with its secrets redacted."""

    name = "k8s_describe_pod"
    description = "A pod's containers, last exits, limits, probes and recent events."
    arguments = OfPod

    async def act(self, args: OfPod, target: Target) -> Report:
        pod = await self.kubectl.get(target, f"pod/{args.name}")
        secrets = await self.kubectl.secrets_of(target, pod)
        events = await self.events_of(target, "Pod", args.name, secrets)
        text = "\n".join([*condensing.described_pod(secrets.redact_fields(pod)), events])
        return Report(condensing.state_of(pod), await secrets.redact(text))


class LogArguments(OfPod):
    container: Name | None = None
    lines: int = Field(100, ge=1, le=100_000, validation_alias=AliasChoices("lines", "tail"))
    previous: bool = Field(False, description="Of the container before its last restart")
    since: OptionalMoment = None


class GetLogs(ClusterTool[LogArguments]):
    """Fetches the end of a pod's log, with its secrets redacted."""

    name = "k8s_get_logs"
    description = "The last lines (100) of a pod's log."
    arguments = LogArguments

    async def act(self, args: LogArguments, target: Target) -> Report:
        flags = [f"--tail={args.lines}", f"--limit-bytes={_LOG_BYTES}"]
        if args.previous:
            flags.append("--previous")
        if args.container:
            flags.append(f"--container={args.container}")
        if args.since:
            flags.append(f"--since-time={as_utc(args.since)}")
        result = await self.kubectl.run(target, "logs", f"pod/{args.name}", *flags)
        secrets = await self.kubectl.secrets_of(target, await self.kubectl.get(target, f"pod/{args.name}"))
        text = await secrets.redact(result.stderr + result.output)
        return Report(counted(len(result.output.splitlines()), "line"), text.strip() or "The log is empty.")


class GetDeployments(ClusterTool[Listing]):
    """Lists deployments as a table that is bounded in size."""

    name = "k8s_get_deployments"
    description = "List deployments, those that are not fully up first."
    arguments = Listing

    async def act(self, args: Listing, target: Target) -> Report:
        found = sorted(await self.kubectl.items(target, "deployments", *args.flags), key=condensing.is_rolled_out)
        not_up = [deployment for deployment in found if not condensing.is_rolled_out(deployment)]
        summary = f"{counted(len(found), 'deployment')}, {len(not_up)} not up"
        lines = [summary]
        if found:
            lines.append(condensing.deployments_table(found[:MOST_ROWS], with_namespace=args.all_namespaces))
        if len(found) > MOST_ROWS:
            lines.append("[More are left out.]")
        return Report(summary, "\n".join(lines))


class OfNode(InCluster):
    name: Name | None = Field(None, validation_alias=AliasChoices("name", "node", "node_name"))


class DescribeNode(ClusterTool[OfNode]):
    """Condenses one node, or lists all nodes with their problems."""

    name = "k8s_describe_node"
    description = "A node's conditions, capacity, pods and events. Without a name, all nodes."
    arguments = OfNode

    async def act(self, args: OfNode, target: Target) -> Report:
        if args.name is None:
            nodes = await self.kubectl.items(target, "nodes")
            rows = [(name_of(node), condensing.node_problems(node)) for node in nodes]
            rows.sort(key=lambda row: not row[1])  # Nodes with problems come first.
            summary = counted(len(rows), "node")
            return Report(summary, f"{summary}\n{table(('NAME', 'TROUBLE'), rows[:MOST_ROWS])}")
        node = await self.kubectl.get(target, f"node/{args.name}")
        pods = await self.kubectl.items(
            target, "pods", "--all-namespaces", f"--field-selector=spec.nodeName={args.name}"
        )
        lines = [*condensing.described_node(node), _worst_pods(pods, with_namespace=True).text]
        events = await self.events_of(
            target, "Node", args.name, PodSecrets([], True, self.kubectl.scrub), "--all-namespaces"
        )
        return Report(condensing.node_health(node), "\n".join([*lines, events]))
