"""Runs the user's kubectl, on the host."""

import asyncio
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PrivateAttr

from enki_tui.config.secrets import Scrub
from enki_tui.core.errors import ToolError
from enki_tui.core.text import one_line, plain
from enki_tui.providers.loose import objects, record, string
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.sandbox.process import TooMuchOutput, output_of
from enki_tui.tools.k8s.pod_secrets import PodSecrets, names_in, values_of
from enki_tui.tools.typed import Arguments

Json = dict[str, Any]
# It cannot start with a dash, and holds no slash, comma or space.
Name = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", max_length=253)]
_SECONDS = 60
_MOST_BYTES = 200_000_000


@dataclass(frozen=True)
class Target:
    """The context and namespace that a call acts on."""

    context: str
    namespace: str

    def __str__(self) -> str:
        return f"context {self.context or '(the current one)'}, namespace {self.namespace}"


class InCluster(Arguments):
    namespace: Name | None = None
    context: str = Field("", pattern=r"^[^\x00-\x1f]*$", max_length=253)
    _target: Target | None = PrivateAttr(None)


@dataclass(frozen=True)
class KubectlResult:
    """The exit status and output of one run of kubectl."""

    status: int
    output: str
    stderr: str


@dataclass
class Kubectl:
    """Runs kubectl for the Kubernetes tools, against an explicit context and namespace."""

    policy: PathPolicy
    scrub: Scrub
    pinned: dict[str, Target] = field(default_factory=dict)  # So that `use-context` elsewhere does not move the agent.

    async def target(self, args: InCluster) -> Target:
        """Resolve the context and namespace once per call, so that it acts where the approval dialog said."""
        if args.context not in self.pinned:
            chosen = [f"--context={args.context}"] if args.context else []
            view = _parsed((await self._checked(["config", "view", "--minify", "--output=json", *chosen])).output)
            first = next(iter(objects(view.get("contexts"))), {})
            namespace = string(record(first.get("context")).get("namespace")) or "default"
            self.pinned.setdefault(args.context, Target(args.context or string(first.get("name")), namespace))
        default = self.pinned[args.context]
        args._target = args._target or Target(default.context, args.namespace or default.namespace)
        return args._target

    async def run(
        self, target: Target, *words: str, may_fail: bool = False, seconds: float = _SECONDS
    ) -> KubectlResult:
        flags = [f"--context={target.context}"] if target.context else []
        flags.append(f"--namespace={target.namespace}")
        if may_fail:
            return await self._run([*flags, *words], seconds)
        return await self._checked([*flags, *words], seconds)

    async def get(self, target: Target, *words: str) -> Json:
        return await asyncio.to_thread(_parsed, (await self.run(target, "get", *words, "--output=json")).output)

    async def items(self, target: Target, *words: str) -> list[Json]:
        return objects((await self.get(target, *words)).get("items"))

    async def secrets_of(self, target: Target, pod: Json) -> PodSecrets:
        """The Secrets that the pod is given, to redact them from whatever its programs print."""
        values: list[str] = []
        are_known = True
        if names := sorted(set(names_in(pod.get("spec")))):
            result = await self.run(
                target, "get", "secrets", "--output=json", "--ignore-not-found", "--", *names, may_fail=True
            )
            found = _parsed(result.output)
            values = [value for secret in objects(found.get("items")) or [found] for value in values_of(secret)]
            are_known = not result.status
        return PodSecrets(values, are_known, self.scrub)

    async def _checked(self, words: Sequence[str], seconds: float = _SECONDS) -> KubectlResult:
        result = await self._run(words, seconds)
        if result.status:
            last = (result.stderr or result.output).strip().rpartition("\n")[2]
            raise ToolError(f"kubectl failed: {one_line(self.scrub(last), 600)}")
        return result

    async def _run(self, words: Sequence[str], seconds: float) -> KubectlResult:
        program = self.policy.find_program("kubectl")
        if program is None:
            raise ToolError("kubectl is not installed, or is only in a folder that commands can write to.")
        try:
            done = await output_of(
                [program, *words], cwd="/", seconds=seconds, env=self._environment(), most_bytes=_MOST_BYTES
            )
        except TimeoutError:
            raise ToolError(f"kubectl did not finish within {seconds:g} s.") from None
        except TooMuchOutput:
            raise ToolError(f"kubectl gave over {_MOST_BYTES:,} bytes. Ask for less.") from None
        return KubectlResult(
            done.status, *(plain(text.decode(errors="replace")) for text in (done.stdout, done.stderr))
        )

    def _environment(self) -> dict[str, str]:
        """A kubeconfig can name programs to run, so the sandbox must be able to write neither it nor them."""

        def is_writable(name: str) -> bool:
            paths = (Path(os.path.abspath(name)), real(name))
            return not self.policy.unrestricted and any(self.policy.access(path) == "write" for path in paths)

        named = list(filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep)))
        for name in named or [str(self.policy.home / ".kube/config")]:
            if is_writable(name):
                raise ToolError(
                    f"The kubeconfig {name} is in a place where commands can change it. The user must move it."
                )
        folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder) and not is_writable(folder)]
        files = {"KUBECONFIG": os.pathsep.join(map(os.path.abspath, named))} if named else {}
        return {**os.environ, "PATH": os.pathsep.join(folders), **files}


def _parsed(text: str) -> Json:
    try:
        return record(json.loads(text))
    except ValueError:
        return {}
