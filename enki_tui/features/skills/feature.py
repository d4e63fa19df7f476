"""Lists the available skills for the model, and loads one when the model, the user or a trigger word asks for it."""

import hashlib
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from enki_tui.config.front_matter import UNRUN_HOOKS
from enki_tui.config.templates import Filled
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, Notice, Reply, TurnEnd, UserMessage
from enki_tui.core.errors import ConfigError, ToolError
from enki_tui.core.events import Alert, Event
from enki_tui.core.feature import CallModel, CallTool, Feature, feature_among
from enki_tui.core.ports import Log, Model, Request
from enki_tui.core.sizes import BYTES_A_TOKEN, fair_share, total_tokens
from enki_tui.core.text import byte_size, head, inside_notice, one_line
from enki_tui.core.tool import MAX_RESULT_BYTES, CallContext, Outcome, Tool
from enki_tui.core.turn import Turn
from enki_tui.features.skills.registry import BUILT_IN
from enki_tui.features.skills.shelves import Shelves
from enki_tui.features.skills.skill import NAME, Skill
from enki_tui.features.skills.tool import SkillTool, page_of, read_resource, shown, split_offset

_TOPIC = "skills"
_HEADING = "Skills. When one fits the task, load it with the skill tool first:"
_MENTION = re.compile(rf"(?<![\w$\\])\$({NAME.pattern})", re.ASCII)
_SHARE_OF_WINDOW = 20
_SHARE_FOR_A_PAGE = 4
_ROOM_FOR_TAGS = 200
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
    expand: Callable[[Turn, Filled, Path | None], Awaitable[str]]
    inherited: Sequence[Skill] = ()  # In a subagent: the parent's active skills that restrict the tools.
    asked_for: set[str] = field(default_factory=set)  # The skills that the user asked for. Shared with subagents.

    def __post_init__(self) -> None:
        self._tool = SkillTool(self.shelves, _use)
        self._due: list[Callable[[], Awaitable[None]]] = []
        self._texts: dict[str, str] = {}  # As they were loaded, so that a later page runs no command again.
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
        self._due = []
        for skill in (*named, *triggered[:_MOST_TRIGGERED]):
            why = "The user asks for this skill." if skill in named else "This skill may fit the user's message."
            self.asked_for.add(skill.name)
            if self.runs_in_subagent(turn, skill):
                turn.record(Note(_TOPIC, {"loaded": {skill.name: ""} | _loaded(turn.log.conversation)}))
                turn.record(Notice(f'{why} It runs in a subagent: call skill(name="{skill.name}").'))
                continue
            filled = self._filled(turn, skill, _arguments_for(skill, message.text))
            offer = partial(self._offer, turn, skill, filled, why, is_triggered=skill not in named)
            if filled.needs_tools:  # Undo counts a command's changes to the turn only after its message.
                self._due.append(offer)
            else:
                await offer()

    async def received(self, turn: Turn, message: UserMessage) -> None:
        while self._due:
            await self._due.pop(0)()

    async def _offer(self, turn: Turn, skill: Skill, filled: Filled, why: str, *, is_triggered: bool) -> None:
        before = _loaded(turn.log.conversation).get(skill.name)
        room = min(turn.model.window * BYTES_A_TOKEN // _SHARE_FOR_A_PAGE, MAX_RESULT_BYTES)
        text = await self._activate(turn, skill, filled, room)
        is_in_context = before == _loaded(turn.log.conversation).get(skill.name)
        if not is_in_context:
            turn.record(Notice(inside_notice(f"{why}\n{text}")))
        if is_triggered and (not is_in_context or skill.enforce_tools):
            turn.emit(Alert(f"A word in your message triggered the skill {skill.name}."))

    async def use(self, context: CallContext, skill: Skill) -> Outcome:
        """What the tool does."""
        turn = context.turn
        if skill.user_only and skill.name not in _loaded(turn.log.conversation):
            raise ToolError(f"Only the user can load this skill, by writing ${skill.name}.")
        wanted: str = context.args.resource
        resource, start = split_offset(wanted)
        if resource:
            return shown(read_resource(self.shelves, skill, wanted, context, self._tool.name), wanted)
        if start:
            if skill.name not in self._texts and ("$" in skill.body or "`" in skill.body or "@" in skill.body):
                raise ToolError("Its pages may have moved since it was loaded. Load the skill again, and read on.")
            text = self._texts.get(skill.name, skill.body)
            return shown(page_of(text, start, context.budget, skill), "read on")
        if self.run_in_subagent and self.runs_in_subagent(turn, skill):
            _warn_of_hooks(turn, skill)
            return await self.run_in_subagent(context, skill)
        filled = self._filled(turn, skill, context.args.args)
        return shown(await self._activate(turn, skill, filled, context.budget), "loaded")

    def _filled(self, turn: Turn, skill: Skill, arguments: str) -> Filled:
        template = skill.template(is_ours=self.shelves.is_ours(skill))
        workspace = str(self.shelves.policy.workspace)
        return template.fill(arguments, CLAUDE_PROJECT_DIR=workspace, CLAUDE_SESSION_ID=turn.log.path.stem)

    def runs_in_subagent(self, turn: Turn, skill: Skill) -> bool:
        return skill.forks and self.run_in_subagent is not None and "agent" in turn.tools

    async def _activate(self, turn: Turn, skill: Skill, filled: Filled, room: int) -> str:
        """Activate the skill for the rest of the turn, and return its text for the model, in `room` bytes."""
        lines = []
        if skill.source != BUILT_IN and (files := skill.resources(_FILES_NAMED)):
            lines.append(f"Its folder, read-only, is {skill.root}. Files to load as its resource: {', '.join(files)}")
        if skill.enforce_tools:
            self._restricting.append(skill)
            lines.append(_restriction_text(skill))
        _warn_of_hooks(turn, skill)
        if skill.has_hooks:
            lines.append("Its hooks are not run here, so do not say that they guard anything.")
        text = filled.text
        if filled.needs_tools:
            text = await self.expand(turn, filled, skill.root if skill.has_folder else None)
        self._texts[skill.name] = text
        loaded = _loaded(turn.log.conversation)
        if loaded.get(skill.name) != _digest(text):
            turn.record(Note(_TOPIC, {"loaded": loaded | {skill.name: _digest(text)}}))
        self._prefer_model(turn, skill)
        self._effort = skill.effort or self._effort
        page = page_of(text, 0, room - sum(map(byte_size, lines)) - _ROOM_FOR_TAGS, skill)
        return "\n".join([f'<skill name="{skill.name}">\n{page}\n</skill>', *lines])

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


async def _use(context: CallContext, skill: Skill) -> Outcome:
    """A subagent has its parent's tool, and a feature of its own."""
    return await feature_among(context.turn.features, Skills).use(context, skill)


def _warn_of_hooks(turn: Turn, skill: Skill) -> None:
    if skill.has_hooks:
        turn.emit(Alert(f"The skill {skill.name}: {UNRUN_HOOKS}."))


def _loaded(conversation: Conversation) -> dict[str, str]:
    """For each loaded skill's name, a digest of the text that is in the model's context."""
    note = conversation.notes.get(_TOPIC)
    return dict(note.data.get("loaded", {})) if note else {}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _arguments_for(skill: Skill, message: str) -> str:
    """What follows its name, where that opens the message or the request that a subagent is handed."""
    found = re.search(rf"(?:\A\s*|: )\${re.escape(skill.name)}\s+(.*)", message, re.DOTALL)
    return found[1].strip() if found else ""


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
