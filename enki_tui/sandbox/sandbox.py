"""Runs commands under the path policy, in a back end that has passed its self-test. Otherwise they do not run."""

import asyncio
import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from enki_tui.core.errors import EnkiballError, ToolError
from enki_tui.core.tool import Need
from enki_tui.sandbox.backends.choice import Probe, probe
from enki_tui.sandbox.backends.interface import Backend, Mount
from enki_tui.sandbox.backends.standby import Standby
from enki_tui.sandbox.clock import Clock
from enki_tui.sandbox.command import Command
from enki_tui.sandbox.git.queries import TrackedFiles
from enki_tui.sandbox.git.repositories import Repository
from enki_tui.sandbox.guards import Guards
from enki_tui.sandbox.hidden_files import HiddenFiles
from enki_tui.sandbox.layout import Access, Layouts
from enki_tui.sandbox.network.destinations import CURRENT_JUDGE
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.policy import PathPolicy, deepest
from enki_tui.sandbox.process import Sink
from enki_tui.sandbox.report import Report
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sandbox.shared_namespaces import SharedNamespaces
from enki_tui.sandbox.stray_writes import StrayWrites
from enki_tui.sandbox.terminal import Terminal


@dataclass(frozen=True)
class Finished:
    """How a sandboxed command ended, and what access it had."""

    command: str
    status: int | None  # None after a time-out.
    access: Access
    needs: Collection[Need]
    visible: list[Path]


@dataclass
class _Choice:
    """The session's back end. Its subagents share it."""

    probed: Probe | None = None
    is_accepted: bool = False
    is_declined: bool = False


class Sandbox:
    """Runs a session's commands, with the access that its `Permissions` allow."""

    def __init__(self, permissions: Permissions, scratch: Scratch) -> None:
        self.standby = Standby()
        self.guards = Guards()
        self._choice = _Choice()
        self._warned: set[str] = set()
        self._main_workspace = permissions.paths.workspace
        self._use_permissions(permissions)
        self.use_scratch(scratch)

    def with_permissions(self, permissions: Permissions) -> "Sandbox":
        """For a subagent, which shares the session's /tmp and its network."""
        other = copy.copy(self)
        other._use_permissions(permissions)
        return other

    def _use_permissions(self, permissions: Permissions) -> None:
        policy = permissions.paths
        self.permissions = permissions
        self.repository = Repository(policy)
        policy.git_folder = None if self.repository.folder == policy.workspace / ".git" else self.repository.folder
        self.layouts = Layouts(policy, self.repository)
        self.tracked_files = TrackedFiles()
        self._hidden_files: HiddenFiles | None = None

    def use_scratch(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self.shared = SharedNamespaces(scratch)
        self.stray_writes = StrayWrites(scratch)
        if self.permissions.sandboxed:
            self.permissions.paths.scratch = scratch.tmp

    @property
    def probed(self) -> Probe | None:
        """None until `probe` has run. A weaker back end is left out while it cannot enforce what is configured."""
        probed = self._choice.probed
        if probed is None or probed.backend is None or not probed.backend.weakness:
            return probed
        obstacle = "was declined" if self._choice.is_declined else self._beyond_weaker_backend(self.permissions.paths)
        if not obstacle:
            return probed
        return Probe(
            None, ", and ".join(filter(None, (probed.problem, f"{probed.backend.name} {obstacle}"))), probed.remedy
        )

    @property
    def is_broken(self) -> bool:
        """Whether a sandbox is wanted and the probe has found that there is none."""
        return self.permissions.sandboxed and (probed := self.probed) is not None and probed.backend is None

    @property
    def weaker_backend(self) -> Backend | None:
        """The back end in use, if that is not bubblewrap."""
        backend = probed.backend if self.permissions.sandboxed and (probed := self.probed) else None
        return backend if backend and backend.weakness else None

    @property
    def is_accepted(self) -> bool:
        """Whether the back end may be used without asking the user first."""
        return self._choice.is_accepted or self.weaker_backend is None

    def accept_weaker_backend(self) -> None:
        self._choice.is_accepted = True

    def decline_weaker_backend(self) -> None:
        self._choice.is_declined = True

    async def probe(self) -> Probe:
        if self._choice.probed is None:
            self._choice.probed = found = await probe(self.permissions.backend, self.permissions.paths, self.standby)
            self.permissions.paths.guards_git = not (found.backend and found.backend.weakness)
        assert self.probed
        return self.probed

    def hidden_files(self) -> HiddenFiles | None:
        globs = tuple(self.permissions.hidden_globs())
        if globs and not (self._hidden_files and self._hidden_files.globs == globs):
            self._hidden_files = HiddenFiles(globs, {self.permissions.paths.workspace, self._main_workspace})
        return self._hidden_files if globs else None

    async def find_hidden_links(self) -> None:
        """The file tools judge by names, and must also keep away from what a hidden symlink leads to."""
        if hidden := self.hidden_files():
            grants = list(self.permissions.paths.grants)
            await asyncio.to_thread(hidden.find, grants, [Mount("read", grant) for grant in grants])

    def warn_once(self, report: Report, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            report.warn(text)

    async def run(
        self,
        command: str,
        sink: Sink,
        *,
        cwd: Path,
        timeout: float,
        needs: Collection[Need] = (),
        read_only: bool = False,
        in_background: bool = False,
        report: Report | None = None,
        terminal: Terminal | None = None,
    ) -> Finished:
        """Run a command. `needs` and a `cwd` outside the grants count as approved, since the gate has run already."""
        probed = await self.probe()
        if probed.backend is None:
            raise unavailable(probed)
        backend = probed.backend
        permissions = self.permissions
        report = report or Report()
        policy = permissions.paths
        if policy.access(cwd) in ("outside", "dotfile"):
            policy = replace(policy, grants=policy.grants | {cwd: True})
            if backend.weakness and (obstacle := self._beyond_weaker_backend(policy)):
                raise ToolError(f"No command ran: in {cwd}, {backend.name} {obstacle}.")
        read_only = read_only or permissions.read_only
        judge = CURRENT_JUDGE.get()
        wants_every_host = not read_only and (permissions.host_network or "network" in needs)
        network: Literal["none", "proxy", "host"] = (
            "none" if read_only or backend.weakness or judge is None else "proxy"
        )
        if wants_every_host and not permissions.denies_hosts():
            network = "host"
        elif wants_every_host and backend.weakness:
            report.warn(f"The command had no network: {backend.name} has no proxy, which a network deny rule needs.")
        access = Access(policy, read_only, not read_only and "git" in needs, network, bool(backend.weakness))
        run = Command(
            self,
            backend,
            command,
            cwd,
            access,
            needs,
            judge,
            wants_every_host and network == "proxy",
            in_background,
            Clock(timeout),
            report,
            terminal,
        )
        shared = self.shared
        shared.background_commands += in_background
        try:
            ended, layout = await run.run(sink)
        finally:
            shared.background_commands -= in_background
        if ended.prewarm and judge and not (needs or in_background or (wants_every_host and network == "proxy")):
            self.scratch.remove_mount_point_links(layout.mounts)
            await ended.prewarm()
        visible = [mount.target for mount in layout.mounts if mount.source != self.scratch.home]
        return Finished(command, ended.status, access, needs, visible)

    def _beyond_weaker_backend(self, policy: PathPolicy) -> str:
        """Its rules allow whole folders, with no exceptions."""
        if self.permissions.hidden_globs():
            return "cannot hide files"
        if deepest(policy.grants, policy.home):
            return "cannot keep the dotfiles out of a grant of the home folder"
        if any(deepest(policy.grants, path) for path in policy.private):
            return "cannot keep Enkiball's keys and sessions out of a grant that holds them"
        if any(not writable and policy.access(path.parent) == "write" for path, writable in policy.grants.items()):
            return "cannot keep a folder read-only inside a writable one"
        return ""


def unavailable(probed: Probe) -> EnkiballError:
    return EnkiballError("sandbox", f"The sandbox does not work, so no command ran: {probed.problem}. {probed.remedy}")
