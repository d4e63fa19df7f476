"""The `skill` tool, and the pages in which a long skill or resource reaches the model."""

import re
from collections.abc import Awaitable, Callable

from pydantic import Field

from enki_tui.core.errors import ToolError
from enki_tui.core.text import head, one_line
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.features.skills.registry import BUILT_IN
from enki_tui.features.skills.shelves import Shelves
from enki_tui.features.skills.skill import Skill
from enki_tui.tools.typed import Arguments, TypedTool

_ROOM_FOR_THE_MARK = 300
_SMALLEST_PAGE = 200
_WITH_OFFSET = re.compile(r"(.*)#(\d{1,9})", re.DOTALL)


class SkillArguments(Arguments):
    name: str
    resource: str = Field(default="", max_length=4096, description="A file of its folder")
    args: str = ""


class SkillTool(TypedTool[SkillArguments]):
    """Lets the model activate a skill, or read one of its files."""

    name = "skill"
    description = "Load a listed skill's instructions."
    arguments = SkillArguments
    unlisted = ("args",)

    def __init__(self, shelves: Shelves, use: Callable[[CallContext, Skill], Awaitable[Outcome]]) -> None:
        self._shelves = shelves
        self._use = use

    def _skill(self, args: SkillArguments) -> Skill:
        registry = self._shelves.registry
        try:
            return registry[args.name]
        except KeyError as error:
            names = ", ".join(skill.name for skill in registry.skills if not skill.user_only)
            raise ToolError(f"{error.args[0]} The skills are: {head(names, 2_000)}.") from None

    def effects(self, args: SkillArguments) -> Effects:
        skill = self._skill(args)
        runs_commands = not args.resource and ("!`" in skill.body or "```!" in skill.body)
        # Its inline commands are judged one by one, but must not run beside the step's other calls.
        return Effects(waits=skill.forks and not args.resource, parallel=not runs_commands)

    async def run(self, args: SkillArguments, context: CallContext) -> Outcome:
        return await self._use(context, self._skill(args))


def split_offset(resource: str) -> tuple[str, int]:
    found = _WITH_OFFSET.fullmatch(resource)
    return (found[1], int(found[2])) if found else (resource, 0)


def page_of(text: str, start: int, room: int, skill: Skill, resource: str = "", tool: str = SkillTool.name) -> str:
    """From that character on, in `room` bytes. It ends with the call that gives the next page."""
    if start and start >= len(text):
        raise ToolError(f"It has only {len(text):,} characters.")
    rest = text[start:]
    if head(rest, room) == rest:
        return rest
    page = head(rest, max(room - _ROOM_FOR_THE_MARK, _SMALLEST_PAGE))
    page = page[: page.rfind("\n", len(page) // 2) + 1] or page
    end = start + len(page)
    if end == len(text):
        return page
    call = f'{tool}(name="{skill.name}", resource="{resource}#{end}")'
    return f"{page}\n[That was up to {end * 100 // len(text)}% of it. Read on with {call}.]"


def read_resource(shelves: Shelves, skill: Skill, wanted: str, context: CallContext, tool: str) -> str:
    resource, start = split_offset(wanted)
    try:
        path = skill.resource_path(resource)
        is_hidden = skill.has_folder and skill.source != BUILT_IN and shelves.policy.access(path) == "private"
        if is_hidden or any(withholds(path) for withholds in context.withheld):
            raise ToolError(f"{resource} may not be read.")
        return page_of(skill.read(resource), start, context.budget, skill, resource, tool)
    except ValueError as error:
        raise ToolError(str(error)) from None


def shown(text: str, summary: str) -> Outcome:
    return Outcome(text, display={"summary": one_line(summary, 60)})
