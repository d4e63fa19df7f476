"""Judges a call by its effects alone: the table in docs/sandbox.md, as code."""

import glob
import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from enki_tui.core.tool import Effects
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.policy import within

_NEEDS = {
    "network": "the whole network, with the services of this machine",
    "git": "a writable .git (not hooks, or settings that start programs), and to read the repository",
    "credentials": "your SSH agent, your signing agent and git's saved passwords. It stays in the sandbox",
}


@dataclass(frozen=True)
class Refusal:
    """A reason why a call may not run. The user is not asked."""

    reason: str
    by: str = "policy"


@dataclass(frozen=True)
class NeedsApproval:
    """Something that a person must agree to."""

    reason: str
    flag: str | None = None  # The command-line flag that would allow it when nobody can be asked.
    always: str | None = None  # Describes what answering "always" allows.
    remember: Callable[[], None] = lambda: None
    remember_once: bool = False  # Call `remember` for the answer "once" too.
    subject: Path | str | None = None  # The path or host that it is about.
    on_host: bool = False
    by_person_only: bool = False  # No rule or hook can approve it.
    by_name_only: bool = False  # Only a rule without wildcards can approve it.
    rules: tuple[str, ...] = ()  # The allow rules equivalent to "always"; {tool} stands for the call's tool.


@dataclass
class Judge:
    """Compares a call's effects with the permissions, and with the approvals given so far."""

    permissions: Permissions
    hosts: set[str] = field(default_factory=set)
    confirmed_calls: set[str] = field(default_factory=set)

    def objections(self, effects: Effects, call: str) -> Iterator[Refusal | NeedsApproval]:
        """`call` identifies the tool and its arguments. If nothing is yielded, the call may run."""
        yield from self._level(effects, call)
        if self.permissions.mode == "ask" and not self.permissions.read_only:
            yield from self._in_ask_mode(effects)
        if effects.caution:
            yield NeedsApproval(effects.caution, f"--allow {call.partition(' ')[0]}")
        if effects.command is not None:
            yield from self._command(effects)
        for path in effects.reads:
            if path not in effects.writes:
                yield from self._path(path, write=False)
        for path in effects.writes:
            yield from self._path(path, write=True)
        for host in (*effects.hosts, *effects.addresses):
            if host in self.hosts:
                continue
            is_behind_a_name = host in effects.addresses
            yield NeedsApproval(
                f"The name leads to {host}, a private address." if is_behind_a_name else f"It reaches {host}.",
                "--allow " + shlex.quote(f"{call.partition(' ')[0]}({host})"),
                f"reaching {host}",
                partial(self.hosts.add, host),
                subject=host,
                rules=(f"{{tool}}({host})",),
                by_name_only=is_behind_a_name,
            )

    def _in_ask_mode(self, effects: Effects) -> Iterator[NeedsApproval]:
        def switch_to_auto() -> None:
            self.permissions.mode = "auto"

        always = "every further change, by a switch to auto mode"
        paths = () if effects.command is not None else (*effects.writes, *effects.managed_writes)
        for path in paths:
            reason = f"Ask mode: it changes {self.permissions.paths.label(path)}."
            yield NeedsApproval(reason, "--mode auto", always, switch_to_auto, subject=path)
        if effects.level in ("workspace", "external") and (not paths or effects.level == "external"):
            yield NeedsApproval("Ask mode: it may change something.", "--mode auto", always, switch_to_auto)

    def _read_only(self, what: str) -> Refusal:
        if self.permissions.mode == "plan":
            return Refusal(f"Plan mode allows no {what}, until the user approves a plan or leaves that mode.")
        return Refusal(f"The strict risk policy allows no {what} (--risk auto would).")

    def _level(self, effects: Effects, call: str) -> Iterator[Refusal | NeedsApproval]:
        flag = f"--allow {call.partition(' ')[0]}"
        # A sandboxed command may run in a read-only mode, because its mounts are read-only then.
        confined = effects.command is not None and effects.level == "workspace"
        if self.permissions.read_only and (effects.writes or not (effects.level == "read" or confined)):
            yield self._read_only("changes")
        elif effects.level == "L1" and call not in self.confirmed_calls:
            confirm = partial(self.confirmed_calls.add, call)
            yield NeedsApproval(
                "It changes a system outside the workspace (L1).", flag, remember=confirm, remember_once=True
            )
        elif effects.level == "L2" and self.permissions.risk != "danger":
            yield Refusal("This is a high-risk change (L2); only --risk danger lets the user approve it.")
        elif effects.level == "L2":
            yield NeedsApproval("It is a high-risk change outside the workspace (L2).", flag)

    def _command(self, effects: Effects) -> Iterator[Refusal | NeedsApproval]:
        permissions = self.permissions
        if permissions.read_only and (effects.on_host or effects.needs):
            yield self._read_only("command outside the sandbox" if effects.on_host else "network or git changes")
        elif effects.on_host and permissions.sandboxed:
            yield NeedsApproval(
                "It runs on the host, outside the sandbox, with all your permissions.",
                f"--allow 'host_command({'*' if effects.is_typed else 'GLOB'})' or --privileged",
                on_host=True,
            )
        for need in sorted(effects.needs - permissions.needs):
            if need == "credentials":
                yield NeedsApproval(f"It needs {_NEEDS[need]}.", by_person_only=True)
            elif not (need == "network" and permissions.host_network):
                flag = f"--allow 'sandbox({need})'"
                always = f"{need} until you quit"
                yield NeedsApproval(
                    f"It needs {_NEEDS[need]}.",
                    flag,
                    always,
                    partial(permissions.needs.add, need),
                    rules=(f"sandbox({need})",),
                )

    def _path(self, path: Path, *, write: bool) -> Iterator[Refusal | NeedsApproval]:
        policy = self.permissions.paths
        access = policy.access(path)
        if access == "private":
            yield Refusal(f"{path} holds Enkiball's keys or sessions, which no tool may touch.")
        elif write and policy.is_protected(path):
            yield Refusal(
                ".git, .enkiball, and the settings and hooks in .claude are read-only. "
                'Change a repository with git commands and needs=["git"].'
            )
        elif access != "write" and (write or access != "read"):
            # Granting the home folder for the sake of one file in it would be far too much.
            folder = path if os.path.isdir(path) or within(policy.home, path.parent) else path.parent
            verb, flag = ("writes", "--dir-permission") if write else ("reads", "--ro-permission")
            where = "is granted for reading only" if access == "read" else "is outside the granted folders"
            always = f"{'reading and writing' if write else 'reading'} {folder}"
            grant = partial(policy.grant, folder, writable=write)
            covered = glob.escape(str(folder))
            if folder != path or os.path.isdir(path):
                covered += "/*"
            tools = ["read_file", "write_file"] if write else ["read_file"]
            if within(policy.home, folder):
                tools = []  # A grant of the home folder keeps its dotfiles hidden, but a rule would expose them.
            rules = tuple(f"{tool}({covered})" for tool in tools)
            flag = f"{flag} {shlex.quote(str(folder))}"
            yield NeedsApproval(f"It {verb} {path}, which {where}.", flag, always, grant, subject=path, rules=rules)
