"""The tools that change a cluster."""

import shlex
from abc import abstractmethod
from typing import Generic, Literal

from pydantic import AliasChoices, Field

from enki_tui.config.shell_syntax import split
from enki_tui.core.errors import ToolError
from enki_tui.core.tool import Effects, Level
from enki_tui.tools.k8s.condensing import at
from enki_tui.tools.k8s.kubectl import InCluster, Name, Target
from enki_tui.tools.k8s.reading import Args, ClusterTool, OfPod, Report

_EXEC_SECONDS = 120


class ChangingTool(ClusterTool[Args], Generic[Args]):
    """The base of the tools that change a cluster. The approval dialog shows their kubectl command."""

    level: Level = "L1"

    @abstractmethod
    def words(self, args: Args) -> list[str]:
        """The arguments for kubectl."""

    def effects(self, args: Args) -> Effects:
        return Effects(self.level)

    async def preview(self, args: Args) -> str:
        return f"In {await self.kubectl.target(args)}:\nkubectl {shlex.join(self.words(args))}"

    async def act(self, args: Args, target: Target) -> Report:
        output = (await self.kubectl.run(target, *self.words(args))).output.strip()
        return Report(output, output)


class ExecArguments(OfPod):
    command: str = Field(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$", max_length=10_000)
    container: Name | None = None


class Exec(ChangingTool[ExecArguments]):
    """Runs `kubectl exec`, and redacts the pod's secrets from the output."""

    name = "k8s_exec"
    description = "Run a command in a pod."
    arguments = ExecArguments

    def words(self, args: ExecArguments) -> list[str]:
        parts = split(args.command)
        # Many images have no shell, so use one only if the command needs it.
        is_simple = parts.is_plain and len(parts.words) == 1 and not set(args.command) & set("$*?~[{=&")
        container = [f"--container={args.container}"] if args.container else []
        command = parts.words[0] if is_simple else ["sh", "-c", args.command]
        return ["exec", f"pod/{args.name}", *container, "--", *command]

    async def act(self, args: ExecArguments, target: Target) -> Report:
        secrets = await self.kubectl.secrets_of(target, await self.kubectl.get(target, f"pod/{args.name}"))
        result = await self.kubectl.run(target, *self.words(args), may_fail=True, seconds=_EXEC_SECONDS)
        text = await secrets.redact(result.output + result.stderr)
        summary = f"exit code {result.status}"
        return Report(summary, f"{text.rstrip()}\n[{summary}]".lstrip(), succeeded=result.status == 0)


class RestartPod(ChangingTool[OfPod]):
    """Restarts a pod by deleting it."""

    name = "k8s_restart_pod"
    description = "Delete a pod, so that its controller makes a new one."
    arguments = OfPod

    def words(self, args: OfPod) -> list[str]:
        return ["delete", f"pod/{args.name}", "--wait=false"]

    async def act(self, args: OfPod, target: Target) -> Report:
        pod = await self.kubectl.get(target, f"pod/{args.name}")
        if pod.get("metadata") and not at(pod, "metadata.ownerReferences"):
            raise ToolError(f"No controller owns {args.name}, so it would be gone for good. It is not deleted.")
        return await super().act(args, target)


class OfWorkload(InCluster):
    name: Name = Field(validation_alias=AliasChoices("name", "deployment", "deployment_name"))
    kind: Literal["deployment", "statefulset", "daemonset"] = "deployment"


class RolloutRestart(ChangingTool[OfWorkload]):
    """Runs `kubectl rollout restart`."""

    name = "k8s_rollout_restart"
    description = "Replace a workload's pods one by one."
    arguments = OfWorkload

    def words(self, args: OfWorkload) -> list[str]:
        return ["rollout", "restart", f"{args.kind}/{args.name}"]


class ScaleArguments(OfWorkload):
    replicas: int = Field(ge=0, le=10_000)


class Scale(ChangingTool[ScaleArguments]):
    """Runs `kubectl scale`."""

    name = "k8s_scale"
    description = "Set a workload's number of replicas."
    arguments = ScaleArguments
    level = "L2"

    def words(self, args: ScaleArguments) -> list[str]:
        return ["scale", f"{args.kind}/{args.name}", f"--replicas={args.replicas}"]
