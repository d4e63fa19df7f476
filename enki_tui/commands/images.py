"""/image: what goes with the next message."""

import asyncio
import os
from collections.abc import Sequence

from enki_tui.agent.agent import Agent
from enki_tui.commands.file_names import paths_beside
from enki_tui.commands.registry import Choices, Command, number, with_lowered_action
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted
from enki_tui.core.views import Listing, Said, View
from enki_tui.runtime.session_actions import SessionActions

_SUBCOMMANDS = {"add": "attach files", "list": "show them", "remove": "by number", "clear": "remove all"}


async def attach(session: SessionActions, names: Sequence[str]) -> None:
    workspace = session.workspace
    paths = [workspace / os.path.expanduser(name.removeprefix("@")) for name in names]
    if len(names) > 1 and os.path.isfile(whole := workspace / os.path.expanduser(" ".join(names))):
        paths = [whole]  # One name with spaces, typed without quotes.
    for path in paths:
        if os.path.exists(path) and not os.path.isfile(path):  # Reading a pipe would never end.
            raise ConfigError(f"{path} is not a file.")
        await asyncio.to_thread(session.attachments.add_file, path)


async def _image(agent: Agent, arguments: list[str]) -> View:
    attached = agent.attachments
    match with_lowered_action(arguments):
        case ["add", *names] if names:
            await attach(SessionActions(agent), names)
        case ["remove", *place]:
            if (index := number(place, "/image remove NUMBER")) > len(attached):
                raise ConfigError(f"There is no image {index}; /image list shows them.")
            del attached[index - 1]
        case ["clear"]:
            attached.clear()
        case [] | ["list"] if attached:
            rows = ((str(place), f"{image.name}  {image.facts}") for place, image in enumerate(attached, 1))
            return Listing("Images for the next message", tuple(rows))
        case [] | ["list"]:
            pass
        case _:
            raise ConfigError("Use /image add PATH…, /image list, /image remove NUMBER or /image clear.")
    return Said(f"The next message has {counted(len(attached), 'image')}.")


async def _suggest(agent: Agent, earlier: list[str], word: str) -> Choices:
    if earlier[:1] == ["add"]:
        return await paths_beside(agent.permissions.paths.workspace, word)
    if earlier == ["remove"]:
        return [(str(place), image.name) for place, image in enumerate(agent.attachments, 1)]
    return [] if earlier else list(_SUBCOMMANDS.items())


IMAGE_COMMAND = Command("image", "[add PATH…|list|remove N|clear]", "Images for the next message", _image, _suggest)
