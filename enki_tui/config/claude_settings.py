"""Reads the rules and hooks in Claude Code's settings files, and translates them to ours."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from enki_tui.config.files import Warn, parse_section, permissions_in
from enki_tui.config.hook_settings import Hook, HookCommand, HookGroup, hooks_in
from enki_tui.config.rule_syntax import READ_RULES, WRITE_RULES, hide_rules, parse_rule, rule_error
from enki_tui.config.sections import Section
from enki_tui.config.settings import PermissionSettings
from enki_tui.config.text_files import read_text
from enki_tui.config.trust import ProjectFiles, is_inside
from enki_tui.core.errors import ConfigError

PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")
# When only the deny rules are read, these keys are ignored without a warning, as the allow rules are.
_THEIR_PERMISSION_KEYS = ("defaultMode", "additionalDirectories", "disableBypassPermissionsMode", "disableAutoMode")
_ABOUT_PATHS = (*READ_RULES, *WRITE_RULES, "grep", "list_dir")
# In Claude Code such a star stays within one folder. Ours would also reach into all the folders below.
_STAR_WITHIN_A_FOLDER = re.compile(r"[^*]*\*[^*].*", re.DOTALL)


class _BrokenGroup(HookGroup):
    """A placeholder for an invalid entry, so that the other hooks in its file are still loaded."""

    problem: str = ""

    @property
    def members(self) -> Sequence[HookCommand]:
        return ()


def _valid_or_broken(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        return _BrokenGroup(problem=" ".join([*map(str, first["loc"]), first["msg"]]))


class _File(Section):
    model_config = ConfigDict(extra="ignore")  # Its other keys are about Claude Code itself.

    permissions: PermissionSettings = Field(default_factory=PermissionSettings)
    hooks: dict[str, list[Annotated[HookGroup, WrapValidator(_valid_or_broken)]]] = {}
    hooks_are_off: bool | None = Field(default=None, alias="disableAllHooks")


@dataclass
class ClaudeSettings(ProjectFiles):
    """The Claude Code settings of the user or of a project.

    A project's are trusted separately from its other files, since Claude Code rewrites them whenever it saves a rule.
    `files` holds only the keys that need trust, so that a change to any other key does not ask for trust again.
    """

    allow_rules: list[str] = field(default_factory=list)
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
        settings.find_scripts({})
        return settings

    @classmethod
    def of_user(cls, warn: Warn, *, whole: bool) -> "ClaudeSettings":
        settings = cls(is_trusted=whole)
        path = users_file()
        if os.path.isfile(path) and whole:
            settings._read(path, str(path), str(path.parent), warn, of_project=False)
        elif os.path.isfile(path):
            permissions = settings._read_deny_rules(path, str(path.parent), warn) or {}
            unknown = permissions.keys() - {*PermissionSettings.model_fields, *_THEIR_PERMISSION_KEYS}
            _warn_of_keys(path, [f"permissions.{key}" for key in sorted(unknown)], warn)
        return settings

    @property
    def trust_key(self) -> str:
        return f"{self.workspace.as_uri()}#claude"

    @property
    def needing_trust(self) -> list[str]:
        return list(self.files)

    def _read(self, path: Path, name: str, top: str, warn: Warn, *, of_project: bool) -> None:
        """`top` is the folder at which a rule's path starts if it has one leading slash."""
        if self._read_deny_rules(path, top, warn) is None:
            return
        try:
            file = parse_section(_File, path, read_text(path))
        except ConfigError as error:
            self.is_broken = True
            warn(f"{str(error).rstrip('.')}. Only the deny rules of that file are used.")
            return
        if file.hooks or file.permissions.allow or file.permissions.ask or file.hooks_are_off is not None:
            used = file.model_dump(exclude={"permissions": {"deny"}}, exclude_unset=True, by_alias=True)
            self.files[name] = json.dumps(used | {"permissions": used.get("permissions", {})}, sort_keys=True)

        _warn_of_keys(path, [".".join(map(str, location)) for location, _ in file.unknown_keys()], warn)
        problems = [
            f"hooks.{event}.{index} is left out: {group.problem}."
            for event, groups in file.hooks.items()
            for index, group in enumerate(groups)
            if isinstance(group, _BrokenGroup)
        ]
        self.ask_rules += _restricting(_valid(file.permissions.ask, problems.append), top)
        self.allow_rules += _allowing(_valid(file.permissions.allow, problems.append), top, problems.append)
        for hook in hooks_in(file.hooks, problems.append, of_project=of_project, of_claude=True):
            conditions = tuple(_anchored(_with_all_editors(rule), top) for rule in hook.conditions)
            self.hooks.append(replace(hook, conditions=conditions))
        if problems:
            self.warnings_once_trusted.append(f"{path}: {' '.join(problems)}")
        if file.hooks_are_off is not None:
            self.hooks_are_off = file.hooks_are_off

    def _read_deny_rules(self, path: Path, top: str, warn: Warn) -> dict[str, Any] | None:
        """Read only the deny rules, so that an error elsewhere in the file does not lose them.

        Returns the file's permissions, or None if it cannot be read.
        """
        try:
            permissions = permissions_in(path)
        except ConfigError as error:
            self.is_broken = True
            warn(f"{str(error).rstrip('.')}. That file cannot be used, and neither can its deny rules.")
            return None
        rules = list(_restricting(_valid(permissions["deny"], lambda text: warn(f"{path}: {text}")), top))
        unreadable = (rule.glob for rule in map(parse_rule, rules) if rule.has_glob and rule.tool in READ_RULES)
        self.deny_rules += (*rules, *hide_rules(unreadable))
        return permissions


def _warn_of_keys(path: Path, keys: Sequence[str], warn: Warn) -> None:
    """Report all unknown keys in one line, since most of these files have a few that are meant for Claude Code."""
    if keys:
        warn(f"{path}: unknown here, and without effect: {', '.join(keys)}.")


def users_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").absolute()


def users_file() -> Path:
    return users_folder() / "settings.json"


def claude_hooks(in_force: Iterable[ClaudeSettings]) -> list[Hook]:
    """The hooks of these files, which come lowest priority first. A hook that several of them have runs once."""
    hooks: dict[Hook, Hook] = {}
    are_off = False
    for settings in in_force:
        for hook in settings.hooks_in_force:
            hooks.setdefault(replace(hook, of_project=False), hook)
        if settings.is_trusted and settings.hooks_are_off is not None:
            are_off = settings.hooks_are_off
    return [] if are_off else list(hooks.values())


def _valid(rules: Iterable[str], warn: Warn) -> Iterator[str]:
    for rule in rules:
        if problem := rule_error(rule):
            warn(f"{problem} It is left out.")
        else:
            yield re.sub(r"\\([()])", r"\1", rule)  # Claude Code escapes the brackets in a command that it saves.


def _restricting(rules: Iterable[str], top: str) -> Iterator[str]:
    """Translate deny and ask rules. Ours already match every spelling of a path within the workspace."""
    for text in rules:
        rule = parse_rule(text)
        yield _with_all_editors(text)
        if top != "." and re.match("/[^/]", rule.glob) and rule.tool in _ABOUT_PATHS:
            yield _anchored(text, top)


def _with_all_editors(rule: str) -> str:
    """In Claude Code, a bare `Edit` rule covers every tool that changes a file."""
    return "Edit(*)" if rule.strip() == "Edit" else rule


def _allowing(rules: Iterable[str], top: str, warn: Warn) -> Iterator[str]:
    for text in rules:
        rule = parse_rule(_anchored(text, top))
        leads_outside = rule.tool in _ABOUT_PATHS and rule.glob.startswith(("/", "~", ".."))
        if leads_outside and _STAR_WITHIN_A_FOLDER.fullmatch(rule.glob):
            warn(f"{text!r} is left out: here its * would also allow the folders below. Use ** if that is meant.")
        else:
            yield rule.text


def _anchored(text: str, top: str) -> str:
    """Translate a rule's path. In Claude Code, `/src` and `*.md` are in the project, and `//src` starts at the root."""
    rule = parse_rule(text)
    if not (rule.has_glob and rule.tool in _ABOUT_PATHS) or rule.glob.startswith("//"):
        return text
    tool = text.partition("(")[0]
    if rule.glob.startswith("/"):
        return f"{tool}({top}{rule.glob})"
    return f"{tool}(./{rule.glob})" if rule.glob.startswith("*") else text
