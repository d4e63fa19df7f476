"""Allow and deny rules. In doubt a deny rule matches, and an allow rule does not."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import get_args

from enki_tui.core.errors import ConfigError
from enki_tui.core.shell import program_name, split
from enki_tui.core.tool import Effects, Need
from enki_tui.core.tool_names import our_name
from enki_tui.features.permissions.path_globs import DeniedPaths, is_allowed

HOST_COMMAND, SANDBOX = "host_command", "sandbox"
# The other tools that reach the same content.
_ALSO_DENIES = {
    "read_file": ("grep", "search_logs", "read_image", "edit"),
    "write_file": ("edit",),
    "edit": ("write_file",),
}
_ALSO_ALLOWS = {
    "read_file": ("grep", "search_logs", "read_image", "list_dir"),
    "write_file": ("edit",),
    "edit": ("write_file",),
}
_WRAPPERS = {"sudo", "doas", "env", "xargs", "nohup", "time", "timeout", "command", "builtin", "exec", "nice"}
_WRAPPERS |= {"setsid", "stdbuf", "watch", "find", "eval", "busybox"}
_MOST_WRAPPED_WORDS = 30


@dataclass(frozen=True)
class Rule:
    text: str
    tool: str
    glob: str  # "*" for a rule that names only a tool.

    def is_for(self, tool: str, also: dict[str, tuple[str, ...]]) -> bool:
        if "(" in self.text and tool in also.get(self.tool, ()):
            return True
        return fnmatchcase(tool := tool.lower(), self.tool) or ("__" in self.tool and tool.startswith(f"{self.tool}__"))

    def fits(self, text: str) -> bool:
        """`git push *` also fits `git push` alone."""
        return fnmatchcase(text, self.glob) or (self.glob.endswith(" *") and fnmatchcase(text, self.glob[:-2]))

    def fits_host(self, host: str) -> bool:
        glob, host = self.glob.lower().removeprefix("domain:"), host.lower().rstrip(".")
        return glob in ("*", host) or (glob.startswith("*.") and host.endswith(glob[1:]))


@lru_cache(maxsize=1024)
def parsed(text: str) -> Rule:
    match = re.fullmatch(r"([\w*-]+)\s*(?:\((.+)\))?", text.strip(), re.DOTALL)
    if match is None or "\0" in text:
        raise ConfigError(f"{text!r} is not a rule. Write TOOL or TOOL(GLOB), such as run_command(git push*).")
    if re.match(r"[^(]*\)[\s,]+[\w*-]+\(", match[2] or ""):
        raise ConfigError(f"{text!r} is several rules. Give each by itself.")
    tool, glob = our_name(match[1]).lower(), re.sub(r":\*\Z", " *", (match[2] or "*").strip())
    rule = Rule(text, tool, glob.lower() if tool == SANDBOX else glob)
    if tool == SANDBOX and not any(map(rule.fits, get_args(Need))):
        raise ConfigError(
            f"Unknown rule {text!r}. Those for the sandbox are sandbox(network), sandbox(git), sandbox(*)."
        )
    return rule


def needs_allowed_by(rules: Iterable[str]) -> set[Need]:
    for_sandbox = [rule for rule in map(parsed, rules) if rule.tool == SANDBOX]
    return {need for need in get_args(Need) if any(rule.fits(need) for rule in for_sandbox)}


class Rules:
    def __init__(self, allow: Iterable[str], deny: Iterable[str], workspace: Path) -> None:
        self.allow, self.deny = list(map(parsed, allow)), list(map(parsed, deny))
        self._workspace = workspace
        self._denied_by = cache(partial(DeniedPaths, workspace=workspace))

    def without_a_tool(self, tools: Collection[str]) -> list[Rule]:
        """An MCP server's tools may be yet to come."""
        known = (*tools, HOST_COMMAND, SANDBOX)
        rules = (rule for rule in (*self.allow, *self.deny) if not rule.tool.startswith("mcp__"))
        return [rule for rule in rules if not any(rule.is_for(tool, {}) for tool in known)]

    def denying(self, tool: str, effects: Effects, named: Iterable[Path] = ()) -> Rule | None:
        """`named` are the call's paths as it wrote them, before their symlinks were followed."""
        for rule in self.deny:
            if rule.tool == SANDBOX:
                is_denied = any(map(rule.fits, effects.needs))
            elif rule.is_for(tool, _ALSO_DENIES) or _is_for_its_effects(rule, effects):
                is_denied = rule.glob == "*" or self._touches(rule, effects, named)
            else:
                is_denied = False
            if is_denied:
                return rule
        return None

    def withholds(self, tool: str, path: Path) -> bool:
        """Whether a search must pass over the file."""
        rules = (rule for rule in self.deny if rule.is_for("read_file", {}) or rule.is_for(tool, {}))
        return any(self._denied_by(rule.glob).covers(path) for rule in rules)

    def _touches(self, rule: Rule, effects: Effects, named: Iterable[Path]) -> bool:
        if effects.command is not None:
            return any(map(rule.fits, _readings(effects.command)))
        paths = (*effects.reads, *effects.writes, *named)
        return any(map(self._denied_by(rule.glob).covers, paths)) or any(
            map(rule.fits_host, effects.hosts + effects.addresses)
        )

    def allows(self, tool: str, effects: Effects, subject: Path | str | None) -> bool:
        """`subject` is the path or host that the question is about; None for the call as a whole."""
        rules = [rule for rule in self.allow if rule.is_for(tool, _ALSO_ALLOWS)]
        if effects.command is not None:  # Leave to run a command is none to take it to another folder.
            return subject is None and _all_parts_fit(effects.command, rules)
        if any(rule.glob == "*" for rule in rules):
            return True
        subjects: list[Path | str] = [subject] if subject else [*effects.reads, *effects.writes, *effects.hosts]
        return bool(subjects) and all(any(self._names(rule, each) for rule in rules) for each in subjects)

    def allows_by_name(self, tool: str, host: str) -> bool:
        return any(rule.is_for(tool, {}) and "*" not in rule.glob and rule.fits_host(host) for rule in self.allow)

    def allows_on_host(self, command: str) -> bool:
        return _all_parts_fit(command, [rule for rule in self.allow if rule.tool == HOST_COMMAND])

    def _names(self, rule: Rule, subject: Path | str) -> bool:
        return rule.fits_host(subject) if isinstance(subject, str) else is_allowed(subject, rule.glob, self._workspace)


def _is_for_its_effects(rule: Rule, effects: Effects) -> bool:
    """Whichever tool runs the command, or reaches the host."""
    if rule.tool == "web_request":
        return "(" in rule.text and bool(effects.hosts or effects.addresses)
    return (rule.tool == "run_command" and effects.command is not None) or (
        rule.tool == HOST_COMMAND and effects.on_host
    )


def _all_parts_fit(command: str, rules: list[Rule]) -> bool:
    if not rules:
        return False
    parts = split(command)
    return parts.is_plain and all(any(rule.fits(part) for rule in rules) for part in parts.written)


def _readings(command: str) -> Iterator[str]:
    yield command.strip()
    yield from (parts := split(command)).written
    for words in parts.words:
        is_wrapped = program_name(words[0]) in _WRAPPERS
        for start in range(min(len(words), _MOST_WRAPPED_WORDS) if is_wrapped else 1):
            yield " ".join(words[start:])
            yield " ".join((program_name(words[start]), *words[start + 1 :]))
