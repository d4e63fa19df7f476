"""The `hooks` key of enki.json, in the nested form and the flat one."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import field_validator, model_validator

from enki_tui.config.sections import Seconds, Section

EVENTS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PreCompact", "Stop", "SessionEnd")


@dataclass(frozen=True)
class Hook:
    event: str
    matcher: str
    action: str | Callable[[dict[str, Any]], Awaitable[Any]]  # A command, or a program's function.
    seconds: float = 60
    of_project: bool = False


class HookCommand(Section):
    type: str = "command"
    command: str = ""
    timeout: Seconds = 60


class HookGroup(HookCommand):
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
            if hook.type.lower() == "command" and ("\0" in hook.command or not hook.command.strip()):
                raise ValueError('a hook needs a "command"')
        return self

    @property
    def members(self) -> Sequence[HookCommand]:
        is_flat = self.command or "hooks" not in self.model_fields_set
        return [self, *self.hooks] if is_flat else self.hooks


def matcher_pattern(matcher: str) -> re.Pattern[str]:
    """A regular expression, in which a * that follows no dot or bracket is the wildcard that was surely meant."""
    if re.fullmatch(r"[\w\s,|*-]+", matcher):
        matcher = re.sub(r"\s*[,|]\s*", "|", matcher)
    try:
        return re.compile(re.sub(r"(?<![.\])])(?<!\\\w)\*", ".*", matcher.strip() or "*"), re.IGNORECASE)
    except re.error as error:
        raise ValueError(f"the matcher is not a regular expression ({error})") from None


def event_called(name: str) -> str | None:
    return next((event for event in EVENTS if event.lower() == name.replace("_", "").lower()), None)


def hooks_in(
    groups: Mapping[str, Sequence[HookGroup]], warn: Callable[[str], None], of_project: bool
) -> Iterator[Hook]:
    for name, listed in groups.items():
        if (event := event_called(name)) is None:
            warn(f"hooks.{name} never runs. The events are: {', '.join(EVENTS)}.")
            continue
        for group in listed:
            for hook in group.members:
                if hook.type.lower() == "command":
                    seconds = hook.timeout if "timeout" in hook.model_fields_set else group.timeout
                    yield Hook(event, group.matcher, hook.command, seconds, of_project)
                else:
                    warn(f"hooks.{name}: a hook of type {hook.type!r} never runs; only commands do.")
