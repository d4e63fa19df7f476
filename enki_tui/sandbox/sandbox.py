"""Runs commands inside bubblewrap, under the path policy. If that cannot be done, they do not run."""

import asyncio
import contextlib
import copy
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from enki_tui.config.settings import Mode, Risk
from enki_tui.core.errors import EnkiballError
from enki_tui.core.tool import Need
from enki_tui.sandbox import bubblewrap, environment, mounts, toolchains
from enki_tui.sandbox.box import Blueprint, identity_of
from enki_tui.sandbox.bubblewrap import Mount
from enki_tui.sandbox.loopback import Loopback
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.probe import Probe, probe
from enki_tui.sandbox.process import Sink
from enki_tui.sandbox.repositories import Repository, git_entries
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sandbox.standby import Standby
from enki_tui.sandbox.tripwire import Tripwire
from enki_tui.sandbox.worktrees import worktree_mounts

_CLOCK_TICK_NS = 20_000_000  # File times come from a coarse clock.
_WATCH_SECONDS = 1


@dataclass
class Permissions:
    """What the user has allowed. It lives in this process alone, and never comes from a session's log."""

    paths: PathPolicy
    mode: Mode = "auto"
    risk: Risk = "auto"
    sandboxed: bool = True
    host_network: bool = False  # For every command, asked for or not.
    needs: set[Need] = field(default_factory=set)  # Granted without approval to a command that asks for them.
    passed_variables: tuple[str, ...] = ()
    required_variables: tuple[str, ...] = ()  # The passed variables that must be set for any command to run.
    set_variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def read_only(self) -> bool:
        return self.mode == "plan" or self.risk == "strict"


@dataclass(frozen=True)
class Finished:
    """How a sandboxed command ended, and what access it had."""

    command: str
    status: int | None  # None after a time-out.
    network: bool
    git_writable: bool
    visible: list[Path]
    disarmed: list[Path]  # Protected paths that the command created, and that were renamed to *.blocked.


class Sandbox:
    """Runs a session's commands in bubblewrap, with the access that its `Permissions` allow."""

    def __init__(self, permissions: Permissions, scratch: Scratch) -> None:
        self.permissions = permissions
        self.use_scratch(scratch)
        self.repository = Repository(permissions.paths)
        self._since_ns = time.time_ns() - _CLOCK_TICK_NS
        self.probed: Probe | None = None
        self.standby = Standby()
        self._made_by_commands: set[Path] = set()  # Nested repositories, which the model must be able to delete again.

    def with_permissions(self, permissions: Permissions) -> "Sandbox":
        """For a subagent, which shares the session's /tmp and its network."""
        other = copy.copy(self)
        other.permissions = permissions
        other.repository = Repository(permissions.paths)
        other.standby = Standby()
        return other

    def use_scratch(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self._loopback = Loopback()
        if self.permissions.sandboxed:
            self.permissions.paths.scratch = scratch.tmp
        vars(self).pop("_git_settings", None)  # Their file is in the scratch folder.

    @property
    def is_broken(self) -> bool:
        """Whether a sandbox is wanted and the probe has found that there is none."""
        return self.permissions.sandboxed and self.probed is not None and self.probed.program is None

    @property
    def has_servers(self) -> bool:
        """Whether a background command may be listening in the session's own network."""
        return bool(self._loopback.entry)

    async def probe(self) -> Probe:
        if self.probed is None:
            self.probed = await asyncio.to_thread(probe, self.permissions.paths.find_program("bwrap"))
        return self.probed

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
        tell: Callable[[Path], None] = lambda path: None,
    ) -> Finished:
        """Run a command. `needs` and a `cwd` outside the grants count as approved, since the gate has run already.

        `tell` is called with each path that is renamed to *.blocked, even after an interrupt. For a background
        command, it is also called while the command runs.
        """
        probed = await self.probe()
        if probed.program is None:
            raise unavailable(probed)
        read_only = read_only or self.permissions.read_only
        network = not read_only and (self.permissions.host_network or "network" in needs)
        git_writable = not read_only and "git" in needs
        # A read-only command gets its own network, or it could have a background server make changes for it.
        may_share = not (network or read_only)
        if in_background and may_share:
            await asyncio.to_thread(self._loopback.make, probed.program, self.permissions.paths)
        entry = self._loopback.entry if may_share else []
        policy = self._policy_for(cwd)
        repositories = self._git_entries(policy)
        try:
            self.scratch.prepare()
            mounted = self._mounts(policy, repositories, read_only=read_only, network=network, git=git_writable)
            self.scratch.remove_mount_point_links(mounted)
        except OSError as error:
            raise EnkiballError("sandbox", f"The sandbox's scratch folder cannot be made ready: {error}") from None
        tripwire = None if read_only else Tripwire(policy, mounted, repositories, self._since_ns)
        inside = Path(policy.label(cwd)) if policy.is_scratch(cwd) else cwd
        argv = [*entry, str(probed.program), *bubblewrap.arguments(mounted, network=network or bool(entry), cwd=inside)]
        env = environment.command_environment(policy.home, self.permissions.passed_variables, network=network)
        env |= self.permissions.set_variables
        paths = (cwd, *(mount.source or mount.target for mount in mounted))
        blueprint = Blueprint(argv, env, {path: identity_of(path) for path in paths})
        watching = asyncio.create_task(self._watch(tripwire, policy, tell)) if tripwire and in_background else None
        try:
            box = await self.standby.box_for(blueprint)
            status = await box.run(command, sink, timeout)
        finally:
            if watching:
                watching.cancel()
            disarmed = self._inspect(tripwire, policy, repositories) if tripwire else []
            for path in disarmed:
                tell(path)
        is_usual = not (needs or in_background) and read_only == self.permissions.read_only
        if is_usual and blueprint.is_current:
            with contextlib.suppress(OSError):  # The next command will hit the same error and report it.
                self.scratch.remove_mount_point_links(mounted)
                await self.standby.prepare(blueprint)
        visible = [mount.target for mount in mounted if mount.source != self.scratch.home]
        return Finished(command, status, network, git_writable, visible, disarmed)

    async def _watch(self, tripwire: Tripwire, policy: PathPolicy, tell: Callable[[Path], None]) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            for path in await asyncio.to_thread(lambda: tripwire.block_new_files(self._git_entries(policy))):
                tell(path)

    def _inspect(self, tripwire: Tripwire, policy: PathPolicy, earlier: set[Path]) -> list[Path]:
        repositories = self._git_entries(policy)
        for entry in repositories - earlier - {policy.workspace / ".git"}:
            with contextlib.suppress(OSError):
                if earlier <= repositories and (entry / "config").stat().st_ctime_ns >= self._since_ns:
                    self._made_by_commands.add(entry)  # Otherwise it is the user's own, moved or newly in view.
        return tripwire.block_new_files(repositories)

    def _policy_for(self, cwd: Path) -> PathPolicy:
        policy = self.permissions.paths
        if policy.access(cwd) in ("outside", "dotfile"):
            return replace(policy, grants=policy.grants | {cwd: True})
        return policy

    def _git_entries(self, policy: PathPolicy) -> set[Path]:
        entries = {entry for root, writable in policy.grants.items() if writable for entry in git_entries(root)}
        return {entry for entry in entries if policy.access(entry) == "write"} | set(self.repository.outer)

    def _mounts(
        self, policy: PathPolicy, repositories: set[Path], *, read_only: bool, network: bool, git: bool
    ) -> list[Mount]:
        mounted = [Mount("dev", Path("/dev")), *toolchains.system_mounts(), *self._git_settings]
        if self.probed and self.probed.mounts_proc:
            mounted.append(Mount("proc", Path("/proc")))
        mounted += mounts.scratch_mounts(policy, self.scratch)
        extra = toolchains.read_only_mounts(policy, [*self._toolchains, *toolchains.of_project(policy)])
        top = self.repository.top
        if git and top and policy.access(top) == "outside":
            extra.append(Mount("read", top))  # Or `git commit -a` would record all that it cannot see as deleted.
        if network:
            extra += toolchains.read_only_mounts(policy, environment.network_files())
        else:
            extra += toolchains.package_cache_mounts(policy, self.scratch.home)
        granted = [*mounts.granted_mounts(policy, read_only=read_only), *mounts.skill_mounts(policy, git_writable=git)]
        guarded = sorted(repositories - self._made_by_commands)
        mounted += [*mounts.hiding_mounts(policy, [*mounted, *extra, *granted]), *extra, *granted]
        mounted += mounts.protected_mounts(policy, guarded, git_writable=git)
        mounted += list(worktree_mounts(policy, repositories, mounted, self.scratch))
        return [*mounts.pinning_mounts(*mounted), *mounted]

    @cached_property
    def _toolchains(self) -> list[Path]:
        return toolchains.of_user(self.permissions.paths)

    @cached_property
    def _git_settings(self) -> list[Mount]:
        settings, ignore_file = environment.git_settings(self.permissions.paths)
        file = self.scratch.folder / "gitconfig"
        file.write_bytes(settings)
        return [
            Mount("read", environment.GIT_SETTINGS, file),
            *toolchains.read_only_mounts(self.permissions.paths, [ignore_file]),
        ]


def unavailable(probed: Probe) -> EnkiballError:
    return EnkiballError("sandbox", f"The sandbox does not work, so no command ran: {probed.problem}. {probed.remedy}")
