"""list_dir."""

import os
import threading
from functools import partial

from pydantic import Field

from enki_tui.core.text import byte_size, counted
from enki_tui.core.tool import ROOM_FOR_FOOTER, CallContext, Effects, Outcome
from enki_tui.tools.disk import explained, in_thread
from enki_tui.tools.typed import Arguments, PathTool, RealPath
from enki_tui.tools.walk import Found, Globs, shown_name, walk

_MAX_ENTRIES = 1_000
_ANY_DEPTH = 100


class ListArguments(Arguments):
    path: RealPath = Field(".", validate_default=True)
    depth: int | None = Field(None, ge=1)
    glob: str = Field("", max_length=500)
    hidden: bool = False


class ListDir(PathTool[ListArguments]):
    name = "list_dir"
    description = (
        "List a folder, 2 levels deep by default. With glob, find files at any depth. ! excludes: *.py !tests/"
    )
    arguments = ListArguments

    def effects(self, args: ListArguments) -> Effects:
        return Effects(reads=(args.path,), searches=True)

    async def run(self, args: ListArguments, context: CallContext) -> Outcome:
        with explained(self.policy.label(args.path)):
            return await in_thread(partial(self._list, args, context.budget - ROOM_FOR_FOOTER))

    def _list(self, args: ListArguments, room: int, abandoned: threading.Event) -> Outcome:
        globs = Globs.of(args.glob, args.path)
        matches = globs.matcher()
        depth = args.depth or (_ANY_DEPTH if globs.wanted else 2)
        hidden = args.hidden or globs.wanted.rpartition("/")[2].startswith(".") or globs.wanted.startswith(".")
        lines: dict[tuple[str, ...], str] = {}
        footer = ""
        for found in walk(args.path, self.policy, abandoned, depth=depth, hidden=hidden):
            if (
                found.skipped
                or (globs.wanted and found.is_folder)
                or not matches(f"{found.relative}/" if found.is_folder else found.relative)
            ):
                continue
            line = _line(found)
            room -= byte_size(line) + 1
            if room < 0 or len(lines) == _MAX_ENTRIES:
                footer = f"\n[Cut after {len(lines)} entries, top levels first. Narrow it with path, depth or glob.]"
                break
            lines[found.path.parts] = line
        listing = "\n".join(lines[parts] for parts in sorted(lines))
        nothing = f"[Nothing here, apart from ignored{'' if hidden else ' or hidden'} files.]"
        return Outcome(listing + footer or nothing, display={"summary": counted(len(lines), "entry", "entries")})


def _line(found: Found) -> str:
    name = shown_name(found.relative)
    if found.entry.is_symlink():
        return f"{name} -> {shown_name(os.readlink(found.path))}"
    return f"{name}/" if found.is_folder else name
