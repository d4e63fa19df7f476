"""What a plug-in gets from a session."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from enki_tui.config.endpoints import Endpoint, Endpoints
from enki_tui.core.errors import EnkiballError
from enki_tui.core.tool import MAX_STORED_BYTES, Effects
from enki_tui.providers.model import ProviderModel
from enki_tui.sandbox.host import run_on_host
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.report import Report
from enki_tui.sandbox.sandbox import Sandbox


@dataclass(frozen=True, slots=True)
class CommandResult:
    """What `PluginContext.run` returns."""

    status: int | None  # None after a time-out.
    output: str  # Both streams, in the order in which they were written.
    truncated: bool = False  # Only the first 32 MB are kept.


class SessionSettings(Protocol):
    """The part of a session's setup that a context needs."""

    @property
    def endpoints(self) -> Endpoints: ...

    def scrub(self, text: str) -> str: ...

    def warn(self, *texts: str) -> None: ...


@dataclass(frozen=True)
class PluginContext:
    """A plug-in's view of one session. In a subagent, it has that subagent's workspace and permissions."""

    name: str
    _setup: SessionSettings
    _sandbox: Callable[[], Sandbox]
    _open_model: Callable[[Endpoint], ProviderModel]
    session_policy: PathPolicy  # The main agent's, also in a subagent.
    state: dict[str, Any] = field(default_factory=dict)  # The plug-in's own. Subagents share it; it is not stored.

    @property
    def workspace(self) -> Path:
        return self.sandbox.permissions.paths.workspace

    @property
    def settings(self) -> dict[str, Any]:
        """The object under `plugins.settings.NAME` in enki.json, as it is now."""
        return self._setup.endpoints.settings.of_plugin(self.name)

    def resolve(self, path: str) -> Path:
        """The real path that a name from the model stands for. Declare that in `Effects`, and then use that."""
        return self.sandbox.permissions.paths.resolve(path)

    def expand(self, value: str, key: str) -> str:
        """Fill in each `${VARIABLE}` of a setting. If one is not set, the error names `key`."""
        return self._setup.endpoints.expanded(value, key)

    def scrub(self, text: str) -> str:
        """Mask the user's keys, and whatever else looks like a secret."""
        return self._setup.scrub(text)

    def warn(self, text: str) -> None:
        """Tell the user, once for each text."""
        self._setup.warn(f"{self.name}: {text}")

    def effects_of(self, command: str) -> Effects:
        """What a tool that runs this command declares, so that rules, plan mode and undo cover it."""
        return Effects("workspace", command=command, cwd=self.workspace, on_host=not self.sandbox.permissions.sandboxed)

    async def run(self, command: str, *, timeout: float = 120) -> CommandResult:
        """Run a bash command in the workspace, with the permissions of the model's commands.

        It runs on the host only if the user has switched the sandbox off. A broken sandbox raises EnkiballError.
        """
        output = bytearray()

        def collect(chunk: bytes) -> None:
            if len(output) <= MAX_STORED_BYTES:
                output.extend(chunk)

        report = Report(self.warn)
        sandbox = self.sandbox
        if sandbox.permissions.sandboxed:
            finished = await sandbox.run(command, collect, cwd=self.workspace, timeout=timeout, report=report)
            status = finished.status
        elif sandbox.permissions.read_only:
            raise EnkiballError("sandbox", "No command ran: without the sandbox, it could not be kept read-only.")
        else:
            ended = await run_on_host(command, collect, cwd=self.workspace, timeout=timeout)
            report.killed(ended.killed)
            status = ended.status
        text = output[:MAX_STORED_BYTES].decode(errors="replace")
        return CommandResult(status, text, truncated=len(output) > MAX_STORED_BYTES)

    # The rest gives internal objects, for the toolsets that ship with Enkiball. It may change in any release.

    @property
    def sandbox(self) -> Sandbox:
        return self._sandbox()

    @property
    def endpoints(self) -> Endpoints:
        return self._setup.endpoints

    def open_model(self, endpoint: Endpoint) -> ProviderModel:
        return self._open_model(endpoint)
