"""Lists the available skills for the model, and loads one when the model, the user or a trigger word asks for it."""

import hashlib
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from pydantic import Field

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, Notice, Reply, TurnEnd, UserMessage
from enki_tui.core.errors import ConfigError, ToolError
from enki_tui.core.events import Alert, Event
from enki_tui.core.feature import CallModel, CallTool, Feature, feature_among
from enki_tui.core.ports import Log, Model, Request
from enki_tui.core.sizes import BYTES_A_TOKEN, fair_share, total_tokens
from enki_tui.core.text import byte_size, head, inside_notice, one_line
from enki_tui.core.tool import CallContext, Effects, Outcome, Tool
from enki_tui.core.turn import Turn
from enki_tui.features.skills.registry import BUILT_IN
from enki_tui.features.skills.shelves import Shelves
from enki_tui.features.skills.skill import NAME, Skill
from enki_tui.tools.typed import Arguments, TypedTool

_TOPIC = "skills"
_HEADING = "Skills. When one fits the task, load it with the skill tool first:"
_MENTION = re.compile(rf"(?<![\w$\\])\$({NAME.pattern})", re.ASCII)
_SHARE_OF_WINDOW = 20
_LONGEST_DESCRIPTION = 1_024
_FILES_NAMED = 30
_MOST_TRIGGERED = 3
# A skill cannot restrict these tools: they read the skill's own files, and the rest of a long result.
_ALWAYS_ALLOWED = ("skill", "recall")


@dataclass(eq=False)
class Skills(Feature):
    """Activates skills, and applies their tool restrictions and model preference for the rest of the turn."""

    shelves: Shelves
    model_for: Callable[[str], Model | None]
    fits_a_rule: Callable[[Sequence[str], CallContext], bool]
    run_in_subagent: Callable[[CallContext, Skill], Awaitable[Outcome]] | None
    inherited: Sequence[Skill] = ()  # In a subagent: the parent's active skills that restrict the tools.
    asked_for: set[str] = field(default_factory=set)  # The skills that the user asked for. Shared with subagents.

    def __post_init__(self) -> None:
        self._tool = SkillTool(self.shelves)
        self._restricting = list(self.inherited)
        self._effort: str | None = None

    def beside(self) -> Feature:
        return replace(self, inherited=tuple(self._restricting), run_in_subagent=None)

    def enter(self, log: Log) -> None:
        self.asked_for.clear()
        self.asked_for.update(_loaded(log.conversation))

    def refresh(self) -> Sequence[str]:
        registry = self.shelves.registry
        old = set(registry.skills)
        known = registry.faults
        self.shelves.rescan(keep_last_good=True)
        changed = ", ".join(sorted({skill.name for skill in old ^ set(registry.skills)}))
        messages = [f"Reloaded the skills: {one_line(changed, 200)}."] if changed else []
        return messages + [fault for fault in registry.faults if fault not in known]

    def tools(self) -> Sequence[Tool[Any]]:
        return [self._tool] if self.shelves.registry.skills else []

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        offered = tuple((s.name, s.description) for s in self.shelves.registry.skills if not s.user_only)
        if offered and isinstance(turn.tools.get(self._tool.name), SkillTool):
            return {_TOPIC: _listing(offered, turn.model.window * BYTES_A_TOKEN // _SHARE_OF_WINDOW)}
        return {_TOPIC: "There are no skills any more."} if _TOPIC in turn.log.conversation.told else {}

    def observe(self, event: Event) -> None:
        if isinstance(event, TurnEnd):  # Not in wrap_turn, which starts again when a Stop hook sends the model back.
            self._restricting = list(self.inherited)
            self._effort = None

    async def admit(self, turn: Turn, message: UserMessage) -> None:
        # A subagent's messages come from the model, so they can load a user-only skill only if the user asked for it.
        skills = [
            s for s in self.shelves.registry.skills if not (turn.name and s.user_only) or s.name in self.asked_for
        ]
        mentioned = set(_MENTION.findall(message.text))
        named = [s for s in skills if s.name in mentioned or (not s.name.isascii() and f"${s.name}" in message.text)]
        triggered = [s for s in skills if s not in named and any(_occurs(word, message.text) for word in s.triggers)]
        for skill in (*named, *triggered[:_MOST_TRIGGERED]):
            is_in_context = _loaded(turn.log.conversation).get(skill.name) == _digest(skill)
            why = "The user asks for this skill." if skill in named else "This skill may fit the user's next message."
            self.asked_for.add(skill.name)
            if self.runs_in_subagent(turn, skill):
                turn.record(Note(_TOPIC, {"loaded": {skill.name: ""} | _loaded(turn.log.conversation)}))
                turn.record(Notice(f'{why} It runs in a subagent: call skill(name="{skill.name}").'))
                continue
            text = self.activate(turn, skill)
            if not is_in_context:
                turn.record(Notice(inside_notice(f"{why}\n{text}")))
            if skill not in named and (not is_in_context or skill.enforce_tools):
                turn.emit(Alert(f"A word in your message triggered the skill {skill.name}."))

    def runs_in_subagent(self, turn: Turn, skill: Skill) -> bool:
        return skill.forks and self.run_in_subagent is not None and "agent" in turn.tools

    def activate(self, turn: Turn, skill: Skill) -> str:
        """Activate the skill for the rest of the turn, and return its text for the model."""
        loaded = _loaded(turn.log.conversation)
        if loaded.get(skill.name) != _digest(skill):
            turn.record(Note(_TOPIC, {"loaded": loaded | {skill.name: _digest(skill)}}))
        self._prefer_model(turn, skill)
        self._effort = skill.effort or self._effort
        lines = [f'<skill name="{skill.name}">\n{skill.body}\n</skill>']
        if skill.source != BUILT_IN and (files := skill.resources(_FILES_NAMED)):
            lines.append(f"Its folder, read-only, is {skill.root}. Files to load as its resource: {', '.join(files)}")
        if skill.enforce_tools:
            self._restricting.append(skill)
            lines.append(_restriction_text(skill))
        return "\n".join(lines)

    def _prefer_model(self, turn: Turn, skill: Skill) -> None:
        try:
            model = self.model_for(skill.model_preference) if skill.model_preference else None
        except ConfigError as error:
            turn.emit(Alert(f"The model that the skill {skill.name} prefers is not used: {error}"))
            return
        if model is None or model.name == turn.model.name:
            return
        # Compacting to fit a smaller model would permanently cost the session its detail.
        if model.window < turn.model.window and total_tokens(turn.log.conversation.messages) > model.window // 2:
            turn.emit(Alert(f"The skill {skill.name} prefers {model.name}, but the conversation is too long."))
            return
        turn.model = model
        turn.emit(Alert(f"The skill {skill.name} switches to {model.name} for the rest of this turn."))

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        return await proceed(replace(request, effort=self._effort) if self._effort else request)

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        for skill in self._restricting:
            if context.call.name not in _ALWAYS_ALLOWED and not self.fits_a_rule(skill.allowed_tools, context):
                reason = _restriction_text(skill)
                return Outcome.refusal(reason)
        return await proceed(context)

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        """Keep the loaded skills' names but clear their digests, because their text may have left the context."""
        loaded = _loaded(conversation)
        return [Note(_TOPIC, {"loaded": dict.fromkeys(loaded, "")})] if loaded else []

    async def reminders(self, conversation: Conversation) -> Sequence[str]:
        names = ", ".join(_loaded(conversation))
        return [f"Skills that you had loaded; load one again if you still follow it: {names}"] if names else []


class SkillArguments(Arguments):
    name: str
    resource: str = Field(default="", max_length=4096, description="A file of its folder")


class SkillTool(TypedTool[SkillArguments]):
    """Lets the model activate a skill, or read one of its files."""

    name = "skill"
    description = "Load a listed skill's instructions."
    arguments = SkillArguments

    def __init__(self, shelves: Shelves) -> None:
        self._shelves = shelves

    def _skill(self, args: SkillArguments) -> Skill:
        registry = self._shelves.registry
        try:
            return registry[args.name]
        except KeyError as error:
            names = ", ".join(skill.name for skill in registry.skills if not skill.user_only)
            raise ToolError(f"{error.args[0]} The skills are: {head(names, 2_000)}.") from None

    def effects(self, args: SkillArguments) -> Effects:
        return Effects(waits=self._skill(args).forks and not args.resource)

    async def run(self, args: SkillArguments, context: CallContext) -> Outcome:
        skill = self._skill(args)
        if skill.user_only and skill.name not in _loaded(context.turn.log.conversation):
            raise ToolError(f"Only the user can load this skill, by writing ${skill.name}.")
        if not args.resource:
            feature = feature_among(context.turn.features, Skills)
            if feature.run_in_subagent and feature.runs_in_subagent(context.turn, skill):
                return await feature.run_in_subagent(context, skill)
            return Outcome(feature.activate(context.turn, skill), display={"summary": "loaded"})
        text = read_resource(self._shelves, skill, args.resource, context)
        return Outcome(text, display={"summary": one_line(args.resource, 60)})


def read_resource(shelves: Shelves, skill: Skill, resource: str, context: CallContext) -> str:
    try:
        path = skill.resource_path(resource)
        is_hidden = skill.has_folder and skill.source != BUILT_IN and shelves.policy.access(path) == "private"
        if is_hidden or any(withholds(path) for withholds in context.withheld):
            raise ToolError(f"{resource} may not be read.")
        return skill.read(resource)
    except ValueError as error:
        raise ToolError(str(error)) from None


def _loaded(conversation: Conversation) -> dict[str, str]:
    """For each loaded skill's name, a digest of the text that is in the model's context."""
    note = conversation.notes.get(_TOPIC)
    return dict(note.data.get("loaded", {})) if note else {}


def _digest(skill: Skill) -> str:
    return hashlib.sha256(skill.body.encode()).hexdigest()[:12]


def _restriction_text(skill: Skill) -> str:
    return f"For the rest of this turn the skill {skill.name} allows only: {', '.join(skill.allowed_tools) or 'skill'}."


def _occurs(trigger: str, text: str) -> bool:
    """Whether the trigger occurs as a whole word. Chinese has no spaces, so only ASCII edges need a word boundary."""
    before, after = ("[a-z0-9_]" if edge.isascii() else "(?!)" for edge in (trigger[0], trigger[-1]))
    words = r"\s+".join(map(re.escape, trigger.split()))
    return re.search(rf"(?<!{before}){words}(?!{after})", text, re.IGNORECASE) is not None


@lru_cache(maxsize=8)  # This is called on every step.
def _listing(skills: tuple[tuple[str, str], ...], room: int) -> str:
    described = {name: one_line(description, _LONGEST_DESCRIPTION) for name, description in skills}
    cap = fair_share(map(byte_size, described.values()), room - sum(byte_size(name) + 5 for name in described))
    lines = []
    for name, text in described.items():
        if cap < 20:
            lines.append(f"- {name}")
        elif byte_size(text) > cap:
            lines.append(f"- {name}: {head(text, cap)}…")
        else:
            lines.append(f"- {name}: {text}")
    whole = "\n".join(lines)
    shown = whole if byte_size(whole) <= room * 2 else head(whole, room * 2).rpartition("\n")[0] + "\n(and more)"
    return inside_notice(f"{_HEADING}\n{shown}")
