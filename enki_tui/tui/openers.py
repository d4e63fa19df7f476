"""What the app does for a command that returns `Open`. Each screen is imported when it is first wanted."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import TYPE_CHECKING

from enki_tui.commands.registry import number
from enki_tui.config.files import save_setting
from enki_tui.core.entries import Reply
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted
from enki_tui.core.timeline import on_the_line
from enki_tui.core.views import Said, View
from enki_tui.tui import desktop
from enki_tui.tui.keys import ACTIONS, OF_THE_PROMPT, label
from enki_tui.tui.screens.picker import Picker
from enki_tui.tui.widgets import Choice

if TYPE_CHECKING:
    from enki_tui.tui.screens.chat import ChatScreen


async def _login(chat: "ChatScreen", argument: str) -> View:
    from enki_tui.tui.screens.login import LoginScreen

    agent = chat.agent
    if not await chat.app.push_screen_wait(LoginScreen(agent.setup)):
        return None
    agent.model = agent.models.open(agent.setup.endpoint())
    return Said(f"Now using {agent.model.name}; saved in {agent.setup.places.config}.")


async def _sessions(chat: "ChatScreen", query: str) -> View:
    from enki_tui.tui.screens.sessions import SessionsScreen

    if line := await chat.app.push_screen_wait(SessionsScreen(chat.agent, query)):
        return await chat.commands.run(chat.agent, line)
    return None


async def _images(chat: "ChatScreen", argument: str) -> View:
    from enki_tui.tui.screens.images import ImageTray

    await chat.app.push_screen_wait(ImageTray(chat.agent))
    return None


async def _help(chat: "ChatScreen", argument: str) -> View:
    from enki_tui.tui.screens.help import HelpScreen

    await chat.app.push_screen_wait(HelpScreen(chat.keys, chat.commands))
    return None


async def _btw(chat: "ChatScreen", question: str) -> View:
    from enki_tui.tui.screens.btw import BtwScreen

    if not question:
        raise ConfigError("Use /btw QUESTION.")
    await chat.app.push_screen_wait(BtwScreen(chat.agent, question))
    return None


async def _palette(chat: "ChatScreen", argument: str) -> View:
    commands = [Choice(f"/{command.name}", f"/{command.name}", command.summary) for command in chat.commands]
    actions = [action for action in ACTIONS if action not in (*OF_THE_PROMPT, "palette", "cancel", "quit")]
    keys = [Choice(action, label(chat.keys[action]), ACTIONS[action][1]) for action in actions]
    chosen = await chat.app.push_screen_wait(Picker("Commands", [*commands, *keys]))
    if chosen in ACTIONS:
        chat.call_later(chat.run_action, chosen)
    elif chosen and chat.commands[chosen[1:]].arguments[:1] in ("", "["):
        chat.start_command(chosen)
    elif chosen:
        chat.prompt.value = f"{chosen} {chat.prompt.value}"
    return None


async def _models(chat: "ChatScreen", argument: str) -> View:
    agent = chat.agent

    def choices(names: list[str]) -> list[Choice]:
        roles = [Choice(role, role, target) for role, target in agent.setup.settings.roles if target]
        return [*(Choice(n, n, "in use" * (n == agent.model.name)) for n in dict.fromkeys(names)), *roles]

    async def add_the_served() -> None:
        offered = await agent.models.offered()
        picker.offer(choices([*known, *(f"{p}/{name}" for p, (names, _) in offered.items() for name in names)]))
        picker.remark("\n".join(f"{provider}: {trouble}" for provider, (_, trouble) in offered.items() if trouble))

    known = [agent.model.name, *agent.models.configured()]
    picker = Picker("Model", choices(known), agent.model.name, remark="Asking the servers for more…")
    asking = chat.run_worker(add_the_served(), exit_on_error=False)
    chosen = await chat.app.push_screen_wait(picker)
    asking.cancel()
    return await chat.commands["model"].run(agent, [chosen]) if chosen else None


async def _theme(chat: "ChatScreen", name: str) -> View:
    app, before = chat.app, chat.app.theme
    names = sorted(app.available_themes)
    if not name:
        choices = [Choice(theme, theme, "in use" * (theme == before)) for theme in names]
        chosen = await app.push_screen_wait(Picker("Theme", choices, before, lambda t: setattr(app, "theme", t)))
        name = chosen or ""
    if name.lower() not in names:
        app.theme = before
        return Said(f"There is no theme {name!r}. The themes are: {', '.join(names)}.", failed=True) if name else None
    app.theme = name.lower()
    await asyncio.to_thread(save_setting, chat.agent.setup.places.config, "theme", app.theme)
    return Said(f"The theme is now {app.theme}{', but NO_COLOR is set' * app.no_color}.")


async def _copy(chat: "ChatScreen", argument: str) -> View:
    from enki_tui.tui.widgets.markdown import code_blocks

    words = argument.lower().split()
    place = number([word for word in words if word != "code"], "/copy [code] [N]", 1)
    texts = (entry.text for entry in on_the_line(chat.agent.record.backwards()) if isinstance(entry, Reply))
    wanted = (text for text in texts if (code_blocks(text) if "code" in words else text.strip()))
    if (text := await asyncio.to_thread(next, islice(wanted, place - 1, None), None)) is None:
        raise ConfigError(f"There is no such reply{' with a code block' * ('code' in words)}.")
    if "code" in words:
        blocks = code_blocks(text)
        choices = [Choice(str(n), code, counted(code.count("\n") + 1, "line")) for n, code in enumerate(blocks)]
        if not (chosen := "0" if len(blocks) == 1 else await chat.app.push_screen_wait(Picker("Copy", choices))):
            return None
        text = blocks[int(chosen)]
    return Said(await desktop.copy(chat.app, chat.agent.rights.paths, text))


OPENERS: dict[str, Callable[["ChatScreen", str], Awaitable[View]]] = {
    "login": _login,
    "sessions": _sessions,
    "images": _images,
    "help": _help,
    "btw": _btw,
    "palette": _palette,
    "models": _models,
    "theme": _theme,
    "copy": _copy,
}
