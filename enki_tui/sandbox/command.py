"""One sandboxed command, from its layout to the checks after it."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from collections.abc import Collection, Coroutine
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from enki_tui.config.addresses import proxy_for
from enki_tui.core.errors import EnkiballError
from enki_tui.core.tool import Need
from enki_tui.sandbox import caches, environment, hidden_files, mounts
from enki_tui.sandbox.backends.bubblewrap import Bubblewrap
from enki_tui.sandbox.backends.interface import Backend, Ended, Launch, Mount
from enki_tui.sandbox.clock import Clock
from enki_tui.sandbox.git import lfs, queries
from enki_tui.sandbox.git.repositories import is_worktree
from enki_tui.sandbox.git.repository_settings import SettingsCopies, is_settings_file
from enki_tui.sandbox.git.ssh import ssh_mounts
from enki_tui.sandbox.guards import CLOCK_TICK_NS, read_only_within_writable, visible_git_entries
from enki_tui.sandbox.layout import Access, Layout
from enki_tui.sandbox.namespaces import run_helper
from enki_tui.sandbox.network.connection import Connection
from enki_tui.sandbox.network.destinations import HostJudge
from enki_tui.sandbox.network.listening import listening_sockets
from enki_tui.sandbox.network.ports import PortForwarder
from enki_tui.sandbox.permissions import python_variables
from enki_tui.sandbox.policy import within
from enki_tui.sandbox.process import Sink
from enki_tui.sandbox.report import Report, listed
from enki_tui.sandbox.terminal import Terminal

if TYPE_CHECKING:
    from enki_tui.sandbox.git.credentials import Credentials
    from enki_tui.sandbox.sandbox import Sandbox

_QUERY_SECONDS = 60
_REMOVES_A_WORKTREE = re.compile(r"\sworktree\s+(remove|move)\s")


@dataclass
class Command:
    sandbox: Sandbox
    backend: Backend
    text: str
    cwd: Path
    access: Access
    needs: Collection[Need]
    judge: HostJudge | None  # None for Enkiball's own commands, which need neither a proxy nor the caches.
    reaches_every_host: bool  # Through the proxy, so that the deny rules hold.
    in_background: bool
    clock: Clock
    report: Report
    terminal: Terminal | None = None
    _stack: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)
    _repositories: set[Path] = field(default_factory=set)
    _connection: Connection | None = None
    _forwarder: PortForwarder | None = None
    _copies: SettingsCopies | None = None
    _credentials: Credentials | None = None
    _has_network_namespace: bool = False
    _hidden: list[Path] = field(default_factory=list)
    _tracked_hidden: set[Path] = field(default_factory=set)

    async def run(self, sink: Sink) -> tuple[Ended, Layout]:
        sandbox = self.sandbox
        policy = self.access.policy
        started_ns = time.time_ns() - CLOCK_TICK_NS
        self._repositories = visible_git_entries(policy, sandbox.repository)
        async with self._stack:
            try:
                layout = self._new_layout(self.access)
                entry = await self._enter_namespaces(layout)
                await self._lend_credentials(layout)
                await self._hide_files(layout)
                protected = read_only_within_writable(layout.mounts)
                if not self.access.read_only:
                    guards = sandbox.guards.around(
                        layout,
                        sandbox.repository,
                        self._repositories,
                        self.report,
                        in_background=lambda: self.in_background or self.clock.is_released,
                    )
                    await self._stack.enter_async_context(guards)
                self._copy_git_settings(layout, protected)
                launch = self._launch(self.text, layout, entry)
            except OSError as error:
                raise EnkiballError("sandbox", f"The sandbox's scratch folder cannot be made ready: {error}") from None
            if self.access.git:
                refreshing = partial(self._query, refreshes_index=True)
                await queries.refresh_racy_indexes(self._tracked_hidden, self._repositories, refreshing)
            checked_out = self._protected_from_checkouts([*protected, *self._tracked_hidden])
            differed = await queries.differing_from_index(checked_out, self._repositories, self._query)
            self._stack.callback(sandbox.stray_writes.check, self.text, started_ns, layout, self.report)
            credentials = self._credentials
            ended = await self.backend.run(
                launch, (lambda chunk: sink(credentials.without_passwords(chunk))) if credentials else sink, self.clock
            )
        self.report.killed(ended.killed)
        if (git_folder := sandbox.repository.folder) and self.judge and ended.status == 0:
            lfs.check_push(self.text, git_folder, policy, self.report)
        if stale := await queries.differing_from_index(checked_out, self._repositories, self._query) - differed:
            self.report.left_by_git(map(policy.label, sorted(stale)))
        return ended, layout

    def _new_layout(self, access: Access) -> Layout:
        sandbox = self.sandbox
        sandbox.scratch.prepare()
        guarded = sandbox.guards.users_own(self._repositories)
        if access.git and _REMOVES_A_WORKTREE.search(self.text):
            # A mount would stop git half way, with the files deleted. The tripwire guards these instead.
            own = {access.policy.workspace / ".git", *sandbox.repository.outer}
            guarded = [entry for entry in guarded if entry in own or not is_worktree(entry)]
        return sandbox.layouts.new(access, sandbox.scratch, self._repositories, guarded)

    def _launch(self, text: str, layout: Layout, entry: list[str]) -> Launch:
        permissions = self.sandbox.permissions
        access = layout.access
        policy = access.policy
        layout.finish()
        self.sandbox.stray_writes.expect(layout.mounts, policy)
        env = environment.command_environment(policy.home, permissions.passed_variables, network=access.network)
        is_remapped = policy.is_scratch(self.cwd) and not access.is_weaker
        return Launch(
            text,
            layout.mounts,
            Path(policy.label(self.cwd)) if is_remapped else self.cwd,
            env | layout.env | python_variables(permissions) | dict(permissions.set_variables),
            network=access.network == "host" or (bool(entry) and self._has_network_namespace),
            terminal=self.terminal if access is self.access else None,
            entry=entry,
            on_ready=self._on_ready if access is self.access else None,
        )

    async def _query(self, script: str, *, refreshes_index: bool = False) -> bytes:
        policy = self.access.policy
        layout = self._new_layout(Access(policy, True, refreshes_index, "none", self.access.is_weaker))
        if top := self.sandbox.repository.top:
            layout.mounts.append(Mount("read", top))
        if refreshes_index:
            untracked = [path for path in self._hidden if not any(within(each, path) for each in self._tracked_hidden)]
            hidden_files.cover(layout, untracked, ())
        else:
            hidden_files.cover(layout, self._hidden, self._tracked_hidden)
        output = bytearray()
        await self.backend.run(self._launch(script, layout, []), output.extend, Clock(_QUERY_SECONDS))
        return bytes(output)

    async def _enter_namespaces(self, layout: Layout) -> list[str]:
        """Give the command its network and the caches. Returns the command line that enters their namespaces."""
        if self.judge is None:
            return []
        policy = self.access.policy
        shared = self.sandbox.shared
        users_caches = caches.users_caches(policy)
        wants_network = self.access.network == "proxy" or (self.in_background and self.access.network == "none")
        entry: list[str] = []
        overlays = None
        if isinstance(self.backend, Bubblewrap) and (wants_network or users_caches):
            try:
                user = await shared.user(self.backend.program, policy)
                overlays = await shared.mounts(users_caches, user, policy)
                network = None
                if wants_network:
                    # A read-only command could have a background server make changes for it, and one that reaches
                    # every host would share this machine's services with the others.
                    is_private = self.access.read_only or self.reaches_every_host
                    loopback, services = await shared.network(user, is_private=is_private)
                    network = loopback.namespace
                    if self.access.network == "proxy":
                        self._connection = Connection(loopback, services, self.judge, self.clock, self.report)
                        layout.env |= await self._stack.enter_async_context(self._connection.opened(self._more_ports()))
                    if self.in_background:
                        reserved = self.sandbox.permissions.reserved_ports
                        self._forwarder = PortForwarder(loopback, reserved, shared.forwarded, self.report)
                entry = user.entry(network, overlays)
                self._has_network_namespace = network is not None
            except OSError as error:
                overlays = None
                self.sandbox.warn_once(
                    self.report, f"Commands get no proxy, and reach no server of a background command: {error}."
                )
        if overlays is None:
            users_caches = caches.without_overlays(
                users_caches, layout.scratch, may_download=self.access.network == "host"
            )
        for cache in users_caches:
            mount = shared.overlays.mount_of(cache) if overlays else Mount("read", cache.target, cache.source)
            layout.mounts += (mount, *cache.masks())
            layout.env |= cache.variables
        return entry

    def _more_ports(self) -> set[int]:
        """With the host's network it would reach every service of this machine.

        The user's proxy would be a way round.
        """
        if not self.reaches_every_host:
            return set()
        proxies = {urlsplit(proxy_for(scheme, "example.com") or "").port for scheme in ("http", "https")}
        return {
            each.port
            for each in listening_sockets()
            if each.port not in proxies and each.address in ("127.0.0.1", "::1")
        }

    async def _lend_credentials(self, layout: Layout) -> None:
        if "credentials" in self.needs and not self.access.read_only:
            from enki_tui.sandbox.git.credentials import Credentials

            lending = Credentials(self.access.policy, self.sandbox.layouts.user_git(), self.report).lent(layout.scratch)
            self._credentials = credentials = await self._stack.enter_async_context(lending)
            layout.mounts += (mount for mount in credentials.mounts if not mounts.shown_at(mount.target, layout.mounts))
            layout.env |= credentials.env
            layout.users_git_settings += credentials.git_settings
        if self._connection or self._credentials:
            first = self._credentials.ssh_settings if self._credentials else ""
            layout.mounts += ssh_mounts(layout.scratch, proxied=bool(self._connection), first_settings=first)

    async def _hide_files(self, layout: Layout) -> None:
        hidden = self.sandbox.hidden_files()
        if hidden is None:
            return
        search = partial(hidden.find, layout.project_folders, list(layout.mounts))
        found = await asyncio.to_thread(search)
        self._tracked_hidden = await self.sandbox.tracked_files.among(found, self._repositories, self._query)
        self._hidden = found
        hidden_files.cover(layout, found, self._tracked_hidden)
        hidden_files.have_git_ignore(layout, found, self._repositories)
        label = self.access.policy.label
        if self._tracked_hidden and self.judge:
            names = listed(map(label, sorted(self._tracked_hidden)))
            self.sandbox.warn_once(
                self.report, f"Hidden, but tracked by git, whose history commands can read: {names}."
            )
        if self.in_background:
            self._start_task(hidden_files.warn_of_new_ones(search, found, label, self.report))

    def _copy_git_settings(self, layout: Layout, protected: list[Path]) -> None:
        files = list(filter(is_settings_file, protected))
        if files and self.access.git and not self.access.is_weaker:
            self._copies = SettingsCopies(files, layout.scratch, self.access.policy)
            self._stack.callback(self._copies.carry_over, self.report)
            layout.mounts += self._copies.mounts()

    def _protected_from_checkouts(self, protected: list[Path]) -> list[Path]:
        """The protected files that git could be asked to change. It exits with 0 although it cannot."""
        if not self.access.git or self.judge is None or queries.means_to_leave_files(self.text):
            return []
        return [path for path in protected if not any(within(path, entry) for entry in self._repositories)]

    async def _on_ready(self, pid: int) -> None:
        if self._copies:
            try:
                await run_helper("links", f"/proc/{pid}/ns/mnt", *self._copies.links_and_files())
            except OSError as error:
                self.sandbox.warn_once(
                    self.report, f"Git's settings stay read-only in the sandbox on this machine: {error}."
                )
        if self._connection and not self.in_background:
            self._connection.pid_to_stop = pid
        if self._forwarder:
            self._start_task(self._forwarder.follow(pid))

    def _start_task(self, work: Coroutine[None, None, None]) -> None:
        """It is stopped when the command ends."""

        async def stop() -> None:
            task.cancel()
            await asyncio.wait([task])

        task = asyncio.create_task(work)
        self._stack.push_async_callback(stop)
