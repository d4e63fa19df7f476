"""The `memory` tool."""

import asyncio
import re
from typing import TYPE_CHECKING, Literal

from pydantic import ConfigDict

from enki_tui.config.secrets import REMOVED
from enki_tui.core.errors import ConfigError, ToolError
from enki_tui.core.events import Alert
from enki_tui.core.text import counted
from enki_tui.core.tool import CallContext, Effects, FollowUp, Outcome
from enki_tui.features.memory.offers import line_of
from enki_tui.sessions.family import main_log
from enki_tui.tools.typed import Arguments, TypedTool

if TYPE_CHECKING:
    from enki_tui.features.memory.feature import Remembering

MOST_FOUND = 10
NOT_OFFERED = "Memory is switched off, so later sessions will not be offered this note; only a search finds it."
_FOR_ALL_PROJECTS = (
    'The note would reach every later session, in all projects (with scope "project", only in this one).'
)
_OF_THE_USER = "It deletes a note that you wrote, or that holds in all projects."


class MemoryArguments(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    action: Literal["save", "search", "forget"]
    text: str = ""
    scope: Literal["project", "user"] = "project"


class MemoryTool(TypedTool[MemoryArguments]):
    name = "memory"
    description = "Notes that outlast this session. Save one lasting fact or preference, search, or forget one by #id."
    arguments = MemoryArguments

    def __init__(self, remembering: "Remembering") -> None:
        self._remembering = remembering

    def effects(self, args: MemoryArguments) -> Effects:
        if args.action != "search" and args.scope == "user":
            return Effects("workspace", caution=_FOR_ALL_PROJECTS if args.action == "save" else _OF_THE_USER)
        return Effects("read" if args.action == "search" else "workspace")

    async def run(self, args: MemoryArguments, context: CallContext) -> Outcome:
        try:
            return await {"save": self._save, "search": self._search, "forget": self._forget}[args.action](
                args, context
            )
        except ConfigError as error:
            raise ToolError(str(error)) from None

    async def _save(self, args: MemoryArguments, context: CallContext) -> Outcome:
        from enki_tui.features.memory.store import APPROVED, SAVED

        source = SAVED + main_log(context.turn.log.path).stem + (APPROVED if args.scope == "user" else "")
        memory = await asyncio.to_thread(self._remembering.store.add, args.text, source, for_user=args.scope == "user")
        remarks = ["Keys and tokens are never stored."] if REMOVED in memory.text else []
        if self._remembering.switch() is False:
            remarks.append(NOT_OFFERED)
        # In full, since a file that the model has read may have put it up to this.
        where = "all projects" if memory.is_for_all_projects else "this project"
        shown = f'The model saved a note for {where}: "{memory.text}" /memory delete {memory.id} removes it.'
        context.turn.emit(Alert(" ".join([shown, *remarks])))
        return Outcome(
            "\n".join([f"Saved: {line_of(memory)}", *remarks]), display={"summary": f"saved as #{memory.id}"}
        )

    async def _search(self, args: MemoryArguments, context: CallContext) -> Outcome:
        if args.text.strip():
            found = await self._remembering.find(args.text, context.turn.emit)
        else:
            found = (await asyncio.to_thread(self._remembering.store.all))[-MOST_FOUND:]
        summary = counted(len(found), "memory", "memories")
        return Outcome("\n".join(map(line_of, found)) or "No memory matches.", display={"summary": summary})

    async def _forget(self, args: MemoryArguments, context: CallContext) -> Outcome:
        store = self._remembering.store
        wanted = " ".join(args.text.casefold().split())
        if numbered := re.fullmatch(r"#(\d{1,15})\b.*|(\d{1,15})", wanted):
            meant = [await asyncio.to_thread(store.get, int(numbered[1] or numbered[2]))]
        else:
            meant = [
                memory for memory in await asyncio.to_thread(store.all) if wanted and wanted in memory.text.casefold()
            ]
        if len(meant) != 1:
            near = meant[:MOST_FOUND] or await self._remembering.find(args.text, context.turn.emit)
            raise ToolError("\n".join(["Nothing is forgotten. Give the #id of one memory.", *map(line_of, near)]))
        (memory,) = meant
        if (memory.is_the_users or memory.is_for_all_projects) and args.scope != "user":
            again = {"action": "forget", "text": f"#{memory.id} {memory.text}", "scope": "user"}
            return Outcome("The user must approve that.", follow_up=FollowUp(again))
        await asyncio.to_thread(store.delete, memory)
        whose = "your" if memory.is_the_users else "its"
        back = "/memory add user" if memory.is_for_all_projects else "/memory add"
        context.turn.emit(Alert(f'The model deleted {whose} note: "{memory.text}" {back} brings it back.'))
        return Outcome(f"Forgot #{memory.id}: {memory.text}", display={"summary": f"forgot #{memory.id}"})
