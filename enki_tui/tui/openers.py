"""What the app does for a command that returns `Open`. Each screen is imported when it is first wanted."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from enki_tui.commands import clipboard
from enki_tui.commands.method import cited, experiment
from enki_tui.commands.models import logged_in
from enki_tui.config.files import save_setting
from enki_tui.core.entries import Reply
from enki_tui.core.text import counted
from enki_tui.core.timeline import local_time
from enki_tui.core.views import Said, View
from enki_tui.features.tasks import Tasks
from enki_tui.tui.conductor import INTERRUPTIBLE, Conductor
from enki_tui.tui.keys import ACTIONS, OF_THE_PROMPT, label
from enki_tui.tui.own_editor import edited
from enki_tui.tui.pasting import paste_from_clipboard
from enki_tui.tui.screens.picker import Picker
from enki_tui.tui.screens.transcript_panel import TranscriptPanel
from enki_tui.tui.widgets import Choice


async def _login(conductor: Conductor, argument: str) -> View:
    from enki_tui.tui.screens.login import LoginScreen

    agent = conductor.agent
    if not await conductor.app.push_screen_wait(LoginScreen(agent.setup)):
        return None
    return logged_in(agent)


async def _sessions(conductor: Conductor, query: str) -> View:
    from enki_tui.tui.screens.sessions import SessionsScreen

    if line := await conductor.app.push_screen_wait(SessionsScreen(conductor.agent, query)):
        return await conductor.commands.run(conductor.agent, line)
    return None


async def _images(conductor: Conductor, argument: str) -> View:
    from enki_tui.tui.screens.images import ImageTray

    await conductor.app.push_screen_wait(ImageTray(conductor.agent))
    return None


async def _mcp(conductor: Conductor, argument: str) -> View:
    from enki_tui.tui.screens.mcp import McpScreen

    async def carry_out(line: str) -> View:
        view = await conductor.commands.run(conductor.agent, line)
        if not (isinstance(view, Said) and panel in conductor.app.screen_stack):
            return view
        panel.tell(view)
        return None

    panel = McpScreen(conductor.agent, lambda line: conductor.attempt(partial(carry_out, line), INTERRUPTIBLE))
    await conductor.app.push_screen_wait(panel)
    return None


async def _tasks(conductor: Conductor, kind: str | None) -> View:
    from enki_tui.tui.screens.tasks import TasksScreen

    agent = conductor.agent
    if not any(kind in (None, task.kind) for task in agent.feature(Tasks).all.values()):
        return await conductor.commands["agents" if kind else "tasks"].run(agent, ["list"])
    await conductor.app.push_screen_wait(TasksScreen(agent, kind))
    return None


async def _evidence(conductor: Conductor, given: str) -> None:
    from enki_tui.tui.screens.playback import PlaybackScreen

    call, result, text = await cited(conductor.agent, given)
    title, entries = f"[E{result.id}] {local_time(result.time)}", (Reply((call,), ""), replace(result, text=text))
    await conductor.app.push_screen_wait(PlaybackScreen([(title, entries)]))


async def _playback(conductor: Conductor, given: str) -> None:
    from enki_tui.tui.screens.playback import PlaybackScreen

    place, steps = await experiment(conductor.agent, given.split())
    pages = [
        (f"Turn {place}, step {count} of {len(steps)}, +{step.seconds:.1f} s", (step.opening, *step.rest))
        for count, step in enumerate(steps, 1)
    ]
    await conductor.app.push_screen_wait(PlaybackScreen(pages))


async def _help(conductor: Conductor, argument: str) -> View:
    from enki_tui.tui.screens.help import HelpScreen

    await conductor.app.push_screen_wait(HelpScreen(conductor.chat.keys, conductor.commands))
    return None


async def _btw(conductor: Conductor, question: str) -> View:
    from enki_tui.tui.screens.btw import BtwScreen

    await conductor.app.push_screen_wait(BtwScreen(await conductor.hosted.question_beside(question)))
    return None


async def _palette(conductor: Conductor, argument: str) -> View:
    commands = [Choice(f"/{command.name}", f"/{command.name}", command.summary) for command in conductor.commands]
    actions = [action for action in ACTIONS if action not in (*OF_THE_PROMPT, "palette", "cancel", "quit")]
    keys = [Choice(action, label(conductor.chat.keys[action]), ACTIONS[action][1]) for action in actions]
    chosen = await conductor.app.push_screen_wait(Picker("Commands", [*commands, *keys]))
    if chosen in ACTIONS:
        conductor.chat.call_later(conductor.chat.run_action, chosen)
    elif chosen and conductor.commands[chosen[1:]].arguments[:1] in ("", "["):
        conductor.start_command(chosen)
    elif chosen:
        conductor.prompt.value = f"{chosen} {conductor.prompt.value}"
    return None


async def _models(conductor: Conductor, argument: str) -> View:
    agent = conductor.agent

    def choices(names: list[str]) -> list[Choice]:
        roles = [Choice(role, role, target) for role, target in agent.setup.settings.roles if target]
        return [*(Choice(n, n, "in use" * (n == agent.model.name)) for n in dict.fromkeys(names)), *roles]

    async def add_the_served() -> None:
        offered = await agent.models.offered()
        picker.offer(choices([*known, *(f"{p}/{name}" for p, (names, _) in offered.items() for name in names)]))
        picker.remark("\n".join(f"{provider}: {trouble}" for provider, (_, trouble) in offered.items() if trouble))

    known = [agent.model.name, *agent.models.configured()]
    picker = Picker("Model", choices(known), agent.model.name, remark="Asking the servers for more…")
    asking = conductor.run_worker(add_the_served(), exit_on_error=False)
    chosen = await conductor.app.push_screen_wait(picker)
    asking.cancel()
    return await conductor.commands["model"].run(agent, [chosen]) if chosen else None


async def _theme(conductor: Conductor, name: str) -> View:
    app, before = conductor.app, conductor.app.theme
    names = sorted(app.available_themes)
    if not name:
        choices = [Choice(theme, theme, "in use" * (theme == before)) for theme in names]
        chosen = await app.push_screen_wait(Picker("Theme", choices, before, lambda t: setattr(app, "theme", t)))
        name = chosen or ""
    if name.lower() not in names:
        app.theme = before
        return Said(f"There is no theme {name!r}. The themes are: {', '.join(names)}.", failed=True) if name else None
    app.theme = name.lower()
    await asyncio.to_thread(save_setting, conductor.agent.setup.app_paths.config, "theme", app.theme)
    return Said(f"The theme is now {app.theme}{', but NO_COLOR is set' * app.no_color}.")


async def _copy(conductor: Conductor, argument: str) -> View:
    texts = await asyncio.to_thread(clipboard.texts_to_copy, conductor.agent, argument)
    choices = [Choice(str(n), code, counted(code.count("\n") + 1, "line")) for n, code in enumerate(texts)]
    chosen = "0" if len(texts) == 1 else await conductor.app.push_screen_wait(Picker("Copy", choices))
    return Said(await _copied(conductor, texts[int(chosen)])) if chosen else None


async def _selection(conductor: Conductor, text: str) -> None:
    said, screen = await _copied(conductor, text), conductor.app.screen
    (screen.tell if isinstance(screen, TranscriptPanel) else conductor.chat.activity.flash)(said)


async def _copied(conductor: Conductor, text: str) -> str:
    app = conductor.app
    return await clipboard.copy(text, conductor.agent.permissions.paths, app.copy_to_clipboard, in_browser=app.is_web)


async def _editor(conductor: Conductor, argument: str) -> None:
    conductor.prompt.value = await edited(conductor.app, conductor.agent.permissions.paths, conductor.prompt.value)


async def _paste(conductor: Conductor, argument: str) -> None:
    conductor.prompt.paste(await paste_from_clipboard(conductor.agent))


OPENERS: dict[str, Callable[[Conductor, str], Awaitable[View]]] = {
    "login": _login,
    "sessions": _sessions,
    "images": _images,
    "mcp": _mcp,
    "help": _help,
    "evidence": _evidence,
    "playback": _playback,
    "tasks": lambda conductor, argument: _tasks(conductor, None),
    "agents": lambda conductor, argument: _tasks(conductor, "agent"),
    "btw": _btw,
    "palette": _palette,
    "models": _models,
    "theme": _theme,
    "copy": _copy,
    "selection": _selection,
    "editor": _editor,
    "paste": _paste,
    "custom": lambda conductor, line: conductor.hosted.custom_command(line),
    "debug": lambda conductor, source: conductor.hosted.debug(source),
}
