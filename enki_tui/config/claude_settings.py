"""The rules and hooks in Claude Code's settings files, put in our terms."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import ConfigDict, Field

from enki_tui.config.files import Warn, deny_rules_in, parse_with_warnings
from enki_tui.config.hook_settings import Hook, HookGroup, hooks_in
from enki_tui.config.named_files import named_files
from enki_tui.config.rule_syntax import READ_RULES, WRITE_RULES, parse_rule, rule_fault
from enki_tui.config.sections import Section
from enki_tui.config.settings import PermissionSettings
from enki_tui.config.text_files import read_text
from enki_tui.config.trust import ProjectFiles, hashes_of, is_inside
from enki_tui.core.errors import ConfigError

PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")
_ABOUT_PATHS = (*READ_RULES, *WRITE_RULES, "grep", "list_dir")
# In Claude Code such a star stays within one folder. Ours would also reach into all the folders below.
_STAR_WITHIN_A_FOLDER = re.compile(r"[^*]*\*[^*].*", re.DOTALL)


class _File(Section):
    model_config = ConfigDict(extra="ignore")  # Its other keys are about Claude Code itself.

    permissions: PermissionSettings = Field(default_factory=PermissionSettings)
    hooks: dict[str, list[HookGroup]] = {}
    hooks_are_off: bool | None = Field(default=None, alias="disableAllHooks")


@dataclass
class ClaudeSettings(ProjectFiles):
    """A project's are trusted apart from its other files, since Claude Code rewrites them whenever it saves a rule.

    `files` holds only what needs trust, so that no other key's change asks again.
    """

    allow_rules: list[str] = field(default_factory=list)
    ask_rules: list[str] = field(default_factory=list)
    hooks_are_off: bool | None = None
    is_broken: bool = False

    @classmethod
    def of_project(cls, workspace: Path, warn: Warn) -> "ClaudeSettings":
        settings = cls(workspace)
        for name in PROJECT_FILES:
            path = workspace / name
            if not os.path.isfile(path) or os.path.realpath(path) == os.path.realpath(users_file()):
                continue
            if is_inside(path, workspace):
                settings._read(path, name, ".", warn, of_project=True)
            else:
                warn(f"{path} leads out of the workspace, so only its deny rules are used.")
                settings._read_deny_rules(path, ".", warn)
        commands = [hook.command_line for hook in settings.hooks]
        settings.scripts = hashes_of(workspace, named_files(workspace, commands, {}))
        return settings

    @classmethod
    def of_user(cls, warn: Warn, *, whole: bool) -> "ClaudeSettings":
        settings, path = cls(is_trusted=whole), users_file()
        if os.path.isfile(path) and whole:
            settings._read(path, str(path), str(path.parent), warn, of_project=False)
        elif os.path.isfile(path):
            settings._read_deny_rules(path, str(path.parent), warn)
        return settings

    @property
    def trust_key(self) -> str:
        return f"{self.workspace.as_uri()}#claude"

    @property
    def needing_trust(self) -> list[str]:
        return list(self.files)

    def _read(self, path: Path, name: str, top: str, warn: Warn, *, of_project: bool) -> None:
        """`top` is the folder at which a rule's path starts if it has one leading slash."""
        if not self._read_deny_rules(path, top, warn):
            return
        try:
            file = parse_with_warnings(_File, path, read_text(path), warn)
        except ConfigError as error:
            self.is_broken = True
            warn(f"{str(error).rstrip('.')}. Only the deny rules of that file are used.")
            return
        if file.hooks or file.permissions.allow or file.permissions.ask or file.hooks_are_off is not None:
            used = file.model_dump(exclude={"permissions": {"deny"}}, exclude_unset=True, by_alias=True)
            self.files[name] = json.dumps(used | {"permissions": used.get("permissions", {})}, sort_keys=True)

        def warn_once_trusted(text: str) -> None:
            self.warnings_once_trusted.append(f"{path}: {text}")

        self.ask_rules += _restricting(_valid(file.permissions.ask, warn_once_trusted), top)
        self.allow_rules += _allowing(_valid(file.permissions.allow, warn_once_trusted), top, warn_once_trusted)
        for hook in hooks_in(file.hooks, warn_once_trusted, of_project=of_project, of_claude=True):
            self.hooks.append(replace(hook, conditions=tuple(_anchored(rule, top) for rule in hook.conditions)))
        if file.hooks_are_off is not None:
            self.hooks_are_off = file.hooks_are_off

    def _read_deny_rules(self, path: Path, top: str, warn: Warn) -> bool:
        """By themselves, so that no fault elsewhere in the file costs them. False if the file cannot be read."""
        try:
            rules = deny_rules_in(path)
        except ConfigError as error:
            self.is_broken = True
            warn(f"{str(error).rstrip('.')}. That file cannot be used, and neither can its deny rules.")
            return False
        self.deny_rules += _restricting(_valid(rules, lambda text: warn(f"{path}: {text}")), top)
        return True


def users_file() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").absolute() / "settings.json"


def claude_hooks(in_force: Iterable[ClaudeSettings]) -> list[Hook]:
    """The weakest file comes first. A hook that several of them have runs once."""
    hooks: dict[Hook, Hook] = {}
    are_off = False
    for settings in in_force:
        for hook in settings.hooks:
            hooks.setdefault(replace(hook, of_project=False), hook)
        if settings.hooks_are_off is not None:
            are_off = settings.hooks_are_off
    return [] if are_off else list(hooks.values())


def _valid(rules: Iterable[str], warn: Warn) -> Iterator[str]:
    for rule in rules:
        if fault := rule_fault(rule):
            warn(f"{fault} It is left out.")
        else:
            yield re.sub(r"\\([()])", r"\1", rule)  # Claude Code escapes the brackets in a command that it saves.


def _restricting(rules: Iterable[str], top: str) -> Iterator[str]:
    """Our deny and ask rules already try every reading of a path within the workspace."""
    for text in rules:
        rule = parse_rule(text)
        yield "Edit(*)" if text.strip() == "Edit" else text  # There it stands for every tool that changes a file.
        if top != "." and re.match("/[^/]", rule.glob) and rule.tool in _ABOUT_PATHS:
            yield _anchored(text, top)


def _allowing(rules: Iterable[str], top: str, warn: Warn) -> Iterator[str]:
    for text in rules:
        rule = parse_rule(_anchored(text, top))
        leads_outside = rule.tool in _ABOUT_PATHS and rule.glob.startswith(("/", "~", ".."))
        if leads_outside and _STAR_WITHIN_A_FOLDER.fullmatch(rule.glob):
            warn(f"{text!r} is left out: here its * would also allow the folders below. Use ** if that is meant.")
        else:
            yield rule.text


def _anchored(text: str, top: str) -> str:
    """There `/src` starts at the project and `//src` at the root, and `*.md` stays within the project."""
    rule = parse_rule(text)
    if not (rule.has_glob and rule.tool in _ABOUT_PATHS) or rule.glob.startswith("//"):
        return text
    tool = text.partition("(")[0]
    if rule.glob.startswith("/"):
        return f"{tool}({top}{rule.glob})"
    return f"{tool}(./{rule.glob})" if rule.glob.startswith("*") else text
