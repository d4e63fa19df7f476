"""Decides which calls a rule covers. When it is ambiguous, a deny or ask rule matches and an allow rule does not."""

import contextlib
import copy
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from enki_tui.config.host_names import LOCALHOST, canonical_host
from enki_tui.config.rule_syntax import HIDE, HOST_COMMAND, NETWORK, READ_RULES, SANDBOX, WRITE_RULES, Rule, parse_rule
from enki_tui.config.shell_syntax import program_name, split
from enki_tui.core.tool import GRANTABLE_NEEDS, CallContext, Effects, Need
from enki_tui.sandbox.network.destinations import Destination
from enki_tui.sandbox.path_globs import DeniedPaths, is_allowed
from enki_tui.sandbox.policy import PathPolicy

_HERE_DOCUMENT = re.compile(r"(<<.*)(?s:.*)")
_WRAPPERS = {"sudo", "doas", "env", "xargs", "nohup", "time", "timeout", "command", "builtin", "exec", "nice"}
_WRAPPERS |= {"setsid", "stdbuf", "watch", "find", "eval", "busybox"}
_MOST_WRAPPED_WORDS = 30


@dataclass(frozen=True)
class Access:
    """A call, as the rules see it."""

    tool: str
    effects: Effects  # With its paths resolved.
    spellings: Sequence[Path] = ()  # Other names of those paths, such as before their symlinks were followed.
    texts: Sequence[str] = ()  # What a pattern is matched against if the call has no command, path or host.

    @classmethod
    def of(cls, context: CallContext, policy: PathPolicy) -> "Access":
        declared = context.effects
        arguments = context.call.parsed()
        written: list[str | Path] = [*declared.reads, *declared.writes]
        if written and isinstance(name := arguments.get("path"), str):
            written.append(name)
        spellings = [Path(os.path.normpath(policy.workspace / os.path.expanduser(path))) for path in written]
        texts = [value for value in arguments.values() if isinstance(value, str)]
        return cls(context.call.name, policy.resolve_effects(declared), spellings, [*declared.names, *texts])


def needs_allowed_by(rules: Iterable[str]) -> set[Need]:
    for_sandbox = [rule for rule in map(parse_rule, rules) if rule.tool == SANDBOX]
    return {need for need in GRANTABLE_NEEDS if any(rule.fits(need) for rule in for_sandbox)}


class Rules:
    """The allow, ask and deny rules, parsed and ready to be matched against calls."""

    def __init__(self, allow: Iterable[str], deny: Iterable[str], workspace: Path, ask: Iterable[str] = ()) -> None:
        self.allow = list(map(parse_rule, allow))
        self.ask = list(map(parse_rule, ask))
        self.deny = list(map(parse_rule, deny))
        self._workspace = workspace
        self._paths_of = cache(partial(DeniedPaths, workspace=workspace))

    def extended(self, allow: Iterable[str], deny: Iterable[str]) -> "Rules":
        other = copy.copy(self)
        other.allow = [*self.allow, *map(parse_rule, allow)]
        other.deny = [*self.deny, *map(parse_rule, deny)]
        return other

    @property
    def hidden_globs(self) -> list[str]:
        return [rule.glob for rule in self.deny if rule.tool == HIDE and rule.has_glob]

    @property
    def restricts_connections(self) -> bool:
        return any(rule.tool == NETWORK for rule in (*self.deny, *self.ask))

    def denying_connection(self, destination: Destination) -> Rule | None:
        rules = (rule for rule in self.deny if rule.tool == NETWORK or (rule.tool == "web_request" and rule.has_glob))
        return next((rule for rule in rules if _may_fit_destination(rule, destination)), None)

    def asking_about_connection(self, destination: Destination) -> Rule | None:
        if destination.name and not destination.is_private:  # The user has been asked about the name.
            return next((r for r in self.ask if r.tool == NETWORK and r.glob == destination.host), None)
        return next((r for r in self.ask if r.tool == NETWORK and _may_fit_destination(r, destination)), None)

    def allows_connection(self, destination: Destination) -> bool:
        """A wildcard opens no private address, and of this machine only a named port is opened."""
        rules = [rule for rule in self.allow if rule.tool == NETWORK and rule.port in (None, destination.port)]
        if destination.host == LOCALHOST:
            return any(rule.glob == LOCALHOST and rule.port for rule in rules)
        if destination.is_private:
            return any(rule.glob == destination.host for rule in rules)
        return any(rule.fits_host(destination.host) for rule in rules)

    def local_ports(self) -> set[int]:
        return {rule.port for rule in self.allow if rule.tool == NETWORK and rule.glob == LOCALHOST and rule.port}

    def denying(self, access: Access) -> Rule | None:
        return next((rule for rule in self.deny if self._covers(rule, access)), None)

    def asking(self, access: Access) -> list[Rule]:
        return [rule for rule in self.ask if self._covers(rule, access)]

    def withholds(self, tool: str, path: Path, approved: Collection[Rule] = ()) -> bool:
        """Whether a search must skip the file. `approved` are the ask rules that the user has already approved."""
        rules = (*self.deny, *(rule for rule in self.ask if rule not in approved))
        about_reading = (
            rule
            for rule in rules
            if rule.is_for("read_file") or rule.is_for(tool) or (rule.tool == HIDE and rule.has_glob)
        )
        return any(self._paths_of(rule.glob).covers(path) for rule in about_reading)

    def _covers(self, rule: Rule, access: Access) -> bool:
        effects = access.effects
        if rule.tool == SANDBOX:
            return any(map(rule.fits, effects.needs))
        is_for_the_tool = any(map(rule.is_for, (access.tool, *effects.also_called)))
        is_for_the_command = effects.command is not None and (
            is_for_the_tool or rule.tool == "run_command" or (rule.tool == HOST_COMMAND and effects.on_host)
        )
        if rule.glob == "*" and (is_for_the_tool or is_for_the_command):
            return True
        if is_for_the_command:
            return any(map(rule.fits, _command_variants(effects.command or "")))
        paths = (*effects.reads, *effects.writes) if is_for_the_tool else _paths_under(rule, effects)
        if paths and any(map(self._paths_of(rule.glob).covers, (*paths, *_spellings_of(paths, access)))):
            return True
        hosts = effects.hosts + effects.addresses
        if hosts and rule.tool == NETWORK and rule.has_glob and rule.port is None:
            return any(rule.may_fit_host(_canonical(host)) for host in hosts)
        if hosts and (is_for_the_tool or (rule.tool == "web_request" and rule.has_glob)):
            return any(map(rule.may_fit_host, hosts))
        # With no command, path or host, match the arguments' text, as a rule such as skill(deploy) needs.
        return is_for_the_tool and not paths and any(map(rule.fits, access.texts))

    def allows(self, tool: str, effects: Effects, subject: Path | str | None) -> bool:
        """Whether the allow rules cover `subject`, a path or a host. None stands for the call as a whole."""
        own = [rule for rule in self.allow if any(map(rule.is_for, (tool, *effects.also_called)))]
        if effects.command is not None:  # A rule that allows a command does not grant it more paths or hosts.
            return subject is None and _all_parts_fit(effects.command, own)
        if any(rule.glob == "*" for rule in own):
            return True
        # A rule about files does not approve what else a tool does, such as changing another system.
        by_effects = self.allow if subject or effects.level in ("read", "workspace") else []

        def is_named(subject: Path | str) -> bool:
            if isinstance(subject, str):
                return any(rule.fits_host(subject) for rule in own)
            kinds = WRITE_RULES if subject in effects.writes else READ_RULES
            rules = (*own, *(rule for rule in by_effects if rule.has_glob and rule.tool in kinds))
            return any(is_allowed(subject, rule.glob, self._workspace) for rule in rules)

        subjects: list[Path | str] = [subject] if subject else [*effects.reads, *effects.writes, *effects.hosts]
        return bool(subjects) and all(map(is_named, subjects))

    def allows_by_name(self, tool: str, host: str) -> bool:
        return any(rule.is_for(tool) and "*" not in rule.glob and rule.fits_host(host) for rule in self.allow)

    @property
    def allows_all_on_host(self) -> bool:
        return any(rule.tool == HOST_COMMAND and rule.glob == "*" for rule in self.allow)

    def allows_on_host(self, command: str) -> bool:
        return _all_parts_fit(command, [rule for rule in self.allow if rule.tool == HOST_COMMAND])


def may_fit(rule: str, context: CallContext, policy: PathPolicy) -> bool:
    """Whether the rule would cover the call if it were a deny rule."""
    return bool(Rules((), [rule], policy.workspace).denying(Access.of(context, policy)))


def surely_fits(rules: Iterable[str], context: CallContext, policy: PathPolicy) -> bool:
    """Whether the rules would cover the whole call if they were allow rules."""
    return Rules(rules, (), policy.workspace).allows(context.call.name, policy.resolve_effects(context.effects), None)


def _may_fit_destination(rule: Rule, destination: Destination) -> bool:
    spelled_alike = replace(rule, glob=_canonical(rule.glob.lower().removeprefix("domain:")))
    return rule.port in (None, destination.port) and spelled_alike.may_fit_host(destination.host)


def _canonical(host: str) -> str:
    with contextlib.suppress(ValueError):
        return canonical_host(host)
    return host


def _paths_under(rule: Rule, effects: Effects) -> tuple[Path, ...]:
    """The paths that a rule about files judges, whichever tool reads or writes them."""
    if rule.has_glob and rule.tool == HIDE:
        return effects.reads + effects.writes
    if rule.has_glob and rule.tool in READ_RULES:
        return effects.reads
    if rule.has_glob and rule.tool in WRITE_RULES:
        return effects.writes + effects.managed_writes
    return ()


def _spellings_of(paths: Collection[Path], access: Access) -> list[Path]:
    """Other spellings of `paths`. A copying tool's source is excluded, so that it cannot match a rule about writing."""
    others = {*access.effects.reads, *access.effects.writes} - {*paths}
    return [spelling for spelling in access.spellings if spelling not in others]


def _all_parts_fit(command: str, rules: list[Rule]) -> bool:
    if not rules:
        return False
    parts = split(command)
    return parts.is_plain and all(any(rule.fits(part) for rule in rules) for part in parts.written)


def _command_variants(command: str) -> Iterator[str]:
    """The forms of a command that a deny rule is tried on: the whole, each part, and what wrappers like sudo run."""
    yield command.strip()
    parts = split(command)
    yield from parts.written
    # Typed text may close a quotation that an earlier line has opened, so there the quotes cannot be relied on.
    # The grammar also fails on some here-documents, whose text is no command.
    pieces = re.split(r"[;&|\n]", _HERE_DOCUMENT.sub(r"\1", command)) if parts.is_broken else []
    for words in (*parts.words, *filter(None, map(str.split, pieces))):
        is_wrapped = program_name(words[0]) in _WRAPPERS
        for start in range(min(len(words), _MOST_WRAPPED_WORDS) if is_wrapped else 1):
            yield " ".join(words[start:])
            yield " ".join((program_name(words[start]), *words[start + 1 :]))
