"""The `hooks` key of enki.json and of Claude Code's settings, in the nested form and the flat one."""

import re
import shlex
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from enki_tui.config.rule_syntax import rule_error
from enki_tui.config.sections import Seconds, Section
from enki_tui.config.shell_syntax import program_name

EVENTS = (
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "PreCompact",
    "Stop",
    "SessionEnd",
    "Notification",
)
TOOL_EVENTS = ("PreToolUse", "PostToolUse")
_USUAL_SECONDS = 60
_LONG_SECONDS = 600  # Claude Code's default. With less, its slow guards would time out and let calls through.
_LIST_OF_NAMES = re.compile(r"[\w\s,|*-]+")
# These would run a `$(…)` or the like inside a JSON string, if they read the hook's input as a script.
_INTERPRETER = re.compile(r"(ba|da|z|k|a|fi|t?c)?sh|pwsh|perl|ruby")
_LAUNCHER = re.compile(r"exec|command|env|sudo|nice|nohup|timeout|busybox|-\S+|\d+\w?|\w+=.*")


@dataclass(frozen=True)
class Hook:
    """A command or function to run at an event, with the calls that it applies to."""

    event: str
    matcher: str
    action: str | Callable[[dict[str, Any]], Awaitable[Any]]  # A command, or a program's function.
    seconds: float = _USUAL_SECONDS
    of_project: bool = False
    of_claude: bool = False  # From Claude Code's settings.
    args: tuple[str, ...] | None = None  # With these, the command is a program, which is started without a shell.
    conditions: tuple[str, ...] = ()  # Rules that a call must match.
    in_background: bool = False
    blocks_on_failure: bool = False
    may_allow: bool = True  # False if it has an unknown key, which may have been meant to restrict it.
    is_untrusted: bool = False  # A guard that has changed since it was trusted. It blocks, and does not run.

    @property
    def command_line(self) -> str:
        if not isinstance(self.action, str):
            return "a function of the program"
        return self.action if self.args is None else shlex.join((self.action, *self.args))

    @property
    def when(self) -> str:
        """A description, for the user, of which calls the hook runs for."""
        when = [self.matcher or "*"]
        when += (f"if {condition}" for condition in self.conditions)
        if self.in_background:
            when.append("async")
        return ", ".join(when)

    @property
    def runs_its_input(self) -> bool:
        """Whether the command is an interpreter without a script, which would run the model's text from stdin."""
        try:
            words = list(
                dropwhile(lambda word: _LAUNCHER.fullmatch(program_name(word)), shlex.split(self.command_line))
            )
        except ValueError:
            return False
        if not words or not _INTERPRETER.fullmatch(program_name(words[0])):
            return False
        for previous, word in pairwise(words):
            if word in ("-", "/dev/stdin") or (words[0].endswith("sh") and re.fullmatch(r"-[a-z]*s[a-z]*", word)):
                return True
            is_option = re.fullmatch(r"[-+][\w-]+", word) or re.fullmatch(r"[-+][a-zA-Z]*[oO]", previous)
            if not is_option:
                return False
        return True

    @property
    def is_guard(self) -> bool:
        return self.event in ("PreToolUse", "UserPromptSubmit") and not self.in_background

    def matches(self, name: str) -> bool:
        if name == "Task" and name not in self.matcher:  # In lower case it is our own tool, and not `agent`.
            return False
        pattern = matcher_pattern(self.matcher)
        if self.of_claude and not _LIST_OF_NAMES.fullmatch(self.matcher):
            return bool(pattern.search(name))  # Claude Code does not anchor a regular expression.
        return bool(pattern.fullmatch(name))


class HookCommand(Section):
    """One hook as it is written in a settings file."""

    type: str = "command"
    command: str = ""
    args: list[str] | None = None
    shell: str = "bash"
    timeout: Seconds | None = None
    condition: str | None = Field(default=None, alias="if")
    in_background: bool = Field(default=False, alias="async")
    rewakes: bool = Field(default=False, alias="asyncRewake")
    on_failure: Literal["continue", "block"] | None = Field(default=None, alias="onFailure")
    status_message: str = Field(default="", alias="statusMessage")  # For Claude Code's spinner.


class HookGroup(HookCommand):
    """An entry under an event in a settings file: a matcher with nested hooks, or one hook in the flat form."""

    matcher: str = "*"
    hooks: list[HookCommand] = []

    @field_validator("matcher")
    @classmethod
    def _is_a_pattern(cls, matcher: str) -> str:
        matcher_pattern(matcher)
        return matcher

    @model_validator(mode="after")
    def _runs_something(self) -> "HookGroup":
        for hook in self.members:
            if hook.type.lower() == "command" and not hook.command.strip():
                raise ValueError('a hook needs a "command"')
            if "\0" in "".join((hook.command, *(hook.args or ()))):
                raise ValueError("a hook's command cannot hold a NUL")
        return self

    @property
    def members(self) -> Sequence[HookCommand]:
        is_flat = self.command or self.args is not None or "hooks" not in self.model_fields_set
        return [self, *self.hooks] if is_flat else self.hooks


def matcher_pattern(matcher: str) -> re.Pattern[str]:
    """Compile a matcher as a regular expression. A * that does not follow a dot or a bracket is read as a wildcard."""
    if _LIST_OF_NAMES.fullmatch(matcher):
        matcher = re.sub(r"\s*[,|]\s*", "|", matcher)
    try:
        return re.compile(re.sub(r"(?<![.\])])(?<!\\\w)\*", ".*", matcher.strip() or "*"), re.IGNORECASE)
    except re.error as error:
        raise ValueError(f"the matcher is not a regular expression ({error})") from None


def event_called(name: str) -> str | None:
    return next((event for event in EVENTS if event.lower() == name.replace("_", "").lower()), None)


def hooks_in(
    groups: Mapping[str, Sequence[HookGroup]],
    warn: Callable[[str], None],
    *,
    of_project: bool = False,
    of_claude: bool = False,
) -> Iterator[Hook]:
    for name, listed in groups.items():
        if (event := event_called(name)) is None:
            advice = "" if of_claude else f" The events are: {', '.join(EVENTS)}."
            warn(f"hooks.{name} never runs.{advice}")
            continue
        for group, member in ((each, member) for each in listed for member in each.members):
            conditions = list(dict.fromkeys(each.condition for each in (group, member) if each.condition is not None))
            if reason := _why_it_never_runs(event, group, member, conditions):
                warn(f"hooks.{name}: {reason}.")
                continue
            problems = [problem for problem in map(rule_error, conditions) if problem]
            for problem in problems:
                warn(f'hooks.{name}: "if": {problem} Until then the hook runs for every call, and approves none.')
            in_background = any(each.in_background or each.rewakes for each in (group, member))
            hook = Hook(
                event,
                group.matcher,
                member.command,
                member.timeout or group.timeout or (_LONG_SECONDS if of_claude or in_background else _USUAL_SECONDS),
                of_project=of_project,
                of_claude=of_claude,
                args=None if member.args is None else tuple(member.args),
                conditions=() if problems else tuple(conditions),
                in_background=in_background,
                blocks_on_failure=(member.on_failure or group.on_failure) == "block",
                may_allow=not (problems or group.model_extra or member.model_extra),
            )
            if hook.runs_its_input:
                warn(f'hooks.{name}: `{hook.command_line}` has no script, and is not started. Name one in "args".')
            yield hook


def _why_it_never_runs(event: str, group: HookGroup, member: HookCommand, conditions: Sequence[str]) -> str:
    if member.type.lower() != "command":
        return f"a hook of type {member.type!r} never runs; only commands do"
    if other_shells := {group.shell.lower(), member.shell.lower()} - {"bash"}:
        return f"a hook for the shell {other_shells.pop()!r} never runs; only bash is used"
    if conditions and event not in TOOL_EVENTS:
        return 'a hook with "if" never runs at this event, which has no tool call to match'
    return ""
